"""What networks and providers do on a bad day."""

from collections.abc import Iterator

from sandbox.demo.storefront import Storefront, eventually, expect
from sandbox.demo.stories import story


@story("The provider's response is lost", act=20)
def a_lost_response(shop: Storefront) -> Iterator[str]:
    token = "pm_sandbox_silent"
    payment = shop.expect_paid_once(shop.pay("M-422", 5600, token, capture="automatic"))
    charges = shop.playground.sandbox_account(payment["provider"]).books()
    expect("charges", sum(charge["token"] == token for charge in charges), 1)
    expect("events", shop.event_types(payment).count("payment.failed"), 0)
    yield "The provider took the money, the connection dropped, and no webhook came."
    yield "Cuadre asked again and never reported a failure. One charge, one journal, one shipment."


# After the other payments, so that the account's count of deliveries is this payment's alone.
@story("Webhooks come three times each, newest first", act=30)
def noisy_webhooks(shop: Storefront) -> Iterator[str]:
    provider = shop.playground.sandbox_account(shop.playground.providers[0])
    before = eventually("earlier webhooks", provider.webhook_stats, lambda stats: not stats["pending"])
    payment = shop.wait_for(shop.pay("M-423", 4100, "pm_sandbox_noisy_webhooks"), "authorized")
    shop.ask(payment, "capture")
    shop.wait_for(payment, "captured")
    after = eventually(
        "waiting for the authorization's and the capture's webhooks",
        provider.webhook_stats,
        lambda stats: stats["delivered"] >= before["delivered"] + 6 and not stats["pending"],
    )
    shop.wait_until_idle("receipts")
    shop.expect_paid_once(payment)
    yield f"{after['delivered'] - before['delivered']} deliveries arrived for one payment, after Cuadre already knew."
    yield "The payment stayed captured. One journal, one shipment."
