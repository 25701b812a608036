"""Files that come in an awkward order, lack a column, or bring the same money in two ways."""

from datetime import timedelta

import pytest
from django.utils import timezone

from core.models import ProviderAccount
from reconciliation import posting
from reconciliation.finance.opening_balance import set_opening_balance
from reconciliation.models import Payout, ReportRow
from reconciliation.repairs import importing
from reconciliation.repairs.subject import MismatchSubject
from tests.fixtures import books


def in_days(days):
    return timezone.now() + timedelta(days=days)


def test_a_hand_made_report_matches_by_the_payment_alone_and_shows_what_differs(stripe_world):
    world = stripe_world
    refunded, disagreeing = world.paid(), world.paid(amount=5000)
    refunded.refund(amount=1200)
    world.catch_up()
    rows = [
        books.stripe_row("a", "72.00", fee="1.00", net="71.00", payment_intent_id=refunded.reference),
        books.stripe_row("b", "-12.00", category="refund", payment_intent_id=refunded.reference),
        books.stripe_row("c", "49.00", payment_intent_id=disagreeing.reference),
        books.stripe_row("lacking", "10.00"),
        books.stripe_row("fee", "-2.00", category="fee", at=in_days(12)),
        books.stripe_row("out", "-116.00", category="payout", at=in_days(2)),
    ]
    for _ in range(2):
        books.take(world, books.write_rows(rows))
    assert (books.open_mismatches(), books.held()) == (["external_only", "wrong_amount"], 1000 + 100)
    assert books.unsettled(world) == (100 - 1000, 11600)


@pytest.mark.parametrize("source", ["", "ch_old_style"])
def test_refund_rows_without_ids_explain_each_of_our_refunds_once(stripe_world, source):
    order = stripe_world.paid()
    order.refund(amount=1200)
    stripe_world.catch_up()
    names = {"payment_intent_id": order.reference, "source_id": source}
    rows = [books.stripe_row(name, "-12.00", category="refund", **names) for name in "ab"]
    books.take(stripe_world, books.write_rows(rows))
    assert (books.open_mismatches(), books.held()) == (["external_only"], 1200)
    assert importing.fact_to_import(MismatchSubject(books.mismatch("external_only"))) is None


@pytest.mark.parametrize("order", ["together", "row first", "members first", "deposit first", "named later"])
def test_a_payout_whose_row_does_not_name_it_is_booked_once(stripe_world, order):
    world = stripe_world
    names = {"payment_intent_id": world.paid().reference, "source_id": "", "automatic_payout_id": "po_1"}
    member = books.stripe_row("member", "72.00", **names)
    row = books.stripe_row("out", "-72.00", category="payout", payment_intent_id="")
    statement = books.bank_csv((posting.today(world.account), 7200, "Stripe"))
    files = {
        "together": [[member, row]],
        "row first": [[row], [member]],
        "members first": [[member], [row]],
        "deposit first": [[member], statement, [row]],
        "named later": [[row], [member, row | {"source_id": "po_1"}]],
    }[order]
    for file in [*files, statement]:
        books.take(world, file if file is statement else books.write_rows(file))
    assert (books.unsettled(world), world.balances()["bank"], books.open_mismatches()) == ((0, 0), 7200, [])


def paypal_report(world, code):
    return world.sandbox.report().replace("T1106", code)


@pytest.mark.parametrize("webhook_first", [True, False])
def test_a_reversal_that_paypal_reports_as_a_chargeback_is_booked_once(make_world, webhook_first):
    world = make_world("paypal")
    world.paid(amount=30000)
    world.sandbox.control("reverse_capture", reference=world.paid().reference)
    if webhook_first:
        world.catch_up()
    books.take(world, paypal_report(world, "T1201"))
    world.catch_up()
    world.jump(days=2)
    world.sandbox.make_payouts()
    books.take(world, paypal_report(world, "T1201"))
    books.take_statement(world)
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])
    assert "chargebacks" not in world.balances()


@pytest.mark.parametrize("webhook_first", [True, False])
def test_a_chargeback_does_not_pass_for_the_reversal_of_another_capture(make_world, webhook_first):
    world = make_world("paypal")
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    stray = order.reference
    world.api.post(f"{order.path}/attempts", {"payment_method": "pm_card_visa"}, key="again")
    world.catch_up()
    world.sandbox.control("force_capture", reference=stray, amount=None)
    world.catch_up()
    world.sandbox.open_dispute(order.reference)
    disputed = world.sandbox.report()
    world.sandbox.control("reverse_capture", reference=stray)

    if webhook_first:
        world.catch_up()
    books.take(world, disputed)
    world.catch_up()
    world.jump(days=2)
    world.paid()
    books.take(world, without_reversals(world.sandbox.report()))

    assert world.balances().get("chargebacks") == 7200


