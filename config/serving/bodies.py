"""Request bodies that are too large, too slow or cut short. The web server has no limit on any of them."""

import logging
import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
from django.http import HttpRequest, HttpResponse

from core.background import Chore

logger = logging.getLogger(__name__)

# For a program's whole body, or for each 64 kB of an upload. A thread is lost to others for that long.
BODY_SECONDS = 5
# Far above the login forms.
MAX_ANONYMOUS_BYTES = 64 * 1024
# tcpi_last_data_sent in Linux's struct tcp_info: milliseconds ago.
_LAST_SENT = struct.Struct("44xI")

# When each read that is under way began.
_reading: dict["TimedBody", float] = {}


class TimedBody:
    """Stands in for `wsgi.input`, so that a read that stalls is ended."""

    def __init__(self, environ: dict[str, Any]) -> None:
        self._stream = environ["wsgi.input"]
        self.peer, self.port = environ.get("REMOTE_ADDR"), environ.get("SERVER_PORT")

    def read(self, size: int) -> bytes:
        return self._timed(self._stream.read, size)

    def readline(self, size: int) -> bytes:
        return self._timed(self._stream.readline, size)

    def _timed(self, read: Callable[[int], bytes], size: int) -> bytes:
        _reading[self] = time.monotonic()
        try:
            return read(size)
        finally:
            del _reading[self]


def hang_up_on_stalled() -> None:
    """A read cannot be interrupted, and the server does not say whose socket it is on.

    So this closes each connection from the same address that has been sent nothing for as long. Any other
    request among those is safe to send again.
    """
    limit = time.monotonic() - BODY_SECONDS
    stalled = {(body.peer, body.port) for body, began in _reading.copy().items() if began < limit}
    if not stalled:
        return
    logger.warning("a request's body stalled, so its sender's quiet connections are closed")
    for found in psutil.Process().net_connections("tcp"):
        with suppress(OSError), socket.socket(fileno=os.dup(found.fd)) as own:
            # Asked of the copy, since the number may have gone to another socket meanwhile.
            if (own.getpeername()[0], str(own.getsockname()[1])) in stalled:
                [quiet_ms] = _LAST_SENT.unpack(
                    own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_SENT.size)
                )
                if quiet_ms >= BODY_SECONDS * 1000:
                    own.shutdown(socket.SHUT_RDWR)


def watch_from_this_process() -> None:
    if sys.platform == "linux":
        Chore(hang_up_on_stalled, 0.5).start()


def small_until_logged_in(
    respond: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware. The CSRF check reads a form before any login is asked for, and spools its files to disk."""

    def check(request: HttpRequest) -> HttpResponse:
        if (
            int(request.META.get("CONTENT_LENGTH") or 0) > MAX_ANONYMOUS_BYTES
            and not request.user.is_authenticated
        ):
            return HttpResponse("Log in before you send this much.", "text/plain", 413)
        return respond(request)

    return check
