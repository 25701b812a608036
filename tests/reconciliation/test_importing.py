"""Files: kept, read once, refused whole, and resumed."""

import hashlib
import io
import os
import threading
from datetime import timedelta
from decimal import Decimal
from functools import partial

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError
from django.utils import timezone

from core.models import AuditEntry, Job, Lane
from reconciliation import bank_accounts, posting
from reconciliation.formats import Mapping, Options
from reconciliation.importing import files, imports, load, outcomes, staging
from reconciliation.matching import bulk, mismatches
from reconciliation.models import Chunk, Import, Match, Posting, ReportRow, StagedRow
from tests.fixtures import books
from tests.fixtures.world import at_once


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 512)
    monkeypatch.setattr(staging, "ROWS_PER_STEP", 4)
    monkeypatch.setattr(staging, "SKIPPED_PER_STEP", 5)
    monkeypatch.setattr(staging, "NUMBERED_PER_STEP", 3)
    monkeypatch.setattr(load, "ROWS_PER_STEP", 3)


def fees(count):
    return books.write_rows(
        [books.stripe_row(n, "-1.00", category="fee", source_id="") for n in range(count)]
    )


def test_the_file_is_kept_encrypted_with_its_hash_and_its_rows_never_change(stripe_world, small_steps):
    text = fees(20)
    file = books.take(stripe_world, text)

    assert files.open_stored(file).read() == text.encode()
    assert file.sha256 == hashlib.sha256(text.encode()).hexdigest()
    assert not any(b"txn_" in bytes(chunk.data) for chunk in Chunk.objects.all())
    for change in (lambda rows: rows.update(net=1), lambda rows: rows._raw_delete("default")):
        with pytest.raises(IntegrityError):
            change(ReportRow.objects.all())


def test_the_same_file_again_is_the_first_import(stripe_world):
    text = fees(3)
    assert books.take(stripe_world, text).id == books.take(stripe_world, text, name="copy.csv").id
    assert (Import.objects.count(), stripe_world.balances()["provider_fees"]) == (1, 300)


def test_a_fault_in_the_last_row_changes_nothing_and_is_named(stripe_world, small_steps):
    file = books.refused(stripe_world, fees(20) + "txn_x,2026-03-01 10:00:00,eur,ten,0.00,ten,fee,\n")

    assert "line 22" in file.error and "'ten'" in file.error
    assert (ReportRow.objects.count(), StagedRow.objects.count(), books.journal_count()) == (0, 0, 0)


def test_a_report_of_another_provider_is_refused(stripe_world):
    account, _ = stripe_world.add_account("adyen")
    assert (
        "from Stripe, and the account is at Adyen"
        in books.refused(stripe_world, fees(1), account=account).error
    )


def test_an_export_that_names_no_payment_is_refused(stripe_world):
    text = books.write_rows([books.stripe_row("a", category="refund")])
    assert "payment_intent_id" in books.refused(stripe_world, text).error


def test_another_accounts_report_is_refused_unless_someone_insists(stripe_world):
    world = stripe_world
    world.paid()
    other, _ = world.add_account("stripe")
    file = books.refused(world, world.sandbox.report(), account=other)
    assert (file.needs, world.account.id in file.error, ReportRow.objects.count()) == ("insisted", True, 0)
    assert imports.run(imports.retry(file, insisted=True)).rows_added == 1


def test_a_row_that_comes_again_with_other_amounts_is_a_mismatch_and_the_first_stands(stripe_world):
    books.take(stripe_world, fees(2))
    file = books.take(stripe_world, fees(3).replace("-1.00", "-2.00", 2))
    assert (file.rows_added, file.rows_disputed, stripe_world.balances()["provider_fees"]) == (1, 1, 300)
    assert "txn_0" in books.mismatch("duplicate_reference").summary


def test_a_file_that_repeats_rows_only_after_many_new_ones_books_each_once(stripe_world, small_steps):
    rows = books.read_rows(fees(14))
    books.take(stripe_world, books.write_rows([rows[7], rows[12]]))
    file = books.take(stripe_world, books.write_rows(rows))
    assert (file.rows_added, file.rows_repeated, stripe_world.balances()["provider_fees"]) == (12, 2, 1400)


@pytest.fixture
def paid_rows(stripe_world):
    for amount in range(1000, 8000, 1000):
        stripe_world.paid(amount=amount)
    return books.read_rows(stripe_world.sandbox.report())


