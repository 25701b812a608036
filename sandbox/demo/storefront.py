"""A small client of the public API and of the shop, for the stories and the tests of real processes."""

import json
import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

import urllib3

from config.launcher.service import CUADRE
from sandbox.demo.playground import Playground

T = TypeVar("T")
Json = dict[str, Any]

# Ample on a machine that is busy with other things.
PATIENCE_SECONDS = 40
POLL_SECONDS = 0.1


class WentWrong(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WentWrong(f"{what}: expected {wanted!r}, found {found!r}")


def eventually(what: str, read: Callable[[], T], done: Callable[[T], object] = bool) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not done(found := read()):
        if time.monotonic() > deadline:
            raise WentWrong(f"{what}: still {found!r} after {PATIENCE_SECONDS} seconds")
        time.sleep(POLL_SECONDS)
    return found


class Storefront:
    def __init__(self, playground: Playground) -> None:
        self.playground = playground
        self.http = urllib3.PoolManager(retries=False, timeout=PATIENCE_SECONDS)
        self._authorization = {"Authorization": f"Bearer {playground.settings['CUADRE_API_KEY']}"}

    def send(self, path: str, body: Json, *, key: str | None = None) -> urllib3.BaseHTTPResponse:
        headers = self._authorization | {"Idempotency-Key": key or secrets.token_hex(16)}
        return self.http.request("POST", self.playground.url + path, json=body, headers=headers)

    def get(self, path: str, **query: str) -> Json:
        answer = self.http.request(
            "GET", self.playground.url + path, fields=query, headers=self._authorization
        )
        return _accepted(f"GET {path}", answer, 200)

    def pay(self, order: str, amount: int, token: str = "pm_card_visa", **more: Any) -> Json:
        """Create a payment in euros."""
        body = {"order": order, "amount": amount, "currency": "EUR", "payment_method": token, **more}
        return _accepted(f"paying for {order}", self.send("/v1/payments", body), 201)

    def checkout(self, order: str, amount: int, **more: Any) -> Json:
        """Create a payment in euros with no token, which the buyer pays at its `checkout_url`."""
        body = {"order": order, "amount": amount, "currency": "EUR", "capture": "automatic", **more}
        return _accepted(f"making a link for {order}", self.send("/v1/payments", body), 201)

    def submit(self, url: str, **form: str) -> urllib3.BaseHTTPResponse:
        """Send a form as the buyer's browser does, without following the redirect."""
        return self.http.request("POST", url, fields=form, encode_multipart=False, redirect=False)

    def ask(self, payment: Json, action: str, **body: Any) -> Json:
        """Start an operation: `attempts`, `authentication`, `capture`, `cancel` or `refunds`."""
        return _accepted(action, self.send(f"/v1/payments/{payment['id']}/{action}", body), 202)

    def wait_for(self, payment: Json, status: str) -> Json:
        """The payment, once it has this status and waits on the provider no more."""
        return eventually(
            f"waiting for {payment['order']} to be {status}",
            lambda: self.get(f"/v1/payments/{payment['id']}"),
            lambda found: found["status"] == status and not found["processing"],
        )

    def bookings(self, payment: Json) -> list[int]:
        """What each of the payment's journals added to the merchant's balance, oldest first."""
        journals = self.get("/v1/journals", payment=payment["id"])["data"]
        return [
            entry["amount"] if entry["direction"] == "credit" else -entry["amount"]
            for journal in sorted(journals, key=lambda journal: journal["posted_at"])
            for entry in journal["entries"]
            if entry["account"] == "merchant_payable"
        ]

    def event_types(self, payment: Json) -> list[str]:
        return [event["type"] for event in self.get("/v1/events", payment=payment["id"])["data"]]

    def at_shop(self, path: str, **query: str) -> list[Json]:
        """The shop's `/shipments` or `/events`."""
        return self.http.request("GET", self.playground.shop_url + path, fields=query).json()

    def status(self) -> Json:
        return json.loads(self.playground.must_run(CUADRE, "status", "--json", what="`cuadre status`"))

    def wait_until_idle(self, lane: str) -> None:
        eventually(
            f"jobs in the {lane} lane", lambda: self.status()["lanes"][lane]["depth"], lambda jobs: not jobs
        )

    def expect_shop_told(self, payment: Json, event_type: str) -> None:
        """Wait until the event has been pushed to the shop, which might otherwise find it in the feed."""
        eventually(
            f"waiting for {event_type} at the shop",
            lambda: self.at_shop("/events", order=payment["order"]),
            lambda events: any(event["type"] == event_type and event["pushes"] for event in events),
        )

    def expect_paid_once(self, payment: Json) -> Json:
        """Wait for the capture, then check the provider's books, our own and the shop's shipments."""
        payment = self.wait_for(payment, "captured")
        self.expect_shop_told(payment, "payment.captured")
        charges = self.playground.sandbox_account(payment["provider"]).books()
        taken = [charge["captured"] for charge in charges if charge["id"] == payment["provider_reference"]]
        expect("taken by the provider", taken, [payment["amount"]])
        expect("journals", self.bookings(payment), [payment["amount"]])
        expect("payment.captured events", self.event_types(payment).count("payment.captured"), 1)
        expect("shipments", len(self.at_shop("/shipments", order=payment["order"])), 1)
        return payment


def _accepted(what: str, answer: urllib3.BaseHTTPResponse, status: int) -> Json:
    if answer.status != status:
        raise WentWrong(f"{what} answered {answer.status}: {answer.data.decode(errors='replace')[:500]}")
    return answer.json()
