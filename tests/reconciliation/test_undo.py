"""An import that is undone leaves the books as if its file had never come."""

import random
from datetime import date, timedelta

import pytest
from django.utils import timezone

from console.maintenance import audit
from core.cases import approvals, remedies
from core.cases.operators import Refused
from core.cases.steps import steps_of
from core.models import Case
from ledger.models import Journal
from payments.models import Dispute
from reconciliation import bank_accounts
from reconciliation.finance import closing, outstanding
from reconciliation.finance.opening_balance import set_opening_balance
from reconciliation.formats import Mapping, Options
from reconciliation.importing import imports, undo_plans
from reconciliation.models import BankAccount, Chunk, Import, Match, RepeatedRow, ReportRow, UndoneRow
from tests.fixtures import books
from tests.fixtures.finance import download, move_to, sell
from tests.fixtures.undoing import fee, fees, state_of, undo, undo_approved


def test_a_report_and_a_statement_are_reversed_and_can_be_read_again(world):
    world.paid().refund(amount=1200)
    world.sandbox.open_dispute(world.paid(amount=9000).reference, 3000)
    world.catch_up()
    world.sandbox.make_payouts()
    before, report = state_of(world), books.take_report(world)
    in_transit, statement = state_of(world), books.take_statement(world)
    settled, journals = state_of(world), set(Journal.objects.values_list("id"))
    assert before != in_transit != settled

    undo(world, statement)
    assert state_of(world) == in_transit
    books.take_statement(world)
    # The statement is still in, so its deposit has to go with the payout.
    undo(world, report)
    assert state_of(world) == before
    assert [each.fee for each in Dispute.objects.all()] == [0]
    assert UndoneRow.objects.filter(file=report).count() == report.rows_added
    assert list(audit.problems()) == []

    assert books.take_report(world).id != report.id
    assert state_of(world) == settled
    assert journals < set(Journal.objects.values_list("id"))


def some_rows(dice):
    """Rows of each kind that books, over two days and two payouts, some of them from before the books."""
    rows, now = [], timezone.now()
    for number in range(18):
        category = dice.choice(["fee", "fee", "charge", "other_adjustment", "dispute", "payout"])
        gross = dice.randrange(1, 90) * (1 if category == "charge" else -1)
        charged = dice.choice([0, 1]) * (category != "fee")
        row = books.stripe_row(
            number,
            f"{gross}.00",
            category=category,
            at=now - timedelta(days=dice.choice([0, 0, 400])),
            fee=f"{charged}.00",
            net=f"{gross - charged}.00",
            source_id=f"src_{number}",
        )
        rows.append(row)
    return rows


@pytest.mark.parametrize("seed", range(3))
def test_undoing_one_of_several_overlapping_files_equals_importing_only_the_others(
    stripe_world, small_undo_steps, seed
):
    world, dice = stripe_world, random.Random(seed)
    rows, empty = some_rows(dice), state_of(world)

    def text(number):
        # Only some files say which payout a row is in.
        named = [
            row
            | {
                "automatic_payout_id": f"po_{place % 2}"
                if number % 2 and row["reporting_category"] != "payout"
                else ""
            }
            for place, row in enumerate(rows)
        ]
        return books.write_rows(dice.sample(named, 12))

    texts = [text(number) for number in range(3)]
    files = [books.take(world, each) for each in texts]
    undo(world, files.pop(seed))
    without_it = state_of(world)
    for file in dice.sample(files, 2):
        undo(world, file)
    assert (state_of(world), ReportRow.objects.count(), RepeatedRow.objects.count()) == (empty, 0, 0)

    for each in texts[:seed] + texts[seed + 1 :]:
        books.take(world, each)
    assert without_it == state_of(world)


def test_rows_that_another_file_also_brought_stay_with_their_repairs(stripe_world, desk):
    world, stranger = stripe_world, books.stripe_row("stranger")
    wrong = books.take(world, books.write_rows([fee(1), fee(2), stranger]))
    right = books.take(world, books.write_rows([stranger, fee(2), fee(3)]), name="right.csv")
    desk.use_approved("post_correction")

    wrong = undo(world, wrong)

    assert (wrong.rows_removed, wrong.rows_kept, wrong.undo_journals) == (1, 2, 1)
    assert (world.balances()["provider_fees"], world.balances()["provider_adjustments"]) == (200, -1000)
    assert list(ReportRow.objects.order_by("line").values_list("file", "line")) == [
        (right.id, n) for n in (2, 3, 4)
    ]
    assert (Import.objects.get(id=right.id).rows_added, world.cases()) == (3, [])


