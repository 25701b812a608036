"""Serves the checkout page. Anyone can call it, so it has its own rate limit, queue and connections."""

import io
import threading
import time
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest

from config.serving.observed import Application
from config.serving.pooled_server import PooledServer
from core.http.client_address import client_address
from core.http.rate_limits import RateLimit
from payments.checkout import views

# Pages that a process renders at once. More would only take the interpreter from the API.
AT_ONCE = 2
# Far above the page's one form.
MAX_FORM_BYTES = 4096
# How long a buyer's request is held for a result, before it gets a page that reloads itself.
HOLD_SECONDS = 4.0
# The pause between two looks at the payment is a tenth of the time waited so far, and at least this.
PAUSE_SECONDS = 0.04


class CheckoutServer:
    def __init__(self, application: Application, *, waiting: int) -> None:
        self._pool = PooledServer(application, at_once=AT_ONCE, waiting=waiting, busy=_refuse_as_busy)
        self._limit = RateLimit(settings.CHECKOUT_REQUESTS_PER_SECOND, "requests")
        # A request that is held has no database connection, but it keeps one of the server's threads.
        self._holding = threading.Semaphore(waiting)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if self._limit.take(client_address(environ)):
            return _refuse(429, environ, start_response)
        # The body is read here, so that a slow sender holds no connection.
        body = environ["wsgi.input"].read(MAX_FORM_BYTES) if environ["REQUEST_METHOD"] == "POST" else b""
        environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        if not self._holding.acquire(blocking=False):
            return self._pool(environ, start_response)
        try:
            return self._hold_for_result(environ, start_response)
        finally:
            self._holding.release()

    def _hold_for_result(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        began = time.monotonic()
        heads: list[tuple[str, Any]] = []
        while True:
            waited = time.monotonic() - began
            environ |= {views.MAY_WAIT: waited < HOLD_SECONDS, views.HAS_WAITED: bool(heads)}
            body = list(self._pool(environ, lambda status, headers: heads.append((status, headers))))
            if not heads[-1][0].startswith(str(views.NOT_YET)):
                start_response(*heads[-1])
                return body
            time.sleep(max(PAUSE_SECONDS, waited / 10))


def _refuse(status: int, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    response = views.refuse(WSGIRequest(environ), status=status)
    start_response(f"{status} {response.reason_phrase}", list(response.items()))
    return [response.content]


def _refuse_as_busy(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    return _refuse(503, environ, start_response)
