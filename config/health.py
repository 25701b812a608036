from django.db import DatabaseError, InterfaceError
from django.http import HttpRequest, HttpResponse

from core import db, problems


def alive(request: HttpRequest) -> HttpResponse:
    return problems.json_response({"status": "ok"})


def ready(request: HttpRequest) -> HttpResponse:
    """The API needs a database that it can write to. Redis and the providers only delay work."""
    try:
        [(read_only,)] = db.run(
            "SELECT pg_is_in_recovery() FROM (SELECT count(*) FROM core_installation) migrated"
        )
    except (DatabaseError, InterfaceError):
        read_only = True
    return problems.database_unavailable().response() if read_only else alive(request)
