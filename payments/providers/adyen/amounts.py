"""Adyen's scales, where they differ from ISO 4217."""

from typing import Any

from payments.providers.scales import Scale

_SCALE = Scale("Adyen", {"CLP": 2, "ISK": 2, "CVE": 0, "IDR": 0})


def to_adyen(amount: int, currency: str) -> dict[str, Any]:
    return {"value": _SCALE.to_theirs(amount, currency), "currency": currency}


def from_adyen(value: object, currency: str) -> dict[str, Any]:
    """A fact's `amount` and `currency`."""
    return {"amount": _SCALE.to_ours(value, currency), "currency": currency}
