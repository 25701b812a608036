"""All outgoing HTTP runs on one event loop in a background thread, which never touches the database."""

import asyncio
import os
import resource
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from ipaddress import IPv6Address, ip_address, ip_network
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
import uvloop
from django.conf import settings
from yarl import URL

T = TypeVar("T")

# For all of one job's requests together. It must stay below the outbox's lease.
CALL_SECONDS = 20.0
CONNECT_SECONDS = 5.0
# Every call in flight holds a socket, and many systems start a process with room for 1,024.
OPEN_FILES = 8192

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_running: set[asyncio.Task[None]] = set()
# `cache` lets threads that come together each make a loop, and the sessions work on only one.
_starting = threading.Lock()


class RefusedAddress(OSError):
    pass


class Raised(NamedTuple):
    """A call's unforeseen end. One that it foresaw, such as a provider's outage, it may return as an exception."""

    error: Exception


@cache
def _loop() -> asyncio.AbstractEventLoop:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="outbound", daemon=True).start()
    return loop


def submit(make: Callable[[], Awaitable[Any]], done: Callable[[Any], None]) -> None:
    """Start a call. `done` gets its result, or a `Raised`, on the loop's thread."""

    async def call() -> None:
        try:
            result = await make()
        except Exception as error:
            result = Raised(error)
        done(result)

    def begin() -> None:
        # The loop keeps only weak references to its tasks.
        task = asyncio.ensure_future(call())
        _running.add(task)
        task.add_done_callback(_running.discard)

    with _starting:
        loop = _loop()
    loop.call_soon_threadsafe(begin)


def wait_for(make: Callable[[], Awaitable[T]]) -> T:
    """Make one call from ordinary code, outside any transaction."""
    answer: SimpleQueue[Any] = SimpleQueue()
    submit(make, answer.put)
    result = answer.get()
    if isinstance(result, Raised):
        raise result.error
    return result


@cache
def session(*, public_only: bool = False) -> aiohttp.ClientSession:
    """The shared connection pool. Use it only in a call, with `allow_redirects=False` and a time limit."""
    connector = aiohttp.TCPConnector(limit=0, socket_factory=_public_socket if public_only else None)
    return aiohttp.ClientSession(
        connector=connector,
        # Through a proxy, the address that a merchant's endpoint resolves to could not be checked.
        middlewares=() if public_only else _proxy_middlewares(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"Cuadre/{settings.RELEASE}"},
    )


def _proxy_middlewares() -> list[aiohttp.ClientMiddlewareType]:
    """For HTTPS_PROXY and NO_PROXY. aiohttp's `trust_env` would also send the passwords in ~/.netrc."""
    if not (address := getproxies_environment().get("https")):
        return []
    proxy = URL(address if "://" in address else f"http://{address}")

    async def through_proxy(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url = request.url
        if url.scheme == "https" and not proxy_bypass(f"{url.host}:{url.port}"):
            request.update_proxy(proxy, None, None)
        return await send(request)

    return [through_proxy]


def is_allowed(host: str) -> bool:
    """Whether a merchant's endpoint may be at this IP address."""
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        embedded = ip_address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or embedded or address
    if any(address in network for network in settings.PRIVATE_ENDPOINT_NETWORKS):
        return True
    # Python calls some local IPv6 ranges global, such as fec0::/10 and 64:ff9b:1::/48.
    assigned = not isinstance(address, IPv6Address) or address in _GLOBAL_UNICAST
    return assigned and address.is_global and not address.is_multicast


def _public_socket(address_info: Any) -> socket.socket:
    # Checked on the address that is about to be dialled, so a name cannot resolve differently later.
    family, kind, protocol, _, address = address_info
    if not is_allowed(address[0]):
        raise RefusedAddress(0, f"{address[0]} is a private address outside CUADRE_PRIVATE_ENDPOINT_NETWORKS")
    return socket.socket(family, kind, protocol)


os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)
os.register_at_fork(after_in_child=_loop.cache_clear)
os.register_at_fork(after_in_child=session.cache_clear)
