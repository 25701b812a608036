"""Money that goes back."""

from collections.abc import Iterator

from sandbox.demo.storefront import Storefront, expect
from sandbox.demo.stories import story


@story("A partial refund", act=20)
def a_partial_refund(shop: Storefront) -> Iterator[str]:
    payment = shop.expect_paid_once(shop.pay("M-424", 10000, capture="automatic"))
    shop.ask(payment, "refunds", amount=6000)
    too_much = shop.send(f"/v1/payments/{payment['id']}/refunds", {"amount": 6000}).json()
    expect("the answer to a second 60.00", too_much.get("code"), "amount_exceeds_available")
    expect("refunded", shop.wait_for(payment, "partially_refunded")["refunded_amount"], 6000)
    expect("journals", shop.bookings(payment), [10000, -6000])
    yield "60.00 of 100.00 went back, in a journal of its own. A second 60.00 was refused."


@story("A refund succeeds, and fails later", act=20)
def a_refund_that_fails_later(shop: Storefront) -> Iterator[str]:
    payment = shop.pay("M-425", 2800, "pm_sandbox_refund_fails_later", capture="automatic")
    shop.ask(shop.expect_paid_once(payment), "refunds")
    shop.expect_shop_told(payment, "refund.reversed")
    expect("journals", shop.bookings(payment), [2800, -2800, 2800])
    yield "The refund of 28.00 was booked, and a new journal reversed it when the provider took it back."
    actions = shop.get(f"/v1/payments/{payment['id']}")["allowed_actions"]
    expect("refundable again", any(action.startswith("refund") for action in actions), True)
    expect("a case is open", bool(shop.status()["open_cases"]), True)
    yield "The shop was told, the amount can be refunded again, and a case waits for an operator."


@story("The same API at the other providers", act=20)
def at_other_providers(shop: Storefront) -> Iterator[str]:
    playground = shop.playground
    for provider in playground.providers[1:]:
        account = playground.settings[f"{provider.upper()}_ACCOUNT"]
        terms = {"provider_account": account, "return_url": playground.shop_url}
        payment = shop.wait_for(shop.pay(f"M-{provider}", 4500, **terms), "authorized")
        shop.ask(payment, "capture")
        shop.ask(shop.expect_paid_once(payment), "refunds")
        shop.wait_for(payment, "refunded")
        expect("journals", shop.bookings(payment), [4500, -4500])
        yield f"{provider}: 45.00 authorized, captured, shipped once and refunded, in two journals."
