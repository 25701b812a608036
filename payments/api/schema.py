"""Describes the API's answers for OpenAPI. rules/render.py builds them, and a test holds the two together."""

from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from payments.api.fields import Input
from payments.api.inputs import Query
from payments.models import Dispute, EventType, Kind, Operation, Origin, Payment, SavedMethod
from payments.providers.facts import FailureCode

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
TIME: Schema = {"type": "string", "format": "date-time"}
# Without `additionalProperties`, code generators take it for an object that is always empty.
ANY_OBJECT: Schema = {"type": "object", "additionalProperties": True}


def _object(optional: Schema | None = None, /, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties | (optional or {}), "required": list(properties)}


def _one_of(values: Any) -> Schema:
    return {"type": "string", "enum": [str(value) for value in values]}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _note(schema: Schema, description: str) -> Schema:
    return {**schema, "description": description}


def _added_later(**properties: Schema) -> Schema:
    """Optional, since an event never changes and the feed keeps those of every release."""
    lacking = "Events that release 0.1.0 stored do not have it."
    return {
        name: _note(schema, f"{schema.get('description', '')} {lacking}".strip())
        for name, schema in properties.items()
    }


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def page(name: str) -> Schema:
    return _object(data=_list(ref(name)), has_more=BOOLEAN, next=_or_null(TEXT))


_STATUS = {
    "status": _one_of(Payment.Status),
    "processing": _note(BOOLEAN, "We are waiting on the provider, not on the buyer."),
    "next_action": _or_null(
        _object(type=TEXT, url=_or_null(TEXT), method=_or_null(TEXT), data=_or_null(ANY_OBJECT))
    ),
    "failure": _or_null(ref("Failure")),
}
# As the shop gave them. A field that it left out is absent, and events have none of them.
_ORDER = {
    **dict.fromkeys(("customer", "description", "statement_descriptor", "locale"), TEXT),
    "items": _list(ref("Item")),
    **dict.fromkeys(("shipping_amount", "tax_amount", "discount_amount"), INTEGER),
    **dict.fromkeys(("shipping", "billing"), ref("Contact")),
    "buyer": ref("Buyer"),
}
_LINK = {
    "checkout_url": _note(
        _or_null(TEXT), "Where the buyer pays. Null in events, unless an off-session charge needs them."
    ),
    "expires_at": _note(_or_null(TIME), "When that link dies."),
}
_SAVING = {
    "payment_method": _note(TEXT, "The saved method that its current attempt charges."),
    "off_session": BOOLEAN,
    "save_payment_method": BOOLEAN,
    "replaces": _note(TEXT, "The saved method that gets the card with which the link is paid."),
}
_PARTS = {
    "capturable_amount": _note(INTEGER, "Of a `multiple` payment: what the next part may ask for."),
    "can_capture_in_parts": _note(
        _or_null(BOOLEAN),
        "Of a `multiple` payment: false if its card allows one capture. Null until authorized.",
    ),
}
BALANCES = _object(data=_list(ref("Balance")))
COMPONENTS = {
    "Failure": _object(
        {"provider_code": _note(_or_null(TEXT), "On operations only. Do not show it to the buyer.")},
        code=_one_of(FailureCode),
        buyer_message=TEXT,
        retryable=_note(BOOLEAN, "The same payment method might work on another try."),
    ),
    "Status": _object(**_STATUS),
    "Operation": _object(
        {
            "final": _note(BOOLEAN, "Of a `multiple` payment's capture: it is the last part."),
            "reference": _note(_or_null(TEXT), "Of a `multiple` payment's capture: your name for it."),
            "capture": _note(TEXT, "Of a refund, or a capture's reversal or recovery: that capture's id."),
        }
        | _added_later(
            page=_note(
                _or_null(_object(reference=TEXT, payment_method_type=TEXT, expires_at=_or_null(TIME))),
                "Of a hosted attempt: the provider's page, once it has been opened.",
            )
        ),
        id=TEXT,
        payment=TEXT,
        kind=_one_of([kind for kind in Kind if kind != Kind.CHECKOUT]),
        status=_one_of(Operation.Status),
        amount=INTEGER,
        currency=TEXT,
        origin=_one_of(Origin),
        provider_reference=_or_null(TEXT),
        failure=_or_null(ref("Failure")),
        stray_amount=_note(INTEGER, "The part that is outside the payment's totals."),
        created_at=TIME,
    ),
    "Payment": _object(
        _added_later(merchant=TEXT, **_LINK) | _ORDER | _SAVING | _PARTS,
        id=TEXT,
        order=TEXT,
        amount=INTEGER,
        currency=TEXT,
        capture=_one_of(("manual", "automatic", "multiple")),
        **_STATUS,
        authorized_amount=INTEGER,
        captured_amount=INTEGER,
        refunded_amount=INTEGER,
        pending_refund_amount=INTEGER,
        released_amount=_note(INTEGER, "Authorized, and given back without being captured."),
        reversed_amount=_note(INTEGER, "Captured, and later taken back by the provider."),
        allowed_actions=_list(_one_of(("attempt", "authenticate", "capture", "cancel", "refund"))),
        capture_before=_or_null(TIME),
        dispute=_or_null(
            _object(
                _added_later(stage=_one_of(("inquiry", "chargeback"))),
                provider_reference=TEXT,
                status=_one_of(("open", "won", "lost")),
                amount=INTEGER,
                reason=TEXT,
            )
        ),
        card=_or_null(_object(brand=TEXT, last4=TEXT)),
        provider=_note(_or_null(TEXT), "Null until a checkout's buyer has chosen."),
        provider_account=_or_null(TEXT),
        provider_reference=_or_null(TEXT),
        operations=_list(ref("Operation")),
        client_token=_note(_or_null(TEXT), "Lets the browser read the status. Null in events."),
        metadata=ANY_OBJECT,
        version=_note(INTEGER, "The highest is the newest."),
        created_at=TIME,
    ),
    "Dispute": _object(
        id=TEXT,
        payment=TEXT,
        capture=_note(_or_null(TEXT), "The capture's id, where the provider names one."),
        stage=_one_of(Dispute.Stage),
        status=_note(_one_of(Dispute.Status), "A fraud warning is `open` or `closed`."),
        amount=INTEGER,
        currency=TEXT,
        fee=_note(INTEGER, "In `fee_currency`. It is 0 until a report shows it."),
        fee_currency=_or_null(TEXT),
        reason=_note(TEXT, "The provider's own code or words."),
        respond_by=_or_null(TIME),
        answered=_note(BOOLEAN, "The provider has the merchant's response."),
        provider_reference=TEXT,
        created_at=TIME,
    ),
    "PaymentMethod": _object(
        id=TEXT,
        customer=_note(_or_null(TEXT), "Null once it is erased."),
        provider_account=TEXT,
        type=TEXT,
        card=_or_null(
            _object(brand=TEXT, last4=TEXT, exp_month=_or_null(INTEGER), exp_year=_or_null(INTEGER))
        ),
        status=_one_of(SavedMethod.Status),
        provider_reference=_note(_or_null(TEXT), "The provider's token."),
        provider_customer=_or_null(TEXT),
        payment=_note(_or_null(TEXT), "The payment with which it was last saved."),
        setup=_note(_or_null(TEXT), "Or else the setup."),
        created_at=TIME,
        updated_at=_note(TIME, "The latest is the newest."),
    ),
    "Setup": _object(
        id=TEXT,
        customer=_or_null(TEXT),
        status=_one_of(("open", "saved", "expired")),
        payment_method=_or_null(TEXT),
        provider_account=_or_null(TEXT),
        replaces=_or_null(TEXT),
        checkout_url=TEXT,
        expires_at=TIME,
        created_at=TIME,
    ),
    "Event": _object(
        {
            "payment_method": _note(
                ref("PaymentMethod"), "In `payment_method.*` events, which have no payment."
            )
        },
        id=TEXT,
        type=_one_of(EventType),
        created_at=TIME,
        payment=_or_null(ref("Payment")),
        operation=_or_null(ref("Operation")),
    ),
    "ProviderAccount": _object(
        id=TEXT,
        provider=TEXT,
        mode=_one_of(("test", "live")),
        public_key=_or_null(TEXT),
        default=BOOLEAN,
        default_for=_list(TEXT),
    ),
    "Journal": _object(
        id=TEXT,
        kind=TEXT,
        operation=_or_null(TEXT),
        posted_at=TIME,
        effective_date={"type": "string", "format": "date"},
        entries=_list(
            _object(account=TEXT, direction=_one_of(("debit", "credit")), amount=INTEGER, currency=TEXT)
        ),
    ),
    "Balance": _object(
        {"held": INTEGER, "releasable": INTEGER}, account=TEXT, currency=TEXT, balance=INTEGER
    ),
    "Problem": _object(
        {
            "errors": _list(_object(field=TEXT, message=TEXT)),
            "payment": _note(TEXT, "With `order_has_payment` and `order_amount_differs`."),
            "available": _note(INTEGER, "With `amount_exceeds_available`."),
        },
        type=TEXT,
        title=TEXT,
        status=INTEGER,
        code=TEXT,
        detail=TEXT,
    ),
}

_IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key",
    {"type": "string", "pattern": "^[!-~]{1,255}$"},
    OpenApiParameter.HEADER,
    required=True,
    description="The same key and request return the first answer, with `Idempotent-Replayed: true`.",
)
_CREDENTIALS = {
    "apiKey": "The merchant's secret key, for your server.",
    "clientToken": "A payment's `client_token`, with which the buyer's browser reads only its status.",
}
_PREFER = OpenApiParameter(
    "Prefer",
    TEXT,
    OpenApiParameter.HEADER,
    description="`wait=N` sends the answer once the result is known, or after N seconds (20 at most).",
)


def documented(
    name: str,
    answer: Schema,
    given: type[Input] | None = None,
    *,
    status: int = 200,
    security: str = "apiKey",
) -> Callable[[Any], Any]:
    is_query = given is None or issubclass(given, Query)
    problem = OpenApiResponse(ref("Problem"), "A problem document with a stable `code`.")
    return extend_schema(
        operation_id=name,
        auth=[{name: []} for name in dict.fromkeys((security, "apiKey"))],  # type: ignore[misc]
        request=None if is_query else given,
        parameters=[_IDEMPOTENCY_KEY, _PREFER] if not is_query else [given] if given else [],
        responses={
            status: answer,
            ("4XX", "application/problem+json"): problem,
            (503, "application/problem+json"): problem,
        },
    )


def finish_schema(result: Schema, **_: Any) -> Schema:
    components = result["components"]
    for request_body in components["schemas"].values():
        request_body["additionalProperties"] = False
    components["schemas"] |= COMPONENTS
    components["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer", "description": description}
        for name, description in _CREDENTIALS.items()
    }
    result["webhooks"] = {
        "event": {
            "post": {
                "summary": "An event, as your endpoint receives it",
                "description": "Sent to your endpoints with Standard Webhooks signatures, in no promised order.",
                "requestBody": {"content": {"application/json": {"schema": ref("Event")}}},
                "responses": {"2XX": {"description": "Anything else is retried under the same event id."}},
            }
        }
    }
    return result
