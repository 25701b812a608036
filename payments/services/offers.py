"""Which methods a buyer is offered at which accounts, and the hosted attempt that a choice leads to."""

from contextlib import suppress
from typing import NamedTuple

from payments import accounts, outages
from payments.accounts import Gateway
from payments.models import Payment
from payments.providers.base import PageChoice, Params, Unsupported

# How often an account is asked again to open a page, once the other accounts have failed too.
REOPENINGS = 2


class Offer(NamedTuple):
    account_id: str
    method: str


def _suitable_methods(gateway: Gateway, payment: Payment) -> list[str]:
    with suppress(Unsupported):
        gateway.adapter.check_amount(payment.amount, payment.currency)
        policies = gateway.capabilities.methods
        return [
            name
            for name in gateway.checkout_methods
            if policies[name].takes(payment.amount, payment.currency)
            and (payment.automatic_capture or policies[name].delayed_capture)
        ]
    return []


def suitable(payment: Payment) -> list[Offer]:
    """All that the payment could be paid with, the merchant's default account first."""
    account_id, method = payment.checkout.get("provider_account"), payment.checkout.get("payment_method_type")
    rows = sorted(
        accounts.accounts_of(payment.merchant_id),
        key=lambda row: (payment.currency not in row.default_for, not row.is_default),
    )
    return [
        Offer(row.id, name)
        for row in rows
        if account_id in (None, row.id)
        for name in _suitable_methods(accounts.get_gateway(row.id), payment)
        if method in (None, name)
    ]


def offered(payment: Payment) -> list[Offer]:
    """What the page shows. An account that is failing or paused is left out, unless no other is left."""
    offers, failing = suitable(payment), outages.just_failed()
    working = [
        each
        for each in offers
        if each.account_id not in failing and not accounts.get_gateway(each.account_id).row.paused
    ]
    return working or offers


def _page_at(account_id: str, offers: list[Offer]) -> PageChoice:
    capabilities = accounts.get_gateway(account_id).capabilities
    methods = [each.method for each in offers if each.account_id == account_id]
    if capabilities.captures_unannounced:
        # Its authorization does not say whether it took the money, so one page's methods must agree on that.
        methods = [name for name in methods if capabilities.methods[name].delayed_capture] or methods
    return account_id, methods


def choose(
    payment: Payment, account_id: str | None, method: str | None, *, fail_over: bool
) -> tuple[str, Params]:
    """The account and the parameters of a hosted attempt. Raises Unsupported if the choice was not on offer."""
    offers = [each for each in suitable(payment) if method in (None, each.method)]
    working = [each for each in offered(payment) if each in offers] or offers
    if not offers:
        field = "payment_method_type" if method else "provider_account"
        raise Unsupported(
            field, "No account offers a method that suits this amount, currency and capture mode."
        )
    account_id = account_id or working[0].account_id
    if all(each.account_id != account_id for each in offers):
        raise Unsupported("provider_account", "That account offers no method that suits this payment.")
    is_left_out = all(each.account_id != account_id for each in working)
    if fail_over and is_left_out and accounts.get_gateway(account_id).row.paused:
        # A failing account hands the buyer on to the next, but a paused one would keep them waiting.
        raise Unsupported("provider_account", "That account is paused.")
    first = _page_at(account_id, offers)
    others = dict.fromkeys(each.account_id for each in working if fail_over and each.account_id != account_id)
    return account_id, {
        "choice": f"{account_id}:{method or ''}",
        "methods": first[1],
        "fallbacks": [*(_page_at(other, offers) for other in others), *[first] * REOPENINGS],
    }
