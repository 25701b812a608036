import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import aiohttp
import pytest

from core.http import outbound
from tests.fixtures.monitoring import _Recorder, recorder


def test_threads_that_make_the_first_call_together_share_one_loop(monkeypatch):
    running = outbound.wait_for(_own_loop)
    starts = []

    def start_slowly():
        starts.append(time.sleep(0.05))
        return running

    monkeypatch.setattr(outbound, "_loop", cache(start_slowly))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(outbound.wait_for, [_own_loop] * 4))
    assert len(starts) == 1


async def _own_loop():
    return asyncio.get_running_loop()


@pytest.mark.parametrize(
    ("no_proxy", "public_only", "tunnels"), [("", False, 1), ("127.0.0.1", False, 0), ("", True, 0)]
)
def test_providers_are_called_through_the_https_proxy_and_endpoints_never(
    monkeypatch, no_proxy, public_only, tunnels
):
    async def call():
        # A session of its own, since the shared one has read the environment already.
        async with outbound.session.__wrapped__(public_only=public_only) as session:
            await session.get("https://127.0.0.1:1/")

    monkeypatch.setattr(_Recorder, "do_CONNECT", _Recorder.do_POST, raising=False)
    with recorder(status=403) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//user:secret@"))
        monkeypatch.setenv("no_proxy", no_proxy)
        with pytest.raises(aiohttp.ClientError):
            outbound.wait_for(call)
    assert [headers["Proxy-Authorization"] for headers, _ in proxy.requests] == [
        "Basic dXNlcjpzZWNyZXQ="
    ] * tunnels
