"""Reads the fields of a request, and refuses those that PayPal would."""

import re
from decimal import Decimal
from typing import Any

import orjson

from sandbox.providers.calls import Call
from sandbox.providers.paypal.errors import invalid, unprocessable
from sandbox.providers.paypal.resources import CURRENCIES, Json, decimals

VALUE = re.compile(r"-?[0-9]{1,20}|-?[0-9]{0,20}\.[0-9]{1,10}")


def body_of(call: Call) -> Json:
    try:
        body = orjson.loads(call.body or b"{}")
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(body, dict):
        raise invalid("MALFORMED_REQUEST_JSON")
    return body


def field(parent: object, name: str, kind: type, required: bool = False) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    if value is None and required:
        raise invalid("MISSING_REQUIRED_PARAMETER", name)
    if value is not None and not isinstance(value, kind):
        raise invalid("INVALID_PARAMETER_SYNTAX", name)
    return kind() if value is None else value


def text(parent: Json, name: str, most: int = 127) -> str:
    """PayPal's limits assume ASCII, so other characters count for more than one."""
    if len((value := field(parent, name, str)).encode()) > most:
        raise invalid("INVALID_STRING_LENGTH", name)
    return value


def money(given: Json, least: int = 1) -> tuple[int, str]:
    currency, value = (field(given, name, str, required=True) for name in ("currency_code", "value"))
    if not VALUE.fullmatch(value):
        raise invalid("INVALID_PARAMETER_SYNTAX", "value")
    if currency not in CURRENCIES:
        raise unprocessable("INVALID_CURRENCY_CODE")
    if len(value.partition(".")[2]) > decimals(currency):
        raise unprocessable("DECIMAL_PRECISION" if decimals(currency) else "DECIMALS_NOT_SUPPORTED")
    if (amount := int(Decimal(value).scaleb(decimals(currency)))) < least:
        raise unprocessable("CANNOT_BE_ZERO_OR_NEGATIVE" if least else "CANNOT_BE_NEGATIVE")
    return amount, currency
