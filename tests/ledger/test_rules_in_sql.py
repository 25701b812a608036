"""A15: PostgreSQL refuses what breaks the books, whoever asks."""

from datetime import date

import psycopg
import pytest

from ledger import checks
from ledger.periods import close_month
from ledger.seal import catch_up


def refused(cause):
    return pytest.raises(psycopg.IntegrityError, match=cause)


def test_a_journal_may_be_written_entry_by_entry_under_savepoints(books, raw):
    raw.execute("SAVEPOINT a")
    raw.journal()
    raw.execute("RELEASE a; SAVEPOINT b")
    raw.entry("debit")
    raw.execute("SAVEPOINT c")
    raw.entry("credit", 1)
    raw.execute("ROLLBACK TO c")
    raw.entry("credit")
    raw.commit()
    assert books.payable() == 100
    assert list(checks.problems()) == []


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([], "no entries"),
        ([("debit", 100, "EUR")], "does not balance in EUR"),
        ([("debit", 100, "EUR"), ("credit", 99, "EUR")], "does not balance in EUR"),
        ([("debit", 100, "EUR"), ("debit", 100, "EUR")], "does not balance in EUR"),
        ([("debit", 100, "EUR"), ("credit", 100, "USD")], "does not balance"),
    ],
)
def test_an_unbalanced_journal_cannot_commit(raw, entries, cause):
    raw.journal()
    for direction, amount, currency in entries:
        raw.entry(direction, amount, currency=currency)
    with refused(cause):
        raw.commit()


def test_two_journals_cannot_balance_each_other(raw):
    raw.journal("jrn_debit")
    raw.journal("jrn_credit")
    raw.execute(
        "INSERT INTO ledger_entry (journal_id, account, direction, amount, currency)"
        " SELECT id, 'bank', substr(id, 5), 5, 'EUR' FROM ledger_journal"
    )
    with refused("does not balance"):
        raw.commit()


def test_an_entry_after_the_checks_have_run_is_checked_too(raw):
    raw.balanced()
    raw.execute("SET CONSTRAINTS ALL IMMEDIATE")
    with refused("does not balance"):
        raw.entry("debit")


def test_a_check_that_passed_under_an_undone_savepoint_runs_again(raw):
    raw.journal()
    raw.entry("debit")
    raw.execute("SAVEPOINT a")
    raw.entry("credit")
    raw.execute("SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO a")
    with refused("does not balance"):
        raw.commit()


@pytest.mark.parametrize(
    "evasion",
    [
        "DELETE FROM ledger_tail; DELETE FROM ledger_unsealed",
        "UPDATE ledger_tail SET recheck = NULL",
        "CREATE TEMP TABLE ledger_entry (LIKE ledger_entry)",
    ],
)
def test_the_deferred_check_cannot_be_sidestepped(raw, evasion):
    raw.journal()
    raw.entry("debit")
    raw.execute(evasion)
    with refused("does not balance"):
        raw.commit()


def test_a_committed_journal_takes_no_more_entries(raw):
    raw.balanced()
    raw.commit()
    with refused("takes no more"):
        raw.entry("debit")


def test_a_restored_journal_is_not_reopened_by_a_reused_transaction_id(raw):
    raw.balanced()
    raw.commit()
    raw.without_triggers()
    raw.execute("UPDATE ledger_journal SET xact = pg_current_xact_id()::text::bigint")
    raw.execute("SET LOCAL session_replication_role = origin")
    with refused("takes no more"):
        raw.entry("debit")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"amount": 0}, "entry_amount"),
        ({"amount": -5}, "entry_amount"),
        ({"amount": 10**15}, "entry_amount"),
        ({"direction": "both"}, "entry_side"),
        ({"account": "slush_fund"}, "entry_account"),
        ({"currency": "eur"}, "entry_currency"),
        ({"journal_id": "jrn_none"}, "needs a journal"),
    ],
)
def test_a_bad_entry_is_refused(raw, changes, cause):
    raw.journal()
    with refused(cause):
        raw.entry(**{"direction": "debit", **changes})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"posted_at": "2025-03-15"}, "posted now"),
        ({"xact": 2**40}, "posted now"),
        ({"source_key": ""}, "needs a source key"),
        ({"compensates_id": "jrn_raw"}, "compensate only another"),
        ({"book_date": "2025-03-14"}, "book date"),
        ({"book_date": "2025-04-01"}, "book date"),
    ],
)
def test_a_bad_journal_is_refused(raw, changes, cause):
    with refused(cause):
        raw.journal(**changes)


def test_a_journal_cannot_use_another_merchants_account(raw, open_books):
    with refused("not a provider account"):
        raw.journal(provider_account_id=open_books().account_id)


@pytest.mark.parametrize("table", ["ledger_journal", "ledger_entry", "ledger_seal", "ledger_closedmonth"])
@pytest.mark.parametrize("change", ["UPDATE {} SET id = id", "DELETE FROM {}", "TRUNCATE {} CASCADE"])
def test_what_is_posted_never_changes(raw, table, change):
    raw.balanced()
    raw.commit()
    catch_up()
    raw.execute("SELECT set_config('pgtrigger.ignore', array_agg(tgname)::text, true) FROM pg_trigger")
    with refused(f"{table} refuses"):
        raw.execute(change.format(table))


@pytest.mark.parametrize("day", ["2025-03-31", "2024-12-01"])
def test_a_closed_month_takes_no_journal(books, raw, day):
    close_month(books.merchant, date(2025, 3, 1), "ana")
    with refused("is closed"):
        raw.journal(effective_date=day, book_date=day)


def test_an_old_snapshot_cannot_post_into_a_month_that_closed_since(books, raw):
    raw.connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    raw.execute("SELECT 1")
    close_month(books.merchant, date(2025, 3, 1), "ana")
    with refused("READ COMMITTED"):
        raw.journal()


def test_the_checks_look_rows_up_even_when_planned_on_tiny_tables(raw):
    raw.balanced("jrn_first")
    raw.commit()
    raw.execute("ANALYZE ledger_journal, ledger_entry")
    raw.commit()
    scans = "SELECT sum(seq_scan) FROM pg_stat_xact_user_tables WHERE relname IN ('ledger_journal', 'ledger_entry')"
    before = raw.execute(scans).fetchone()
    raw.balanced(compensates_id="jrn_first")
    raw.execute("SET CONSTRAINTS ALL IMMEDIATE")
    assert raw.execute(scans).fetchone() == before
