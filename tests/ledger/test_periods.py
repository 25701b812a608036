from datetime import UTC, date, datetime

import pytest
import time_machine
from django.db import transaction

from core.models import AuditEntry
from ledger import canonical, checks, periods
from ledger.balances import turnover
from ledger.models import ClosedMonth, Journal, Seal
from ledger.periods import CannotClose, close_month
from ledger.posting import post
from ledger.seal import catch_up

MARCH, END_OF_MARCH, APRIL = date(2025, 3, 1), date(2025, 3, 31), date(2025, 4, 1)


def test_b20_a_late_capture_is_booked_in_april_with_its_own_date(books):
    post([books.capture()])
    closed = close_month(books.merchant, MARCH, "ana")
    before = turnover(books.id, last=END_OF_MARCH)

    post([books.capture(500, kind="late")])
    catch_up()

    late = Journal.objects.get(kind="late")
    assert (late.effective_date, late.book_date) == (date(2025, 3, 15), APRIL)
    assert turnover(books.id, last=END_OF_MARCH) == before
    assert (books.payable(as_of=END_OF_MARCH), books.payable(as_of=APRIL)) == (7200, 7700)
    assert closed.head == Seal.objects.get(month=MARCH).head
    assert list(checks.problems()) == []


def test_closing_twice_is_closing_once(books):
    first = close_month(books.merchant, END_OF_MARCH, "ana")
    assert close_month(books.merchant, MARCH, "luis") == first
    assert AuditEntry.objects.get(action="month.close").detail == {
        "month": "2025-03",
        "head": canonical.first_head(books.id, MARCH),
    }


def test_a_close_leaves_other_merchants_open(books, open_books):
    close_month(open_books().merchant, MARCH, "ana")
    post([books.capture()])
    assert Journal.objects.get().book_date == date(2025, 3, 15)


def test_a_month_ends_in_the_merchants_zone(books, open_books):
    with time_machine.travel(datetime(2025, 3, 31, 22, 30, tzinfo=UTC)):
        assert close_month(books.merchant, MARCH, "ana").time_zone == "Europe/Madrid"
        with pytest.raises(CannotClose, match="March 2025 has not ended in UTC"):
            close_month(open_books("UTC").merchant, MARCH, "ana")


def test_months_with_journals_close_in_order(books):
    post([books.capture()])
    with pytest.raises(CannotClose, match="Close March 2025 first"):
        close_month(books.merchant, APRIL, "ana")
    close_month(books.merchant, MARCH, "ana")
    close_month(books.merchant, date(2025, 6, 1), "ana")
    post([books.capture(kind="late")])
    assert Journal.objects.get(kind="late").book_date == date(2025, 7, 1)


def test_a_close_waits_for_a_posting_in_flight_and_seals_it(books, raw, elsewhere, wait_until_blocked):
    raw.balanced()
    closing = elsewhere(close_month, books.merchant, MARCH, "ana")
    wait_until_blocked(closing)
    raw.commit()
    assert Seal.objects.get(head=closing.result().head).journal_ids == ["jrn_raw"]


def test_a_posting_waits_for_a_close_in_flight_and_moves_on(books, elsewhere, wait_until_blocked):
    with transaction.atomic():
        close_month(books.merchant, MARCH, "ana")
        posting = elsewhere(post, [books.capture()])
        wait_until_blocked(posting)
    posting.result()
    assert Journal.objects.get().book_date == APRIL


def test_a_close_gives_way_to_a_long_posting(books, raw, monkeypatch):
    monkeypatch.setattr(periods, "CLOSE_WAIT_MILLISECONDS", 20)
    raw.balanced()
    with pytest.raises(CannotClose, match="under way"):
        close_month(books.merchant, MARCH, "ana")
    assert not ClosedMonth.objects.exists()
