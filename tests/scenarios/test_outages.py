"""A provider that keeps its errors under their keys, and calls that stay unanswered for long."""

import pytest

from core.models import Case
from core.outbox import lanes
from payments.models import Operation, Outage
from tests.fixtures.world import captured, only_at, refunded, where


def begin_outage(world, call=None):
    """Returns the payment that was in flight, whose 500 Stripe now replays for a day."""
    world.sandbox.add_fault("500", call, probability=1)
    in_flight = world.create(capture="automatic")
    world.work()
    return in_flight


def keys_of(world, call, path):
    return {each["idempotency_key"] for each in world.sandbox.requests(call) if each["path"].endswith(path)}


@where(replays_errors=True)
def test_orders_that_are_placed_during_an_outage_are_paid_once_it_ends(world):
    in_flight, orders = begin_outage(world), []
    for _ in range(4):
        orders.append(world.create(capture="automatic"))
        world.wait(seconds=30)
    assert {tuple(order.operations()) for order in orders} == {("authorize:pending",)}

    world.sandbox.clear_faults()
    world.wait(seconds=31)
    assert {(order.status, order.shipments) for order in orders} == {("captured", 1)}
    assert (in_flight.operations(), world.at_provider()[1]) == (["authorize:unknown"], 4 * 7200)
    assert keys_of(world, "authorize", "/confirm") == {order["operations"][0]["id"] for order in orders}


@where(replays_errors=True)
def test_a_cancel_during_an_outage_frees_the_order_at_once(world):
    begin_outage(world)
    order = world.create(capture="automatic")
    world.work()
    order.cancel()
    assert order.status == "canceled"
    world.create(order=order["order"])


@where(replays_errors=True)
def test_captures_and_refunds_wait_out_an_outage_and_spend_no_key_on_it(world):
    held, paid = world.authorized(), world.paid()
    begin_outage(world)
    held.capture()
    paid.refund(amount=200)
    world.wait(seconds=30, steps=2)

    world.sandbox.clear_faults()
    world.wait(seconds=31)
    assert (held.journals(), paid.journals()) == ([captured(7200)], [captured(7200), refunded(200)])


def confirm_fails(world, fault):
    """The outage seems over when the intent is created, and strikes again at its confirmation."""
    begin_outage(world)
    world.sandbox.clear_faults()
    world.sandbox.add_fault("slow_processing", "authorize")
    world.sandbox.add_fault(fault, "authorize")
    order = world.create(capture="automatic")
    world.work()
    assert order.operations() == ["authorize:unknown"]
    return order


@where(replays_errors=True)
def test_a_confirmation_that_is_answered_500_for_ever_is_canceled_and_the_buyer_can_try_again(world):
    order = confirm_fails(world, "500")
    world.sandbox.add_fault("500", "cancel")
    world.wait(seconds=10, steps=5)
    assert (order.status, order["failure"]["code"]) == ("failed", "processing_error")
    assert (order.told(), world.sandbox.books()[-1]["state"]) == (["payment.failed"], "canceled")

    order.attempt()
    world.catch_up()
    assert (order.shipments, world.at_provider()[1]) == (1, 7200)


@where(replays_errors=True)
def test_a_confirmation_that_charged_behind_its_500_is_found_by_its_id(world):
    world.sandbox.control("set_search_lag", seconds=3600)
    order = confirm_fails(world, "500_after_effect")
    world.wait(seconds=10, steps=2, webhooks=False)
    assert (order.told(), world.at_provider()[1]) == (["payment.captured"], 7200)


@where(replays_errors=True)
def test_an_intent_whose_creation_was_not_heard_of_never_charges(world):
    begin_outage(world)
    world.sandbox.clear_faults()
    world.sandbox.add_fault("response_lost", "authorize")
    order = world.create(capture="automatic")
    world.work()
    assert order.operations() == ["authorize:pending"]
    world.wait(seconds=5)
    assert (order.shipments, [each["captured"] for each in world.sandbox.books()]) == (1, [0, 7200])


@where(replays_errors=True)
def test_an_attempt_that_was_sent_in_one_call_is_resent_in_one_call_during_an_outage(world):
    world.sandbox.add_fault("503", "authorize")
    order = world.create(capture="automatic")
    world.work()
    assert Outage.objects.exists()
    world.wait(seconds=2)
    assert (order.shipments, keys_of(world, "authorize", "/confirm")) == (1, set())


@where(replays_errors=True)
def test_an_outage_is_over_once_calls_have_worked_for_a_while(world):
    begin_outage(world)
    world.sandbox.clear_faults()
    world.jump(hours=1)
    for _ in range(2):
        world.authorized()
    assert (len(keys_of(world, "authorize", "/confirm")), Outage.objects.exists()) == (1, False)


def test_calls_that_stay_unanswered_share_one_case_that_closes_with_the_last(world):
    world.sandbox.add_fault("request_lost", "authorize", probability=1)
    orders = [world.create(capture="automatic") for _ in range(3)]
    world.wait(minutes=7, steps=2)
    assert world.cases() == []
    world.wait(minutes=8, steps=2)
    case = Case.objects.get()
    assert (case.reason, case.account_id) == ("unresolved_unknown", world.account.id)
    assert case.summary.startswith("3 calls")
    assert {order.status for order in orders} == {"created"}

    world.sandbox.clear_faults()
    world.wait(minutes=16, steps=2)
    assert ({order.shipments for order in orders}, world.cases()) == ({1}, [])
    assert lanes.statuses()["calls"]["depth"] == 0


@only_at("stripe", "adyen")
def test_two_people_can_fail_the_unanswered_calls_that_the_provider_does_not_have(world, desk):
    world.sandbox.add_fault("500", "authorize", times=3)
    retried, canceled, left = (world.create(capture="automatic") for _ in range(3))
    world.work()
    canceled.cancel()
    world.wait(minutes=16)
    assert desk.offered() == ["fail_unanswered"]

    chosen = "\n".join(order["operations"][0]["id"] for order in (retried, canceled))
    desk.use_approved("fail_unanswered", operations=chosen, evidence="The dashboard lists neither.")
    world.catch_up()
    assert (retried.status, canceled.status, left.status) == ("failed", "canceled", "created")
    assert desk.case().summary.startswith("1 call ")

    retried.attempt()
    world.catch_up()
    assert (retried.shipments, world.at_provider()[1]) == (1, 7200)


@pytest.mark.parametrize("provider", ["stripe", "paypal"])
def test_a_refund_that_has_waited_unsent_for_long_is_looked_up_before_it_is_sent(make_world, provider):
    """A restored backup shows it as unsent, although it was sent and the provider has forgotten its key."""
    world = make_world(provider)
    order = world.paid()
    refund_id = order.refund(amount=3000)["id"]
    world.sandbox.add_fault("response_lost", "refund")
    world.work()
    world.webhooks()
    Operation.objects.filter(id=refund_id).update(status="pending", first_sent_at=None, tries=0)
    world.sandbox.advance_clock(46 * 24 * 3600)
    world.wait(minutes=10, steps=2)
    assert (order["refunded_amount"], world.at_provider()) == (3000, (1, 7200, 3000))
    assert len(world.sandbox.requests("refund")) == 1
