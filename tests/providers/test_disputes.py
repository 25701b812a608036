"""How each provider tells of a dispute, and what that leaves to refund."""

from itertools import permutations

import pytest

from core.models import Case
from tests.fixtures import books
from tests.fixtures.api import refusal
from tests.fixtures.disputes import upgrade_disputes_again
from tests.fixtures.stripe import variant


def refundable(order):
    answer = order.ask("refunds", amount=order["amount"] + 1).json
    assert answer["code"] == "amount_exceeds_available", answer
    return answer["available"]


def refund_all(world, order):
    """Returns the provider's id of the refund."""
    order.refund()
    world.catch_up()
    return order.operations("refund")[-1]["provider_reference"]


def lose_dispute(world, order, amount=None):
    world.sandbox.open_dispute(order.reference, amount)
    world.sandbox.close_dispute(order.reference, won=False)


@pytest.mark.parametrize("first", ["loss", "failure"])
def test_a_buyer_whose_refund_fails_is_not_owed_what_a_chargeback_repaid(world, first):
    order = world.paid()
    refund = refund_all(world, order)
    happenings = [lambda: lose_dispute(world, order), lambda: world.sandbox.fail_refund(refund)]
    for happen in happenings if first == "loss" else reversed(happenings):
        happen()
        world.catch_up()
    assert (order["refunded_amount"], order["pending_refund_amount"], refundable(order)) == (0, 0, 0)
    assert world.cases() == ["dispute"]


def test_a_failed_refund_is_still_owed_as_far_as_a_chargeback_did_not_repay_it(stripe_world):
    world, order = stripe_world, stripe_world.paid()
    refund = refund_all(world, order)
    lose_dispute(world, order, 2000)
    world.sandbox.fail_refund(refund)
    world.catch_up()
    assert (refundable(order), world.cases()) == (5200, ["dispute", "reversal"])
    assert "A lost dispute has returned 20.00 EUR" in Case.objects.get(reason="reversal").summary


def test_a_failed_refund_is_owed_again_when_the_lost_dispute_is_won_on_appeal(stripe_world):
    world, order = stripe_world, stripe_world.paid()
    refund = refund_all(world, order)
    lose_dispute(world, order)
    *_, loss = deliveries = world.webhooks()
    world.deliver(deliveries)
    world.sandbox.fail_refund(refund)
    world.catch_up()
    assert world.cases() == ["dispute"]
    world.deliver([variant(world, loss, status="won")])
    assert (refundable(order), world.cases()) == (7200, ["reversal"])


@pytest.mark.parametrize("arrival", [list, reversed])
def test_a_loss_that_paypal_also_shows_as_a_reversal_is_counted_once(make_world, arrival):
    world = make_world("paypal")
    order = world.paid()
    world.sandbox.open_dispute(order.reference, 2500)
    world.sandbox.control("reverse_capture", reference=order.reference, amount=2500)
    world.sandbox.close_dispute(order.reference, won=False)
    world.deliver(arrival(world.webhooks()))
    assert (order["reversed_amount"], refundable(order)) == (2500, 4700)
    books.pay_out(world)
    assert books.unsettled(world) == (0, 0)
    refund_all(world, order)
    assert world.at_provider() == (1, 7200, 4700)


@pytest.mark.parametrize(
    ("field", "status"),
    [
        ("seller_transaction_id", "lost"),
        ("dispute_amount", "lost"),
        ("update_time", "lost"),
        ("dispute_outcome", "open"),
    ],
)
def test_a_paypal_dispute_that_lacks_an_optional_field_still_stops_refunds(make_world, field, status):
    world = make_world("paypal")
    order = world.paid()
    world.sandbox.control("omit_from_disputes", fields=[field])
    lose_dispute(world, order)
    world.catch_up()
    assert (order["dispute"]["status"], order["dispute"]["amount"]) == (status, 7200)
    assert ("refund" in order["allowed_actions"], world.cases()) == (False, ["dispute"])


def test_a_paypal_reversal_that_cannot_be_read_as_a_refund_is_booked_from_paypals_own_event(make_world):
    world = make_world("paypal")
    order = world.paid()
    world.sandbox.control("reverse_capture", reference=order.reference, amount=900, readable=False)
    world.catch_up()
    assert (order["reversed_amount"], order["refunded_amount"], world.cases()) == (900, 0, ["reversal"])


