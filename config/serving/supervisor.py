"""The parent of the web servers, which replaces one that dies. `cuadre web` turns into it.

It only waits, so it imports nothing of Django's until it has something to log.
"""

import gc
import json
import logging
import logging.config
import sys
from functools import cache, partial
from typing import Any

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels

STOP_SECONDS = 10
# The address and all headers together. A browser's, with its cookies, stay under 10 kB.
MAX_HEADER_BYTES = 64 * 1024


def serve(*, host: str, port: int, workers: int, threads: int, backpressure: int) -> None:
    server = Granian(
        "config.serving.server.build",
        interface=Interfaces.WSGI,
        address=host,
        port=port,
        http=HTTPModes.http1,
        websockets=False,
        workers=workers,
        # These only wait their turn, and are started as they are needed.
        blocking_threads=backpressure,
        backpressure=backpressure,
        respawn_failed_workers=True,
        workers_kill_timeout=STOP_SECONDS,
        log_level=LogLevels.warning,
        http1_settings=HTTP1Settings(max_buffer_size=MAX_HEADER_BYTES),
    )
    logging.getLogger("_granian").addFilter(_prepare_to_log)
    try:
        server.serve(target_loader=partial(_load, threads, backpressure))
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        sys.exit(f"cuadre: Cannot serve on port {port} of {host}: {error}")


def _load(threads: int, backpressure: int, target: str) -> Any:
    """Called in each server's process, so that its threads are its own."""
    import django
    from django.utils.module_loading import import_string

    # Loading makes no garbage. The target turns the collector on again.
    gc.disable()
    django.setup()
    return import_string(target)(threads=threads, backpressure=backpressure)


def _prepare_to_log(record: logging.LogRecord) -> bool:
    # Granian warns of so many threads, which it takes for working ones.
    if "Python threads" in record.getMessage():
        return False
    _use_our_logging()
    return True


@cache
def _use_our_logging() -> None:
    from django.conf import settings

    logging.config.dictConfig(settings.LOGGING)


if __name__ == "__main__":
    # The first argument only names the process, for `ps`.
    serve(**json.loads(sys.argv[2]))
