"""Amounts are integers in ISO 4217 minor units. This is the one place that knows the scales."""

from decimal import Decimal

import iso4217

# Metals and the test code have no minor unit, and are not money that a buyer can pay with.
EXPONENTS: dict[str, int] = {c.code: c.exponent for c in iso4217.Currency if c.exponent is not None}

# The largest integer that JavaScript reads exactly is about nine times this.
MAX_AMOUNT = 10**15 - 1


class MoneyError(ValueError):
    pass


def exponent(currency: str) -> int:
    try:
        return EXPONENTS[currency]
    except KeyError:
        raise MoneyError(f"{currency!r} is not an ISO 4217 currency code") from None


def to_minor(major: Decimal, currency: str) -> int:
    """Refuses what the currency cannot express exactly, rather than round it."""
    places = exponent(currency)
    if not major.is_finite() or major.copy_abs() > Decimal(MAX_AMOUNT).scaleb(-places):
        raise MoneyError(f"{major} {currency} is not an amount that can be kept")
    exact = major.quantize(Decimal(1).scaleb(-places))
    if exact != major:
        raise MoneyError(f"{major} has more decimals than {currency}, which has {places}")
    return int(exact.scaleb(places))


def to_major(minor: int, currency: str) -> Decimal:
    return Decimal(minor).scaleb(-exponent(currency))


def format_money(minor: int, currency: str) -> str:
    return f"{to_major(minor, currency):f} {currency}"