def test_a_large_file_is_looked_up_on_a_second_connection_and_each_row_is_booked_once(
    stripe_world, small_steps, paid_rows, monkeypatch
):
    world, threads, find_exact = stripe_world, set(), bulk.find_exact
    monkeypatch.setattr(
        bulk,
        "find_exact",
        lambda *arguments: threads.add(threading.current_thread()) or find_exact(*arguments),
    )
    # The second slice has a fee beside its sales. The third has a repeat, and a second row for the first sale.
    twice = paid_rows[0] | {"balance_transaction_id": "txn_twice"}
    rows = [*paid_rows[:5], *books.read_rows(fees(1)), paid_rows[5], twice, paid_rows[6]]
    # The repeat is stored with a wrong amount, so its operation is still free and the early look-up finds it.
    wrong = {name: Decimal(paid_rows[6][name]) + 1 for name in ("gross", "net", "customer_facing_amount")}
    books.take(world, books.write_rows([paid_rows[6] | wrong]))
    threads.clear()

    file = books.take(world, books.write_rows(rows))

    assert threads - {threading.current_thread()}
    states = Match.objects.filter(row__file=file).order_by("row").values_list("state", flat=True)
    assert list(states) == [*["matched"] * 5, "booked", "matched", "open"]
    charged = sum(Decimal(row["fee"]) for row in [*paid_rows, twice])
    assert world.balances()["provider_fees"] == charged * 100 + 100
    # One for each slice, which sums its matched rows with its others.
    assert Posting.objects.filter(kind="fee").count() == 1 + 3


def test_a_row_of_a_large_file_never_takes_an_operation_that_an_earlier_slice_took(
    stripe_world, small_steps, paid_rows
):
    rows = [*paid_rows[:5], paid_rows[0] | {"balance_transaction_id": "txn_twice"}]
    booked = books.take(stripe_world, books.write_rows(rows))
    assert outcomes.summary(booked).states == {"matched": 5, "open": 1}


def test_totals_that_disagree_are_imported_and_said(stripe_world):
    text = "Date,Amount EUR,Balance\n2026-03-02,-1.00,9.00\n2026-03-03,-1.00,7.00\n"
    file = books.take(stripe_world, text)
    assert (file.rows_added, "the balance" in file.failed_checks[0]) == (2, True)
    assert "the balance" in books.mismatch("missing_settlement_item").summary


@pytest.mark.parametrize("provider", ["stripe", "adyen"])
def test_a_row_that_contradicts_itself_books_nothing_until_a_good_file_brings_it(make_world, provider):
    world = make_world(provider)
    world.paid()
    world.paid()
    world.sandbox.make_payouts()
    good, journals = world.sandbox.report(), books.journal_count()
    first, *rest = books.read_rows(good)
    net = "net" if provider == "stripe" else "Net Credit (NC)"

    damaged = books.take(world, books.write_rows([first | {net: "1.00"}, *rest]))

    assert (damaged.rows_added, damaged.rows_repeated) == (len(rest), 0)
    assert Match.objects.filter(state="matched").count() == 1 and books.journal_count() > journals
    fee_of_one = world.balances()["provider_fees"]
    assert any("so the row is left out" in case.summary for case in mismatches.open_cases())

    assert books.take(world, good).rows_added == 1
    books.take_statement(world)
    assert fee_of_one < world.balances()["provider_fees"] <= 2 * fee_of_one
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])


def test_a_file_full_of_rows_that_contradict_themselves_is_refused(stripe_world):
    file = books.refused(stripe_world, fees(101).replace(",0.00,", ",0.50,"))
    assert "over 100 rows disagree" in file.error and books.journal_count() == 0


@pytest.mark.parametrize(
    "text",
    [
        books.bank_csv(("2026-03-02", 7100, "Payout that we expect")),
        "Order,Placed,Grand total\n1001,2026-03-02,71.00\n",
    ],
)
def test_a_file_that_is_said_to_be_a_report_is_never_a_statement(stripe_world, text):
    file = books.refused(stripe_world, text, declared="report")
    assert ("not a report from Stripe" in file.error, file.needs) == (True, "")
    assert not ReportRow.objects.exists()


def test_a_file_that_was_declared_wrongly_is_imported_once_it_is_declared_rightly(stripe_world):
    assert "no bank statement" in books.refused(stripe_world, fees(1), declared="statement").error
    assert books.take(stripe_world, fees(1), declared="report").rows_added == 1


def test_a_row_dated_in_the_future_refuses_its_file(stripe_world):
    late = books.stripe_row("late", "-1.00", category="fee", source_id="", created_utc="2062-03-02 10:00:00")
    file = books.refused(stripe_world, books.write_rows([*books.read_rows(fees(1)), late]))
    assert "line 3: '2062-03-02' is a date in the future" in file.error
    assert books.journal_count() == 0


@pytest.mark.parametrize(
    ("category", "account", "balance"),
    [
        ("financing_paydown", "provider_financing", -640),
        ("issuing_transaction", "transfers", 640),
        ("tax_withholding", "tax_withheld", 640),
    ],
)
def test_loans_transfers_and_withheld_tax_are_booked_without_a_case(stripe_world, category, account, balance):
    row = books.stripe_row("a", "-6.40", category=category, source_id="x_1")
    books.take(stripe_world, books.write_rows([row]))
    assert stripe_world.balances() == {"processor_receivable": -640, account: balance}
    assert stripe_world.cases() == []


