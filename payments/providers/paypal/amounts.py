"""PayPal's decimal strings, and its currencies."""

import re
from collections.abc import Mapping
from decimal import Decimal

from core.money import MAX_AMOUNT, to_major, to_minor
from payments.providers.base import Unsupported
from payments.providers.scales import Scale

# ISO 4217 gives HUF and TWD two decimals, and PayPal none.
_WHOLE = frozenset({"HUF", "JPY", "TWD"})
_SCALE = Scale("PayPal", dict.fromkeys(_WHOLE, 0))
CURRENCIES = _WHOLE | {
    *("AUD", "BRL", "CAD", "CHF", "CNY", "CZK", "DKK", "EUR", "GBP", "HKD", "ILS"),
    *("MXN", "MYR", "NOK", "NZD", "PHP", "PLN", "RUB", "SEK", "SGD", "THB", "USD"),
}
# In minor units. The API's own maximum is above Cuadre's, but an account or a payer may have a lower one.
LIMITS = dict.fromkeys(CURRENCIES, (1, MAX_AMOUNT))
_VALUE = re.compile(r"[0-9]+|[0-9]*\.[0-9]+")


def to_paypal(amount: int, currency: str) -> dict[str, str]:
    if currency not in CURRENCIES:
        raise Unsupported("currency", f"PayPal does not take {currency}.")
    value = (
        str(_SCALE.to_theirs(amount, currency)) if currency in _WHOLE else f"{to_major(amount, currency):f}"
    )
    return {"currency_code": currency, "value": value}


def from_paypal(money: Mapping[str, str]) -> tuple[int, str]:
    value, currency = money["value"], money["currency_code"]
    if not _VALUE.fullmatch(value):
        raise ValueError("an amount is not a decimal string")
    return to_minor(Decimal(value), currency), currency


def unsigned(money: Mapping[str, str]) -> dict[str, str]:
    """A reversal's amount may come with a minus sign."""
    return {**money, "value": money["value"].removeprefix("-")}
