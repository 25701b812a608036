"""The payment methods that the simulated Stripe takes, and the tokens that stand for them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from sandbox.providers.clock import DAY_SECONDS
from sandbox.providers.stories import STORIES, Story


@dataclass(frozen=True, slots=True)
class Method:
    type: str
    # The buyer is sent to a page, a bank is asked for a debit, or the buyer gets a voucher to pay in cash.
    flow: Literal["card", "redirect", "debit", "voucher"]
    # Empty for any.
    currencies: str = ""
    least: int = 0
    greatest: int = 99_999_999
    # 0 if it cannot hold. A card's hold is the account's.
    hold_days: int = 0
    # None for no limit.
    refund_days: int | None = None
    # Of a card that is kept in a wallet.
    wallet: str | None = None

    @property
    def is_delayed(self) -> bool:
        return self.flow in ("debit", "voucher")

    def takes(self, amount: int, currency: str, capture_method: str) -> bool:
        return self.flow == "card" or (
            currency in self.currencies.split()
            and self.least <= amount <= self.greatest
            and (capture_method != "manual" or self.hold_days > 0)
        )

    def refunds_after(self, seconds: float) -> bool:
        return self.refund_days is None or seconds < self.refund_days * DAY_SECONDS


CARD = Method("card", "card")
_KLARNA_CURRENCIES = "AUD CAD CHF CZK DKK EUR GBP NOK NZD PLN RON SEK USD"
_PAYPAL_CURRENCIES = "AUD CAD CHF CZK DKK EUR GBP HKD NOK NZD PLN SEK SGD USD"
METHODS = {
    method.wallet or method.type: method
    for method in (
        CARD,
        replace(CARD, wallet="apple_pay"),
        replace(CARD, wallet="google_pay"),
        Method("affirm", "redirect", "CAD USD", 35_00, 30_000_00, hold_days=30, refund_days=120),
        Method("afterpay_clearpay", "redirect", "AUD CAD GBP NZD USD", 1_00, hold_days=13, refund_days=120),
        Method("alipay", "redirect", "AUD CAD CNY EUR GBP HKD JPY MYR NZD SGD USD", refund_days=90),
        Method("bancontact", "redirect", "EUR", refund_days=180),
        Method("bizum", "redirect", "EUR", 50, 5_000_00, refund_days=395),
        Method("cashapp", "redirect", "USD", hold_days=7, refund_days=90),
        Method("eps", "redirect", "EUR", refund_days=180),
        Method("ideal", "redirect", "EUR", refund_days=180),
        Method("klarna", "redirect", _KLARNA_CURRENCIES, hold_days=28, refund_days=180),
        Method("oxxo", "voucher", "MXN", 10_00, 10_000_00, refund_days=0),
        Method("p24", "redirect", "EUR PLN", refund_days=180),
        Method("paypal", "redirect", _PAYPAL_CURRENCIES, hold_days=10, refund_days=180),
        Method("sepa_debit", "debit", "EUR", greatest=10_000_00, refund_days=180),
    )
}
TYPES = frozenset(method.type for method in METHODS.values())

# The stories are cards. Each other method has one token, which succeeds.
TOKENS = {token: (story, CARD) for token, story in STORIES.items()} | {
    f"pm_sandbox_{name}": (Story(f"pm_sandbox_{name}"), method)
    for name, method in METHODS.items()
    if method is not CARD
}


def eligible(allowed: Collection[str], amount: int, currency: str, capture_method: str) -> list[str]:
    """The allowed types that suit a payment. Stripe drops the others without a word."""
    return [name for name in allowed if METHODS[name].takes(amount, currency, capture_method)]


@dataclass(slots=True)
class ConfirmationToken:
    """What the Payment Element makes of the buyer's details."""

    id: str
    created: int
    payment_method: str
    intent_id: str | None = None

    @property
    def expires_at(self) -> int:
        return self.created + DAY_SECONDS // 2
