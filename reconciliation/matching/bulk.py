"""Matches rows in bulk: those that agree exactly with an operation, and those that concern no payment of ours.

Any other row stays open with its payment's id, for per_payment.py.
"""

from collections.abc import Sequence
from typing import NamedTuple

from psycopg.types.json import Jsonb

from core import db
from core.models import ProviderAccount
from ledger.models import Journal
from payments import tags
from payments.rules import matcher
from reconciliation import row_ranges
from reconciliation.matching import exact
from reconciliation.models import Import
from reconciliation.models.rows import STAGED_DAY

# Rows sampled from each end of a file, and the fewest from which "none is ours" means anything.
SAMPLE_ROWS = 500
FEWEST_TO_JUDGE = 20

# The payment that `line` names, in any account. `$1` is the row's account and `$2` what our tags start with.
_OWNER = matcher.payment_query(
    "$1",
    f"ARRAY[{exact.TAGGED.format('tag')}, {exact.TAGGED.format('payment_tag')}]",
    "ARRAY[line.reference, line.charge_id, line.payment_reference]::text[]",
)


# The kinds that no operation of ours books, whichever payment they name.
_BOOKED_FROM_REPORT = "('fee', 'adjustment', 'conversion', 'financing', 'transfer', 'tax')"

# For the rows that agree exactly with no operation.
# `$3` is the rows, `$4` the account's `books_from`, `$5` whether it is shared, and `$6` whether they are new.
# OFFSET keeps each step's look-ups from being repeated wherever the next step names their result.
_JUDGED = f"""
placed AS (
    SELECT line.id, line.kind, line.payout, line.currency, line.named_account,
        CASE WHEN owner.account_id = $1 THEN owner.payment_id ELSE '' END AS payment_id,
        coalesce(nullif(line.payment_reference, ''), line.charge_id) AS payment_name,
        line.effective_date < $4 AS early,
        (owner.account_id <> $1 OR line.tag <> '' AND NOT line.tag ^@ $2) IS TRUE AS anothers,
        line.tag = '' AS untagged
    FROM {{rows}} line LEFT JOIN LATERAL ({_OWNER}) owner ON true OFFSET 0),
judged AS (
    SELECT *, CASE
        WHEN kind IN ('hold', 'release', 'balance_transfer') THEN 'noted'
        WHEN kind = 'lifecycle' THEN CASE WHEN EXISTS (
            SELECT FROM payments_operation WHERE payment_id = placed.payment_id AND resolved_at IS NULL OFFSET 0
            ) THEN 'open' ELSE 'noted' END
        WHEN kind IN ('payout', 'payout_reversal') THEN CASE WHEN early THEN 'outside' ELSE 'booked' END
        -- The books begin after this row, and after the sale that was imported for it.
        WHEN early AND EXISTS (
            SELECT FROM payments_operation WHERE payment_id = placed.payment_id AND before_books OFFSET 0
            ) THEN 'outside'
        WHEN payment_id <> '' THEN CASE
            WHEN kind IN {_BOOKED_FROM_REPORT} THEN 'booked' ELSE 'open' END
        WHEN early OR anothers THEN 'outside'
        WHEN kind IN {_BOOKED_FROM_REPORT} THEN 'booked'
        WHEN untagged AND $5 AND kind <> 'unknown' OR EXISTS (
            SELECT FROM reconciliation_match
            WHERE outside_payment = placed.payment_name AND outside_payment <> '' AND account_id = $1
            -- A webhook may be claiming that charge now. With this lock, one of the two sees the other.
            OFFSET 0 FOR SHARE
            ) THEN 'outside'
        -- Its payment may turn out to be outside activity further on in the same file.
        WHEN kind IN ('chargeback', 'chargeback_reversal', 'reversal') AND NOT $6 THEN 'booked'
        ELSE 'open' END AS state
    FROM placed OFFSET 0),
verdict AS (
    SELECT *, CASE WHEN state = 'open' AND payment_id = '' THEN 'external_only' ELSE '' END AS mismatch,
        CASE WHEN state = 'outside' AND kind = 'capture' THEN payment_name ELSE '' END AS outside_payment
    FROM judged)
"""

# Tells an account's batches apart.
BATCH_NAME = "length({0}) || currency || {0} || named_account"
INSERT_MATCH = """INSERT INTO reconciliation_match AS match
    (row_id, account_id, state, mismatch, payment_id, operation_id, outside_payment, batch_id, learned)"""
# Ends an INSERT_MATCH of rows that have their matches already. This finds each by its key, whereas an UPDATE needs
# a join, which the planner makes quadratic when it has no statistics for the newest rows.
CHANGE_MATCH = "ON CONFLICT (row_id) DO UPDATE SET"
_FIND_EXACT = f"""
SELECT {BATCH_NAME.format("payout")}, to_json(array_agg(id)), string_agg(payment_id, ','), string_agg(operation_id, ',')
FROM ({exact.among(row_ranges.staged_rows("$3", "$4"))}) line GROUP BY 1 ORDER BY min(id)
"""
_MATCH_NEW = f"""
{INSERT_MATCH} SELECT unnest($2::bigint[]), $1::text, 'matched', '', unnest(string_to_array($3, ',')),
    unnest(string_to_array($4, ',')), '', unnest($5::bigint[]), NULL
"""
_JUDGE_NEW = f"""
WITH {_JUDGED.format(rows=row_ranges.rows("$3"))}
{INSERT_MATCH} SELECT id, $1, state, mismatch, payment_id, '', outside_payment,
    CASE WHEN kind <> 'lifecycle' THEN ($7::jsonb -> ({BATCH_NAME.format("payout")}))::bigint END, NULL
FROM verdict
"""

