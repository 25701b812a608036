"""Seals committed journals into hash chains, one for each merchant and month.

A month's evidence can then be verified by itself. The work comes from a queue and not from a
watermark, so a late commit is sealed when it appears, and a restored dump carries on where it was.
"""

import time
from collections.abc import Iterator
from datetime import date

from django.db import transaction

from core import db
from ledger import canonical, projection
from ledger.models import Seal

# A seal takes queue rows until it has this many journals. It bounds a transaction, and a verifier's memory.
JOURNALS_PER_SEAL = 5_000

_TAKE = """
DELETE FROM ledger_unsealed WHERE id = ANY(ARRAY(
    SELECT id FROM (
        SELECT id, sum(cardinality(journal_ids)) OVER (ORDER BY id) - cardinality(journal_ids) AS before
        FROM (SELECT * FROM ledger_unsealed WHERE merchant_id = $1 AND month = $2 ORDER BY id LIMIT $3) oldest
    ) counted WHERE before < $3
)) RETURNING journal_ids
"""

_ENTRIES = """
ARRAY(
    SELECT account || ' ' || direction || ' ' || amount || ' ' || currency FROM ledger_entry
    WHERE journal_id = j.id ORDER BY 1
)
"""

_LINE = f"""
array_to_json(ARRAY[
    id, source_key, kind, merchant_id, provider_account_id, operation_id, actor,
    to_char(posted_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
    to_char(effective_date::timestamp, 'YYYY-MM-DD'), to_char(book_date::timestamp, 'YYYY-MM-DD'),
    coalesce(compensates_id, ''), memo
]::text[] || {_ENTRIES})::text || E'\\n'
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

_NEXT_SEAL = """
SELECT id, number, head FROM ledger_seal WHERE merchant_id = $1 AND month = $2 AND number > $3
ORDER BY number LIMIT 1
"""

_JOURNALS = f"""
SELECT id, source_key, kind, merchant_id, provider_account_id, operation_id, actor, posted_at, effective_date,
    book_date, coalesce(compensates_id, ''), memo, {_ENTRIES}
FROM ledger_journal j WHERE id = ANY((SELECT journal_ids FROM ledger_seal WHERE id = $1)::text[]) ORDER BY id
"""


def catch_up(*, seconds: float = float("inf")) -> None:
    """Advance the projection and seal what has committed. Merchants take turns until the time is up."""
    deadline = time.monotonic() + seconds
    merchants = [merchant_id for (merchant_id,) in db.run("SELECT DISTINCT merchant_id FROM ledger_tail")]
    chains = db.run("SELECT DISTINCT merchant_id, month FROM ledger_unsealed")
    while merchants or chains:
        merchants = [merchant_id for merchant_id in merchants if projection.advance(merchant_id)]
        chains = [chain for chain in chains if _seal(*chain)]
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


def links(merchant_id: str, month: date) -> Iterator[tuple[str, list[canonical.SealedJournal]]]:
    """Each seal's recorded head, with its journals as they are now. One seal is in memory at a time."""
    number = 0
    while found := db.run(_NEXT_SEAL, merchant_id, month, number):
        [(seal_id, number, head)] = found
        yield head, [canonical.SealedJournal(*row) for row in db.run(_JOURNALS, seal_id)]
