"""Rare turns of a payment's story: second charges, refused cancels, ended holds and a worker's stop."""

import asyncio
from dataclasses import replace
from itertools import permutations

import pytest

from core.models import Lane
from core.outbox import handlers, queue
from core.outbox.drain import Drain
from core.outbox.handlers import Call, Handler
from core.outbox.queue import NewJob
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.providers.paypal.resources import order_facts
from payments.rules import money
from payments.services.apply import Evidence, apply
from tests.fixtures.world import captured, where
from tests.payments import test_rules_without_look_up as rules
from tests.payments.test_rules_without_look_up import CAPTURED, REVERSED, hear, kinds_booked, sent

CHALLENGED = "pm_card_threeDSecure2Required"
SECOND_CHARGE = [replace(fact, attempt_reference="P2", reference="M2") for fact in (CAPTURED, REVERSED)]


@pytest.mark.parametrize("order", list(permutations(SECOND_CHARGE)))
def test_a_second_charge_that_was_reversed_leaves_no_stray_money_in_either_order(order):
    aggregate = sent()
    hear(aggregate, CAPTURED, *order)
    assert kinds_booked(aggregate) == ["capture", "capture", "capture_reversal"]
    assert (sum(money.suspense(aggregate).values()), aggregate.payment.waiting) == (0, ())


def test_a_challenge_that_is_first_heard_of_after_a_refused_cancel_is_not_offered():
    aggregate = sent()
    hear(aggregate, rules.ACCEPTED, rules.NOT_FOUND, of=rules.cancel_by_tag(aggregate))
    hear(aggregate, Fact(About.AUTHORIZE, FactOutcome.ACTION_REQUIRED, next_action={"type": "redirect"}))
    assert (aggregate.payment.next_action, rules.told(aggregate)) == (None, ["payment.cancel_failed"])


def test_a_challenge_that_could_not_be_replaced_can_still_be_passed(make_world):
    world = make_world("adyen")
    order = world.create(CHALLENGED, capture="automatic")
    world.catch_up()
    world.sandbox.add_fault("decline", "cancel")
    order.attempt("pm_card_visa")
    world.catch_up()
    assert order.operations() == ["authorize:pending", "cancel:failed", "authorize:failed"]
    assert "authenticate" in order["allowed_actions"]
    [told] = [event for event in world.shop.events(order.id) if event["type"] == "payment.attempt_failed"]
    assert told["operation"] == order.operations("authorize")[1]

    order.answer_challenge()
    world.catch_up()
    assert (order.status, order.shipments, order.journals()) == ("captured", 1, [captured(7200)])
    assert (world.at_provider(), world.cases()) == ((1, 7200, 0), [])


@where(look_up=True)
def test_an_unknown_capture_fails_once_a_read_shows_that_the_hold_ended_uncaptured(world):
    order = world.authorized()
    world.sandbox.add_fault("500", "capture")
    order.capture()
    world.work()
    world.sandbox.expire_hold(order.reference)
    world.wait(seconds=10, steps=4)
    assert order.operations() == ["authorize:succeeded", "capture:failed", "cancel:succeeded"]
    assert order.told() == ["payment.authorized", "payment.capture_failed", "payment.canceled"]

    world.wait(hours=2)
    assert (order.status, order.journals(), world.cases()) == ("canceled", [], [])


@pytest.mark.parametrize("ended", ["VOIDED", "EXPIRED"])
def test_the_end_of_a_paypal_hold_is_no_news_while_its_capture_is_pending(ended):
    amount = {"currency_code": "EUR", "value": "10.00"}
    payments = {
        "authorizations": [{"id": "A1", "status": ended, "amount": amount}],
        "captures": [{"id": "C1", "status": "PENDING", "amount": amount}],
    }
    facts = order_facts({"id": "O1", "status": "COMPLETED", "purchase_units": [{"payments": payments}]})
    assert [(fact.about, fact.outcome) for fact in facts] == [(About.CAPTURE, FactOutcome.PENDING)]


class Slow(Handler):
    kind, lane = "slow", Lane.IMPORTS

    def start(self, jobs):
        return [Call(job, lambda: asyncio.sleep(0.1)) for job in jobs]

    def finish(self, results):
        pass


def test_a_busy_worker_that_is_told_to_stop_rests_while_its_last_calls_end(db, monkeypatch):
    monkeypatch.setitem(handlers.HANDLERS, Slow.kind, Slow())
    monkeypatch.setattr("core.outbox.drain.BATCH", 1)
    queue.enqueue([NewJob(Slow.lane, Slow.kind, "a")])
    worker, full_turns = Drain(Slow.lane), []

    def keep_going():
        full_turns.append(worker.saturated)
        return len(full_turns) == 1

    worker.run(keep_going)
    # Only a saturated turn goes without a pause.
    assert full_turns.count(True) == 1


@pytest.mark.parametrize("expiry_first", [True, False])
def test_the_expiry_of_a_remainder_does_not_make_its_capture_stray(world, expiry_first):
    order = world.authorized()
    known = {"attempt_reference": order.reference, "currency": "EUR"}
    facts = [
        Fact(About.AUTHORIZE, FactOutcome.EXPIRED, amount=2200, **known),
        Fact(About.CAPTURE, FactOutcome.SUCCEEDED, reference="in-the-dashboard", amount=5000, **known),
    ]
    apply(
        [Evidence(world.account.id, FactSource.WEBHOOK, fact) for fact in facts[:: 1 if expiry_first else -1]]
    )
    assert (order.status, order.journals()) == ("captured", [captured(5000)])
