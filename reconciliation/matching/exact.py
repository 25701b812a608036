"""Finds the rows that agree exactly with an operation, which most do.

This is only a shortcut, and a test holds it to the payment's matcher. Every join is a look-up by an index, so a
slice costs the same however large the tables are.
"""

# `$1` is the account and `$2` what our tags start with.
TAGGED = "CASE WHEN line.{0} ^@ $2 THEN substr(line.{0}, length($2) + 1) END"
_AGREES = f"""
operation.currency = line.payment_currency
AND (line.kind = 'refund' OR line.charge_id IN ('', line.reference, operation.alias))
AND coalesce({TAGGED.format("tag")}, operation.id) IN (operation.id, operation.attempt_id, operation.parent_id)
AND operation.amount * CASE line.kind WHEN 'capture' THEN 1 ELSE -1 END = line.payment_amount
"""


def _named(condition: str, source: str = "payments_operation operation") -> str:
    """The succeeded operations of the row's kind that meet a condition, or NULL if there are none.

    Each is its id and, if the row agrees with it, its payment's id.
    """
    return f"""nullif(ARRAY(
        SELECT ARRAY[operation.id, CASE WHEN {_AGREES} THEN operation.payment_id END]::text[] FROM {source}
        WHERE {condition} AND operation.kind = line.kind AND operation.status = 'succeeded'
            AND operation.account_id = $1), ARRAY[]::text[])"""


_BY_ALIAS = _named("operation.alias = line.reference AND operation.alias <> ''")
_BY_REFERENCE = _named("operation.provider_reference = line.reference AND operation.provider_reference <> ''")
# An automatic capture may have no id of its own, and an export may give only the payment's.
_BY_ATTEMPT = _named(
    """line.kind = 'capture' AND attempt.provider_reference = line.payment_reference
        AND attempt.provider_reference <> '' AND attempt.kind = 'authorize' AND operation.attempt_id = attempt.id
        AND (line.reference = ''
            OR operation.alias = '' AND operation.provider_reference IN ('', line.payment_reference))""",
    """payments_operation attempt,
        LATERAL (SELECT * FROM payments_operation WHERE payment_id = attempt.payment_id OFFSET 0) operation""",
)

_EXACT = f"""
WITH named AS (
    SELECT id, payout, currency, named_account, payment_currency, payment_amount,
        CASE WHEN charge_id = reference THEN coalesce({_BY_ALIAS}, {_BY_REFERENCE}, {_BY_ATTEMPT})
            ELSE coalesce({_BY_REFERENCE}, {_BY_ALIAS}, {_BY_ATTEMPT}) END AS operations
    FROM {{rows}} line WHERE kind IN ('capture', 'refund') OFFSET 0),
-- A row that names two operations takes neither, and only the first of the rows that name one may take it.
first AS (
    SELECT DISTINCT ON (operation_id) id, payout, currency, named_account, payment_currency, payment_amount,
        operations[1][1] COLLATE "C" AS operation_id, operations[1][2] AS payment_id
    FROM named WHERE array_length(operations, 1) = 1 ORDER BY operation_id, id OFFSET 0)
SELECT * FROM first line
WHERE payment_id IS NOT NULL
    AND NOT EXISTS (
        SELECT FROM reconciliation_match
        WHERE operation_id = line.operation_id AND operation_id <> '' AND state <> 'open' OFFSET 0)
    AND payment_amount = (
        SELECT sum(CASE direction WHEN 'debit' THEN amount ELSE -amount END)
        FROM ledger_journal journal, LATERAL (SELECT * FROM ledger_entry WHERE journal_id = journal.id OFFSET 0) entry
        WHERE journal.operation_id = line.operation_id
            AND entry.account = 'processor_receivable' AND entry.currency = line.payment_currency)
"""


def among(rows: str) -> str:
    """A query for those rows of a subquery that agree exactly, with their `operation_id` and `payment_id`."""
    return _EXACT.format(rows=rows)
