"""A person repairs a mismatch, and the provider's own webhook for the same money comes afterwards."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from importlib import import_module
from unittest.mock import Mock

import pytest
from django.db import connection, transaction

from core import db
from core.cases.operators import Refused
from core.models import Lane
from ledger.models import Journal
from payments import repository, tags
from payments.models import Payment
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.rules import repairs
from payments.services.apply import Evidence, apply
from reconciliation.finance import ageing
from reconciliation.importing import imports
from reconciliation.models import Match, ProvisionalBooking
from tests.fixtures import books
from tests.fixtures.cases import silently_sent
from tests.fixtures.locks import holding
from tests.fixtures.stripe import dashboard
from tests.fixtures.world import at_once
from tests.reconciliation.test_corners import in_days, overdue_payout, paypal_report
from tests.reconciliation.test_mismatches import capture_unannounced, with_amount
from tests.remedies.test_ways_out import hear


def review_twice(world):
    for _ in range(2):
        books.look_again(world)


def hear_without_a_review(world, webhooks):
    """Every lane works but that of imports and reviews."""
    for delivery in webhooks:
        assert world.post_webhook(delivery).status_code == 200
        world.work(Lane.RECEIPTS, Lane.CALLS, Lane.RECEIPTS, Lane.CALLS, Lane.EFFECTS)


@pytest.mark.parametrize("repair", ["post_correction", "accept_mismatch"])
def test_a_repaired_row_is_booked_once_when_its_webhook_comes(world, desk, repair):
    order, webhooks = capture_unannounced(world)
    books.pay_out(world)
    desk.use_approved(repair)

    hear_without_a_review(world, webhooks)

    assert (books.unsettled(world), "provider_adjustments" in world.balances()) == ((0, 0), False)
    review_twice(world)
    assert (books.unsettled(world), "provider_adjustments" in world.balances()) == ((0, 0), False)
    assert (order.shipments, world.balances()["merchant_payable"], world.cases()) == (1, 7200, [])
    assert Match.objects.get(operation_id=order.operations("capture")[0]["id"]).state == "matched"


@pytest.mark.parametrize("repair", ["post_correction", "book_outside"])
def test_a_row_that_named_no_payment_of_ours_is_booked_once_when_a_webhook_claims_it(
    stripe_world, desk, repair
):
    world = stripe_world
    order = silently_sent(world)
    webhooks = world.webhooks()
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=order.reference)]))
    desk.use_approved(repair)

    hear_without_a_review(world, webhooks)

    assert world.balances() == {"processor_receivable": 7200, "merchant_payable": 7200}
    review_twice(world)
    assert world.balances() == {"processor_receivable": 7200, "merchant_payable": 7200}
    assert not Match.objects.exclude(outside_payment="").exists()


@pytest.mark.parametrize(
    ("repair", "books_then", "mismatches"),
    [
        ("post_correction", {"processor_receivable": 7000, "provider_adjustments": 200}, []),
        ("book_outside", {"processor_receivable": 7200}, ["wrong_amount"]),
    ],
)
def test_only_the_difference_is_left_when_a_repaired_rows_webhook_has_another_amount(
    stripe_world, desk, repair, books_then, mismatches
):
    world = stripe_world
    order = silently_sent(world)
    books.take(world, books.write_rows([books.stripe_row("a", "70.00", payment_intent_id=order.reference)]))
    desk.use_approved(repair)

    hear_without_a_review(world, world.webhooks())

    assert world.balances() == books_then | {"merchant_payable": 7200}
    review_twice(world)
    assert (world.balances(), books.open_mismatches()) == (
        books_then | {"merchant_payable": 7200},
        mismatches,
    )


def test_a_charge_that_may_be_an_unanswered_attempts_is_not_imported_as_another_payment(stripe_world, desk):
    world = stripe_world
    order = silently_sent(world)
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=order.reference)]))
    with pytest.raises(Refused, match=order.id):
        desk.preview("import_operation")

    world.catch_up()
    books.look_again(world)
    assert (world.balances()["merchant_payable"], world.cases()) == (7200, [])


def test_a_compensated_difference_is_taken_back_once_the_providers_figure_is_booked(stripe_world, desk):
    world, order = stripe_world, stripe_world.paid()
    books.take(world, books.write_rows([with_amount(books.read_rows(world.sandbox.report())[0], "70.00")]))
    desk.use_approved("post_correction")

    hear(world, order, About.CAPTURE, FactOutcome.SUCCEEDED, amount=7000, currency="EUR")
    desk.use_approved("accept_theirs")

    assert world.balances() == {"processor_receivable": 7000, "merchant_payable": 7000}
    review_twice(world)
    assert world.balances() == {"processor_receivable": 7000, "merchant_payable": 7000}


def test_a_write_off_is_taken_back_once_the_provider_says_that_the_capture_failed(stripe_world, desk):
    world, orders = stripe_world, []
    for days in (0, 7, 0):
        orders.append(world.paid())
        world.jump(days=days)
    first, _, last = books.read_rows(world.sandbox.report())
    books.take(world, books.write_rows([first, last]))
    desk.use_approved("post_correction")

    hear(world, orders[1], About.CAPTURE, FactOutcome.REVERSED)
    assert "provider_adjustments" not in world.balances()
    world.jump(days=7)
    books.take(world, books.write_rows([last, books.stripe_row("later", "-1.00", category="fee")]))
    world.jump(days=7)
    books.take(world, books.write_rows([last, books.stripe_row("latest", "-1.00", category="fee")]))

    assert ("provider_adjustments" in world.balances(), books.open_mismatches()) == (False, [])


def test_a_compensated_row_stays_compensated_when_other_money_moves(stripe_world, desk):
    world, order = stripe_world, stripe_world.paid()
    dashboard(world, "refunds", payment_intent=order.reference, amount=500)
    world.webhooks()
    books.take_report(world)
    desk.use_approved("post_correction")

    order.refund(amount=500)
    world.catch_up()
    books.pay_out(world)

    assert (books.unsettled(world), Journal.objects.filter(kind="correction").count()) == ((0, 0), 1)


def test_a_charge_that_found_its_payment_since_the_last_review_is_not_imported(stripe_world, desk):
    world = stripe_world
    order = silently_sent(world)
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=order.reference)]))
    world.deliver(world.webhooks())

    with pytest.raises(Refused, match=order.id):
        desk.preview("import_operation")
    books.look_again(world)

    assert (Payment.objects.count(), world.balances()["merchant_payable"], world.cases()) == (1, 7200, [])


@pytest.mark.parametrize("repair", ["post_correction", "import_operation"])
def test_a_write_off_is_taken_back_when_its_row_comes_with_another_amount(stripe_world, desk, repair):
    world = stripe_world
    for days in (0, 7, 0):
        world.paid()
        world.jump(days=days)
    first, late, last = books.read_rows(world.sandbox.report())
    books.take(world, books.write_rows([with_amount(first, "72.00"), with_amount(last, "72.00")]))
    desk.use_approved("post_correction")

    books.take(world, books.write_rows([with_amount(late, "70.00")]))
    desk.use_approved(repair, "wrong_amount")
    assert books.unsettled(world) == (7200 + 7000 + 7200, 0)
    review_twice(world)

    assert (books.unsettled(world), books.open_mismatches()) == ((7200 + 7000 + 7200, 0), [])


def test_a_payouts_write_off_is_taken_back_when_the_provider_reports_its_return(stripe_world, desk):
    world, payout = stripe_world, overdue_payout(stripe_world)
    desk.use_approved("post_correction")

    world.sandbox.fail_payout(payout.reference)
    books.take_report(world)
    review_twice(world)

    assert (books.unsettled(world), "provider_adjustments" in world.balances()) == ((payout.amount, 0), False)
    assert ageing.in_transit(world.account.merchant_id, date.max) == []


@pytest.mark.parametrize("debit", ["named", "nameless", "missing"])
def test_the_return_of_a_payout_that_did_reach_the_bank_is_sought_there_too(stripe_world, desk, debit):
    world, payout = stripe_world, overdue_payout(stripe_world)
    desk.use_approved("post_correction")
    world.sandbox.fail_payout(payout.reference)
    books.take_report(world)
    today = in_days(0).date()
    world.jump(days=10)

    lines = [(today, payout.amount, payout.reference), (in_days(0).date(), -100, "Rent")]
    if debit != "missing":
        lines.append((today, -payout.amount, payout.reference if debit == "named" else "Recall"))
    books.take(world, books.bank_csv(*lines))

    kept = payout.amount if debit == "missing" else 0
    assert (world.balances().get("bank", 0), books.unsettled(world)) == (kept, (payout.amount, -kept))
    assert ("provider_adjustments" in world.balances(), books.held()) == (False, kept)
    if kept:
        assert [each.amount for each in ageing.in_transit(world.account.merchant_id, date.max)] == [-kept]
        desk.use_approved("post_correction")
    assert ageing.in_transit(world.account.merchant_id, date.max) == []


def refunded_after_going_outside(world, desk):
    order = silently_sent(world)
    names = {"payment_intent_id": order.reference}
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", **names)]))
    desk.use_approved("book_outside")
    refund = dashboard(world, "refunds", payment_intent=order.reference, amount=500)["id"]
    return order, names, refund


def test_rows_that_followed_a_charge_into_outside_activity_follow_it_back(stripe_world, desk):
    world = stripe_world
    _, names, refund = refunded_after_going_outside(world, desk)
    rows = [
        books.stripe_row("b", "-5.00", category="refund", source_id=refund, **names),
        books.stripe_row("c", "-10.00", category="dispute", fee="15.00", net="-25.00", **names),
    ]
    books.take(world, books.write_rows(rows))

    hear_without_a_review(world, world.webhooks())
    assert ("outside_activity" in world.balances(), world.balances()["merchant_payable"]) == (False, 6700)
    review_twice(world)

    assert world.balances() == {
        "processor_receivable": 4200,
        "merchant_payable": 6700,
        "chargebacks": 1000,
        "provider_fees": 1500,
    }


def test_a_row_that_webhooks_have_explained_since_the_last_review_is_not_repaired(make_world, desk):
    world = make_world("adyen")
    order = world.paid()
    for control in ("fail_capture", "recapture"):
        world.jump(minutes=1)
        world.sandbox.control(control, reference=order.reference)
    webhooks = world.webhooks()
    books.take_report(world)
    confirm = desk.prepare("import_operation", "stale_state")

    world.deliver(webhooks)

    with pytest.raises(Refused, match="does not apply"):
        confirm()
    assert desk.offered("stale_state") == ["review_now"]
    desk.use("review_now", "stale_state")
    world.work()
    assert (order.status, world.balances()["merchant_payable"], world.cases()) == ("captured", 7200, [])


@pytest.mark.parametrize("repaired", [0, 1])
def test_compensating_one_row_of_a_failed_refund_is_taken_back(stripe_world, desk, repaired):
    world, order = stripe_world, stripe_world.paid()
    world.sandbox.fail_refund(dashboard(world, "refunds", payment_intent=order.reference, amount=500)["id"])
    webhooks = world.webhooks()
    capture, *rows = books.read_rows(world.sandbox.report())
    books.take(world, books.write_rows([capture, rows[repaired]]))
    desk.use_approved("post_correction")
    books.take_report(world)

    hear_without_a_review(world, reversed(webhooks))
    assert "provider_adjustments" not in world.balances()
    books.pay_out(world)

    assert (order.operations()[-1], world.cases()) == ("refund:failed", [])
    assert (books.unsettled(world), "provider_adjustments" in world.balances()) == ((0, 0), False)


def compensated_capture(make_world, desk):
    world = make_world("stripe")
    _, webhooks = capture_unannounced(world)
    books.take_report(world)
    desk.use_approved("post_correction")
    return world, webhooks, "provider_adjustments"


def charge_booked_outside(make_world, desk):
    world = make_world("stripe")
    order = silently_sent(world)
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=order.reference)]))
    desk.use_approved("book_outside")
    return world, world.webhooks(), "outside_activity"


def reversal_booked_as_a_chargeback(make_world, desk):
    world = make_world("paypal")
    world.sandbox.control("reverse_capture", reference=world.paid().reference)
    books.take(world, paypal_report(world, "T1201"))
    return world, world.webhooks(), "chargebacks"


BOOKINGS = [compensated_capture, charge_booked_outside, reversal_booked_as_a_chargeback]


@pytest.mark.parametrize("booking", BOOKINGS)
def test_a_webhook_reverses_a_booking_while_reconciliation_holds_its_lock(make_world, desk, booking):
    world, webhooks, account = booking(make_world, desk)
    before = world.balances()
    assert account in before

    lock = "SELECT pg_advisory_xact_lock(hashtextextended('reconciliation ' || %s, 0))"
    with holding(lock, world.merchant.id):
        hear_without_a_review(world, webhooks)

    assert account not in world.balances()
    assert world.balances().get("processor_receivable") == before.get("processor_receivable")
    assert not ProvisionalBooking.objects.exists()


@pytest.mark.parametrize("booking", BOOKINGS)
@pytest.mark.parametrize("webhook_comes", ["before the upgrade", "after the upgrade"])
def test_what_the_first_release_booked_is_reversed_too(make_world, desk, booking, webhook_comes):
    world, webhooks, account = booking(make_world, desk)
    # That release stored the same repairs, matches and journals, and no provisional bookings.
    ProvisionalBooking.objects.all().delete()
    if webhook_comes == "before the upgrade":
        hear_without_a_review(world, webhooks)
    assert account in world.balances()

    with connection.cursor() as cursor:
        cursor.execute(import_module("reconciliation.migrations.0003_provisional_bookings").RECORD_EXISTING)
    if webhook_comes == "before the upgrade":
        books.look_again(world)
    else:
        hear_without_a_review(world, webhooks)

    assert account not in world.balances()


def test_a_chargeback_that_was_won_back_does_not_pass_for_a_later_reversal(make_world):
    world = make_world("paypal")
    order = world.paid()
    world.sandbox.open_dispute(order.reference)
    world.sandbox.close_dispute(order.reference, won=True)
    world.catch_up()
    books.take_report(world)

    world.sandbox.control("reverse_capture", reference=order.reference)
    world.catch_up()
    books.take_report(world)

    assert ("chargebacks" in world.balances(), books.open_mismatches()) == (False, [])


def test_watching_for_provisional_bookings_costs_a_payment_no_statement(stripe_world, monkeypatch):
    stripe_world.paid()
    monkeypatch.setattr(db, "run", run := Mock(wraps=db.run))

    stripe_world.paid()

    [watching] = [call.args[0] for call in run.call_args_list if "provisionalbooking" in call.args[0]]
    assert "INSERT INTO payments_event" in watching


def test_an_imported_charge_is_not_booked_again_when_its_webhook_brings_our_tag(stripe_world, desk):
    world = stripe_world
    order = silently_sent(world)
    webhooks, reference = world.webhooks(), order.reference
    with repository.changing([order.id]) as aggregates:
        attempt = aggregates[order.id].attempt
        repairs.resolve_unknown(
            aggregates[order.id], attempt, tags.tag_of(attempt.id), succeeded=False, reference=""
        )
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=reference)]))
    desk.use_approved("import_operation")

    world.deliver(webhooks)
    review_twice(world)

    assert world.balances() == {"processor_receivable": 7200, "merchant_payable": 7200}


def test_a_row_that_is_imported_while_its_outside_charge_is_claimed_is_booked_once(stripe_world, desk):
    world = stripe_world
    order, names, refund = refunded_after_going_outside(world, desk)
    row = books.stripe_row("b", "-5.00", category="refund", source_id=refund, **names)
    file, tag = books.submit(world, books.write_rows([row])), tags.tag_of(order["operations"][0]["id"])
    charge = Fact(About.CAPTURE, FactOutcome.SUCCEEDED, tag, attempt_reference=order.reference)
    waiting_for_us = "SELECT pid FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            apply([Evidence(world.account.id, FactSource.WEBHOOK, charge)])
            importing = pool.submit(at_once, lambda: imports.run(file))
            while not (importing.done() or db.run(waiting_for_us)):
                time.sleep(0.02)
        importing.result()
    world.catch_up()
    review_twice(world)

    assert world.balances() == {"processor_receivable": 6700, "merchant_payable": 6700}
