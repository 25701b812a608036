"""Gives the console a 503 where it would otherwise wait for the database without end."""

from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connection
from django.http import HttpRequest, HttpResponse

from core import db
from core.db import timeouts

UNAVAILABLE = "The database is unavailable. Try again in a moment."
LOCKED = "Something else is working on this and holds its lock. Try again in a moment."


class DatabaseLimits:
    """Middleware."""

    def __init__(self, respond: Callable[[HttpRequest], HttpResponse]) -> None:
        self._respond = respond

    def __call__(self, request: HttpRequest) -> HttpResponse:
        try:
            # So that the first page after a failover is not an error.
            db.drop_unresponsive_connection(timeouts.CONSOLE)
            connection.ensure_connection()
        except (OperationalError, InterfaceError):
            return _try_again(UNAVAILABLE)
        with timeouts.limited(timeouts.CONSOLE):
            return self._respond(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return _try_again(LOCKED) if timeouts.is_lock_timeout(error) else None


def _try_again(message: str) -> HttpResponse:
    return HttpResponse(message, "text/plain", 503, headers={"Retry-After": "1"})
