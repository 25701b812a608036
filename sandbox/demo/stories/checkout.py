"""What buyers and storefronts do every day."""

from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

from sandbox.demo.storefront import Storefront, eventually, expect
from sandbox.demo.stories import story


@story("A buyer pays a link", act=10)
def a_checkout(shop: Storefront) -> Iterator[str]:
    payment = shop.checkout("M-417", 4800)
    yield "One request with no card in it gave the shop a checkout_url."
    shop.submit(payment["checkout_url"], provider_account=shop.playground.settings["STRIPE_ACCOUNT"])
    page = shop.wait_for(payment, "requires_action")["next_action"]["url"]
    expect("the page after a decline", shop.submit(page, token="pm_card_visa_chargeDeclined").status, 200)
    expect("the page after a good card", shop.submit(page, token="pm_card_visa").status, 303)
    yield "On the provider's page, the first card was declined and the second paid. The buyer closed the tab."
    shop.expect_paid_once(payment)
    yield "One charge, one journal, one shipment."


@story("Order M-418, for 72.00 EUR", act=10)
def an_order(shop: Storefront) -> Iterator[str]:
    payment = shop.wait_for(shop.pay("M-418", 7200, customer_email="buyer@example.com"), "authorized")
    expect("journals before the capture", shop.bookings(payment), [])
    yield f"Authorized at {payment['provider']} as {payment['provider_reference']}. Nothing is booked yet."
    shop.ask(payment, "capture")
    shop.expect_paid_once(payment)
    yield "Captured, and booked: debit processor_receivable 72.00, credit merchant_payable 72.00."
    yield "The shop received a signed payment.captured, and shipped once."
    eventually(
        "waiting for the buyer's receipt",
        lambda: any("M-418" in mail.read_text() for mail in shop.playground.mail_folder.glob("*")),
    )
    yield "The buyer was mailed a receipt."


@story("The same request, sent again", act=20)
def a_repeated_request(shop: Storefront) -> Iterator[str]:
    body = {"order": "M-419", "amount": 1900, "currency": "EUR", "payment_method": "pm_card_visa"}
    body["capture"] = "automatic"
    first, again = (shop.send("/v1/payments", body, key="checkout-M-419") for _ in range(2))
    expect("the two answers", (first.status, again.status, again.json()), (201, 201, first.json()))
    expect("Idempotent-Replayed", again.headers.get("Idempotent-Replayed"), "true")
    yield "Under the same key, it got the first answer back."
    changed = shop.send("/v1/payments", body | {"amount": 9900}, key="checkout-M-419").json()
    expect("the answer to another amount", changed.get("code"), "idempotency_conflict")
    fresh = shop.send("/v1/payments", body).json()
    expect("the answer to a new key", fresh.get("payment"), first.json()["id"])
    yield "With another amount it was refused, and under a new key it was pointed to the order's payment."
    shop.expect_paid_once(first.json())
    yield "Four requests: one charge, one journal, one shipment."


@story("A declined card, then a second one", act=20)
def a_decline(shop: Storefront) -> Iterator[str]:
    payment = shop.wait_for(
        shop.pay("M-420", 3450, "pm_card_visa_chargeDeclined", capture="automatic"), "failed"
    )
    expect("journals after a decline", shop.bookings(payment), [])
    yield f"Declined. The buyer is told: {payment['failure']['buyer_message']}"
    shop.ask(payment, "attempts", payment_method="pm_card_visa")
    shop.expect_paid_once(payment)
    yield "The second card paid, as a new attempt on the same payment. One shipment."


@story("3-D Secure", act=20)
def a_challenge(shop: Storefront) -> Iterator[str]:
    token, back = "pm_card_threeDSecure2Required", shop.playground.shop_url
    payment = shop.wait_for(
        shop.pay("M-421", 12000, token, capture="automatic", return_url=back), "requires_action"
    )
    expect("shipments during the challenge", shop.at_shop("/shipments", order="M-421"), [])
    yield "The bank asked for a challenge, and nothing shipped meanwhile."
    passed = shop.submit(payment["next_action"]["url"], result="pass")
    shop.ask(payment, "authentication", details=dict(parse_qsl(urlsplit(passed.headers["Location"]).query)))
    shop.expect_paid_once(payment)
    yield "The buyer passed it. One charge, one journal, one shipment."
