"""Call one sandbox account as a merchant would: through the official SDK, or with a bare request."""

import time

import stripe
import urllib3

FORM = "application/x-www-form-urlencoded"
PAYMENT = "amount=7200&currency=eur&payment_method=pm_card_visa&confirm=true"


class StripeCaller:
    def __init__(self, account):
        self.account = account
        self.key = account.credentials["secret_key"]
        self.sdk = stripe.StripeClient(
            self.key, base_addresses={"api": account.api_base}, max_network_retries=0
        ).v1

    def pay(self, token="pm_card_visa", key=None, **params):
        defaults = {"amount": 7200, "currency": "eur", "payment_method": token, "confirm": True}
        return self.sdk.payment_intents.create(defaults | params, {"idempotency_key": key})

    def authorize(self, token="pm_card_visa", **params):
        return self.pay(token, capture_method="manual", **params)

    def refund(self, intent, **params):
        return self.sdk.refunds.create({"payment_intent": intent.id, **params})

    def read(self, intent):
        return self.sdk.payment_intents.retrieve(intent.id)

    def send(self, method, path, body=None, key=None, **headers):
        """One request with no SDK in between."""
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": FORM} | headers
        if key:
            headers["Idempotency-Key"] = key
        return urllib3.request(
            method, self.account.api_base + path, body=body, headers=headers, retries=False
        )

    def send_payment(self, key="key", body=PAYMENT):
        return self.send("POST", "/v1/payment_intents", body, key)

    def event_types(self):
        return [delivery.type for delivery in self.account.take_webhooks()]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
