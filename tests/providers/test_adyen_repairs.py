"""Adyen repairs a failed refund unasked, and its webhook may not say which refund that was."""

import pytest

from tests.fixtures import books
from tests.fixtures.story import DASHBOARDS
from tests.fixtures.world import captured, refunded

OURS_FAILED = [captured(7200), refunded(1000), captured(1000)]


@pytest.fixture
def world(make_world):
    return make_world("adyen")


@pytest.fixture
def order(world):
    """Paid, and our refund of 10.00 has failed."""
    order = world.paid()
    order.refund(amount=1000)
    world.catch_up()
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()
    return order


def test_the_repair_of_a_dashboard_refund_never_passes_for_that_of_an_equal_refund_of_ours(world, order):
    theirs = DASHBOARDS["adyen"](world.sandbox, order.reference, 1000).json()["pspReference"]
    for control in ("fail_refund", "repair_refund"):
        world.jump(minutes=1)
        world.sandbox.control(control, reference=theirs)
    *earlier, repair = world.webhooks()

    world.deliver([repair])
    assert (order.journals(), order["pending_refund_amount"]) == (OURS_FAILED, 1000)

    world.deliver(earlier)
    assert order.journals() == [*OURS_FAILED, refunded(1000), captured(1000), refunded(1000)]
    assert (order["refunded_amount"], order["pending_refund_amount"], world.cases()) == (
        1000,
        1000,
        ["reversal"],
    )


def test_a_person_says_which_refund_a_repair_under_a_new_reference_made_good(world, order, desk):
    [ours] = order.operations("refund")
    world.sandbox.control("repair_refund", reference=ours["provider_reference"], new_reference=True)
    world.catch_up()
    world.wait(hours=2)
    assert (order.journals(), world.cases()) == (OURS_FAILED, ["contradiction", "reversal"])

    desk.use_approved(
        "match_restoration", "contradiction", operation=ours["id"], evidence="Adyen ticket 4411"
    )
    assert (order.journals(), world.cases()) == ([*OURS_FAILED, refunded(1000)], [])
    assert (order["refunded_amount"], order["pending_refund_amount"]) == (1000, 0)

    books.take_report(world)
    assert books.open_mismatches() == []
