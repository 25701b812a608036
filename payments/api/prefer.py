"""`Prefer: wait=N` (RFC 7240): the answer to a command waits for the command's result."""

import re
from typing import Any

import orjson
from django.http import HttpRequest, HttpResponse

from core.http.problems import json_response
from payments.models import Kind
from payments.rules import render
from payments.rules.aggregate import PaymentAggregate
from payments.services import client_tokens, waiting

MAX_WAIT_SECONDS = 20

_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?(\d{1,9})"?\s*(?:[,;]|$)', re.ASCII | re.IGNORECASE)


def wait_for_result(request: HttpRequest, accepted: HttpResponse) -> None:
    """`accepted` shows a payment or an operation. As the RFC asks, a preference that is not understood is ignored."""
    asked = _WAIT.search(request.META["HTTP_PREFER"])
    if not asked:
        return
    seconds, made = min(int(asked[1]), MAX_WAIT_SECONDS), orjson.loads(accepted.content)
    payment_id, operation_id = (made["payment"], made["id"]) if "payment" in made else (made["id"], None)
    status, headers = accepted.status_code, {**accepted.headers, "Preference-Applied": f"wait={seconds}"}
    del headers["Content-Type"]
    waiting.respond_when(
        request,
        payment_id,
        seconds=seconds,
        ready=lambda aggregate: _has_result(aggregate, operation_id),
        respond=lambda aggregate: json_response(_show(aggregate, operation_id), status, headers),
    )


def _has_result(aggregate: PaymentAggregate, operation_id: str | None) -> bool:
    operation = aggregate.get(operation_id) if operation_id else None
    if operation and operation.kind not in (Kind.AUTHORIZE, Kind.AUTHENTICATE):
        return not operation.is_open
    # An attempt that waits on the buyer is still open, and one that succeeded may still have to be captured.
    return not aggregate.payment.processing


def _show(aggregate: PaymentAggregate, operation_id: str | None) -> dict[str, Any]:
    if operation_id:
        return render.operation(aggregate.get(operation_id), aggregate.payment.locale)
    return client_tokens.show(aggregate)
