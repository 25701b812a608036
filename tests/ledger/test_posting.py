from datetime import UTC, date, datetime

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from core import db as sql
from core.ids import ID_PATTERN
from ledger.balances import Balance, balances
from ledger.drafts import Account, EntryDraft
from ledger.holds import set_holds
from ledger.models import Hold, Journal
from ledger.posting import post, post_selected

STAGED = """
SELECT 'row:' || n % $4::int AS source_key, 'fee' AS kind, $1::text AS merchant_id, $2::text AS provider_account_id,
    '' AS operation_id, 'import' AS actor, timestamptz '2025-03-31 22:30Z' AS effective_at,
    '' AS compensates, '' AS memo, ARRAY['provider_fees', 'processor_receivable'] AS accounts,
    ARRAY[2, -2] AS amounts, ARRAY['EUR', 'EUR'] AS currencies
FROM generate_series(1, $3::int) n
"""


def test_a_capture_is_booked_on_both_sides(books):
    before = timezone.now()
    post([books.capture(operation_id="op_1")])

    journal = Journal.objects.get(operation_id="op_1")
    assert ID_PATTERN.fullmatch(journal.id)
    assert before <= journal.posted_at <= timezone.now()
    assert journal.effective_date == journal.book_date == date(2025, 3, 15)
    assert [(e.account, e.direction, e.amount) for e in journal.entries.all()] == [
        ("processor_receivable", "debit", 7200),
        ("merchant_payable", "credit", 7200),
    ]
    assert balances(books.id) == [
        Balance(Account.MERCHANT_PAYABLE, "EUR", 7200, 0),
        Balance(Account.PROCESSOR_RECEIVABLE, "EUR", 7200, 0),
    ]
    assert books.payable(as_of=timezone.now()) == books.payable(as_of=date(2025, 3, 15)) == 7200


def test_ids_follow_the_order_of_a_batch_of_several_merchants(books, open_books):
    drafts = [each.capture() for each in [books, open_books()] * 10]
    post(drafts)
    assert [j.source_key for j in Journal.objects.order_by("id")] == [d.source_key for d in drafts]


def test_a_source_key_is_posted_once(books):
    draft = books.capture()
    with pytest.raises(IntegrityError, match="source_key"):
        post([draft, draft])
    post([draft])
    with pytest.raises(IntegrityError, match="source_key"):
        post([books.capture(), draft])
    assert books.payable() == 7200


def test_posting_is_undone_with_the_callers_transaction(books):
    with transaction.atomic():
        post([books.capture()])
        transaction.set_rollback(True)
    assert balances(books.id) == []


def test_a_reversal_names_a_journal_of_the_same_batch(books):
    capture = books.capture()
    post([books.capture(-7200, kind="reversal", compensates=capture.source_key), capture])
    assert Journal.objects.get(kind="reversal").compensates.kind == "capture"
    assert books.payable() == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lines": ()}, "no entries"),
        ({"lines": (EntryDraft(Account.BANK, 5, "EUR"),)}, "does not balance"),
        ({"amount": 0}, "entry_amount"),
        ({"compensates": "nothing"}, "compensate only"),
        ({"merchant_id": "mer_nobody"}, "not a provider account of mer_nobody"),
        ({"actor": ""}, "needs a source key"),
    ],
)
def test_a_bad_draft_is_refused_with_its_batch(books, changes, cause):
    with pytest.raises(IntegrityError, match=cause):
        post([books.capture(), books.capture(**changes)])
    assert not Journal.objects.exists()


def test_an_effective_time_needs_a_zone(books):
    with pytest.raises(ValueError, match="no time zone"):
        post([books.capture(effective_at=timezone.now().replace(tzinfo=None))])


@pytest.mark.parametrize(("zone", "day"), [("Europe/Madrid", "04-01"), ("CET", "04-01"), ("UTC", "03-31")])
def test_b19_half_past_midnight_in_madrid_is_april(open_books, zone, day):
    books = open_books(zone)
    post([books.capture(effective_at=datetime(2025, 3, 31, 22, 30, tzinfo=UTC))])
    assert Journal.objects.get().book_date == date.fromisoformat(f"2025-{day}")
    assert books.payable(as_of=date(2025, 3, 31)) == (7200 if zone == "UTC" else 0)


def test_a_select_is_posted_and_can_skip_what_exists(books):
    owner = (books.id, books.account_id)
    with sql.scanning():
        assert post_selected(STAGED, *owner, 3, 100) == 3
        assert post_selected(STAGED, *owner, 5, 100, skip_existing=True) == 2
    assert post_selected(STAGED, *owner, 5, 100, skip_existing=True) == 0
    assert Balance(Account.PROVIDER_FEES, "EUR", 10, 0) in balances(books.id)
    assert {j.book_date for j in Journal.objects.all()} == {date(2025, 4, 1)}


def test_a_row_that_a_select_repeats_is_not_doubled(books):
    with pytest.raises(IntegrityError, match="source_key"):
        post_selected(STAGED, books.id, books.account_id, 2, 1, skip_existing=True)


def test_a_hold_shows_in_a_currency_without_entries(books):
    set_holds([books.hold(500, "JPY"), books.hold(20, "JPY", key="double charge")])
    assert balances(books.id) == [Balance(Account.MERCHANT_PAYABLE, "JPY", 0, 520)]
    assert balances(books.id, provider_account_id=books.add_account()) == []


def test_a_hold_keeps_its_history(books):
    moments = [timezone.now()]
    for amounts in [(500,), (500,), (1, 300), (0,), (0,)]:
        set_holds([books.hold(amount) for amount in amounts])
        moments.append(timezone.now())

    assert [sum(b.held for b in balances(books.id, as_of=at)) for at in moments] == [0, 500, 500, 300, 0, 0]
    assert [(h.amount, bool(h.released_at)) for h in Hold.objects.order_by("id")] == [
        (500, True),
        (300, True),
    ]
    assert balances(books.id) == []
