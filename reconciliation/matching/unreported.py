"""Matching in the other direction: our movements that no report shows."""

from datetime import date, timedelta
from typing import NamedTuple

from django.utils import timezone

from core import db
from core.models import ProviderAccount
from reconciliation import posting
from reconciliation.matching import coverage
from reconciliation.models import AccountState

# From a capture to its row: two or three working days at most providers, and a weekend.
SETTLEMENT_DELAY = timedelta(days=5)
# Ids do not commit in order, so the walk stays this far behind and skips none.
COMMIT_MARGIN = timedelta(minutes=10)
OPERATIONS_PER_STEP = 50_000


def _named(operation: str, condition: str = "true") -> str:
    return f"""(EXISTS (
        SELECT FROM reconciliation_match
        WHERE operation_id = {operation} AND operation_id <> '' AND {condition} OFFSET 0
    ) OR EXISTS (SELECT FROM reconciliation_overlap WHERE operation_id = {operation} OFFSET 0))"""


# An open row may turn out to be another operation's, so only an explained one takes ours off the list.
_EXPLAINED = "state <> 'open'"

# The ids are a range, so one scan finds the rows of them all, and only the rest are looked at one by one.
_WALK = f"""
WITH next AS MATERIALIZED (
    SELECT id, created_at, account_id = $1 AND (kind ^@ 'capture' OR kind ^@ 'refund') AS moves_money
    FROM payments_operation WHERE id > $2 ORDER BY id LIMIT $4),
due AS NOT MATERIALIZED (
    SELECT * FROM next WHERE id < ALL (SELECT min(id) FROM next WHERE created_at > $3 HAVING count(*) > 0)),
walked AS (SELECT max(id) AS last, count(*) FROM due),
unnamed AS (
    SELECT id FROM due WHERE moves_money
    EXCEPT SELECT operation_id FROM reconciliation_match
    WHERE operation_id > $2 AND operation_id <= (SELECT last FROM walked) AND operation_id <> '' AND {_EXPLAINED}),
listed AS (
    INSERT INTO reconciliation_unreported (operation_id, account_id)
    SELECT operation.id, account_id
    FROM unnamed, LATERAL (SELECT * FROM payments_operation WHERE id = unnamed.id LIMIT 1) operation
    WHERE status <> 'failed' AND NOT before_books AND NOT {_named("operation.id", _EXPLAINED)}
    ON CONFLICT DO NOTHING)
SELECT * FROM walked
"""

_PRUNE = f"""
DELETE FROM reconciliation_unreported listed WHERE account_id = $1 AND {_named("listed.operation_id", _EXPLAINED)}
"""

# A movement that was undone before it settled is in no report, and neither is its reversal. A rank of 0
# marks the correction of a figure, which has no row of its own.
_MISSING = f"""
SELECT DISTINCT ON (family) * FROM (
    SELECT *, sum(signed) OVER (PARTITION BY family) AS left_over FROM (
        SELECT id, payment_id, kind, currency, provider_reference,
            (resolved_at AT TIME ZONE (':' || $2))::date AS day,
            CASE WHEN kind IN ('capture', 'refund') THEN id ELSE parent_id END AS family,
            CASE WHEN kind IN ('capture', 'capture_recovery', 'refund_reversal') THEN amount ELSE -amount END AS signed
        FROM reconciliation_unreported listed,
            LATERAL (SELECT * FROM payments_operation WHERE id = listed.operation_id LIMIT 1) operation
        WHERE listed.account_id = $1 AND status = 'succeeded' AND rank IS DISTINCT FROM 0 AND NOT before_books
            AND NOT {_named("listed.operation_id")}
    ) movement) summed
WHERE sign(signed) = sign(left_over) ORDER BY family, id DESC
"""
_BY_DAY = f"SELECT day, currency, count(*), sum(abs(signed))::bigint FROM ({_MISSING}) missing GROUP BY 1, 2"
_LISTED = f"""
SELECT id, payment_id, kind, abs(signed), currency, provider_reference, day FROM ({_MISSING}) missing
WHERE day = ANY($3::date[]) ORDER BY id LIMIT $4
"""


class DayTotal(NamedTuple):
    day: date
    currency: str
    movements: int
    amount: int


class Movement(NamedTuple):
    id: str
    payment_id: str
    kind: str
    amount: int
    currency: str
    reference: str
    day: date


def walk(account: ProviderAccount, state: AccountState) -> bool:
    """List the next of our movements that reports have passed without naming. Says whether more follow."""
    spans = coverage.covered(coverage.reports(account))
    if not spans:
        return False
    horizon = min(posting.noon(account, spans[-1].last), timezone.now() - COMMIT_MARGIN)
    [(last, seen)] = db.run(_WALK, account.id, state.checked_operation, horizon, OPERATIONS_PER_STEP)
    state.checked_operation = last or state.checked_operation
    if seen < OPERATIONS_PER_STEP:
        db.run(_PRUNE, account.id)
    return bool(seen == OPERATIONS_PER_STEP)


def by_day(account: ProviderAccount) -> list[DayTotal]:
    return [DayTotal(*row) for row in db.run(_BY_DAY, account.id, account.merchant.time_zone)]


def on_days(account: ProviderAccount, days: list[date], most: int) -> list[Movement]:
    rows = db.run(_LISTED, account.id, account.merchant.time_zone, days, most) if days else []
    return [Movement(*row) for row in rows]
