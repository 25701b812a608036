"""Closing a month. A posting and a close meet on an advisory lock, so no row is written by every posting."""

from datetime import date
from zoneinfo import ZoneInfo

from django.db import OperationalError, transaction
from django.utils import timezone

from core import db
from core.audit import audit_log
from core.db import timeouts
from core.models import Merchant
from ledger.models import ClosedMonth, Journal
from ledger.seal import seal_month

# New postings queue behind a close that waits for one in flight, so it must not wait for long.
CLOSE_WAIT_MILLISECONDS = 3_000


class CannotClose(Exception):
    """The message says why, in words for an operator."""


def close_month(merchant: Merchant, month: date, actor: str, reason: str = "") -> ClosedMonth:
    """Close the month that the date falls in. Closing it again returns the first record."""
    month = month.replace(day=1)
    if month >= timezone.localdate(timezone=ZoneInfo(merchant.time_zone)).replace(day=1):
        raise CannotClose(f"{month:%B %Y} has not ended in {merchant.time_zone}.")
    # Most of the sealing is done here, before postings have to wait.
    seal_month(merchant.id, month)
    with transaction.atomic():
        _wait_for_postings(merchant)
        if closed := ClosedMonth.objects.filter(merchant=merchant, month=month).first():
            return closed
        _require_earlier_months_closed(merchant, month)
        head = seal_month(merchant.id, month)
        audit_log.record(
            actor=actor,
            action="month.close",
            subject=merchant.id,
            merchant_id=merchant.id,
            reason=reason,
            month=f"{month:%Y-%m}",
            head=head,
        )
        return ClosedMonth.objects.create(
            merchant=merchant, month=month, head=head, time_zone=merchant.time_zone, closed_by=actor
        )


def _wait_for_postings(merchant: Merchant) -> None:
    """Every posting in flight commits first. Later ones wait for this transaction, and then see the close."""
    [(usual,)] = db.run("SHOW lock_timeout")
    db.run("SELECT set_config('lock_timeout', $1, true)", str(CLOSE_WAIT_MILLISECONDS))
    try:
        db.run("SELECT pg_advisory_xact_lock(ledger_period_lock($1))", merchant.id)
    except OperationalError as error:
        if timeouts.is_lock_timeout(error):
            raise CannotClose(
                "A long posting, such as an import, is under way. Try again shortly."
            ) from error
        raise
    db.run("SELECT set_config('lock_timeout', $1, true)", usual)


def _require_earlier_months_closed(merchant: Merchant, month: date) -> None:
    """A close also shuts every month before it, and one that has journals needs a head of its own."""
    [(first_open,)] = db.run("SELECT ledger_first_open_day($1)", merchant.id)
    earlier = Journal.objects.filter(
        merchant=merchant, book_date__gte=first_open or date.min, book_date__lt=month
    )
    if day := earlier.order_by("book_date").values_list("book_date", flat=True).first():
        raise CannotClose(f"Close {day:%B %Y} first.")
