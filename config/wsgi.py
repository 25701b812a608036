"""The web entry point. Browsers get Django's whole stack, and programs get their view and nothing else."""

import logging
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from django.core.handlers.wsgi import WSGIRequest
from django.core.wsgi import get_wsgi_application
from django.db import connections
from django.http import HttpResponse
from django.urls import Resolver404, get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
browser_application = get_wsgi_application()

from config import machine_urls  # noqa: E402
from config.serving.api_server import WILL_RETRY  # noqa: E402
from config.serving.observed import observed, send  # noqa: E402
from core.db import timeouts  # noqa: E402
from core.http import problems  # noqa: E402

logger = logging.getLogger(__name__)
# Most requests are for a few paths: the one for new payments, and each account's for webhooks.
_resolve = lru_cache(maxsize=64)(get_resolver(machine_urls.__name__).resolve)


@observed
def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    if not environ["PATH_INFO"].startswith(machine_urls.PREFIXES):
        return browser_application(environ, start_response)
    if environ["PATH_INFO"].startswith(machine_urls.JSON_PREFIXES):
        # These views read the body's bytes, whatever its type. Django would parse a `charset` as a mail's.
        environ["CONTENT_TYPE"] = ""
    response = _respond(WSGIRequest(environ))
    if response.status_code >= 500:
        connection = connections["default"]
        # It may be broken, or be to a server that is no longer the primary, which a rollback makes Django
        # forget. A 503 from elsewhere keeps it: anyone can cause one, by naming an unknown certificate.
        if response.status_code == 500 or connection.errors_occurred or environ["PATH_INFO"] == "/readyz":
            connection.close()
    return send(response, start_response)


def _respond(request: WSGIRequest) -> HttpResponse:
    try:
        match = _resolve(request.path_info)
        return match.func(request, **match.kwargs)
    except Resolver404:
        return problems.not_found().response()
    except Exception as error:
        if timeouts.is_lock_timeout(error):
            if request.META.get(WILL_RETRY):
                raise
            return problems.locked().response()
        logger.exception("%s %s failed", request.method, request.path_info)
        return problems.server_error().response()
