"""Trouble that no rule can settle, left open so that the console has real cases to work."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.controls import SandboxAccount
from sandbox.demo.storefront import Json, Storefront, eventually, expect
from sandbox.demo.stories import story

REASONS = {"unknown_order", "amount_conflict", "unsupported_type", "technical_error", "uncertain_effect"}


# Last but for the audit: the stranger's charge would be a mismatch in any story that reconciles.
@story("Five things that need a person", act=95)
def a_red_queue(shop: Storefront) -> Iterator[str]:
    stripe = shop.playground.sandbox_account("stripe")
    shop.wait_until_idle("effects")
    with _broken(shop.playground.mail_folder):
        shop.expect_paid_once(
            shop.pay("M-431", 6400, capture="automatic", customer_email="buyer@example.com")
        )

        short = shop.wait_for(shop.pay("M-432", 12000), "authorized")
        in_dashboard(
            shop, stripe, f"payment_intents/{short['provider_reference']}/capture", amount_to_capture="9000"
        )
        card = {"payment_method": "pm_card_visa", "confirm": "true"}
        charge = in_dashboard(shop, stripe, "payment_intents", amount="3500", currency="eur", **card)
        _notify(
            shop,
            stripe,
            "payment_intent.type_of_the_future",
            {"id": charge["id"]},
        )
        _notify(shop, stripe, "payment_intent.succeeded", charge | {"amount_received": {"value": 3500}})
        eventually("open cases", lambda: set(shop.status()["open_cases"]), REASONS.issubset)

    shop.wait_for(short, "captured")
    expect(
        "payment.captured events of the short capture", shop.event_types(short).count("payment.captured"), 0
    )
    yield "M-431 was booked and shipped, and the mail system broke as its receipt was being sent."
    yield "Someone captured 90.00 of M-432's 120.00 in the provider's dashboard, so it has not shipped."
    yield "A charge of 35.00 matches no order. One notice is of an unknown type, and one has a new shape."
    yield "Nothing was guessed. Each waits in the console's red queue, with its ways out."


@contextmanager
def _broken(folder: Path) -> Iterator[None]:
    """A file stands where the folder should be, and afterwards all is as it was."""
    folder.mkdir(exist_ok=True)
    aside = folder.rename(folder.with_suffix(".aside"))
    folder.touch()
    try:
        yield
    finally:
        folder.unlink()
        aside.rename(folder)


def in_dashboard(shop: Storefront, stripe: SandboxAccount, path: str, **form: str) -> Json:
    """A call at the provider that carries no tag of ours."""
    headers = {"Authorization": f"Bearer {stripe.credentials['secret_key']}"}
    answer = shop.http.request(
        "POST", f"{stripe.api_base}/v1/{path}", fields=form, headers=headers, encode_multipart=False
    )
    expect(f"the provider's answer to {path}", answer.status, 200)
    return answer.json()


def _notify(shop: Storefront, stripe: SandboxAccount, kind: str, about: Json) -> None:
    event = {"id": f"evt_{secrets.token_hex(12)}", "type": kind, "livemode": False, "data": {"object": about}}
    delivery = stripe.sign_webhook(event)
    url = shop.playground.settings["STRIPE_WEBHOOK_URL"]
    expect(
        f"the answer to {kind}",
        shop.http.request("POST", url, body=delivery.body, headers=delivery.headers).status,
        200,
    )
