"""The second half of an import: staged rows are stored, matched and posted, a slice in each transaction.

A row is posted in the transaction that first stores it, and its key is unique. That is why no file, however
often it comes and whatever it overlaps, books anything twice.

While a large slice is being stored, a second connection finds its exact matches. That connection only reads.
The step holds the merchant's lock throughout, so no other import or repair can take an operation that it has found.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import orjson
from django.db import IntegrityError, transaction
from django.utils import timezone

from core import db
from core.db.second_connection import meanwhile
from core.models import ProviderAccount
from reconciliation import posting, row_ranges
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.importing import followers, removal, repeats, twins
from reconciliation.matching import bulk
from reconciliation.models import Import, RepeatedRow, ReportRow, StagedRow
from reconciliation.models.rows import STAGED_DAY
from reconciliation.payouts import booking

# About half a second of work if the rows match, and three times that if none does.
ROWS_PER_STEP = 30_000

_COLUMNS = ", ".join(
    str(field.column) for field in StagedRow._meta.concrete_fields if field.name != "outcome"
)

_NEXT = """
SELECT to_json(ARRAY(SELECT id FROM reconciliation_stagedrow WHERE file_id = $1 AND id > $2 ORDER BY id LIMIT $3))
"""
_STAGE = f"""
INSERT INTO reconciliation_stagedrow ({_COLUMNS})
SELECT {_COLUMNS} FROM json_populate_recordset(NULL::reconciliation_stagedrow, $1::json)
"""

_STORE_ALL = f"""
INSERT INTO reconciliation_reportrow ({_COLUMNS}, merchant_id, account_id, effective_date, scope)
SELECT {_COLUMNS}, $4::text, $5::text, {STAGED_DAY}, {repeats.SCOPE} FROM {repeats.SLICE} ORDER BY id
"""
_STORE_NEW = f"""
WITH stored AS ({_STORE_ALL} ON CONFLICT (key, scope, occurrence) DO NOTHING RETURNING id)
SELECT to_json(ARRAY(SELECT id FROM stored))
"""

# The staged rows that were stored before, under the stored row's id.
_REPEATS = f"""
SELECT staged.*, stored.id AS row_id, stored.effective_date,
    (staged.currency, staged.gross, staged.net) <> (stored.currency, stored.gross, stored.net) AS disputed
FROM (SELECT * FROM {repeats.SLICE}) staged, LATERAL (
    SELECT * FROM reconciliation_reportrow
    WHERE key = staged.key AND scope = $4 AND occurrence = staged.occurrence LIMIT 1) stored
WHERE stored.id <> staged.id
"""

_ADD_TO_BATCHES = """
INSERT INTO reconciliation_batch AS batch
    (account_id, named_account, reference, currency, rows, net, last_day, arrival)
SELECT {account}::text, named_account, payout, currency, count(*) FILTER (WHERE kind <> 'payout'),
    coalesce(sum(CASE kind WHEN 'payout' THEN -fee ELSE net END), 0), max(effective_date), max(value_day)
FROM {rows} payout <> '' AND kind <> 'lifecycle' GROUP BY named_account, payout, currency
ON CONFLICT (account_id, reference, currency, named_account) DO UPDATE SET
    rows = batch.rows + excluded.rows, net = batch.net + excluded.net,
    last_day = greatest(batch.last_day, excluded.last_day), arrival = greatest(batch.arrival, excluded.arrival)
RETURNING id, named_account, reference, currency
"""
_BATCH_NEW = f"""
WITH batch AS ({_ADD_TO_BATCHES.format(account="$1", rows=f"{row_ranges.rows('$2')} line WHERE")})
SELECT {bulk.BATCH_NAME.format("reference")}, id FROM batch
"""

# What a later file knows of a stored row: its payout, better names for one that is still open, and what the
# bank will show of a payout.
_LEARN = f"""
WITH repeat AS MATERIALIZED (
    SELECT repeat.*, match.state, match.batch_id FROM ({_REPEATS}) repeat,
    LATERAL (SELECT * FROM reconciliation_match WHERE row_id = repeat.row_id LIMIT 1) match),
news AS MATERIALIZED (
    SELECT DISTINCT ON (row_id) *, $5 AND batch_id IS NULL AND payout <> '' AND kind <> 'lifecycle' AS joins
    FROM repeat WHERE NOT disputed ORDER BY row_id, payout = '', id),
batch AS MATERIALIZED ({_ADD_TO_BATCHES.format(account="$4", rows="news WHERE joins AND")}),
matches AS (
    {bulk.INSERT_MATCH} SELECT row_id, $4, state, '', '', '', '', batch.id, CASE WHEN state = 'open' THEN (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(to_jsonb(news))
        WHERE value <> '""' AND (
            key IN ('payment_reference', 'reference', 'charge_id', 'tag', 'payment_tag')
            OR key IN ('payment_currency', 'payment_amount') AND news.payment_currency <> news.currency)) END
    FROM news LEFT JOIN batch ON news.joins
        AND (batch.named_account, batch.reference, batch.currency) = (news.named_account, news.payout, news.currency)
    WHERE joins OR state = 'open'
    {bulk.CHANGE_MATCH} batch_id = coalesce(match.batch_id, excluded.batch_id),
        learned = CASE WHEN match.state <> 'open' THEN match.learned
            ELSE coalesce(match.learned, '{{}}') || coalesce(excluded.learned, '{{}}') END),
