"""Serves the checkout page. Anyone can call it, so it has its own rate limit, queue and connections."""

import io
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


class CheckoutServer:
    def __init__(self, application: Application, *, waiting: int) -> None:
        self._pool = PooledServer(application, at_once=AT_ONCE, waiting=waiting, busy=_refuse_as_busy)
        self._limit = RateLimit(settings.CHECKOUT_REQUESTS_PER_SECOND, "requests")

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if self._limit.take(client_address(environ)):
            return _refuse(429, environ, start_response)
        # The body is read here, so that a slow sender holds no connection.
        body = environ["wsgi.input"].read(MAX_FORM_BYTES) if environ["REQUEST_METHOD"] == "POST" else b""
        environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        # Reading the answer to its end gives the connection back, before the request goes on to wait.
        return list(self._pool(environ, start_response))


def _refuse(status: int, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    response = views.refuse(WSGIRequest(environ), status=status)
    start_response(f"{status} {response.reason_phrase}", list(response.items()))
    return [response.content]


def _refuse_as_busy(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    return _refuse(503, environ, start_response)
