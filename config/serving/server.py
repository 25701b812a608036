"""Puts one web process together."""

import threading
from collections.abc import Iterable, Iterator
from queue import Empty, LifoQueue
from typing import Any

from django.db import connections

from config import machine_urls, wsgi
from config.serving import bodies
from config.serving.api_server import ApiServer
from config.serving.observed import Application
from console.monitoring import alerts
from core.gc_tuning import tune_gc
from payments.restore_guard.hold import keep_mark_from_this_process

# With the wait for a new connection, a page is answered within ten seconds while the database is frozen.
WAIT_SECONDS = 3


class ConsoleServer:
    def __init__(self, application: Application, *, at_once: int, waiting: int) -> None:
        self._application = application
        # Each that waits holds one of the server's threads, which payments need too.
        self._room = threading.Semaphore(at_once + waiting)
        # Last in, first out, so that a quiet console opens only one of them.
        self._spare: LifoQueue[Any] = LifoQueue()
        for _ in range(at_once):
            connection = connections.create_connection("default")
            connection.inc_thread_sharing()
            self._spare.put(connection)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if not self._room.acquire(blocking=False):
            return _busy(start_response)
        try:
            connection = self._spare.get(timeout=WAIT_SECONDS)
        except Empty:
            self._room.release()
            return _busy(start_response)
        chunks = self._serve(connection, environ, start_response)
        # The server wants the status before it asks for the first chunk.
        next(chunks)
        return chunks

    def _serve(self, connection: Any, environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        """An export reads the database while it is sent, so the connection is lent until the last chunk."""
        connections["default"] = connection
        try:
            response: Any = self._application(environ, start_response)
            try:
                yield b""
                yield from response
            finally:
                response.close()
        finally:
            self._spare.put(connection)
            self._room.release()
            del connections["default"]


def _busy(start_response: Any) -> Iterable[bytes]:
    start_response("503 Service Unavailable", [("Content-Type", "text/plain"), ("Retry-After", "1")])
    return [b"The console is busy. Try again in a moment."]


def build(*, threads: int, backpressure: int) -> Application:
    # Even a caller who fills its share of all three queues leaves room for the others.
    api = ApiServer(wsgi.application, threads=threads, per_caller=max(1, backpressure // 4))
    console = ConsoleServer(wsgi.application, at_once=threads, waiting=max(1, backpressure // 8))

    def serve(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/healthz":
            # It needs no connection, and must not wait behind requests that wait for the database.
            return wsgi.application(environ, start_response)
        # Django takes a method in either case, so all that comes before it must see the same one.
        method = environ["REQUEST_METHOD"] = environ["REQUEST_METHOD"].upper()
        if method != "GET":
            environ["wsgi.input"] = bodies.TimedBody(environ)
        # The server allows any number of zeros in front, and `int` does not.
        environ["CONTENT_LENGTH"] = environ.get("CONTENT_LENGTH", "").lstrip("0")
        return (api if path.startswith(machine_urls.PREFIXES) else console)(environ, start_response)

    alerts.watch_from_this_process()
    bodies.watch_from_this_process()
    keep_mark_from_this_process()
    tune_gc()
    return serve
