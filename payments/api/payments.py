"""The payment endpoints. Each translates a request and calls one command or query."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from rest_framework.exceptions import MethodNotAllowed

from core.http.problems import json_response
from core.models import Scope
from payments.api import base, inputs
from payments.api.base import ApiView, bearer_token, unauthorized
from payments.api.records import page_of
from payments.api.schema import documented, page, ref
from payments.api.screening import read_json
from payments.rules import render
from payments.services import client_tokens, commands, queries
from payments.services.commands import Accepted


def answer(accepted: Accepted, status: int = 202) -> HttpResponse:
    return json_response(
        accepted.body, status, {"Idempotent-Replayed": "true"} if accepted.replayed else None
    )


def _body(kind: type[inputs.Input], request: HttpRequest) -> dict[str, Any]:
    return kind.check(read_json(request))


class Payments(ApiView):
    scopes = {"GET": Scope.READ, "POST": Scope.WRITE}

    @documented("create_payment", ref("Payment"), inputs.NewPayment, status=201)
    def post(self, request: HttpRequest) -> HttpResponse:
        """Start a payment. The provider is called in the background, and an event tells the result."""
        return answer(
            commands.create_payment(self.command_caller(request), _body(inputs.NewPayment, request)), 201
        )

    @documented("list_payments", page("Payment"), inputs.PaymentFilter)
    def get(self, request: HttpRequest) -> HttpResponse:
        """List payments, newest first."""
        query = inputs.PaymentFilter.check(request.GET)
        found = queries.list_payments(self.caller.merchant_id, query, query["limit"] + 1)
        items = sum(len(aggregate.payment.details.get("items", ())) for aggregate in found)
        self.charge_reads(len(found) + items // base.ORDER_ITEMS_PER_READ)
        return page_of([client_tokens.show(aggregate) for aggregate in found], query["limit"])


class OnePayment(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("get_payment", ref("Payment"))
    def get(self, request: HttpRequest, id: str) -> HttpResponse:
        """Read a payment with its operations."""
        return json_response(client_tokens.show(queries.get_payment(self.caller.merchant_id, id)))


class Status(ApiView):
    scopes = {"GET": Scope.READ, "OPTIONS": ""}

    def initial(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        # Any site may ask: the token is the only credential, and no cookie is read.
        self.headers["Access-Control-Allow-Origin"] = "*"
        if request.method not in ("GET", "HEAD", "OPTIONS"):
            raise MethodNotAllowed(str(request.method))

    def options(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:  # type: ignore[override]
        allowed = {
            "Access-Control-Allow-Headers": "Authorization, Content-Type",
            "Access-Control-Max-Age": "7200",
        }
        return HttpResponse(status=204, headers={"Access-Control-Allow-Methods": "GET", **allowed})

    @documented("get_payment_status", ref("Status"), security="clientToken")
    def get(self, request: HttpRequest, id: str) -> HttpResponse:
        """For the buyer's browser, with the payment's `client_token` as bearer."""
        token, merchant_id = bearer_token(request), None
        if not token.startswith("ct_"):
            super().initial(request)
            merchant_id = self.caller.merchant_id
        elif not client_tokens.is_valid(token, id, timezone.now()):
            raise unauthorized("The client token has expired, or is another payment's.")
        else:
            # A buyer uses up only their own payment's allowance, and none of the merchant's.
            base.READS.admit(id)
        return json_response(queries.get_status(id, merchant_id))


class Attempts(ApiView):
    scopes = {"POST": Scope.WRITE}

    @documented("create_attempt", ref("Operation"), inputs.NewAttempt, status=202)
    def post(self, request: HttpRequest, id: str) -> HttpResponse:
        """Try another payment method, after a failure or in place of an unfinished challenge."""
        return answer(
            commands.new_attempt(self.command_caller(request), id, _body(inputs.NewAttempt, request))
        )


class Authentication(ApiView):
    scopes = {"POST": Scope.WRITE}

    @documented("complete_authentication", ref("Operation"), inputs.Authentication, status=202)
    def post(self, request: HttpRequest, id: str) -> HttpResponse:
        """Pass on what the browser brought back from a challenge. Safe at every provider, at any time."""
        return answer(
            commands.authenticate(self.command_caller(request), id, **_body(inputs.Authentication, request))
        )


class Capture(ApiView):
    scopes = {"POST": Scope.WRITE}

    @documented("capture", ref("Operation"), inputs.Capture, status=202)
    def post(self, request: HttpRequest, id: str) -> HttpResponse:
        """Take the authorized money, or a part of it. Only a `multiple` payment is captured more than once."""
        return answer(commands.capture(self.command_caller(request), id, **_body(inputs.Capture, request)))


class Cancel(ApiView):
    scopes = {"POST": Scope.WRITE}

    @documented("cancel", ref("Operation"), inputs.Cancel, status=202)
    def post(self, request: HttpRequest, id: str) -> HttpResponse:
        """Give up a payment that is not captured. From now on, `payment.captured` cannot happen.

        Of a payment that is partially captured, it releases only the rest.
        """
        return answer(commands.cancel(self.command_caller(request), id, **_body(inputs.Cancel, request)))


class Refunds(ApiView):
    scopes = {"POST": Scope.REFUND}

    @documented("refund", ref("Operation"), inputs.Refund, status=202)
    def post(self, request: HttpRequest, id: str) -> HttpResponse:
        """Give back all or part of what was captured."""
        return answer(commands.refund(self.command_caller(request), id, **_body(inputs.Refund, request)))


class OneOperation(ApiView):
    scopes = {"GET": Scope.READ}

    @documented("get_operation", ref("Operation"))
    def get(self, request: HttpRequest, id: str) -> HttpResponse:
        """Read one operation."""
        operation = queries.get_operation(self.caller.merchant_id, id)
        # Only a failure has a message for the buyer, so only then is the payment read.
        return json_response(
            render.operation(operation, operation.payment.locale if operation.failed else None)
        )
