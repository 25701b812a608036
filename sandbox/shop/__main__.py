"""`python -m sandbox.shop --port N`, configured by the environment."""

import argparse
import logging
import os

import uvloop
from aiohttp import web

from core.gc_tuning import tune_gc
from core.scheduling import schedule_as_batch
from sandbox.shop.app import create_app

SETTINGS = ("CUADRE_URL", "CUADRE_API_KEY", "SHOP_WEBHOOK_SECRET", "SHOP_DATABASE")
# Whatever is cut short is safe to repeat.
SHUTDOWN_SECONDS = 1


def main() -> None:
    parser = argparse.ArgumentParser(description=f"The demo shop, on loopback. Needs {', '.join(SETTINGS)}.")
    parser.add_argument("--port", type=int, default=8002)
    port = parser.parse_args().port
    if missing := [name for name in SETTINGS if not os.environ.get(name)]:
        parser.error(f"set {', '.join(missing)}")
    logging.basicConfig(format="%(levelname)s %(message)s")
    tune_gc()
    schedule_as_batch()
    web.run_app(
        create_app(*(os.environ[name] for name in SETTINGS)),
        host="127.0.0.1",
        port=port,
        access_log=None,
        print=lambda _: print(f"Shop listening on http://127.0.0.1:{port}", flush=True),
        shutdown_timeout=SHUTDOWN_SECONDS,
        loop=uvloop.new_event_loop(),
    )


if __name__ == "__main__":
    main()
