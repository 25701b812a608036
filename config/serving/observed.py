"""What the WSGI layers share: sending a response, and counting, timing and logging each API request."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any

from django.http import HttpResponse

from config import machine_urls
from core.http.rate_limits import RateLimit
from core.ids import ID_PATTERN
from core.monitoring import logs, metrics

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]

# In the WSGI environment: when a request arrived that then waited in a queue.
ARRIVED = "cuadre.arrived"

_ROUTES = {re.sub("<.*?>", "{id}", f"/{each.pattern}") for each in machine_urls.urlpatterns}
_METHODS = ("GET", "POST", "HEAD", "OPTIONS")
# An answer to a command starts with the id of what it made.
_MADE = re.compile(rb'\{"id":"(\w+)"')
# Anyone can cause a refusal, so a flood of them is counted in full and logged in part.
_refusals = RateLimit(20, "lines")


def send(response: HttpResponse, start_response: Any) -> Iterable[bytes]:
    start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
    return [response.content]


def observed(application: Application) -> Application:
    def observe(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if not path.startswith(machine_urls.JSON_PREFIXES):
            return application(environ, start_response)
        began, status = environ.get(ARRIVED) or time.perf_counter(), ""

        def respond(status_line: str, headers: Any) -> Any:
            nonlocal status
            status = status_line[:3]
            return start_response(status_line, headers)

        body = application(environ, respond)
        seconds = time.perf_counter() - began
        method = environ["REQUEST_METHOD"] if environ["REQUEST_METHOD"] in _METHODS else "other"
        route, subject = _route_of(path)
        metrics.REQUESTS.add(method, route, status)
        metrics.REQUEST_SECONDS.observe(seconds, method, route)
        # A webhook that is stored gets its line when it is read, and its payment is known.
        commanded = status in ("201", "202")
        if commanded or (status >= "400" and not _refusals.take(status)):
            made = _MADE.match(next(iter(body))) if commanded else None
            ids = _named(subject, made[1].decode() if made else "")
            logs.note(
                "request", **ids, method=method, route=route, status=int(status), ms=round(seconds * 1000, 1)
            )
        return body

    return observe


def _route_of(path: str) -> tuple[str, str]:
    """The route, and the id in it, which is always its third word."""
    if path in _ROUTES:
        return path, ""
    words = path.split("/", 4)
    subject, words[3:4] = "".join(words[3:4]), ["{id}"]
    route = "/".join(words)
    return (route, subject) if route in _ROUTES else ("other", "")


_NAMES = {"pay": "payment", "op": "operation", "acct": "account"}


def _named(*ids: str) -> dict[str, str]:
    return {_NAMES.get(each.partition("_")[0], "id"): each for each in ids if ID_PATTERN.fullmatch(each)}
