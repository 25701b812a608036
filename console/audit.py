"""Checks the rules of money across the whole database, by another path than the code that keeps them.

Each check is one statement, so it sees one moment even while payments go on.
"""

from collections.abc import Iterator

from django.db import connection

from core import db
from ledger import checks as ledger_checks

# A fault that repeats needs only a few examples.
EXAMPLES = 20

_MOVEMENTS = """
SELECT id, payment_id, merchant_id, account_id, kind, currency, amount, stray_amount,
       CASE WHEN kind IN ('capture', 'capture_recovery', 'refund_reversal') THEN 1 ELSE -1 END AS sign
FROM payments_operation WHERE status = 'succeeded' AND kind NOT IN ('authorize', 'authenticate', 'cancel')
"""


def _attended(subject: str, *kinds: str) -> str:
    jobs = " OR ".join(f"EXISTS (SELECT FROM core_job WHERE id = '{kind}:' || {subject})" for kind in kinds)
    return f"({jobs} OR EXISTS (SELECT FROM core_case WHERE subject = {subject}))"


CHECKS = {
    "has totals that are not the sum of its operations": f"""
        SELECT payment.id FROM payments_payment payment LEFT JOIN (
            SELECT payment_id,
                sum(amount - stray_amount) FILTER (WHERE kind = 'capture') AS captured,
                sum(-sign * (amount - stray_amount)) FILTER (WHERE kind ^@ 'refund') AS refunded,
                sum(-sign * (amount - stray_amount)) FILTER (WHERE kind ^@ 'capture_') AS reversed
            FROM ({_MOVEMENTS}) movement GROUP BY payment_id) sums ON payment_id = payment.id
        WHERE (captured_amount, refunded_amount, reversed_amount)
            <> (coalesce(captured, 0), coalesce(refunded, 0), coalesce(reversed, 0))""",
    "has totals outside their bounds, or a status that does not fit them": """
        SELECT id FROM payments_payment
        WHERE captured_amount > authorized_amount OR authorized_amount > amount
            OR refunded_amount + pending_refund_amount > captured_amount
            OR (captured_amount > 0) <> (status IN ('captured', 'partially_refunded', 'refunded', 'reversed'))
            OR (status = 'refunded' AND refunded_amount < captured_amount)""",
    "reserves another amount than its open refunds need": """
        SELECT payment.id FROM payments_payment payment LEFT JOIN (
            SELECT refund.payment_id, sum(refund.amount - refund.stray_amount) AS needed
            FROM payments_operation refund JOIN payments_operation parent ON parent.id = refund.parent_id
            WHERE refund.notes @> '{"reserved": true}' OR (
                refund.kind = 'refund' AND refund.status IN ('pending', 'unknown')
                AND NOT refund.notes ? 'of_stray' AND parent.stray_amount < parent.amount)
            GROUP BY refund.payment_id) open ON payment_id = payment.id
        WHERE pending_refund_amount <> least(coalesce(needed, 0), captured_amount - refunded_amount)""",
    "shares its order with another live payment": """
        SELECT min(id) FROM payments_payment WHERE status NOT IN ('failed', 'canceled', 'reversed', 'refunded')
        GROUP BY merchant_id, "order" HAVING count(*) > 1""",
    "moved money that its journal does not show, or has a journal and moved none": f"""
        SELECT coalesce(movement.id, booked.source_key) FROM ({_MOVEMENTS}) movement FULL JOIN (
            SELECT source_key, min(journal.merchant_id) AS merchant_id, min(journal.provider_account_id) AS account_id,
                min(currency) AS currency,
                coalesce(sum(signed) FILTER (WHERE account = 'processor_receivable'), 0) AS receivable,
                coalesce(sum(signed) FILTER (WHERE account = 'merchant_payable'), 0) AS payable,
                coalesce(sum(signed) FILTER (WHERE account = 'suspense'), 0) AS suspense
            FROM ledger_journal journal JOIN (
                SELECT *, CASE direction WHEN 'debit' THEN amount ELSE -amount END AS signed FROM ledger_entry
            ) entry ON journal_id = journal.id
            WHERE source_key = operation_id GROUP BY source_key) booked ON booked.source_key = movement.id
        WHERE (movement.merchant_id, movement.account_id, movement.currency,
               sign * amount, -sign * (amount - stray_amount), -sign * stray_amount)
            IS DISTINCT FROM (booked.merchant_id, booked.account_id, booked.currency, receivable, payable, suspense)""",
    "was told to ship other than once, or without being paid": """
        SELECT payment.id FROM payments_payment payment LEFT JOIN (
            SELECT payment_id, count(*) AS told FROM payments_event WHERE type = 'payment.captured' GROUP BY payment_id
        ) shipped ON payment_id = payment.id
        WHERE coalesce(told, 0) <> announced::int OR (announced AND captured_amount = 0)""",
    "is paid, and neither the shop nor an operator was told": """
        SELECT id FROM payments_payment payment
        WHERE status IN ('captured', 'partially_refunded') AND NOT announced
            AND NOT EXISTS (SELECT FROM core_case WHERE key = 'withheld:' || payment.id)""",
    "has stray money that no case was opened for": f"""
        SELECT payment_id FROM ({_MOVEMENTS}) movement WHERE stray_amount > 0
        EXCEPT SELECT payment_id FROM core_case WHERE reason = 'stray_money'""",
    "is open, and has no job and no case": f"""
        SELECT id FROM payments_operation operation
        WHERE status IN ('pending', 'unknown') AND NOT {_attended("operation.id", "send")}""",
    "is not done, and has no job and no case": f"""
        SELECT id FROM payments_effect effect
        WHERE status NOT IN ('done', 'skipped') AND NOT {_attended("effect.id", "deliver", "mail")}""",
    "was never read, and has no job and no case": f"""
        SELECT id FROM webhooks_receipt receipt
        WHERE status = 'received' AND NOT {_attended("receipt.id", "read_receipt", "confirm_receipt")}""",
}


def problems() -> Iterator[str]:
    """One sentence for each thing that breaks a rule."""
    for fault, sql in CHECKS.items():
        with db.scanning(), connection.cursor() as cursor:
            # Materialised, so that the limit cannot lead the planner to expect an early match.
            cursor.execute(f"WITH broken AS MATERIALIZED ({sql}) SELECT * FROM broken LIMIT {EXAMPLES}")
            broken = cursor.fetchall()
        yield from (f"{subject} {fault}." for (subject,) in broken)
    yield from ledger_checks.problems()
