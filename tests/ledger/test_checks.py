from datetime import date

import pytest
from django.db import connection, transaction

from ledger import checks
from ledger.periods import close_month
from ledger.posting import post
from ledger.seal import catch_up


@pytest.fixture
def closed_march(books):
    for key in ("first", "second"):
        post([books.capture(source_key=key)])
        catch_up()
    close_month(books.merchant, date(2025, 3, 1), "ana")
    assert list(checks.problems()) == []


@pytest.mark.parametrize(
    ("tampering", "finding"),
    [
        ("UPDATE ledger_entry SET amount = 1 WHERE direction = 'debit'", "does not balance in EUR"),
        ("UPDATE ledger_entry SET amount = 1", "broken at seal 1"),
        ("UPDATE ledger_entry SET amount = 1", "differs from its entries"),
        ("UPDATE ledger_entry SET journal_id = 'jrn_none'", "is missing, though it has entries"),
        ("DELETE FROM ledger_entry", "fewer than two entries"),
        ("UPDATE ledger_journal SET memo = 'x' WHERE source_key = 'second'", "broken at seal 2"),
        ("UPDATE ledger_journal SET book_date = '2025-04-01'", "not in that month's books"),
        ("DELETE FROM ledger_journal WHERE source_key = 'first'", "is missing"),
        ("DELETE FROM ledger_seal WHERE number = 1", "lacks journal"),
        ("DELETE FROM ledger_seal WHERE number = 2", "does not end at the head"),
        ("UPDATE ledger_seal SET journal_ids = journal_ids || journal_ids", "2 times"),
    ],
)
def test_tampering_is_found(closed_march, raw, tampering, finding):
    raw.without_triggers()
    raw.execute(tampering)
    raw.commit()
    assert finding in " ".join(checks.problems())


def test_a_journal_slipped_past_the_triggers_is_found(closed_march, raw):
    raw.without_triggers()
    raw.balanced()
    raw.commit()
    assert "lacks journal jrn_raw" in " ".join(checks.problems())

    raw.execute(
        "INSERT INTO ledger_unsealed (merchant_id, month, journal_ids) VALUES (%s, '2025-03-01', '{jrn_raw}')",
        [raw.books.id],
    )
    raw.commit()
    assert "after the month was closed" in " ".join(checks.problems())


@pytest.mark.parametrize(
    ("change", "findings"),
    [
        ("ALTER TABLE ledger_entry DISABLE TRIGGER USER", 2),
        ("ALTER TABLE ledger_journal ENABLE REPLICA TRIGGER ledger_admit_journals", 1),
        ("DROP TRIGGER ledger_journals_balance ON ledger_tail", 1),
    ],
)
def test_a_trigger_that_no_longer_fires_is_found(db, change, findings):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(change)
        assert ["missing or disabled" in problem for problem in checks.problems()] == [True] * findings
        transaction.set_rollback(True)
