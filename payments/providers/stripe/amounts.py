"""Stripe's scales, where they differ from ISO 4217."""

from core.money import exponent
from payments.providers.base import Unsupported

# Stripe's own number of decimals.
_DECIMALS = {"ISK": 2, "UGX": 2, "MGA": 0}
MAX_AMOUNT = 99_999_999


def to_stripe(amount: int, currency: str) -> int:
    if currency == "UGX":
        # Stripe lists it both as zero-decimal and as sent with two. A wrong guess charges a hundredfold.
        raise Unsupported("currency", "Stripe's scale for UGX is ambiguous, so it is not sent there.")
    ours = exponent(currency)
    scaled, lost = divmod(amount * 10 ** _DECIMALS.get(currency, ours), 10**ours)
    if lost:
        raise Unsupported("amount", f"Stripe takes only whole {currency}.")
    if ours == 3 and scaled % 10:
        raise Unsupported("amount", f"At Stripe, an amount in {currency} must end in 0.")
    if scaled > MAX_AMOUNT:
        raise Unsupported("amount", "Stripe takes amounts of at most eight digits.")
    return scaled


def from_stripe(amount: object, currency: str) -> int:
    if type(amount) is not int or amount < 0:
        raise ValueError("an amount is not a whole number")
    ours = exponent(currency)
    scaled, lost = divmod(amount * 10**ours, 10 ** _DECIMALS.get(currency, ours))
    if lost:
        raise ValueError(f"an amount is finer than {currency} allows")
    return scaled
