"""What every API view shares: the key and its scope, and the translation of errors."""

import logging
import re
from typing import Any, ClassVar

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist, SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.views import APIView

from core.db.timeouts import is_lock_timeout
from core.http import problems
from core.http.problems import Problem
from core.http.rate_limits import RateLimit
from core.merchants import keys
from core.merchants.keys import VerifiedKey
from payments.api import prefer
from payments.api.screening import invalid
from payments.declines import TooManyDeclines
from payments.providers.base import Unsupported
from payments.restore_guard.hold import RECOVERING
from payments.rules.requests import RequestRefused
from payments.services.commands import Caller

logger = logging.getLogger(__name__)

_IDEMPOTENCY_KEY = re.compile(r"[ -~]{1,255}")

# Each merchant's share of the API. Reads and writes are apart, so a report cannot hold up a checkout.
WRITES = RateLimit(settings.WRITES_PER_SECOND, "writes")
READS = RateLimit(settings.READS_PER_SECOND, "reads")
# Summing a ledger costs about as much as this many plain reads.
BALANCES_COST = 20
# Showing this many of an order's items costs about as much as one.
ORDER_ITEMS_PER_READ = 20


def bearer_token(request: HttpRequest) -> str:
    scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" and token.isascii() else ""


def unauthorized(detail: str) -> Problem:
    return Problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})


class ApiView(APIView):
    """Always JSON and never a session, so DRF's parsers, negotiation and authenticators are passed over."""

    # The scope that each method needs.
    scopes: ClassVar[dict[str, str]]
    # Whether its commands have a result that `Prefer: wait` can wait for.
    can_wait: ClassVar[bool] = True
    metadata_class = None
    caller: VerifiedKey

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return request

    def head(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        # Django would store this on each view, in a cycle that keeps the request until the collector runs.
        return self.get(request, **kwargs)  # type: ignore[attr-defined]

    def initial(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        method = "GET" if request.method == "HEAD" else str(request.method)
        if method not in self.scopes:
            raise MethodNotAllowed(method)
        caller = keys.authenticate(bearer_token(request))
        if caller is None:
            raise unauthorized("Send a valid API key as `Authorization: Bearer <key>`.")
        (READS if method == "GET" else WRITES).admit(caller.merchant_id)
        if self.scopes[method] not in caller.scopes:
            raise Problem(403, "insufficient_scope", f"This key lacks the scope {self.scopes[method]}.")
        self.caller = caller

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        response: Any = super().dispatch(request, *args, **kwargs)
        if "HTTP_PREFER" in request.META and response.status_code in (201, 202) and self.can_wait:
            prefer.wait_for_result(request, response)
        return response

    @property
    def default_response_headers(self) -> dict[str, str]:
        return {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

    def charge_reads(self, reads: int) -> None:
        """Each item of a page counts as a read, since it costs about as much."""
        READS.charge(self.caller.merchant_id, reads)

    def command_caller(self, request: HttpRequest) -> Caller:
        key = request.META.get("HTTP_IDEMPOTENCY_KEY", "").strip()
        if not key:
            raise Problem(
                400, "idempotency_key_required", "Send an Idempotency-Key header, unique to this request."
            )
        if not _IDEMPOTENCY_KEY.fullmatch(key):
            raise invalid({"Idempotency-Key": "Use at most 255 printable ASCII characters."})
        return Caller(self.caller.merchant_id, key, self.caller.key_id)

    def handle_exception(self, exc: Exception) -> HttpResponse:  # type: ignore[override]
        match exc:
            case Problem():
                problem = exc
            case RequestRefused() if exc.code == RECOVERING:
                problem = Problem(503, exc.code, str(exc), headers={"Retry-After": "30"})
            case TooManyDeclines():
                problem = Problem(429, exc.code, str(exc), headers={"Retry-After": str(exc.retry_after)})
            case RequestRefused():
                problem = Problem(409, exc.code, str(exc), **exc.extra)
            case Unsupported():
                problem = invalid({exc.field: str(exc)})
            case ObjectDoesNotExist():
                problem = Problem(404, "not_found", "This merchant has no such object.")
            case MethodNotAllowed():
                allowed = {"Allow": ", ".join(self.scopes)}
                problem = Problem(
                    405, "method_not_allowed", "This path does not take that method.", headers=allowed
                )
            case SuspiciousOperation():
                problem = invalid({"query": "It has too many fields."})
            case OperationalError() | InterfaceError() if not is_lock_timeout(exc):
                logger.error("the database is unavailable: %s", type(exc).__name__)
                problem = problems.database_unavailable()
            case _:
                raise exc
        return problem.response()
