"""Seals committed journals into hash chains, one for each merchant and month.

A month's evidence can then be verified by itself. The work comes from a queue and not from a
watermark, so a late commit is sealed when it appears, and a restored dump carries on where it was.
"""

import time
from collections.abc import Callable, Iterator
from datetime import date
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from django.db import transaction

from core import db
from ledger import canonical, projection
from ledger.models import Seal

# A seal takes queue rows until it has this many journals. It bounds a transaction, and a verifier's memory.
JOURNALS_PER_SEAL = 5_000
SEALS_PER_READ = 500

_TAKE = """
DELETE FROM ledger_unsealed WHERE id = ANY(ARRAY(
    SELECT id FROM (
        SELECT id, sum(cardinality(journal_ids)) OVER (ORDER BY id) - cardinality(journal_ids) AS before
        FROM (SELECT * FROM ledger_unsealed WHERE merchant_id = $1 AND month = $2 ORDER BY id LIMIT $3) oldest
    ) counted WHERE before < $3
)) RETURNING journal_ids
"""

_ENTRY = "concat_ws(' ', account, direction, amount, currency)"
_POSTED_AT = """to_char(posted_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""

_LINE = f"""
array_to_json(ARRAY[
    id, source_key, kind, merchant_id, provider_account_id, operation_id, actor, {_POSTED_AT},
    to_char(effective_date::timestamp, 'YYYY-MM-DD'), to_char(book_date::timestamp, 'YYYY-MM-DD'),
    coalesce(compensates_id, ''), memo
]::text[] || ARRAY(SELECT {_ENTRY} FROM ledger_entry WHERE journal_id = j.id ORDER BY 1))::text || E'\\n'
"""

_SEAL = f"""
WITH taken AS ({_TAKE}),
batch AS MATERIALIZED (SELECT ARRAY(SELECT unnest(journal_ids) FROM taken ORDER BY 1) AS ids),
last AS (SELECT number, head FROM ledger_seal WHERE merchant_id = $1 AND month = $2 ORDER BY number DESC LIMIT 1)
INSERT INTO ledger_seal (merchant_id, month, number, journal_ids, head)
SELECT $1, $2, coalesce((SELECT number FROM last), 0) + 1, ids, encode(sha256(convert_to(
    coalesce((SELECT head FROM last), $4) || E'\\n'
        || array_to_string(ARRAY(SELECT {_LINE} FROM ledger_journal j WHERE id = ANY(ids) ORDER BY id), ''),
    'UTF8'
)), 'hex')
FROM batch WHERE ids <> '{{}}' RETURNING cardinality(journal_ids)
"""

# Steady traffic makes a small seal every few seconds, so one statement reads many.
_NEXT_SEALS = """
SELECT number, head, cardinality(journal_ids) FROM ledger_seal
WHERE merchant_id = $1 AND month = $2 AND number > $3 ORDER BY number LIMIT $4
"""
# A row has the fields of canonical.SealedJournal, then a join's columns, and last the number of its seal.
# Its entries are one text, with commas between them, in any order.
_JOURNALS = f"""
SELECT j.*, {{columns}}, seal.number FROM ledger_seal seal, LATERAL (
    SELECT id, source_key, kind, merchant_id, provider_account_id, operation_id, actor, {_POSTED_AT},
        effective_date::text, book_date::text, coalesce(compensates_id, ''), memo, coalesce(entries, '')
    FROM ledger_journal LEFT JOIN (
        SELECT journal_id, string_agg({_ENTRY}, ',') AS entries FROM ledger_entry
        WHERE journal_id = ANY(seal.journal_ids) GROUP BY 1
    ) e ON journal_id = id
    WHERE id = ANY(seal.journal_ids) ORDER BY id
) j {{tables}}
WHERE seal.merchant_id = $1 AND seal.month = $2 AND seal.number BETWEEN $3 AND $4 ORDER BY seal.number
"""

# A seal's recorded head, and its journals as they are now.
Link = tuple[str, list[Any]]


class Join(NamedTuple):
    """SQL that adds columns to each journal `j` that is read."""

    columns: str
    tables: str


_NOTHING = Join("NULL", "")


def catch_up(*, seconds: float = float("inf")) -> None:
    """Advance the projection and seal what has committed. Merchants take turns until the time is up."""
    deadline = time.monotonic() + seconds
    merchants = [merchant_id for (merchant_id,) in db.run("SELECT DISTINCT merchant_id FROM ledger_tail")]
    chains = db.run("SELECT DISTINCT merchant_id, month FROM ledger_unsealed")
    while merchants or chains:
        merchants = [merchant_id for merchant_id in merchants if projection.advance(merchant_id)]
        chains = [each for each in chains if _seal(*each)]
        if time.monotonic() >= deadline:
            return


def seal_month(merchant_id: str, month: date) -> str:
    """Seal every committed journal of the month, and return the head of its chain."""
    while _seal(merchant_id, month):
        pass
    last = Seal.objects.filter(merchant_id=merchant_id, month=month).order_by("-number")
    return last.values_list("head", flat=True).first() or canonical.first_head(merchant_id, month)


@transaction.atomic
def _seal(merchant_id: str, month: date) -> bool:
    """Add one link, if anything waits. True if there may be more."""
    projection.lock_projection(merchant_id)
    sealed = db.run(_SEAL, merchant_id, month, JOURNALS_PER_SEAL, canonical.first_head(merchant_id, month))
    return any(count >= JOURNALS_PER_SEAL for (count,) in sealed)


def links(merchant_id: str, month: date, *, after: int = 0) -> Iterator[Link]:
    """Each seal of the month after the one numbered `after`. canonical.line takes its journals."""
    return chain.from_iterable(batches(merchant_id, month, after=after))


def batches(
    merchant_id: str, month: date, join: Join = _NOTHING, *, after: int = 0, mapper: Callable[..., Any] = map
) -> Iterator[list[Link]]:
    """The same, in batches of about one full seal, which bounds the memory. `mapper` may read several at once."""
    sql = _JOURNALS.format(**join._asdict())

    def read(heads: dict[int, str]) -> list[Link]:
        rows = db.run(sql, merchant_id, month, min(heads), max(heads))
        journals = {number: list(found) for number, found in groupby(rows, itemgetter(-1))}
        return [(head, journals.get(number, [])) for number, head in heads.items()]

    return mapper(read, _heads(merchant_id, month, after))


def _heads(merchant_id: str, month: date, after: int) -> Iterator[dict[int, str]]:
    """The head of each seal by its number, a batch at a time."""
    while seals := db.run(_NEXT_SEALS, merchant_id, month, after, SEALS_PER_READ):
        heads: dict[int, str] = {}
        journals = 0
        for number, head, count in seals:
            if journals >= JOURNALS_PER_SEAL:
                yield heads
                heads, journals = {}, 0
            heads[number] = head
            journals += count
        yield heads
        after = max(heads)
