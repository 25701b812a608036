from django.http import HttpRequest, HttpResponse

from core import db
from core.http import problems


def alive(request: HttpRequest) -> HttpResponse:
    return problems.json_response({"status": "ok"})


def ready(request: HttpRequest) -> HttpResponse:
    """The API needs a database that it can write to. Redis and the providers only delay work."""
    return alive(request) if db.is_writable() else problems.database_unavailable().response()
