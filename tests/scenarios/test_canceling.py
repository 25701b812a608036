"""Cancels, their races, and holds that run out."""

from datetime import datetime

from django.utils import timezone

from core.models import Lane
from payments.models import Origin
from payments.services import commands
from payments.services.commands import Caller
from tests.fixtures.api import refusal
from tests.fixtures.cases import charged_in_one_call
from tests.fixtures.world import at_once, captured, refunded


def nothing_is_held(world):
    return all(
        charge["state"] in ("canceled", "declined", "failed", "expired") for charge in world.sandbox.books()
    )


def test_a_cancel_releases_the_hold(world):
    order = world.authorized()
    order.cancel()
    assert refusal(order.ask("capture")) == (409, "invalid_state")
    world.catch_up()

    assert (order.status, order["released_amount"], order["allowed_actions"]) == ("canceled", 7200, [])
    assert order.operations() == ["authorize:succeeded", "cancel:succeeded"]
    assert order.told() == ["payment.authorized", "payment.canceled"]
    assert nothing_is_held(world) and (order.journals(), world.cases()) == ([], [])


def test_a_cancel_before_anything_was_sent_needs_no_provider(world):
    order = world.create(capture="automatic")
    order.cancel()
    assert (order.status, order.operations()) == ("canceled", ["authorize:failed", "cancel:succeeded"])

    world.catch_up()
    assert (world.sandbox.requests(), order.told(), world.cases()) == ([], ["payment.canceled"], [])


def test_a_cancel_that_races_the_authorization_leaves_no_hold(world):
    """A9."""
    world.sandbox.set_latency(0.02)
    orders = [world.create() for _ in range(6)]
    at_once(lambda: world.work(Lane.CALLS), lambda: [order.cancel() for order in orders])
    world.wait(seconds=2, steps=2)

    assert {order.status for order in orders} == {"canceled"}
    assert all(order.told()[-1] == "payment.canceled" for order in orders)
    assert nothing_is_held(world) and (world.balances(), world.cases()) == ({}, [])


def test_a_cancel_of_an_unknown_authorization_is_sent_once_it_can_be_addressed(world):
    order = world.create("pm_sandbox_lost_response")
    world.work()
    order.cancel()
    world.wait(seconds=3, steps=3)

    assert (order.status, order.told()) == ("canceled", ["payment.canceled"])
    assert len(world.sandbox.requests("authorize")) == 1
    assert nothing_is_held(world) and world.cases() == []


def test_of_a_capture_and_a_cancel_at_once_one_wins(world):
    """A9."""
    for _ in range(3):
        order = world.authorized()
        capture, cancel = at_once(lambda o=order: o.ask("capture"), lambda o=order: o.ask("cancel"))
        assert sorted((capture.status_code, cancel.status_code)) == [202, 409]
        world.catch_up()

        won = capture.status_code == 202
        assert (order.status, order.shipments) == (("captured", 1) if won else ("canceled", 0))
        assert order.journals() == ([captured(7200)] if won else [])
    assert world.cases() == []


def test_money_taken_after_a_cancel_during_the_challenge_is_stray(world):
    """B10."""
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()
    order.cancel()
    world.catch_up()
    assert order.status == "canceled"

    world.sandbox.force_capture(order.reference)
    world.catch_up()
    assert (order.status, order["captured_amount"], order.shipments) == ("canceled", 0, 0)
    assert order.journals() == [captured(7200, "suspense")]
    assert (world.cases(), world.payable()["held"]) == (["stray_money"], 7200)

    [capture] = order.operations("capture")
    ask = Caller(world.merchant.id, "give-it-back", "operator", Origin.OPERATOR)
    commands.refund_stray(ask, order.id, capture["id"], "EUR", "The order was canceled.")
    world.catch_up()
    assert order.journals() == [captured(7200, "suspense"), refunded(7200, "suspense")]
    assert order.told() == ["payment.requires_action", "payment.canceled"]
    assert (world.balances(), world.cases(), world.at_provider()) == ({}, [], (1, 7200, 7200))


def test_an_automatic_capture_that_timed_out_and_was_canceled_is_not_resent(world):
    """B22, when it did charge."""
    order = charged_in_one_call(world, "pm_sandbox_lost_response")
    world.work()
    order.cancel()
    world.wait(seconds=3, steps=3)

    assert len(world.sandbox.requests("authorize")) == 1
    assert (order.status, order.shipments, order.told()[-1]) == ("canceled", 0, "payment.canceled")
    assert (order.journals(), world.cases()) == ([captured(7200, "suspense")], ["stray_money"])


def test_a_canceled_request_that_never_arrived_is_not_sent_again(world):
    """B22, when it did not charge."""
    world.sandbox.add_fault("request_lost", "authorize")
    order = world.create(capture="automatic")
    world.work()
    order.cancel()
    world.wait(minutes=20, steps=3)

    assert (len(world.sandbox.requests("authorize")), world.sandbox.books()) == (1, [])
    assert (order.shipments, order.journals()) == (0, [])


def test_a_hold_that_runs_out_unannounced_is_warned_of_and_then_confirmed(world):
    """B11."""
    order = world.authorized()
    left = datetime.fromisoformat(order["capture_before"]) - timezone.now()
    world.wait(seconds=left.total_seconds() - 25 * 3600)
    assert order.told() == ["payment.authorized"]
    world.wait(hours=2)
    assert (order.told()[-1], order["allowed_actions"]) == ("payment.expiring", ["capture", "cancel"])

    world.sandbox.expire_hold(order.reference, webhook=False)
    world.jump(hours=23, seconds=1)
    if world.can.look_up:
        assert refusal(order.ask("capture")) == (409, "invalid_state")
        world.work()
        assert (order.status, order["failure"]["code"], world.cases()) == ("canceled", "expired", [])
        assert order.told() == ["payment.authorized", "payment.expiring", "payment.canceled"]
    else:
        world.work()
        assert (order.status, world.cases()) == ("authorized", ["unresolved_unknown"])
        # The deadline was our guess, so it is the provider that refuses.
        order.capture()
        world.catch_up()
        assert order.told()[-1] == "payment.capture_failed"
    assert order.journals() == []


def test_a_hold_that_outlasts_our_guess_can_still_be_captured(make_world):
    world = make_world("adyen")
    order = world.authorized()
    world.wait(days=4, steps=2)
    order.capture()
    world.catch_up()
    assert (order.shipments, world.cases()) == (1, [])


def test_a_capture_that_meets_an_expired_hold_fails_and_the_payment_is_canceled(world):
    order = world.authorized()
    order.capture()
    world.sandbox.expire_hold(order.reference)
    world.catch_up()

    assert (order.status, order.operations("capture")[0]["status"]) == ("canceled", "failed")
    assert order.told() == ["payment.authorized", "payment.capture_failed", "payment.canceled"]
    assert (order.journals(), world.cases()) == ([], [])