def test_paypals_reversal_of_no_payment_of_ours_is_an_adjustment(make_world):
    world = make_world("paypal")
    header = "Date,TimeZone,Type,Transaction Event Code,Currency,Gross,Net,Transaction ID,Reference Txn ID\n"
    today = timezone.now().date() + timedelta(days=1)
    books.take(world, f"{header}{today},UTC,General Reversal,T1100,EUR,3.00,3.00,B2,B1\n")
    assert (world.balances()["provider_adjustments"], world.cases()) == (-300, [])


def test_identical_bank_lines_both_stay_and_are_not_doubled_by_an_overlap(stripe_world, small_steps):
    coffee, rent = ("2026-03-02", -350, "Coffee"), [(f"2026-03-0{n}", -90000, "Rent") for n in range(1, 8)]
    books.take(stripe_world, books.bank_csv(coffee, *rent, coffee))
    later = books.take(stripe_world, books.bank_csv(coffee, coffee, *rent, coffee))
    assert (later.rows_added, ReportRow.objects.filter(text="Coffee").count()) == (1, 3)
    assert books.take(stripe_world, books.bank_csv(coffee), bank_account="savings").rows_added == 1
    assert (stripe_world.cases(), books.journal_count()) == ([], 0)


def test_a_banks_mapping_is_asked_for_once(stripe_world):
    march, april = (f"Wann,Wieviel,Wozu\n2026-0{month}-20,-3.50,Coffee\n" for month in (3, 4))
    file = books.refused(stripe_world, march)
    assert file.needs == "mapping"
    options = Options(Mapping(date="Wann", amount="Wieviel", text=("Wozu",)), currency="EUR")

    assert imports.run(imports.retry(file, options=options)).rows_added == 1
    assert books.take(stripe_world, april).rows_added == 1
    assert bank_accounts.saved_mappings(stripe_world.merchant.id) == {"MAIN": options}


@pytest.mark.parametrize(("module", "name"), [(staging, "copy"), (posting, "post")])
def test_an_import_that_is_killed_midway_is_finished_by_a_worker(stripe_world, small_steps, module, name):
    file = books.submit(stripe_world, fees(20))

    def work():
        real, calls = getattr(module, name), []

        def dies_in_its_third_transaction(*arguments):
            real(*arguments)
            calls.append(books.die() if len(calls) == 2 else None)

        setattr(module, name, dies_in_its_third_transaction)
        imports.run(file)

    books.killed(work)
    file.refresh_from_db()
    assert (file.rows_read, file.rows_added) == ((8, 0) if module is staging else (20, 6))
    assert 0 < imports.progress(file).fraction < 1

    stripe_world.jump(minutes=1)
    stripe_world.work(Lane.IMPORTS)

    file.refresh_from_db()
    assert (file.status, file.rows_added, stripe_world.balances()["provider_fees"]) == ("done", 20, 2000)
    assert not Job.objects.filter(lane=Lane.IMPORTS).exists()


def test_processes_that_run_overlapping_imports_at_once_book_each_row_once(stripe_world, small_steps):
    first, second = books.submit(stripe_world, fees(20)), books.submit(stripe_world, fees(30))
    at_once(*[lambda file=file: imports.run(file) for file in (first, first, second, second)])
    assert (Match.objects.count(), stripe_world.balances()["provider_fees"]) == (30, 3000)


def test_the_command_says_what_it_did_or_why_not(stripe_world, tmp_path, monkeypatch):
    world, path, said = stripe_world, tmp_path / "march.csv", io.StringIO()
    world.paid()
    path.write_text(books.write_rows([*books.read_rows(world.sandbox.report()), books.stripe_row("x")]))

    # As in a container that runs under a user with no name.
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    call_command("import_report", str(path), account=world.account.id, stdout=said)

    for part in ("2 added", "1 matched to an operation", "1 unexplained", "1 posted", "1 external only"):
        assert part in said.getvalue()
    assert AuditEntry.objects.get(action="report.import").actor == f"shell:{os.getuid()}"
    path.write_text("Dear diary")
    with pytest.raises(CommandError, match=r"not a report.*Nothing was changed"):
        call_command("import_report", str(path), account=world.account.id)
    with pytest.raises(CommandError, match=world.account.id):
        call_command("import_report", str(path), account="acct_none")


def test_the_command_takes_a_table_for_a_statement_only_when_told_so(stripe_world, tmp_path):
    path, day = tmp_path / "orders.csv", timezone.now().date()
    path.write_text(books.bank_csv((day, 7200, "Order 1, paid by Stripe"), (day, -1200, "Order 2, returned")))
    command = partial(
        call_command, "import_report", str(path), account=stripe_world.account.id, stdout=io.StringIO()
    )

    with pytest.raises(CommandError, match=r"bank statement.*--kind.*Nothing was changed"):
        command()
    assert not ReportRow.objects.exists()
    command(kind="statement")
    assert ReportRow.objects.count() == 2