@pytest.mark.parametrize(
    "events",
    [
        ["CHARGEBACK:Lost"],
        ["NOTIFICATION_OF_CHARGEBACK:Undefended", "CHARGEBACK:Accepted"],
        ["CHARGEBACK:Undefended", "CHARGEBACK:Lost"],
        ["PREARBITRATION_OPEN:Undefended", "DISPUTE_DEFENSE_PERIOD_ENDED:Lost"],
    ],
    ids=" ".join,
)
def test_an_adyen_chargeback_is_lost_when_any_event_says_so_in_any_order(make_world, events):
    world = make_world("adyen")
    for arrival in permutations(events):
        order = world.paid()
        world.sandbox.open_dispute(order.reference, 3000)
        body = world.webhooks()[-1].json()
        item = body["notificationItems"][0]["NotificationRequestItem"]
        for code, status in (each.split(":") for each in arrival):
            item.update(eventCode=code, additionalData={"disputeStatus": status})
            world.deliver([world.sandbox.sign_webhook(body)])
        assert (order["dispute"]["status"], refundable(order)) == ("lost", 4200)
        assert order.told()[-1] == "payment.dispute_closed"


def test_an_adyen_chargeback_that_cannot_be_defended_leaves_the_rest_refundable(make_world):
    world = make_world("adyen")
    order = world.paid()
    world.sandbox.control("lose_chargeback", reference=order.reference, amount=3000)
    world.catch_up()
    refund_all(world, order)
    assert (order["dispute"]["status"], world.at_provider()) == ("lost", (1, 7200, 4200))


def with_inquiry(world, amount=None):
    order = world.paid()
    world.sandbox.control("open_inquiry", reference=order.reference, amount=amount)
    world.catch_up()
    return order


@pytest.mark.parametrize("provider", ["stripe", "paypal"])
def test_a_payment_can_be_refunded_during_an_inquiry(make_world, provider):
    world = make_world(provider)
    order = with_inquiry(world)
    assert (order["dispute"]["status"], order["dispute"]["stage"]) == ("open", "inquiry")
    assert (order["allowed_actions"], order.told()[-1], world.cases()) == (
        ["refund"],
        "payment.disputed",
        ["dispute"],
    )
    refund_all(world, order)
    assert (order.status, world.at_provider()) == ("refunded", (1, 7200, 7200))


@pytest.mark.parametrize("provider", ["stripe", "paypal"])
def test_an_inquiry_that_becomes_a_chargeback_stops_refunds_and_the_shop_hears_of_it(make_world, provider):
    world = make_world(provider)
    order = with_inquiry(world)
    world.sandbox.open_dispute(order.reference)
    world.catch_up()
    assert (order["dispute"]["stage"], order.told().count("payment.disputed")) == ("chargeback", 2)
    assert refusal(order.ask("refunds")) == (409, "invalid_state")
    assert "Refunds wait" in Case.objects.get(resolved_at=None).summary


def test_a_paypal_inquiry_that_a_refund_settles_is_counted_once(make_world):
    world = make_world("paypal")
    order = with_inquiry(world, 2500)
    world.sandbox.close_dispute(order.reference, won=False)
    world.catch_up()
    assert (order["dispute"]["status"], order["refunded_amount"], refundable(order)) == ("lost", 2500, 4700)
    assert world.cases() == []


def test_a_refund_that_settled_a_paypal_inquiry_and_then_fails_is_still_owed(make_world):
    world = make_world("paypal")
    order = with_inquiry(world)
    refund = refund_all(world, order)
    world.sandbox.close_dispute(order.reference, won=False)
    world.sandbox.fail_refund(refund)
    world.catch_up()
    assert (refundable(order), world.cases()) == (7200, ["reversal"])


def test_an_upgrade_lets_refunds_through_a_stored_stripe_inquiry_and_no_other_dispute(stripe_world):
    world = stripe_world
    asked, charged_back = with_inquiry(world), world.paid()
    world.sandbox.open_dispute(charged_back.reference)
    adyen, sandbox = world.add_account("adyen")
    at_adyen = world.paid(provider_account=adyen.id)
    sandbox.open_dispute(at_adyen.reference)
    world.catch_up()
    upgrade_disputes_again()
    assert [each["allowed_actions"] for each in (asked, charged_back, at_adyen)] == [["refund"], [], []]