def without_reversals(report):
    return "".join(line for line in report.splitlines(keepends=True) if "T1106" not in line)


def test_a_chargeback_does_not_pass_for_a_capture_that_failed_before_it_settled(make_world):
    world = make_world("adyen")
    order = world.paid()
    for control in ("fail_capture", "recapture"):
        world.jump(minutes=1)
        world.sandbox.control(control, reference=order.reference)
        world.catch_up()
    world.sandbox.open_dispute(order.reference)
    world.sandbox.make_payouts()
    rows = books.read_rows(world.sandbox.report())
    undone = next(n for n, row in enumerate(rows) if row["Type"] == "SettledReversed")
    books.take(world, books.write_rows(rows[:undone] + rows[undone + 2 :]))
    assert world.balances().get("chargebacks") == 7200


@pytest.mark.parametrize("report_first", [True, False])
def test_a_deposit_that_comes_in_two_formats_is_one_deposit(stripe_world, report_first):
    world = stripe_world
    world.paid()
    [payout] = world.sandbox.make_payouts()
    if report_first:
        books.take_report(world)
    books.take_statement(world)
    [line] = ReportRow.objects.filter(kind="bank_line", net=payout["amount"])
    books.take(world, books.bank_csv((line.day, line.net, f"Stripe {line.text}")))
    books.take_report(world)
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])

    amount = f"-{payout['amount'] / 100:.2f}"
    books.take(world, books.write_rows([books.stripe_row("o", amount, category="payout", source_id="po_2")]))
    assert world.balances()["bank"] == payout["amount"]


def overdue_payout(world):
    world.paid()
    world.sandbox.make_payouts()
    books.take_report(world)
    payout = Payout.objects.get()
    world.jump(days=20)
    books.take(world, books.bank_csv((payout.day, -100, "Rent"), (in_days(-1).date(), -100, "Rent")))
    assert books.open_mismatches() == ["missing_settlement_item"]
    return payout


def test_a_payout_that_was_written_off_is_still_booked_when_it_arrives(stripe_world, desk):
    world, payout = stripe_world, overdue_payout(stripe_world)
    desk.use_approved("post_correction")
    books.take(world, books.bank_csv((in_days(0).date(), payout.amount, payout.reference)))
    assert (world.balances().get("bank"), books.unsettled(world)) == (payout.amount, (0, 0))
    assert "provider_adjustments" not in world.balances()


def test_accepting_that_a_payout_is_late_does_not_accept_that_it_arrives_short(stripe_world, desk):
    world, payout = stripe_world, overdue_payout(stripe_world)
    desk.use_approved("accept_mismatch")
    books.take(world, books.bank_csv((in_days(0).date(), payout.amount - 500, payout.reference)))
    books.look_again(world)
    assert (books.open_mismatches(), books.held()) == (["wrong_amount"], 500)


def test_an_opening_balance_stands_for_fees_that_were_booked_before_the_first_day_moved(stripe_world):
    world = stripe_world
    books.take(world, books.write_rows([books.stripe_row("early", "25.00", fee="1.00", net="24.00")]))
    world.jump(days=3)
    ProviderAccount.objects.filter(id=world.account.id).update(books_from=posting.today(world.account))
    world.account.refresh_from_db()
    set_opening_balance(world.account, "EUR", 2400, actor="test", reason="The dashboard.")
    books.look_again(world)
    assert (books.unsettled(world), books.open_mismatches()) == ((2400, 0), [])


@pytest.mark.parametrize(("paid_beyond", "found"), [((6, 4), []), ((500,), ["missing_settlement_item"])])
def test_an_opening_balance_explains_the_first_payouts_up_to_its_amount(stripe_world, paid_beyond, found):
    world, rows = stripe_world, []
    set_opening_balance(world.account, "EUR", 1000, actor="test", reason="The dashboard.")
    for beyond in paid_beyond:
        names = {"payment_intent_id": world.paid().reference, "source_id": ""}
        rows += [
            books.stripe_row(f"in{beyond}", "72.00", automatic_payout_id=f"po_{beyond}", **names),
            books.stripe_row(
                f"out{beyond}", f"-{72 + beyond}.00", category="payout", source_id=f"po_{beyond}"
            ),
        ]
    books.take(world, books.write_rows(rows))
    assert books.open_mismatches() == found
