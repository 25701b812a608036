"""Keeps ledger_total, so that in every snapshot the projection plus the tail equals the entries.

The finest grain sums entries, and each wider grain sums the one before. A check or a rebuild can
therefore work on a bounded slice at a time, however much was posted in a day.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from django.db import transaction

from core import db
from core.models import Merchant

GRAINS = ("second", "minute", "hour", "day", "month")

# These keep each transaction to a fraction of a second.
TAIL_ROWS_PER_STEP = 5_000
JOURNALS_PER_SLICE = 20_000

# Each entry, in the shape of a row of the projection. OFFSET keeps the join a look-up by journal.
ENTRY_SUMS = """
SELECT j.merchant_id, j.posted_at, j.book_date, j.provider_account_id, j.kind, e.account, e.currency,
    CASE e.direction WHEN 'debit' THEN e.amount ELSE 0 END AS debit,
    CASE e.direction WHEN 'credit' THEN e.amount ELSE 0 END AS credit
FROM ledger_journal j, LATERAL (SELECT * FROM ledger_entry WHERE journal_id = j.id OFFSET 0) e
"""

_COLUMNS = "posted_at, book_date, provider_account_id, kind, account, currency"


def _summed(source: str, grain: str) -> str:
    return f"""
    SELECT $1::text AS merchant_id, {grain} AS grain, date_trunc({grain}, posted_at, 'UTC') AS posted_at,
        CASE {grain} WHEN 'month' THEN date_trunc('month', book_date::timestamp)::date ELSE book_date END,
        provider_account_id, kind, account, currency, sum(debit) AS debit, sum(credit) AS credit
    FROM {source} GROUP BY 3, 4, 5, 6, 7, 8
    """


def _adding(sums: str) -> str:
    return f"""
    INSERT INTO ledger_total AS total (merchant_id, grain, {_COLUMNS}, debit, credit) {sums}
    ON CONFLICT (merchant_id, grain, {_COLUMNS})
    DO UPDATE SET debit = total.debit + excluded.debit, credit = total.credit + excluded.credit
    """


_ADVANCE = f"""
WITH taken AS (
    DELETE FROM ledger_tail
    WHERE id = ANY(ARRAY(SELECT id FROM ledger_tail WHERE merchant_id = $1 LIMIT $2)) RETURNING *
),
added AS ({_adding(" UNION ALL ".join(_summed("taken", f"'{grain}'::text") for grain in GRAINS))})
SELECT count(*) FROM taken
"""

_IN_SLICE = "merchant_id = $1 AND posted_at >= $2 AND posted_at < $3"

# Journals that were posted together are summed first, which is cheaper than cutting each one's time to a grain.
_ENTRIES_OF_SLICE = f"""
SELECT {_COLUMNS}, sum(debit) AS debit, sum(credit) AS credit FROM ({ENTRY_SUMS}) entries WHERE {_IN_SLICE}
GROUP BY {_COLUMNS}
"""


class Slice(NamedTuple):
    merchant_id: str
    start: datetime
    end: datetime
    grain: str


def lock_projection(merchant_id: str) -> None:
    """Until the transaction ends, nobody else writes this merchant's projection or chains. Postings go on."""
    db.run("SELECT pg_advisory_xact_lock(hashtextextended('ledger upkeep ' || $1::text, 0))", merchant_id)


@transaction.atomic
def advance(merchant_id: str) -> bool:
    """Move some of the tail into the projection. True if there may be more."""
    lock_projection(merchant_id)
    [(taken,)] = db.run(_ADVANCE, merchant_id, TAIL_ROWS_PER_STEP)
    return taken == TAIL_ROWS_PER_STEP


def rebuild() -> int:
    """Make the projection what the entries say, and return how many of its rows were wrong.

    A posting adds the same to the entries and the tail, so it does not change a difference that was
    measured in one snapshot. Adding that difference is right whatever has been posted since.
    """
    corrected = 0
    for piece in slices():
        with transaction.atomic():
            lock_projection(piece.merchant_id)
            corrected += len(db.run(f"{_adding(_differences(piece.grain))} RETURNING 1", *piece))
            db.run(
                f"DELETE FROM ledger_total WHERE {_IN_SLICE} AND grain = $4 AND debit = 0 AND credit = 0",
                *piece,
            )
    return corrected


def differences(piece: Slice) -> list[Any]:
    """What the slice lacks, as rows of the projection."""
    return db.run(_differences(piece.grain), *piece)


def _differences(grain: str) -> str:
    def part(sign: str, source: str) -> str:
        return f"SELECT {_COLUMNS}, {sign}debit AS debit, {sign}credit AS credit FROM {source} {_IN_SLICE}"

    if finer := GRAINS[: GRAINS.index(grain)]:
        expected = [part("+", f"ledger_total WHERE grain = '{finer[-1]}' AND")]
    else:
        expected = [_ENTRIES_OF_SLICE, part("-", "ledger_tail WHERE")]
    parts = " UNION ALL ".join([*expected, part("-", "ledger_total WHERE grain = $4 AND")])
    return _summed(f"({parts}) parts", "$4::text") + "HAVING sum(debit) <> 0 OR sum(credit) <> 0"


def slices(since: datetime | None = None) -> Iterator[Slice]:
    """Cover all time for every merchant, the finest grain first. `since` leaves out the finer grains before it."""
    start = since.astimezone(UTC).replace(minute=0, second=0, microsecond=0) if since else _FIRST
    for merchant_id in Merchant.objects.values_list("id", flat=True):
        cuts = list(_cuts(merchant_id, start))
        for grain in GRAINS:
            aligned = db.run(
                "SELECT DISTINCT date_trunc($1, cut, 'UTC') FROM unnest($2::timestamptz[]) cut ORDER BY 1",
                grain,
                cuts,
            )
            edges = [_FIRST if grain in ("day", "month") else start, *(cut for (cut,) in aligned), _LAST]
            yield from (Slice(merchant_id, *bounds, grain) for bounds in pairwise(edges))


_FIRST, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_NEXT_CUT = """
SELECT posted_at FROM ledger_journal WHERE merchant_id = $1 AND posted_at > $2 ORDER BY posted_at OFFSET $3 LIMIT 1
"""


def _cuts(merchant_id: str, cut: datetime) -> Iterator[datetime]:
    while found := db.run(_NEXT_CUT, merchant_id, cut, JOURNALS_PER_SLICE):
        [(cut,)] = found
        yield cut
