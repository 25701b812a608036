"""The reference that an operator types to settle an operation stands only until the provider gives its own."""

import pytest

from core.models import Case
from tests.fixtures import books
from tests.fixtures.cases import charged_in_one_call
from tests.fixtures.world import captured, refunded
from tests.remedies.test_ways_out import PROOF, lose_for_good


def settle(desk, reference):
    desk.use_approved("settle_unknown", outcome="succeeded", reference=reference, **PROOF)


def charge_settled_with_a_slip(world, desk):
    order, lost = lose_for_good(world, "authorize", lambda: charged_in_one_call(world))
    reference = order.reference
    settle(desk, reference[:-1])
    return order, reference, lost


def test_a_late_webhook_corrects_the_reference_and_is_no_second_charge(world, desk):
    order, reference, lost = charge_settled_with_a_slip(world, desk)
    world.deliver([world.sandbox.sign_webhook(each.body) for each in lost])
    world.catch_up()
    assert (order.reference, order.journals(), world.cases()) == (reference, [captured(7200)], [])


def test_a_late_webhook_corrects_the_reference_and_is_no_second_refund(world, desk):
    order = world.paid()
    _, lost = lose_for_good(world, "refund", lambda: order.refund(amount=1000))
    settle(desk, "MISTYPED")
    world.deliver([world.sandbox.sign_webhook(each.body) for each in lost])
    world.catch_up()
    assert (order.journals(), world.cases()) == ([captured(7200), refunded(1000)], [])


def test_importing_its_report_row_corrects_the_reference(make_world, desk):
    world = make_world("adyen")
    order, reference, _ = charge_settled_with_a_slip(world, desk)
    books.pay_out(world)
    desk.use_approved("import_operation")
    assert (order.reference, books.unsettled(world), world.cases()) == (reference, (0, 0), [])


@pytest.mark.parametrize("provider", ["stripe", "paypal"])
def test_a_reference_that_the_provider_does_not_know_comes_back_to_be_corrected(make_world, desk, provider):
    world = make_world(provider)
    order, reference, _ = charge_settled_with_a_slip(world, desk)
    world.work()
    assert reference[:-1] in desk.case("unresolved_unknown").summary

    desk.use_approved("correct_reference", reference=reference, **PROOF)
    world.work()
    order.refund()
    world.catch_up()
    assert (order.status, world.at_provider(), world.cases()) == ("refunded", (1, 7200, 7200), [])


def test_the_providers_word_corrects_the_reference_and_is_no_second_capture(world, desk):
    order = world.authorized()
    _, lost = lose_for_good(world, "capture", order.capture)
    # The hold has run out meanwhile, and has a case of its own.
    desk.case = lambda reason=None: Case.objects.get(key__startswith="unresolved:")
    settle(desk, "MISTYPED")
    world.work()
    world.deliver([world.sandbox.sign_webhook(each.body) for each in lost])
    world.catch_up()
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])
