import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from core import outbound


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
