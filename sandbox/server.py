"""Serve the simulated providers on loopback: `python -m sandbox.server`, or `running()` in a test."""

import argparse
import asyncio
import gc
import importlib
import pkgutil
import signal
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import aiohttp
import uvloop
from aiohttp import web

from core.scheduling import schedule_as_batch
from sandbox import providers
from sandbox.providers.account import Account, Sandbox
from sandbox.providers.challenge import add_challenge_page
from sandbox.providers.control_api import add_controls
from sandbox.providers.gateway import add_provider
from sandbox.providers.hosted import add_hosted_pages

HOST = "127.0.0.1"
# How late a timer can fire at an account that nobody is calling.
TICK_SECONDS = 0.05
# Adyen's deadline for an answer, the only one that a provider publishes.
WEBHOOK_TIMEOUT_SECONDS = 10
# A worker opens hundreds of connections at once when it starts on a backlog.
LISTEN_BACKLOG = 2048
# Calls that a fault keeps waiting are not worth waiting for at shutdown.
SHUTDOWN_SECONDS = 0.2


def discover_providers() -> dict[str, type[Account]]:
    packages = [module.name for module in pkgutil.iter_modules(providers.__path__) if module.ispkg]
    return {name: importlib.import_module(f"{providers.__name__}.{name}").ACCOUNT for name in packages}


@asynccontextmanager
async def serving(port: int) -> AsyncIterator[str]:
    found = discover_providers()
    listener = socket.create_server((HOST, port))
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # each account bounds its own deliveries
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=WEBHOOK_TIMEOUT_SECONDS),
    ) as session:
        sandbox = Sandbox(f"http://{HOST}:{listener.getsockname()[1]}", session)
        app = web.Application()
        add_controls(app, sandbox, found)
        add_challenge_page(app, sandbox)
        add_hosted_pages(app, sandbox.accounts)
        for provider in found.values():
            add_provider(app, sandbox, provider)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=LISTEN_BACKLOG).start()
        ticker = asyncio.create_task(_run_timers(sandbox))
        try:
            yield sandbox.url
        finally:
            ticker.cancel()
            await runner.cleanup()
            for account in sandbox.accounts.values():
                account.webhooks.stop()


@contextmanager
def running(port: int = 0) -> Iterator[str]:
    """Serve from a background thread of this process, and yield the URL."""
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="sandbox", daemon=True)
    thread.start()
    stack = AsyncExitStack()
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(serving(port)), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _run_timers(sandbox: Sandbox) -> None:
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(TICK_SECONDS)
        for account in sandbox.accounts.values():
            # As a callback, so that a timer that raises is logged and stops no other.
            if account.clock.has_due():
                loop.call_soon(account.clock.run_due)


async def _serve_until_stopped(port: int) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with serving(port) as url:
        print(f"Sandbox listening on {url}", flush=True)
        await stopped.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulated payment providers, on loopback.")
    parser.add_argument("--port", type=int, default=8001, help="0 picks a free one (default: %(default)s)")
    port = parser.parse_args().port
    # The books only grow, so a full collection frees nothing and pauses every call: make it rare.
    gc.set_threshold(20_000, 10, 1_000)
    schedule_as_batch()
    try:
        uvloop.run(_serve_until_stopped(port))
    except (OSError, OverflowError) as error:
        parser.exit(1, f"The sandbox cannot listen on port {port}: {error}\n")


if __name__ == "__main__":
    main()
