"""Each story is told again and again, with a crash in every step, until no step has a point left unstruck."""

import time
import uuid
from functools import partial
from urllib.parse import urlsplit

import pytest

from core.merchants.profile import save_merchant
from core.models import Case, Lane
from core.outbox import faults, lanes
from core.outbox.queue import LEASE
from payments.events.endpoints import save_endpoint
from tests.fixtures.saved import SETUPS, Customer, SetupLink, at_provider, pay_on
from tests.fixtures.world import Order, captured, only_at, refunded

AT_A_COMMIT = {("before commit", "killed"), ("after commit", "killed"), ("after commit", "cut off")}
AT_A_CALL = {("before call", "killed"), ("after call", "killed")}


class Crashing:
    """Does each step of a story with a crash in it, and then lets whoever would repeat the step do so."""

    def __init__(self, world, crashes):
        self.world, self.crashes = world, crashes

    def ask(self, step, path, body=None):
        post = partial(self.world.api.post, path, body, key=str(uuid.uuid4()))
        first, again = self.crashes.during(step, post), post()
        assert again.status_code in (201, 202), again.text
        assert first is None or first.status_code == 503 or first.json == again.json
        return again.json

    def create(self, **fields):
        return Order(self.world, self.ask("create", "/v1/payments", self.world.request(**fields))["id"])

    def choose(self, order, account):
        """The buyer presses the button again if the page does not answer."""
        form = {"provider_account": account.id}
        post = partial(self.world.api.request, "POST", urlsplit(order["checkout_url"]).path, data=form)
        self.crashes.during("choose", post)
        assert post().status_code == 303

    def work(self, step, lane):
        struck = len(self.crashes.struck)
        self.crashes.during(step, partial(self.world.work, lane))
        if len(self.crashes.struck) > struck:
            self.world.jump(seconds=LEASE.total_seconds() + 1)
            self.world.work(lane)

    def carry_out(self, kind):
        """No webhook comes before the call is repeated, so none can hide a second effect."""
        self.work(f"send {kind}", Lane.CALLS)
        for delivery in self.world.webhooks():
            post = partial(self.world.post_webhook, delivery)
            first = self.crashes.during("store webhook", post)
            # A provider sends again only what was not acknowledged.
            assert (first and first.status_code == 200) or post().status_code == 200
        self.work(f"read webhook of {kind}", Lane.RECEIPTS)
        self.work(f"confirm webhook of {kind}", Lane.CALLS)

    def stories(self):
        """Count them, for as long as the last one found a new point."""
        told, struck = 0, None
        while struck != len(self.crashes.struck):
            told, struck = told + 1, len(self.crashes.struck)
            yield told


@pytest.fixture
def crashing(crashes, monkeypatch):
    # A drain that has lost the database would rest for a second.
    monkeypatch.setattr(time, "sleep", lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.002)))
    # A lane's heartbeat commits now and then, and is no part of any payment.
    monkeypatch.setattr(lanes, "beat", lambda lane: True)
    blamed = []
    monkeypatch.setattr(faults, "record", lambda job, error: blamed.append(error))
    yield partial(Crashing, crashes=crashes)
    # A lost connection is no job's fault, and must not cost a job the answer that it has in hand.
    assert blamed == []


def test_a_payment_is_charged_and_refunded_once_wherever_it_crashes(world, crashing, crashes):
    shop = crashing(world)
    for told in shop.stories():
        order = shop.create()
        shop.carry_out("authorize")
        shop.ask("capture", f"{order.path}/capture")
        shop.carry_out("capture")
        shop.ask("refund", f"{order.path}/refunds", {"amount": 1000})
        shop.carry_out("refund")
        world.work(Lane.EFFECTS)

        assert order.operations() == ["authorize:succeeded", "capture:succeeded", "refund:succeeded"]
        assert world.at_provider() == (told, told * 7200, told * 1000)
        assert order.journals() == [captured(7200), refunded(1000)]
        assert order.told() == ["payment.authorized", "payment.captured", "refund.succeeded"]
        assert world.cases() == []

    for step in ("create", "capture", "refund", "store webhook"):
        assert crashes.moments(step) >= AT_A_COMMIT
    for kind in ("authorize", "capture", "refund"):
        assert crashes.moments(f"send {kind}") == AT_A_COMMIT | AT_A_CALL


def test_a_cancel_releases_the_hold_wherever_it_crashes(world, crashing, crashes):
    shop = crashing(world)
    for told in shop.stories():
        order = world.authorized()
        shop.ask("cancel", f"{order.path}/cancel")
        shop.carry_out("cancel")
        world.work(Lane.EFFECTS)

        assert order.operations() == ["authorize:succeeded", "cancel:succeeded"]
        assert [charge["state"] for charge in world.sandbox.books()] == ["canceled"] * told
        assert order.told() == ["payment.authorized", "payment.canceled"]
        assert (order.journals(), world.cases()) == ([], [])

    assert crashes.moments("send cancel") == AT_A_COMMIT | AT_A_CALL


