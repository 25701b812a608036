"""Serves pages from a few database connections, which their requests borrow in turn."""

import threading
from collections.abc import Iterable, Iterator
from queue import Empty, LifoQueue
from typing import Any

from django.db import connections

from config.serving.observed import Application

# With the wait for a new connection, a page is answered within ten seconds while the database is frozen.
WAIT_SECONDS = 3


def _console_is_busy(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    start_response("503 Service Unavailable", [("Content-Type", "text/plain"), ("Retry-After", "1")])
    return [b"The console is busy. Try again in a moment."]


class PooledServer:
    def __init__(
        self, application: Application, *, at_once: int, waiting: int, busy: Application = _console_is_busy
    ) -> None:
        self._application, self._busy = application, busy
        # Each that waits holds one of the server's threads, which payments need too.
        self._room = threading.Semaphore(at_once + waiting)
        # Last in, first out, so that a quiet server opens only one of them.
        self._spare: LifoQueue[Any] = LifoQueue()
        for _ in range(at_once):
            connection = connections.create_connection("default")
            connection.inc_thread_sharing()
            self._spare.put(connection)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if not self._room.acquire(blocking=False):
            return self._busy(environ, start_response)
        try:
            connection = self._spare.get(timeout=WAIT_SECONDS)
        except Empty:
            self._room.release()
            return self._busy(environ, start_response)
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
                # The checkout page answers with a plain list.
                if hasattr(response, "close"):
                    response.close()
        finally:
            self._spare.put(connection)
            self._room.release()
            del connections["default"]
