"""Refunds, their limits, and money that comes back."""

from tests.fixtures.api import refusal
from tests.fixtures.world import at_once, captured, refunded


def test_two_refunds_of_60_against_100_let_one_reach_the_provider(world):
    """A10."""
    order = world.paid(amount=10000)
    answers = at_once(*[lambda: order.ask("refunds", amount=6000)] * 2)
    assert sorted(answer.status_code for answer in answers) == [202, 409]
    world.catch_up()

    assert len(world.sandbox.requests("refund")) == 1
    assert (order.status, order["refunded_amount"]) == ("partially_refunded", 6000)
    assert (order.journals(), order.told()[-1]) == ([captured(10000), refunded(6000)], "refund.succeeded")
    assert world.cases() == []


def test_two_equal_refunds_are_two_and_a_full_refund_takes_the_remainder(world):
    """A7 and A11."""
    order = world.paid()
    order.refund(amount=1000)
    order.refund(amount=1000)
    assert order.refund()["amount"] == 5200
    assert world.payable()["releasable"] == 0
    world.catch_up()

    assert (order.status, order["refunded_amount"], order["pending_refund_amount"]) == ("refunded", 7200, 0)
    assert sorted(journal["merchant_payable"] for journal in order.journals()) == [-7200, 1000, 1000, 5200]
    assert order.told().count("refund.succeeded") == 3
    assert refusal(order.ask("refunds")) == (409, "amount_exceeds_available")
    assert (world.at_provider(), world.balances(), world.cases()) == ((1, 7200, 7200), {}, [])


def test_a_failed_refund_frees_its_amount_and_an_unknown_one_holds_it(world):
    """A11."""
    order = world.paid()
    world.sandbox.add_fault("decline", "refund")
    order.refund()
    world.catch_up()
    assert (order.operations()[-1], order.told()[-1]) == ("refund:failed", "refund.failed")
    assert (order.status, order["pending_refund_amount"], order["allowed_actions"]) == (
        "captured",
        0,
        ["refund"],
    )

    world.sandbox.add_fault("request_lost", "refund")
    order.refund()
    world.catch_up()
    assert (order.operations()[-1], order["pending_refund_amount"]) == ("refund:unknown", 7200)
    assert refusal(order.ask("refunds", amount=1)) == (409, "amount_exceeds_available")
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


def test_a_refund_that_timed_out_gets_its_reference_from_the_webhook(world):
    """B3, up to the report."""
    order = world.paid()
    world.sandbox.add_fault("response_lost", "refund")
    order.refund(amount=500)
    world.catch_up()

    [refund], [at_provider] = order.operations("refund"), world.sandbox.books()[0]["refunds"]
    assert (refund["status"], refund["provider_reference"]) == ("succeeded", at_provider["id"])
    assert len(world.sandbox.requests("refund")) == 1


def test_a_refund_that_fails_days_after_it_succeeded_is_reversed(world):
    """B13."""
    order = world.paid()
    order.refund()
    world.catch_up()
    world.wait(days=3)
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()

    assert order.operations()[-2:] == ["refund:succeeded", "refund_reversal:succeeded"]
    assert order.journals() == [captured(7200), refunded(7200), captured(7200)]
    assert order.told()[-2:] == ["refund.succeeded", "refund.reversed"]
    assert (order.status, order["refunded_amount"], order.shipments, world.cases()) == (
        "captured",
        0,
        1,
        ["reversal"],
    )
    # Where the provider may repair it unasked, refunding again could pay twice.
    assert order.ask("refunds").status_code == (409 if world.can.repairs_refunds else 202)


def test_a_refund_that_returns_after_the_order_was_paid_again_is_stray(world):
    first = world.paid(order="M-1")
    first.refund()
    world.catch_up()
    second = world.paid(order="M-1")
    world.sandbox.fail_refund(first.operations("refund")[0]["provider_reference"])
    world.catch_up()

    assert (first.status, second.status) == ("refunded", "captured")
    assert first.journals()[-1] == captured(7200, "suspense")
    assert world.cases() == ["reversal", "stray_money"]


def test_refunds_stop_during_a_dispute_resume_when_it_is_won_and_not_when_it_is_lost(world):
    """B14."""
    won, lost = world.paid(), world.paid()
    world.sandbox.open_dispute(lost.reference)
    world.catch_up()
    assert (lost["dispute"]["status"], lost.told()[-1], world.cases()) == (
        "open",
        "payment.disputed",
        ["dispute"],
    )
    assert refusal(lost.ask("refunds")) == (409, "invalid_state")
    world.sandbox.close_dispute(lost.reference, won=False)
    world.catch_up()
    assert (lost["dispute"]["status"], lost.told()[-1]) == ("lost", "payment.dispute_closed")
    assert refusal(lost.ask("refunds", amount=1)) == (409, "amount_exceeds_available")

    world.sandbox.open_dispute(won.reference)
    world.catch_up()
    world.sandbox.close_dispute(won.reference, won=True)
    world.catch_up()
    won.refund()
    world.catch_up()
    assert (won.status, won.journals()) == ("refunded", [captured(7200), refunded(7200)])
    assert (lost.journals(), world.cases()) == ([captured(7200)], ["dispute"])


def test_a_queued_refund_waits_for_the_dispute_and_follows_its_outcome(world):
    won, lost = world.paid(), world.paid()
    world.sandbox.add_fault("429", "refund", times=2)
    for order in (won, lost):
        order.refund()
    world.work()
    for order in (won, lost):
        world.sandbox.open_dispute(order.reference)
    world.catch_up()
    world.wait(hours=2)
    assert (won.operations()[-1], len(world.sandbox.requests("refund"))) == ("refund:pending", 2)

    world.sandbox.close_dispute(won.reference, won=True)
    world.sandbox.close_dispute(lost.reference, won=False)
    world.catch_up()
    assert (won.operations()[-1], lost.operations()[-1]) == ("refund:succeeded", "refund:failed")
    assert (lost["pending_refund_amount"], world.at_provider()[2]) == (0, 7200)
