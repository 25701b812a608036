"""A chargeback's webhook and its report rows tell of one loss, whichever comes first."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from console.maintenance import audit
from core import db
from payments.models import Dispute, DisputeJournal, Payment
from tests.fixtures import books
from tests.fixtures.console import url
from tests.fixtures.disputes import upgrade_disputes_again

FEE, DISPUTE_FEE = 100, 1500


def sell(world):
    world.sandbox.control("set_fees", percent=0, fixed=FEE, dispute=DISPUTE_FEE)
    return world.paid(amount=10000)


def releasable(world):
    assert list(audit.problems()) == []
    return world.payable()["releasable"]


def booked(order, account):
    return [each[account] for each in order.journals() if account in each]


@pytest.mark.parametrize("first", ["webhook", "report"])
def test_a_lost_chargeback_and_its_fee_are_tied_to_the_payment_and_counted_once(world, first):
    order, other, undisputed = sell(world), sell(world), sell(world)
    for each, amount in ((order, 3000), (other, 500)):
        world.sandbox.open_dispute(each.reference, amount)
        world.sandbox.close_dispute(each.reference, won=False)
    net = 30000 - 3500 - 3 * FEE - 2 * DISPUTE_FEE

    if first == "webhook":
        world.catch_up()
        assert releasable(world) == 30000 - 3500
    books.take_report(world)
    assert releasable(world) == net
    world.catch_up()
    books.take_report(world)

    assert releasable(world) == net
    assert (booked(order, "chargebacks"), booked(order, "provider_fees")) == ([3000], [DISPUTE_FEE])
    assert (booked(other, "chargebacks"), len(undisputed.journals())) == ([500], 1)
    dispute = Dispute.objects.get(payment=order.id)
    assert (dispute.status, dispute.amount, dispute.fee, dispute.fee_currency) == (
        "lost",
        3000,
        DISPUTE_FEE,
        "EUR",
    )
    assert sorted(dispute.journals.values_list("kind", flat=True)) == ["chargeback", "fee"]
    assert order.ask("refunds", amount=7001).json["available"] == 7000


def test_an_open_chargeback_has_a_capture_and_a_deadline_and_is_not_releasable_until_it_is_won(world):
    order = sell(world)
    world.sandbox.open_dispute(order.reference, 3000)
    world.catch_up()
    dispute = Dispute.objects.get()
    assert (dispute.capture_id, releasable(world)) == (order.operations("capture")[0]["id"], 7000)
    assert round((dispute.respond_by - timezone.now()) / timedelta(days=1)) == 10

    books.take_report(world)
    world.sandbox.close_dispute(order.reference, won=True)
    world.catch_up()
    assert releasable(world) == 10000 - FEE - DISPUTE_FEE
    books.take_report(world)
    assert (releasable(world), booked(order, "chargebacks")) == (10000 - FEE - DISPUTE_FEE, [3000, -3000])


def test_an_inquiry_leaves_the_money_releasable(stripe_world):
    stripe_world.sandbox.control("open_inquiry", reference=sell(stripe_world).reference)
    stripe_world.catch_up()
    assert (Dispute.objects.get().stage, releasable(stripe_world)) == ("inquiry", 10000)


def test_a_loss_that_paypal_also_shows_as_a_reversal_leaves_the_rest_releasable(make_world):
    world = make_world("paypal")
    order = sell(world)
    world.sandbox.open_dispute(order.reference, 3000)
    world.sandbox.control("reverse_capture", reference=order.reference, amount=3000)
    world.sandbox.close_dispute(order.reference, won=False)
    world.catch_up()
    assert (world.payable()["balance"], releasable(world)) == (7000, 7000)


def test_a_paypal_chargeback_that_turns_out_to_be_a_reversal_is_counted_once(make_world):
    world = make_world("paypal")
    order = sell(world)
    world.sandbox.open_dispute(order.reference, 3000)
    books.take_report(world)
    assert releasable(world) == 7000 - FEE - DISPUTE_FEE
    world.sandbox.control("reverse_capture", reference=order.reference, amount=3000)
    world.catch_up()
    assert (releasable(world), booked(order, "chargebacks")) == (7000 - FEE - DISPUTE_FEE, [3000, -3000])


def test_a_row_that_names_only_its_dispute_is_tied_once_the_webhook_has_come(stripe_world):
    world, order = stripe_world, sell(stripe_world)
    reference = world.sandbox.open_dispute(order.reference, 3000)
    row = books.stripe_row("a", "-30.00", category="dispute", source_id=reference, fee="15.00", net="-45.00")
    books.take(world, books.write_rows([row]))
    world.catch_up()
    books.look_again(world)
    assert (booked(order, "chargebacks"), Dispute.objects.get().fee) == ([3000], DISPUTE_FEE)
    assert releasable(world) == 7000 - DISPUTE_FEE


def test_fees_in_a_currency_that_no_buyer_paid_in_are_not_left_out_of_what_is_releasable(stripe_world):
    sell(stripe_world)
    row = books.stripe_row("a", "-4.00", category="fee", source_id="", currency="usd")
    books.take(stripe_world, books.write_rows([row]))
    found = stripe_world.api.read("/v1/balances")["data"]
    assert {each["currency"]: each["releasable"] for each in found if "held" in each} == {
        "EUR": 10000,
        "USD": -400,
    }


def test_a_payment_without_disputes_never_reads_their_tables(stripe_world, monkeypatch):
    statements, run = [], db.run
    monkeypatch.setattr(db, "run", lambda sql, *params: statements.append(sql) or run(sql, *params))
    with CaptureQueriesContext(connection) as through_orm:
        order = stripe_world.paid()
        order.refund()
        stripe_world.catch_up()
        assert order.status == "refunded"
    statements += [each["sql"] for each in through_orm]
    assert any("payments_operation" in each for each in statements)
    assert not any("payments_dispute" in each for each in statements)


def test_the_audit_finds_a_chargeback_that_is_still_releasable_and_a_wrong_fee(stripe_world):
    stripe_world.sandbox.open_dispute(sell(stripe_world).reference)
    stripe_world.catch_up()
    Payment.objects.update(disputed_amount=0)
    Dispute.objects.update(fee=1)
    amount, fee = audit.problems()
    assert ("than its chargebacks take" in amount, "another fee" in fee) == (True, True)
    Payment.objects.update(disputed_amount=10000)
    Dispute.objects.update(fee=0)


def test_the_console_shows_the_dispute_its_journals_and_what_is_releasable(stripe_world, staff, browse):
    world, order = stripe_world, sell(stripe_world)
    world.sandbox.open_dispute(order.reference, 3000)
    world.catch_up()
    books.take_report(world)

    page = browse(staff("finance"))
    page.goto(url("payments"))
    expect(page.locator("tbody")).to_contain_text("disputed")
    page.goto(url("payment", order.id))
    expect(page.locator(f"#{Dispute.objects.get().id}")).to_contain_text(
        re.compile(r"30\.00.*15\.00.*Respond by", re.S)
    )
    page.get_by_role("link", name="chargeback", exact=True).click()
    expect(page.locator(".c-page")).to_contain_text("30.00")
    page.goto(url("balances"))
    expect(page.get_by_role("row", name="of which releasable")).to_contain_text("54.00")


def test_the_upgrade_makes_the_same_disputes_and_ties_as_a_new_installation(world):
    lost, won, only_reported = sell(world), sell(world), sell(world)
    for order in (lost, won):
        world.sandbox.open_dispute(order.reference, 3000)
        world.sandbox.close_dispute(order.reference, won=order is won)
    world.catch_up()
    world.sandbox.open_dispute(only_reported.reference, 700)
    books.take_report(world)

    def stored():
        kept = (
            "id",
            "provider_reference",
            "stage",
            "status",
            "rank",
            "amount",
            "fee",
            "fee_currency",
            "reason",
        )
        return (
            list(Dispute.objects.order_by("id").values(*kept)),
            list(DisputeJournal.objects.order_by("id").values()),
            list(Payment.objects.order_by("id").values_list("has_disputes", "disputed_amount")),
        )

    expected = stored()
    upgrade_disputes_again()
    assert stored() == expected
    assert expected[2] == [(True, 3000), (True, 0), (True, 700)]


@pytest.mark.parametrize(("disputed", "refund", "deducted"), [(10000, 10000, 10000), (3000, 2000, 5000)])
def test_a_refund_that_waits_for_a_chargeback_is_deducted_only_as_far_as_both_can_be_paid(
    stripe_world, disputed, refund, deducted
):
    world = stripe_world
    order, _ = sell(world), sell(world)
    world.sandbox.add_fault("429", "refund")
    order.refund(amount=refund)
    world.sandbox.open_dispute(order.reference, disputed)
    world.catch_up()
    assert (order.operations()[-1], releasable(world)) == ("refund:pending", 20000 - deducted)