_KNOWN = """
SELECT known.* FROM reconciliation_match match,
    LATERAL (SELECT stored FROM reconciliation_reportrow stored WHERE id = match.row_id LIMIT 1) kept,
    jsonb_populate_record(kept.stored, coalesce(match.learned, '{}')) known
WHERE match.row_id = ANY($3::bigint[])
"""
_OPEN = f"({_KNOWN} AND match.state = 'open')"
_REPLACE = f"""{CHANGE_MATCH} state = excluded.state, payment_id = excluded.payment_id,
    operation_id = excluded.operation_id, outside_payment = excluded.outside_payment RETURNING row_id, state"""
_MATCH_AGAIN = f"""
{INSERT_MATCH} SELECT id, $1, 'matched', '', payment_id, operation_id, '', NULL, NULL
FROM ({exact.among(_OPEN)}) line {_REPLACE}
"""
_JUDGE_AGAIN = f"""
WITH {_JUDGED.format(rows=_OPEN)}
{INSERT_MATCH} SELECT id, $1, state, mismatch, payment_id, '', outside_payment, NULL, NULL FROM verdict
WHERE state <> 'open' OR payment_id <> (SELECT payment_id FROM reconciliation_match WHERE row_id = verdict.id)
{_REPLACE}
"""


class ExactRows(NamedTuple):
    """Rows of one batch that agree exactly with an operation."""

    batch_name: str
    row_ids: list[int]
    # Joined by commas, in the order of the rows. Python only passes them on.
    payment_ids: str
    operation_ids: str


def find_exact(file: Import, staged_ids: Sequence[int]) -> list[ExactRows]:
    """It only reads. Hold the merchant's lock until these rows are matched, so that their operations stay free."""
    found = db.run(_FIND_EXACT, file.account_id, tags.tag_of(""), row_ranges.ranges(staged_ids), file.id)
    return [ExactRows(*each) for each in found]


def match_new(
    account: ProviderAccount, row_ids: Sequence[int], found: list[ExactRows], batch_ids: dict[str, int]
) -> list[int]:
    """Match rows that were just stored, and return those not in `found`. `batch_ids` is by BATCH_NAME."""
    exact_ids = [row_id for each in found for row_id in each.row_ids]
    batches = [batch for each in found for batch in [batch_ids.get(each.batch_name)] * len(each.row_ids)]
    payments = ",".join(each.payment_ids for each in found)
    operations = ",".join(each.operation_ids for each in found)
    db.run(_MATCH_NEW, account.id, db.integers(exact_ids), payments, operations, db.integers(batches))
    if rest := set(row_ids).difference(exact_ids):
        rows = account.id, tags.tag_of(""), row_ranges.ranges(rest)
        db.run(_JUDGE_NEW, *rows, account.books_from, account.shared, True, Jsonb(batch_ids))
    return list(rest)


def match_again(account: ProviderAccount, row_ids: Sequence[int]) -> list[int]:
    """Try open rows against what is known now, and return those that it explains."""
    rows = account.id, tags.tag_of(""), db.integers(row_ids)
    changed = db.run(_MATCH_AGAIN, *rows) + db.run(
        _JUDGE_AGAIN, *rows, account.books_from, account.shared, False
    )
    return [row_id for row_id, state in changed if state != "open"]


_PAYMENTS = f"""
SELECT line.id, owner.payment_id FROM ({_KNOWN}) line, LATERAL ({_OWNER}) owner
WHERE owner.account_id = $1 ORDER BY line.id
"""


def payments_of(account: ProviderAccount, row_ids: Sequence[int]) -> list[tuple[int, str]]:
    """Each of these rows that names a payment of the account's, with that payment."""
    return db.run(_PAYMENTS, account.id, tags.tag_of(""), db.integers(row_ids))


# The inner query keeps the planner to the index's order, so that it stops at the limit and sorts no whole file.
_MOVEMENTS = f"""
SELECT * FROM (SELECT * FROM reconciliation_stagedrow WHERE file_id = $3 ORDER BY id {{}} OFFSET 0) staged
WHERE kind IN ('capture', 'refund') AND {STAGED_DAY} >= $4 LIMIT $5
"""
_SAMPLE = f"""
SELECT count(*), count(*) FILTER (WHERE owner.account_id = $1), min(owner.account_id)
FROM (({_MOVEMENTS.format("ASC")}) UNION ({_MOVEMENTS.format("DESC")})) line
LEFT JOIN LATERAL ({_OWNER}) owner ON true
"""


def why_foreign(file: Import) -> str:
    """A staged report of another account would book its fees and payouts here, and journals are for good."""
    account = file.account
    if account.shared or file.origin in (Import.Origin.FETCH, Import.Origin.DOWNLOAD):
        return ""
    [(sampled, ours, other)] = db.run(
        _SAMPLE,
        account.id,
        tags.tag_of(""),
        file.id,
        account.books_from,
        SAMPLE_ROWS,
        account.merchant.time_zone,
    )
    if ours or not sampled:
        return ""
    if other:
        return f"its payments were made through {other}"
    captures = Journal.objects.filter(
        merchant=file.merchant_id,
        provider_account=account,
        kind="capture",
        book_date__range=(file.first_day, file.last_day),
    )
    if sampled >= FEWEST_TO_JUDGE and captures.exists():
        return f"none of {sampled} sampled rows names a payment of ours, though we took some on those days"
    return ""
