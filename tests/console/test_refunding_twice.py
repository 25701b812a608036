"""The refund form shows what was refunded or asked for lately, and sends an equal refund only after a yes."""

import pytest
from playwright.sync_api import expect

from core.cases import approvals
from core.models import Approval
from tests.fixtures.console import confirm, hidden_fields, submit, text_of, url

ASKED = "Tick the box only if"


@pytest.fixture
def world(stripe_world):
    return stripe_world


def review(page, amount):
    page.get_by_label("Amount in EUR").fill(amount)
    page.get_by_label("Reason").fill("The buyer rang.")
    page.get_by_role("button", name="Review").click()


def test_a_colleagues_pending_refund_is_shown_and_an_equal_one_needs_a_yes(world, staff, browse):
    order, page = world.paid(amount=10000), browse(staff("support"))
    confirm(staff("support", name="ana"), url("refund", order.id), amount="30")
    page.goto(url("refund", order.id))
    expect(page.locator("#recent-refunds tbody tr")).to_contain_text(["30.00 EUR pending ana"])
    expect(page.locator(".c-facts")).to_contain_text("30.00 EUR being refunded")
    expect(page.get_by_label("Amount in EUR")).to_have_value("")

    for _ in range(2):
        review(page, "30")
        expect(page.get_by_role("alert")).to_contain_text(ASKED)
    page.get_by_label("Yes, refund another 30.00 EUR").check()
    page.get_by_role("button", name="Review").click()
    expect(page.locator(".c-form")).to_contain_text("in addition to an equal one")
    page.get_by_role("button", name="Confirm the refund").click()
    expect(page.locator("#standing")).to_contain_text("60.00 EUR being refunded")

    page.goto(url("refund", order.id))
    world.catch_up()
    review(page, "30")
    expect(page.get_by_label("Yes, refund another 30.00 EUR")).not_to_be_checked()
    expect(page.locator("#recent-refunds tbody tr")).to_contain_text(["succeeded"] * 2)
    assert order["refunded_amount"] == 6000


def test_a_yes_does_not_cover_an_equal_refund_that_came_after_it(world, staff):
    order, client = world.paid(amount=10000), staff("support")
    order.refund(amount=3000)
    address, typed = url("refund", order.id), {"amount": "30", "reason": "Late."}
    asked = submit(client, address, **typed)
    agreed = hidden_fields(client.post(address, hidden_fields(asked) | typed | {"again": "on"}))
    order.refund(amount=3000)
    assert ASKED in text_of(client.post(address, agreed))
    assert len(order.operations("refund")) == 2


def test_an_equal_request_for_approval_needs_a_yes_and_the_first_can_still_be_approved(world, staff):
    order, client = world.paid(amount=10000), staff("support")
    approvals.set_policy(world.merchant.id, required=True, refund_limits={"EUR": 0}, actor="t", reason="t")
    address, typed = url("refund", order.id), {"amount": "30", "reason": "Late."}
    confirm(staff("support", name="ana"), address, amount="30")
    assert "30.00 EUR waits for approval ana" in text_of(client.get(address))

    asked = submit(client, address, **typed)
    assert ASKED in text_of(asked)
    client.post(address, hidden_fields(client.post(address, hidden_fields(asked) | typed | {"again": "on"})))
    first, second = Approval.objects.order_by("id")
    assert "in addition to an equal one" in " ".join(second.preview["warnings"])
    approvals.approve(first.id, operator=staff("finance").user)
    assert len(order.operations("refund")) == 1


def test_another_amount_a_failed_refund_and_an_old_one_need_no_yes(world, staff):
    order, client = world.paid(amount=10000), staff("support")
    for amount in (1000, 2000):
        order.refund(amount=amount)
    world.catch_up()
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()

    def asks(amount):
        return ASKED in text_of(submit(client, url("refund", order.id), amount=amount, reason="Late."))

    assert "10.00 EUR failed" in text_of(client.get(url("refund", order.id)))
    assert [asks(amount) for amount in ("5", "10", "20")] == [False, False, True]
    world.jump(days=31)
    assert not asks("20")