def test_the_right_files_amounts_come_in_when_the_wrong_file_is_undone(stripe_world):
    wrong = books.take(stripe_world, books.write_rows([fee(1, "-400.00")]))
    right = books.take(stripe_world, books.write_rows([fee(1, "-4.00")]))
    assert (stripe_world.cases(), right.rows_disputed) == (["duplicate_reference"], 1)

    undo(stripe_world, wrong)

    right.refresh_from_db()
    assert (stripe_world.balances()["provider_fees"], stripe_world.cases()) == (400, [])
    assert (right.rows_added, right.rows_disputed, right.failed_checks) == (1, 0, [])


def test_part_of_a_summed_conversion_is_reversed_in_both_currencies(stripe_world):
    world = stripe_world
    for amount in (1000, 3000):
        world.paid(amount=amount, currency="USD")
    rows = [
        row
        | {"currency": "eur", "customer_facing_currency": "usd", "customer_facing_amount": row["gross"]}
        | {"gross": euros, "fee": "0.00", "net": euros}
        for row, euros in zip(books.read_rows(world.sandbox.report()), ("9.00", "27.00"), strict=True)
    ]
    both = books.take(world, books.write_rows(rows))
    books.take(world, books.write_rows(rows[:1]))
    assert Journal.objects.filter(kind="conversion").count() == 1

    undo(world, both)

    assert (books.unsettled(world), books.unsettled(world, "USD")) == ((900, 0), (3000, 0))


def test_files_from_before_repeats_were_noted_are_read_again_to_see_what_stays(stripe_world):
    wrong, right = (books.take(stripe_world, fees(*names)) for names in ((1, 2), (2, 3)))
    RepeatedRow.objects.all().delete()
    Import.objects.update(repeats_recorded=False)
    chunks = list(Chunk.objects.filter(file=right))
    Chunk.objects.filter(file=right).delete()
    with pytest.raises(Refused, match="cannot be read again to find out which"):
        undo(stripe_world, wrong)

    Chunk.objects.bulk_create(chunks)
    assert (undo(stripe_world, wrong).rows_kept, stripe_world.balances()["provider_fees"]) == (1, 200)


def test_mismatches_holds_and_repairs_of_the_rows_go_with_them(stripe_world, desk):
    world = stripe_world
    before = state_of(world)
    first = books.take(world, books.write_rows([books.stripe_row("corrected")]))
    desk.use_approved("post_correction")
    second = books.take(world, books.write_rows([books.stripe_row("outside", fee="1.00", net="9.00")]))
    desk.use_approved("book_outside")
    third = books.take(world, books.write_rows([books.stripe_row("open")]))
    assert books.held() == 1000

    for file in (first, second, third):
        undo(world, file)

    assert state_of(world) == before
    assert all(steps_of(case) for case in Case.objects.all())


@pytest.mark.parametrize("by_hand", [False, True])
def test_refunds_and_chargebacks_are_outside_activity_only_while_their_charge_is(stripe_world, desk, by_hand):
    world, of_sale = stripe_world, {"payment_intent_id": "pi_sale"}
    sequels = books.write_rows(
        [
            books.stripe_row("r", "-3.00", category="refund", fee="0.10", net="-3.10", **of_sale),
            books.stripe_row("d", "-7.00", category="dispute", fee="15.00", net="-22.00", **of_sale),
        ]
    )
    sale = books.stripe_row("sale", at=timezone.now() - timedelta(days=0 if by_hand else 400))

    def take_sale():
        file = books.take(world, books.write_rows([sale]))
        if by_hand:
            case = Case.objects.get(subject=f"row:{ReportRow.objects.get(kind='capture').id}")
            seen = remedies.plan(case.id, "book_outside", {}).digest
            asked = remedies.run(case.id, "book_outside", {}, operator=desk.carmen, reason="Old.", seen=seen)
            approvals.approve(asked.approval.id, operator=desk.berta)
            world.work("imports")
        return file

    file = books.take(world, sequels)
    without_sale = state_of(world)
    undo(world, file)
    file = take_sale()
    books.take(world, sequels)
    with_sale = state_of(world)
    assert "chargebacks" not in world.balances()

    undo(world, file)
    assert state_of(world) == without_sale
    take_sale()
    assert state_of(world) == with_sale
    assert list(audit.problems()) == []


def test_a_written_off_payout_is_reversed_with_its_write_off(stripe_world, desk):
    world = stripe_world
    world.paid()
    world.sandbox.make_payouts()
    before, report, paid_on = state_of(world), books.take_report(world), timezone.now().date()
    world.jump(days=20)
    books.take(world, books.bank_csv((paid_on, -500, "Rent"), (timezone.now().date(), -500, "Rent")))
    desk.use_approved("post_correction")

    undo(world, report)

    assert state_of(world) == before


