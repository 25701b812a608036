"""Webhooks that are early, late, repeated or shuffled."""

import itertools
import random
from dataclasses import replace

import pytest
from django.db import connection

from core.models import Lane
from payments.models import Effect
from tests.fixtures.cases import charged_in_one_call
from tests.fixtures.world import at_once, captured, only_at, refunded
from webhooks.models import Receipt


def test_a_webhook_that_beats_the_response_makes_one_transition_and_one_journal(world):
    """A5."""
    world.sandbox.add_fault("slow", "authorize", seconds=0.5)
    order = charged_in_one_call(world)

    def overtake():
        while not (deliveries := world.webhooks()):
            pass
        for delivery in deliveries:
            world.post_webhook(delivery)
        # Where a webhook is confirmed by a read, the other worker may be the one that makes it.
        while Receipt.objects.filter(status=Receipt.Status.RECEIVED).exists():
            world.work(Lane.RECEIPTS, Lane.CALLS)
        return order.status, order["version"]

    _, early = at_once(lambda: world.work(Lane.CALLS), overtake)
    world.catch_up()
    assert early[0] == order.status == "captured"
    assert order.operations() == ["authorize:succeeded", "capture:succeeded"]
    assert (order.journals(), order.told(), world.cases()) == ([captured(7200)], ["payment.captured"], [])


@pytest.mark.parametrize("seed", range(3))
def test_duplicated_and_reordered_webhooks_move_nothing_back(world, seed):
    """A6."""
    order, seen = world.create(), []
    for step in (order.capture, lambda: order.refund(amount=200), lambda: None):
        world.work()
        seen += (fresh := world.webhooks())
        if not world.can.look_up:
            world.deliver(fresh)
        step()
    version = order["version"]

    world.deliver(random.Random(seed).sample(seen * 2, 2 * len(seen)))
    assert (order.status, order["version"]) == ("partially_refunded", version)
    assert order.journals() == [captured(7200), refunded(200)]
    assert order.told() == ["payment.authorized", "payment.captured", "refund.succeeded"]
    assert (Receipt.objects.count(), world.cases()) == (len(seen), [])


def test_webhooks_alone_give_the_same_end_in_every_order(world):
    """A6: the capture may be heard of before the authorization, and the refund before both."""
    for order_of_arrival in itertools.permutations(range(3)):
        order = world.create("pm_sandbox_lost_response", amount=1000)
        world.work()
        world.sandbox.force_capture(order.reference)
        world.sandbox.dashboard_refund(order.reference, amount=300)
        deliveries = [each for each in world.webhooks() if each.type != "refund.updated"]
        assert len(deliveries) == 3

        world.deliver(deliveries[n] for n in order_of_arrival)
        world.wait(seconds=5)
        assert (order.status, order["refunded_amount"], order.shipments) == ("partially_refunded", 300, 1)
        assert order.journals() == [captured(1000), refunded(300)]
    assert (set(Receipt.objects.values_list("status", flat=True)), world.cases()) == (
        {"applied", "old_news"},
        [],
    )


def test_noisy_webhooks_ship_once(world):
    order = world.create("pm_sandbox_noisy_webhooks")
    world.wait(seconds=3, steps=2)
    order.capture()
    world.wait(seconds=3, steps=2)
    assert (order.status, order.told()) == ("captured", ["payment.authorized", "payment.captured"])
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


def test_one_event_fifty_times_at_once_is_one_receipt_and_one_effect(world):
    """B5."""
    order = charged_in_one_call(world, "pm_sandbox_lost_response")
    world.work()
    delivery = world.webhooks()[-1]
    answers = at_once(*[lambda: world.post_webhook(delivery)] * 50)
    world.work()

    assert [answer.status_code for answer in answers] == [200] * 50
    assert (Receipt.objects.count(), Effect.objects.count()) == (1, 1)
    assert (order.status, order.journals(), order.shipments, world.cases()) == (
        "captured",
        [captured(7200)],
        1,
        [],
    )


@only_at("stripe")
def test_events_for_200_payments_shuffled_over_8_workers_add_up(world, monkeypatch, caplog):
    """B6."""
    monkeypatch.setattr("core.outbox.drain.BATCH", 20)
    orders = [world.create("pm_sandbox_lost_response", amount=1000) for _ in range(200)]
    world.work(Lane.CALLS)
    for charge in world.sandbox.books():
        world.sandbox.force_capture(charge["id"])
    deliveries = world.webhooks()
    for delivery in random.Random(6).sample(deliveries, len(deliveries)):
        assert world.post_webhook(delivery).status_code == 200

    at_once(*[lambda: world.work(Lane.RECEIPTS)] * 8)
    world.work(Lane.EFFECTS)
    assert world.balances() == {"processor_receivable": 200_000, "merchant_payable": 200_000}
    assert {order.shipments for order in orders} == {1}
    assert (caplog.records, world.cases()) == ([], [])


@pytest.mark.parametrize("failure_comes", ["before", "after"])
def test_the_first_cards_failure_fails_only_its_own_attempt(world, failure_comes):
    """B7."""
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.work()
    old_failure = world.webhooks()
    order.attempt("pm_card_visa")
    if failure_comes == "before":
        for delivery in old_failure:
            world.post_webhook(delivery)
        world.work(Lane.RECEIPTS)
        assert order.status == "created"
    world.catch_up()
    world.deliver(old_failure)

    assert order.operations() == ["authorize:failed", "authorize:succeeded", "capture:succeeded"]
    assert order.told() == ["payment.failed", "payment.captured"]
    assert (order.status, order.journals(), world.cases()) == ("captured", [captured(7200)], [])


def test_a_receipt_that_cannot_be_stored_is_refused_so_that_it_comes_again(world):
    """A14."""
    order = charged_in_one_call(world, "pm_sandbox_lost_response")
    world.work()
    delivery = world.webhooks()[-1]
    connection.cursor().execute("SET default_transaction_read_only = on")
    assert world.post_webhook(delivery).status_code == 503
    assert Receipt.objects.count() == 0

    world.deliver([delivery])
    assert (order.status, order.shipments, world.cases()) == ("captured", 1, [])


def test_a_forged_webhook_is_refused_and_not_stored(world):
    order = world.create("pm_sandbox_lost_response", capture="automatic")
    world.work()
    delivery = world.webhooks()[-1]
    altered = delivery.body.replace(b"7200", b"7300").replace(b"72.00", b"73.00")
    assert altered != delivery.body

    for forged in (replace(delivery, body=altered), replace(delivery, headers={})):
        assert world.post_webhook(forged).status_code in (400, 401)
    assert (Receipt.objects.count(), order.status) == (0, "created")
