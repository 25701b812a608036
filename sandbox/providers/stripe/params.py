"""Stripe's form encoding, and its rules for parameters, amounts and currencies."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

from iso4217 import Currency

from sandbox.providers.calls import Call
from sandbox.providers.stripe.errors import Invalid

MAX_AMOUNT = 999_999_999_999
MAX_METADATA_KEYS, MAX_METADATA_KEY_LENGTH, MAX_METADATA_VALUE_LENGTH = 50, 40, 500
ZERO_DECIMAL = frozenset(
    ["BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF"]
)
THREE_DECIMAL = frozenset({"BHD", "JOD", "KWD", "OMR", "TND"})
# These have no minor unit, but the API still counts them in hundredths.
WHOLE_HUNDREDS = frozenset({"ISK", "UGX"})
CURRENCIES = frozenset(currency.code for currency in Currency if currency.exponent is not None)
# Stripe's minimum is about 0.50 USD. With no exchange rates here, it is 50 of the smallest unit.
MIN_AMOUNT = 50
MIN_AMOUNT_BY_CURRENCY = {"GBP": 30}

NAME = re.compile(r"[^\[\]]+(\[[^\[\]]*\])*")
# Any scheme will do: an app returns through its own.
ABSOLUTE_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://\S+")
INTEGER = re.compile(r"-?[0-9]{1,18}")


def decimals(currency: str) -> int:
    return 0 if currency in ZERO_DECIMAL else 3 if currency in THREE_DECIMAL else 2


def step(currency: str) -> int:
    """Every amount in the currency is a multiple of this."""
    return 10 if currency in THREE_DECIMAL else 100 if currency in WHOLE_HUNDREDS else 1


def check_amount(amount: int, currency: str, param: str) -> None:
    if amount > MAX_AMOUNT:
        raise Invalid(f"Amount must be no more than {MAX_AMOUNT}.", param, "amount_too_large")
    if amount % step(currency):
        raise Invalid(f"Amounts in {currency.lower()} must be evenly divisible by {step(currency)}.", param)


def check_charge_amount(amount: int, currency: str) -> None:
    if currency not in CURRENCIES:
        raise Invalid(f"Invalid currency: {currency.lower()}.", "currency")
    if amount < (minimum := MIN_AMOUNT_BY_CURRENCY.get(currency, MIN_AMOUNT)):
        raise Invalid(f"Amount must be at least {minimum}.", "amount", "amount_too_small")
    check_amount(amount, currency, "amount")


@lru_cache(maxsize=1024)  # callers send the same few names again and again
def _split_name(encoded: str) -> tuple[str, ...]:
    name = unquote_plus(encoded)
    if not NAME.fullmatch(name):
        raise _unknown(name)
    return tuple(name.replace("]", "").split("["))


def _unknown(name: str) -> Invalid:
    return Invalid(f"Received unknown parameter: {name}", name, "parameter_unknown")


def _decode(call: Call) -> dict[str, Any]:
    """`name[key]=` makes a hash, and `name[]=` or `name[0]=` an array. Both can nest."""
    content_type = call.headers.get("Content-Type", "")
    if call.body and not content_type.startswith("application/x-www-form-urlencoded"):
        raise Invalid("Invalid request: the body must be application/x-www-form-urlencoded.")
    values: dict[str, Any] = {}
    try:
        for pair in filter(None, f"{call.query}&{call.body.decode()}".split("&")):
            encoded, _, value = pair.partition("=")
            *parents, last = _split_name(encoded)
            node = values
            for parent in parents:
                if not isinstance(node := node.setdefault(parent, {}), dict):
                    raise Invalid(f"Invalid hash: {parent}", parent)
            is_plain = "%" not in value and "+" not in value
            node[last or str(len(node))] = value if is_plain else unquote_plus(value, errors="strict")
    except UnicodeDecodeError:
        raise Invalid("Invalid request: the parameters are not valid UTF-8.") from None
    return values


class Params:
    """The parameters of one call, or of the hash at `prefix` within them."""

    def __init__(self, source: Call | dict[str, Any], allowed: Collection[str], prefix: str = "") -> None:
        self._values, self._prefix = source if isinstance(source, dict) else _decode(source), prefix
        for name in self._values:
            if name not in allowed:
                raise _unknown(self.path(name))

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def clears(self, name: str) -> bool:
        """An update unsets a field with an empty value."""
        return self._values.get(name) == ""

    def path(self, name: str) -> str:
        return f"{self._prefix}[{name}]" if self._prefix else name

    def nested(self, name: str, allowed: Collection[str]) -> "Params":
        return Params(self._members(name), allowed, self.path(name))

    def each(self, name: str, allowed: Collection[str], most: int) -> list["Params"]:
        """An array of hashes."""
        members = self._members(name)
        if len(members) > most or not all(map(str.isdigit, members)):
            raise Invalid(f"Invalid array of up to {most}: {name}", self.path(name))
        array = self.nested(name, members)
        return [array.nested(index, allowed) for index in members]

    def text(self, name: str, choices: Collection[str] | None = None, longest: int = 5000) -> str | None:
        value, name = self._values.get(name), self.path(name)
        if isinstance(value, dict) or len(value or "") > longest:
            raise Invalid(f"Invalid string of up to {longest} characters: {name}", name)
        if value == "":
            raise Invalid(f"You passed an empty string for '{name}'.", name, "parameter_invalid_empty")
        if value and choices and value not in choices:
            raise Invalid(f"Invalid {name}: must be one of {', '.join(choices)}", name)
        return value

    def required(self, name: str, choices: Collection[str] | None = None, longest: int = 5000) -> str:
        if (value := self.text(name, choices, longest)) is None:
            raise Invalid(f"Missing required param: {self.path(name)}.", self.path(name), "parameter_missing")
        return value

    def url(self, name: str) -> str | None:
        url = self.text(name)
        if url and not ABSOLUTE_URL.fullmatch(url):
            raise Invalid("Not a valid URL", name, "url_invalid")
        return url

    def number(self, name: str, minimum: int) -> int:
        return integer(self.required(name), self.path(name), minimum)

    def positive(self, name: str) -> int | None:
        value = self.text(name)
        return None if value is None else integer(value, name, minimum=1)

    def flag(self, name: str) -> bool | None:
        value = self.text(name)
        if value is not None and value.lower() not in ("true", "false"):
            raise Invalid(f"Invalid boolean: {value}", name)
        return None if value is None else value.lower() == "true"

    def hash(self, name: str) -> dict[str, str]:
        members = self._members(name)
        for key, value in members.items():
            if isinstance(value, dict):
                raise _unknown(f"{self.path(name)}[{key}][{next(iter(value))}]")
        return members

    def _members(self, name: str) -> dict[str, Any]:
        if isinstance(members := self._values.get(name) or {}, str):
            raise Invalid(f"Invalid hash: {name}", name)
        return members

    def array(self, name: str, choices: Collection[str] | None = None) -> list[str]:
        if isinstance(self._values.get(name), str) or not all(map(str.isdigit, members := self.hash(name))):
            raise Invalid(f"Invalid array: {name}", name)
        for value in members.values():
            if choices is not None and value not in choices:
                raise Invalid(f"Invalid value in {name}: {value}", name)
        return list(members.values())

    def metadata(self, current: dict[str, str] | None = None) -> dict[str, str]:
        """`current` with the call's keys merged in. An empty value removes its key."""
        merged = {key: value for key, value in ((current or {}) | self.hash("metadata")).items() if value}
        if len(merged) > MAX_METADATA_KEYS:
            raise Invalid(f"Metadata can have up to {MAX_METADATA_KEYS} keys.", "metadata")
        for key, value in merged.items():
            if len(key) > MAX_METADATA_KEY_LENGTH or len(value) > MAX_METADATA_VALUE_LENGTH:
                raise Invalid(
                    f"Metadata keys can have up to {MAX_METADATA_KEY_LENGTH} characters, "
                    f"and values up to {MAX_METADATA_VALUE_LENGTH}.",
                    "metadata",
                )
        return merged


def integer(value: str, name: str, minimum: int) -> int:
    if not INTEGER.fullmatch(value):
        raise Invalid(f"Invalid integer: {value}", name, "parameter_invalid_integer")
    if int(value) < minimum:
        raise Invalid(f"This value must be at least {minimum}.", name, "parameter_invalid_integer")
    return int(value)
