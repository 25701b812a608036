"""Amounts at a provider that counts a currency in other decimals than ISO 4217. Nothing is ever rounded."""

from collections.abc import Mapping
from typing import NamedTuple

from core.money import exponent
from payments.providers.base import Unsupported


class Scale(NamedTuple):
    provider: str
    # The provider's number of decimals, where it is not ISO 4217's.
    decimals: Mapping[str, int]

    def to_theirs(self, amount: int, currency: str) -> int:
        ours = exponent(currency)
        scaled, lost = divmod(amount * 10 ** self.decimals.get(currency, ours), 10**ours)
        if lost:
            raise Unsupported("amount", f"{self.provider} takes only whole {currency}.")
        return scaled

    def to_ours(self, amount: object, currency: str) -> int:
        if type(amount) is not int or amount < 0:
            raise ValueError("an amount is not a whole number")
        ours = exponent(currency)
        scaled, lost = divmod(amount * 10**ours, 10 ** self.decimals.get(currency, ours))
        if lost:
            raise ValueError(f"an amount is finer than {currency} allows")
        return scaled