def test_what_a_report_proved_about_a_payment_stays(stripe_world):
    world, order = stripe_world, stripe_world.authorized()
    world.sandbox.add_fault("response_lost", "capture")
    order.capture()
    world.work("calls")
    assert order.status == "authorized"
    report = books.take_report(world)
    assert order.status == "captured"

    undo(world, report)

    assert (order.status, books.unsettled(world), Match.objects.count()) == ("captured", (7200, 0), 0)


def test_a_movement_whose_row_is_undone_is_missing_again(shop):
    sell(shop)
    report = books.take_report(shop)
    move_to(shop, 2026, 3, 20, 10)
    books.take(shop, books.write_rows([fee(1, at=shop.march.start + timedelta(days=1)), fee(2)]))
    assert shop.cases() == []

    undo(shop, report)

    assert (shop.cases(), books.held()) == (["missing_externally"], 7200)


def test_the_opening_balance_stands_when_earlier_rows_are_undone(stripe_world):
    early = books.stripe_row("early", at=timezone.now() - timedelta(days=400))
    file = books.take(stripe_world, books.write_rows([early]))
    set_opening_balance(stripe_world.account, "EUR", 2500, actor="test", reason="The dashboard.")
    undo(stripe_world, file)
    assert books.unsettled(stripe_world) == (2500, 0)


def test_in_a_closed_month_the_reversal_posts_in_the_open_one(settled, desk):
    move_to(settled, 2026, 4, 3, 9)
    closing.close(settled.march, actor="test", confirmed=outstanding.warnings(settled.march))
    settled.work("imports")
    frozen, report = download(settled.march, "journals"), Import.objects.get(name="report.csv")
    [warning] = approvals.plan(undo_plans.UNDO_IMPORT, {"file": report.id}).preview.warnings
    assert "closed through March 2026" in warning

    undo_approved(settled, desk, undo_plans.UNDO_IMPORT, file=report.id)

    reversals = Journal.objects.filter(memo="Undo of report.csv: A mistake.")
    assert set(reversals.values_list("book_date", "effective_date")) >= {(date(2026, 4, 1), date(2026, 3, 2))}
    assert {each.book_date for each in reversals} == {date(2026, 4, 1)}
    assert settled.balances().keys() == {"processor_receivable", "merchant_payable"}
    assert download(settled.march, "journals") == frozen


def test_undoing_a_mapping_forgets_it_and_undoes_what_was_read_with_it(shop, desk):
    sell(shop)
    shop.sandbox.make_payouts()
    books.take_report(shop)
    march, april, may = (
        f"When;Plus;Minus;Note\n2026-03-0{n};71,00;;STRIPE\n2026-03-0{n};;9,00;Rent\n" for n in (2, 1, 3)
    )
    right, swapped = (
        Options(Mapping(date="When", credit=into, debit=out, text=("Note",)), currency="EUR")
        for into, out in (("Plus", "Minus"), ("Minus", "Plus"))
    )
    other = books.take(shop, books.bank_csv(("2026-03-02", -100, "Fee")), bank_account="Savings")
    books.take(shop, march, options=swapped, bank_account="Main")
    books.take(shop, april, bank_account="Main")
    imports.run(books.submit(shop, may, bank_account="Main", needs_confirmation=True))

    undo_approved(shop, desk, undo_plans.UNDO_MAPPING, bank=BankAccount.objects.get(number="MAIN").id)

    statuses = Import.objects.filter(id__gte=other.id).order_by("id").values_list("status", flat=True)
    assert list(statuses) == ["done", "undone", "undone", "discarded"]
    assert bank_accounts.saved_mappings(shop.merchant.id)["MAIN"] == Options()
    assert books.refused(shop, march, bank_account="Main").needs == "mapping"
    books.take(shop, march, options=right, bank_account="Main")
    assert books.unsettled(shop) == (0, 0)


def test_undoing_a_mapping_takes_the_files_from_before_a_later_one_added_an_answer(shop, desk):
    swapped = Options(Mapping(date="When", credit="Minus", debit="Plus"), currency="EUR")
    books.take(shop, "When;Plus;Minus\n27/02/2026;71,00;\n", options=swapped, bank_account="Main")
    books.take(shop, "When;Plus;Minus\n01/03/2026;9,00;\n", options=Options(date_order="dmy"))

    undo_approved(shop, desk, undo_plans.UNDO_MAPPING, bank=BankAccount.objects.get().id)

    assert list(Import.objects.values_list("status", flat=True)) == ["undone", "undone"]