def test_each_part_is_charged_once_and_the_rest_released_wherever_it_crashes(world, crashing, crashes):
    shop = crashing(world)
    for told in shop.stories():
        order = world.in_parts(3000)
        # So that PayPal's hold is reauthorized first.
        world.jump(days=4)
        shop.ask("capture", f"{order.path}/capture", {"amount": 3000, "final": True})
        shop.carry_out("part")
        # Adyen's rest is released by a call of its own.
        shop.carry_out("release")
        world.wait(seconds=5)

        assert (order.journals(), order["released_amount"]) == ([captured(3000)] * 2, 4000)
        assert order.told() == ["payment.authorized", "capture.succeeded", "capture.succeeded"]
        assert (world.at_provider(), world.cases()) == ((told, told * 6000, 0), [])
        assert not any(charge["held"] for charge in world.sandbox.books())

    assert crashes.moments("send part") == AT_A_COMMIT | AT_A_CALL


def test_a_checkout_is_charged_once_wherever_it_crashes(world, crashing, crashes):
    shop = crashing(world)
    for told in shop.stories():
        order = shop.create(token=None, capture="automatic")
        shop.choose(order, world.account)
        shop.work("open page", Lane.CALLS)
        order.pay_on(order["next_action"]["url"])
        # Adyen and PayPal take the money only in answer to a further call of ours.
        shop.carry_out("page")
        shop.carry_out("payment")
        world.catch_up()

        assert (order.journals(), order.shipments) == ([captured(7200)], 1)
        assert (world.at_provider()[1], world.cases()) == (told * 7200, [])
        assert "payment.failed" not in order.told()

    for step in ("create", "choose"):
        assert crashes.moments(step) >= AT_A_COMMIT
    assert crashes.moments("open page") == AT_A_COMMIT | AT_A_CALL


def test_a_page_is_closed_before_the_next_opens_wherever_it_crashes(world, crashing, crashes):
    shop, (other, at_other) = crashing(world), world.add_account("stripe")
    for told in shop.stories():
        order = world.checkout()
        first = order.open_page()
        shop.choose(order, other)
        shop.work("switch", Lane.CALLS)
        world.catch_up()
        second = order["next_action"]["url"]
        for page in (first, second):
            order.pay_on(page)
            world.catch_up()

        charges = world.sandbox.books() + at_other.books()
        assert (first != second, order.journals(), order.shipments) == (True, [captured(7200)], 1)
        assert sum(each["captured"] for each in charges) == told * 7200
        assert ("authorized" in [each["state"] for each in charges], world.cases()) == (False, [])

    assert crashes.moments("switch") == AT_A_COMMIT | AT_A_CALL


def test_the_shop_hears_of_a_capture_under_one_event_id_wherever_the_delivery_crashes(
    stripe_world, crashing, crashes
):
    world, repeats = stripe_world, 0
    for _ in (shop := crashing(world)).stories():
        order = world.create(capture="automatic")
        world.work(Lane.CALLS)
        shop.work("deliver", Lane.EFFECTS)

        heard = [event["id"] for event in world.shop.events(order.id) if event["type"] == "payment.captured"]
        assert len(set(heard)) == 1
        assert world.cases() == []
        repeats += len(heard) - 1

    assert repeats > 0
    assert crashes.moments("deliver") == AT_A_COMMIT | AT_A_CALL


def test_a_mail_comes_once_or_is_in_a_case_wherever_it_crashes(stripe_world, crashing, crashes, mailoutbox):
    world, ends = stripe_world, set()
    world.merchant.sends_mail, world.endpoint.active = True, False
    save_merchant(world.merchant, actor="test")
    save_endpoint(world.endpoint, actor="test")
    for _ in (shop := crashing(world)).stories():
        mailoutbox.clear()
        order = world.create(capture="automatic", customer_email="buyer@example.com")
        world.work(Lane.CALLS)
        shop.work("mail", Lane.EFFECTS)
        ends.add(
            (len(mailoutbox), *Case.objects.filter(payment_id=order.id).values_list("reason", flat=True))
        )

    assert ends == {(1,), (1, "uncertain_effect"), (0, "uncertain_effect")}
    assert crashes.moments("mail") == AT_A_COMMIT | AT_A_CALL


@only_at("paypal", "stripe")
def test_a_method_is_saved_once_and_removed_wherever_it_crashes(world, crashing, crashes):
    shop = crashing(world)
    for told in shop.stories():
        buyer = Customer(world, f"buyer-{told}")
        setup = SetupLink(world, shop.ask("create setup", SETUPS, {"customer": buyer.name}))
        crashes.during("agree", setup.choose)
        setup.choose()
        shop.work("open setup", Lane.CALLS)
        pay_on(setup.open_page())
        world.jump(minutes=1)
        shop.carry_out("setup")
        world.catch_up()
        assert at_provider(world) == [buyer.method["provider_reference"]]

        remove = partial(buyer.remove, buyer.method["id"])
        crashes.during("remove", remove)
        assert remove().status_code == 202
        shop.work("send removal", Lane.CALLS)
        world.catch_up()
        assert (at_provider(world), buyer.told(), world.cases()) == ([], ["saved", "removed"], [])

    for step in ("create setup", "agree", "remove"):
        assert crashes.moments(step) >= AT_A_COMMIT
    for step in ("open setup", "send removal"):
        assert crashes.moments(step) == AT_A_COMMIT | AT_A_CALL
