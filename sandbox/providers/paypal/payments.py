"""The calls that change something. Each returns the resource that it made or changed."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeVar

import orjson

from sandbox.providers.calls import Call, Refusal
from sandbox.providers.clock import DAY_SECONDS
from sandbox.providers.paypal.account import PayPalAccount
from sandbox.providers.paypal.errors import error_reply, invalid, not_found, unprocessable
from sandbox.providers.paypal.resources import (
    CURRENCIES,
    Authorization,
    Capture,
    Json,
    Order,
    Refund,
    decimals,
    new_id,
    present,
)
from sandbox.providers.stories import STORIES

T = TypeVar("T")

MAX_CAPTURE_PERCENT = 115
REFUND_SECONDS = 180 * DAY_SECONDS
MAX_TAG_LENGTH = 127
VALUE = re.compile(r"-?[0-9]{1,20}|-?[0-9]{0,20}\.[0-9]{1,10}")


def in_path(resources: Mapping[str, T], call: Call) -> T:
    if call.path_args["id"] not in resources:
        raise not_found()
    return resources[call.path_args["id"]]


def _body(call: Call) -> Json:
    try:
        body = orjson.loads(call.body or b"{}")
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(body, dict):
        raise invalid("MALFORMED_REQUEST_JSON")
    return body


def _field(parent: object, name: str, kind: type, required: bool = False) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    if value is None and required:
        raise invalid("MISSING_REQUIRED_PARAMETER", name)
    if value is not None and not isinstance(value, kind):
        raise invalid("INVALID_PARAMETER_SYNTAX", name)
    return kind() if value is None else value


def _tag(parent: Json, name: str) -> str:
    if len(text := _field(parent, name, str)) > MAX_TAG_LENGTH:
        raise invalid("INVALID_STRING_LENGTH", name)
    return text


def _money(money: Json) -> tuple[int, str]:
    currency, value = (_field(money, name, str, required=True) for name in ("currency_code", "value"))
    if not VALUE.fullmatch(value):
        raise invalid("INVALID_PARAMETER_SYNTAX", "value")
    if currency not in CURRENCIES:
        raise unprocessable("INVALID_CURRENCY_CODE")
    if len(value.partition(".")[2]) > decimals(currency):
        raise unprocessable("DECIMAL_PRECISION" if decimals(currency) else "DECIMALS_NOT_SUPPORTED")
    if (amount := int(Decimal(value).scaleb(decimals(currency)))) <= 0:
        raise unprocessable("CANNOT_BE_ZERO_OR_NEGATIVE")
    return amount, currency


def _part_of(order: Order, body: Json, usual: int, mismatch: str) -> int:
    if "amount" not in body:
        return usual
    amount, currency = _money(_field(body, "amount", dict))
    if currency != order.currency:
        raise unprocessable(mismatch)
    return amount


def create_order(account: PayPalAccount, call: Call) -> Order:
    body = _body(call)
    intent, units = _field(body, "intent", str, True), _field(body, "purchase_units", list, True)
    sources = _field(body, "payment_source", dict, required=True)
    if intent not in ("AUTHORIZE", "CAPTURE"):
        raise invalid("INVALID_PARAMETER_VALUE", "intent")
    if len(units) != 1 or list(sources) not in (["card"], ["paypal"]):
        raise invalid("NOT_SUPPORTED")
    if not call.key:
        raise invalid("PAYPAL_REQUEST_ID_REQUIRED")
    [(kind, source)] = sources.items()
    amount, currency = _money(_field(units[0], "amount", dict, required=True))
    token = _field(source, "single_use_token", str) or _field(source, "vault_id", str, required=True)
    if token not in STORIES and "vault_id" in source:
        # As in PayPal's own saved reply to a vault id that does not exist.
        raise Refusal(error_reply(403, "PERMISSION_DENIED"))
    if token not in STORIES:
        raise unprocessable("PAYMENT_SOURCE_CANNOT_BE_USED")
    if stored := _field(source, "stored_credential", dict):
        indicators = [
            _field(stored, name, str, required=True) for name in ("payment_initiator", "payment_type")
        ]
        if indicators == ["MERCHANT", "ONE_TIME"]:
            raise unprocessable("INCOMPATIBLE_PARAMETER_VALUE")
    context = _field(source, "experience_context", dict)
    verification = _field(_field(source, "attributes", dict), "verification", dict)
    order = Order(
        id=new_id(),
        story=STORIES[token],
        amount=amount,
        currency=currency,
        metadata=present(custom_id=_tag(units[0], "custom_id")),
        api_base=account.api_base,
        intent=intent,
        source=kind,
        return_url=_field(context, "return_url", str),
        cancel_url=_field(context, "cancel_url", str),
        created=account.clock.now(),
    )
    if kind == "paypal" and (order.story.declined or call.fault == "decline"):
        # Only a card's decline comes inside an order.
        raise unprocessable("INSTRUMENT_DECLINED")
    account.orders[order.id] = account.charges[order.id] = order
    if order.story.challenged or verification.get("method") == "SCA_ALWAYS":
        account.challenge(order)
    else:
        account.pay(order, call.fault)
    return order


def authorize_order(account: PayPalAccount, call: Call) -> Order:
    return _pay_order(account, call, "AUTHORIZE", "ORDER_ALREADY_AUTHORIZED")


def capture_order(account: PayPalAccount, call: Call) -> Order:
    return _pay_order(account, call, "CAPTURE", "ORDER_ALREADY_CAPTURED")


def _pay_order(account: PayPalAccount, call: Call, intent: str, repeated: str) -> Order:
    order = in_path(account.orders, call)
    if order.intent != intent:
        raise unprocessable("ACTION_DOES_NOT_MATCH_INTENT")
    if order.status != "APPROVED":
        raise unprocessable(repeated if order.status == "COMPLETED" else "ORDER_NOT_APPROVED")
    account.pay(order, call.fault)
    return order


def capture(account: PayPalAccount, call: Call) -> Capture:
    authorization, body = in_path(account.authorizations, call), _body(call)
    order, invoice_id = authorization.order, _tag(body, "invoice_id")
    amount = _part_of(order, body, order.amount, "AUTH_CAPTURE_CURRENCY_MISMATCH")
    if invoice_id in account.invoice_ids:
        raise unprocessable("DUPLICATE_INVOICE_ID")
    expired = authorization.expires <= authorization.updated
    refusals = {
        "PENDING": "TRANSACTION_REFUSED",
        "DENIED": "AUTHORIZATION_DENIED",
        "CAPTURED": "AUTHORIZATION_ALREADY_CAPTURED",
        "VOIDED": "AUTHORIZATION_EXPIRED" if expired else "AUTHORIZATION_VOIDED",
    }
    if authorization.status in refusals:
        raise unprocessable(refusals[authorization.status])
    taken = sum(each.amount for each in order.captures if each.counts)
    if (taken + amount) * 100 > order.amount * MAX_CAPTURE_PERCENT:
        raise unprocessable("MAX_CAPTURE_AMOUNT_EXCEEDED")
    return account.capture(order, amount, call.fault, invoice_id, _field(body, "final_capture", bool))


def void(account: PayPalAccount, call: Call) -> Authorization:
    authorization = in_path(account.authorizations, call)
    refusals = {
        "CAPTURED": "PREVIOUSLY_CAPTURED",
        "VOIDED": "PREVIOUSLY_VOIDED",
        "DENIED": "CANNOT_BE_VOIDED",
    }
    if authorization.status in refusals:
        raise unprocessable(refusals[authorization.status])
    account.void(authorization)
    return authorization


def refund(account: PayPalAccount, call: Call) -> Refund:
    captured, body = in_path(account.captures, call), _body(call)
    amount = _part_of(captured.order, body, captured.left, "REFUND_CAPTURE_CURRENCY_MISMATCH")
    for refused, issue in (
        (captured.status == "PENDING", "PENDING_CAPTURE"),
        (captured.status == "DECLINED", "REFUND_NOT_ALLOWED"),
        (captured.order.dispute == "open", "REFUND_NOT_PERMITTED_DUE_TO_CHARGEBACK"),
        (
            captured.left - captured.charged_back < amount <= captured.left,
            "REFUND_NOT_PERMITTED_DUE_TO_CHARGEBACK",
        ),
        (captured.order.id in account.inquiries and amount < captured.left, "TRANSACTION_DISPUTED"),
        (account.clock.now() > captured.created + REFUND_SECONDS, "REFUND_TIME_LIMIT_EXCEEDED"),
        (not captured.left, "CAPTURE_FULLY_REFUNDED"),
        (amount > captured.left, "REFUND_AMOUNT_EXCEEDED"),
    ):
        if refused:
            raise unprocessable(issue)
    return account.refund(captured, amount, _tag(body, "custom_id"), call.fault)
