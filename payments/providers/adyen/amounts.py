"""Adyen's scales, where they differ from ISO 4217."""

from typing import Any

from core.money import exponent
from payments.providers.base import Unsupported

# How many more decimals Adyen counts than ISO 4217 does.
_SHIFT = {
    currency: decimals - exponent(currency)
    for currency, decimals in {"CLP": 2, "ISK": 2, "CVE": 0, "IDR": 0}.items()
}


def _shifted(amount: int, places: int) -> tuple[int, int]:
    """The amount with its decimal point moved, and what that cuts off."""
    return (amount * 10**places, 0) if places >= 0 else divmod(amount, 10**-places)


def to_adyen(amount: int, currency: str) -> dict[str, Any]:
    value, lost = _shifted(amount, _SHIFT.get(currency, 0))
    if lost:
        raise Unsupported("amount", f"Adyen takes only whole {currency}.")
    return {"value": value, "currency": currency}


def from_adyen(value: object, currency: str) -> dict[str, Any]:
    """A fact's `amount` and `currency`."""
    exponent(currency)
    if type(value) is not int or value < 0:
        raise ValueError("an amount is not a whole number")
    amount, lost = _shifted(value, -_SHIFT.get(currency, 0))
    if lost:
        raise ValueError(f"an amount is finer than {currency} allows")
    return {"amount": amount, "currency": currency}