payouts AS (
    UPDATE reconciliation_payout payout SET
        bank_reference = coalesce(nullif(payout.bank_reference, ''), news.bank_reference),
        arrival = greatest(payout.day, coalesce(CASE news.kind WHEN 'payout' THEN news.value_day END, payout.arrival))
    FROM news WHERE payout.row_id = news.row_id AND news.kind IN ('payout', 'payout_reversal'))
SELECT
"""


def served(file: Import) -> list[ProviderAccount]:
    """The accounts whose books the file bears on."""
    if not file.is_statement:
        return [file.account]
    accounts = ProviderAccount.objects.filter(merchant=file.merchant_id)
    return list(accounts.select_related("merchant").order_by("id"))


def admit(file: Import) -> bool:
    """Take the next slice, under the merchant's lock. Says whether there was one."""
    [(staged,)] = db.run(_NEXT, file.id, file.last_taken, ROWS_PER_STEP)
    if not staged:
        return False
    twins.share_keys(file, file.last_taken, staged[-1])
    _take(file, staged, likely_new=_likely_new(staged))
    file.last_taken = staged[-1]
    file.rows_taken += len(staged)
    if not (file.is_statement or has_more(file)):
        followers.send_outside(file.account, file.id, file.actor)
    return True


def _likely_new(staged: list[int]) -> bool:
    """Files overlap at their ends, so a slice that follows one without repeats seldom has any.

    A wrong guess only costs time, and a few rows are not worth one.
    """
    just_before = RepeatedRow.objects.filter(id__range=(staged[0] - ROWS_PER_STEP, staged[0]))
    return len(staged) > ROWS_PER_STEP // 10 and not just_before.exists()


def has_more(file: Import) -> bool:
    return StagedRow.objects.filter(file=file, id__gt=file.last_taken).exists()


def admit_again(file: Import, versions: list[Any]) -> None:
    """Take the file's own version of rows that it repeated, now that the stored ones have been undone."""
    db.run(_STAGE, orjson.dumps(versions).decode())
    staged = [each["id"] for each in versions]
    _take(file, staged, likely_new=False)
    ReportRow.objects.filter(id__in=removal.among(staged)).update(stored_at=timezone.now())
    repeats.restate_disputes(file)


class _LookUps(NamedTuple):
    """Functions that wait for a result: the rows that agree exactly with an operation, and what those rows book."""

    exact: Callable[[], list[bulk.ExactRows]]
    sums: Callable[[], list[posting.RowSum]]


def _look_up(file: Import, staged: list[int]) -> _LookUps:
    exact = meanwhile(lambda: bulk.find_exact(file, staged))
    sums = meanwhile(lambda: posting.sum_matched(file, [row for each in exact() for row in each.row_ids]))
    return _LookUps(exact, sums)


def _store(file: Import, staged: list[int], likely_new: bool) -> list[int]:
    """Returns the ids of the rows that were new."""
    parameters = repeats.parameters(file, staged[0] - 1, staged[-1])
    # ON CONFLICT searches the index of keys twice, so rows that are probably new are first tried without it.
    if likely_new:
        with suppress(IntegrityError), transaction.atomic():
            db.run(_STORE_ALL, *parameters)
            return staged
    return db.run(_STORE_NEW, *parameters)[0][0]


def _take(file: Import, staged: list[int], *, likely_new: bool) -> None:
    account, bounds = file.account, (staged[0] - 1, staged[-1])
    unstage = partial(db.run, f"DELETE FROM {repeats.SLICE}", file.id, *bounds)
    # The second connection looks the rows up while this one stores them.
    started = _look_up(file, staged) if likely_new and not file.is_statement else None
    added = _store(file, staged, likely_new)
    file.rows_added += len(added)
    if has_repeats := len(added) < len(staged):
        repeats.record(file, *bounds)
    if file.is_statement:
        unstage()
    elif started and not has_repeats:
        # Deleting now fills the wait for the look-ups, which see the staged rows until this step commits.
        unstage()
        _book(file, added, started)
    else:
        # A look-up that was started is not used: it took the repeats for new rows.
        _book(file, added, _look_up(file, added))
        if has_repeats:
            db.run(_LEARN, file.id, *bounds, account.id, TRAITS[account.provider].has_batches)
        unstage()


def _book(file: Import, added: list[int], look_ups: _LookUps) -> None:
    account = file.account
    has_batches = TRAITS[account.provider].has_batches
    batches = db.run(_BATCH_NEW, account.id, row_ranges.ranges(added)) if has_batches else []
    others = bulk.match_new(account, added, look_ups.exact(), dict(batches))
    posting.post_rows(account, others, first=True, actor=file.actor, summed=look_ups.sums())
    booking.record(account, others, file.actor)
