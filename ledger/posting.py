"""Posting only inserts. PostgreSQL checks the journals and queues them for the seal and the projection."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, time
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import orjson

from core import db
from ledger.drafts import Account, EntryDraft, JournalDraft
from ledger.models import Direction, Journal

# Ends the source key of a journal that reverses another.
TAKEN_BACK = ":taken_back"

# An id has the shape of core/ids.py. Each journal takes the next microsecond, which keeps their order.
# The colon makes PostgreSQL read a name such as CET as a zone, with its summer time, and not as an offset.
_POST = """
WITH given AS MATERIALIZED (SELECT * FROM ({journals}) given {condition}),
books AS MATERIALIZED (
    SELECT merchant_id, ledger_first_open_day(merchant_id) AS first_open,
        coalesce((SELECT ':' || time_zone FROM core_merchant WHERE id = merchant_id), 'UTC') AS zone
    FROM given GROUP BY merchant_id
),
dated AS MATERIALIZED (
    SELECT given.*, first_open, (effective_at AT TIME ZONE zone)::date AS effective_date,
        'jrn_' || lpad(
            to_hex((SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) + row_number() OVER ()), 13, '0'
        ) || (SELECT translate(left(gen_random_uuid()::text, 6), '0123456789', 'ghjkmnpqrs')) AS new_id
    FROM given LEFT JOIN books USING (merchant_id)
),
journals AS (
    INSERT INTO ledger_journal (id, source_key, kind, merchant_id, provider_account_id, operation_id, actor,
        effective_date, book_date, compensates_id, memo)
    SELECT new_id, source_key, kind, merchant_id, provider_account_id, operation_id, actor,
        effective_date, greatest(effective_date, first_open), nullif(compensates, ''), memo
    FROM dated
),
entries AS (
    INSERT INTO ledger_entry (journal_id, account, direction, amount, currency)
    SELECT new_id, account, CASE WHEN amount > 0 THEN 'debit' ELSE 'credit' END, abs(amount), currency
    FROM (
        SELECT new_id, unnest(accounts) AS account, unnest(amounts) AS amount, unnest(currencies) AS currency
        FROM dated
    ) lines
)
SELECT count(*) FROM dated
"""

_DRAFTS = """
SELECT * FROM json_to_recordset($1::json) AS draft(
    source_key text, kind text, merchant_id text, provider_account_id text, operation_id text, actor text,
    effective_at timestamptz, compensates text, memo text, accounts text[], amounts bigint[], currencies text[]
)
"""

_COUNTS: ContextVar[list[int] | None] = ContextVar("journal_counts", default=None)


@contextmanager
def counting() -> Iterator[list[int]]:
    """Collect how many journals each posting inside the block makes, whichever code posts them."""
    counts: list[int] = []
    token = _COUNTS.set(counts)
    try:
        yield counts
    finally:
        _COUNTS.reset(token)


def post(drafts: Sequence[JournalDraft]) -> None:
    """Post in the caller's transaction. A repeated source key or a broken rule raises IntegrityError."""
    if drafts:
        post_selected(_DRAFTS, orjson.dumps([_row(draft) for draft in drafts]).decode())


def reverse(source_key: str, actor: str, memo: str) -> None:
    """Post the opposite of a journal, on its own day. It does nothing if there is none, or it was reversed."""
    posted = Journal.objects.in_bulk([source_key, source_key + TAKEN_BACK], field_name="source_key")
    if set(posted) != {source_key}:
        return
    journal = posted[source_key]
    lines = [
        EntryDraft(
            Account(each.account),
            each.amount * (-1 if each.direction == Direction.DEBIT else 1),
            each.currency,
        )
        for each in journal.entries.all()
    ]
    opposite = JournalDraft(
        source_key=source_key + TAKEN_BACK,
        kind=journal.kind,
        merchant_id=journal.merchant_id,
        provider_account_id=journal.provider_account_id,
        lines=tuple(reversed(lines)),
        actor=actor,
        effective_at=datetime.combine(journal.effective_date, time(12), ZoneInfo(journal.merchant.time_zone)),
        operation_id=journal.operation_id,
        compensates=source_key,
        memo=memo,
    )
    post([opposite])


def post_selected(select: str, *params: Any, skip_existing: bool = False) -> int:
    """Post what a SELECT with $1-style parameters gives, and return the number of new journals.

    It gives one row per journal, so that a row which a join repeats is a repeated source key and not
    a doubled amount. The columns are the fields of JournalDraft, none of them NULL, with the lines
    as three arrays of one length: `accounts`, `amounts` (signed, as in EntryDraft) and `currencies`.

    `skip_existing` leaves out source keys that are posted already. Of two transactions that post the
    same new key at once, one still raises IntegrityError, and skips the key when it is run again.
    """
    [(posted,)] = db.run(_statement(select, skip_existing), *params)
    if (counts := _COUNTS.get()) is not None:
        counts.append(posted)
    return posted


@lru_cache
def _statement(select: str, skip_existing: bool) -> str:
    condition = "WHERE NOT ledger_is_posted(source_key)" if skip_existing else ""
    return _POST.format(journals=select, condition=condition)


def _row(draft: JournalDraft) -> dict[str, Any]:
    if draft.effective_at.tzinfo is None:
        raise ValueError(f"The effective time of {draft.source_key} has no time zone.")
    row = draft._asdict()
    lines = row.pop("lines")
    row["accounts"], row["amounts"], row["currencies"] = zip(*lines, strict=True) if lines else ((), (), ())
    return row
