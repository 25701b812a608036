"""Stripe's scales, where they differ from ISO 4217."""

from core.money import exponent
from payments.providers.base import Unsupported
from payments.providers.scales import Scale

# Stripe also lists UGX as having no decimals, but its API refuses an amount that is not a multiple of 100.
_SCALE = Scale("Stripe", {"ISK": 2, "UGX": 2, "MGA": 0})
# For most cards. Stripe itself refuses what passes a network's or another method's lower limit.
MAX_AMOUNT = 999_999_999_999


def to_stripe(amount: int, currency: str) -> int:
    scaled = _SCALE.to_theirs(amount, currency)
    if exponent(currency) == 3 and scaled % 10:
        raise Unsupported("amount", f"At Stripe, an amount in {currency} must end in 0.")
    if scaled > MAX_AMOUNT:
        raise Unsupported("amount", "Stripe takes amounts of at most twelve digits.")
    return scaled


def from_stripe(amount: object, currency: str) -> int:
    return _SCALE.to_ours(amount, currency)
