"""The rules that audit.py checks, in SQL. Each fault is the end of a sentence, with its condition on a row `checked`.

$1 and $2 bound a slice of ids. All that a rule compares comes from one statement, so it sees one moment even while
payments go on.
"""

from ledger.checks import SIGNED
from payments.tags import TRIAL_ORDER_PREFIX


def _unattended(*kinds: str) -> str:
    jobs = " OR ".join(f"EXISTS (SELECT FROM core_job WHERE id = '{kind}:' || subject)" for kind in kinds)
    return f"NOT ({jobs} OR EXISTS (SELECT FROM core_case WHERE core_case.subject = checked.subject))"


_CAPTURE_CHANGES = "'capture_reversal', 'capture_recovery'"
_REFUNDS = "'refund', 'refund_reversal', 'refund_recovery'"
_MOVED = f"status = 'succeeded' AND kind IN ('capture', {_REFUNDS}, {_CAPTURE_CHANGES})"
_SIGN = "CASE WHEN kind IN ('capture', 'capture_recovery', 'refund_reversal') THEN 1 ELSE -1 END"

# Full joins, which no stale statistics can turn into a nested loop.
PAYMENTS = f"""
SELECT id AS subject, * FROM (SELECT * FROM payments_payment WHERE id >= $1 AND id < $2) payment FULL JOIN (
    SELECT payment_id AS id, bool_or(origin = 'import') AS imported,
        sum(own) FILTER (WHERE kind = 'capture' AND status = 'succeeded')::bigint AS captured,
        sum(-sign * own) FILTER (WHERE kind IN ({_REFUNDS}) AND status = 'succeeded')::bigint AS refunded,
        sum(-sign * own) FILTER (WHERE kind IN ({_CAPTURE_CHANGES}) AND status = 'succeeded')::bigint AS reversed,
        count(*) FILTER (WHERE kind = 'capture' AND shipment = 'announced') AS parts_announced,
        sum(own) FILTER (WHERE reserved OR (
            kind = 'refund' AND status IN ('pending', 'unknown') AND NOT of_stray
            AND (SELECT stray_amount < amount FROM payments_operation WHERE id = operation.parent_id)
        ))::bigint AS needed
    FROM (
        SELECT *, {_SIGN} AS sign, amount - stray_amount AS own FROM payments_operation
        WHERE payment_id >= $1 AND payment_id < $2 AND (kind <> 'authorize' OR origin = 'import')
    ) operation GROUP BY 1
) sums USING (id) FULL JOIN (
    SELECT payment_id AS id, count(*) FILTER (WHERE type = 'payment.captured') AS told,
        count(*) FILTER (WHERE type = 'capture.succeeded') AS parts_told
    FROM payments_event
    WHERE payment_id >= $1 AND payment_id < $2 AND type IN ('payment.captured', 'capture.succeeded') GROUP BY 1
) shipped USING (id)
"""
# Open and lost chargebacks, and those that only a report shows, less the reversals that are the same money.
# A chargeback and a reversal can be the same money. A capture's `gap` is the chargebacks that name it, less its
# reversals. A chargeback that names no capture is set against the reversals that remain.
_CHARGED_BACK = """
SELECT least(checked.captured_amount - checked.reversed_amount, sum(greatest(gap, 0)) + greatest(0, (
    SELECT coalesce(sum(amount), 0) FROM payments_dispute
    WHERE payment_id = checked.subject AND stage = 'chargeback' AND status <> 'won' AND NOT before_books
        AND attempt_id = checked.attempt_id AND capture_id = ''
) + sum(least(gap, 0))) + (
    SELECT greatest(sum(amount), 0) FROM payments_disputejournal
    WHERE payment_id = checked.subject AND kind = 'chargeback' AND attempt_id IN ('', checked.attempt_id)
        AND NOT EXISTS (SELECT FROM payments_dispute WHERE id = dispute_id AND stage = 'chargeback')
))
FROM payments_operation capture, LATERAL (SELECT (
    SELECT coalesce(sum(amount), 0) FROM payments_dispute
    WHERE payment_id = capture.payment_id AND stage = 'chargeback' AND status <> 'won' AND NOT before_books
        AND capture_id = capture.id
) - (
    SELECT coalesce(sum(CASE kind WHEN 'capture_reversal' THEN amount ELSE -amount END), 0) FROM payments_operation
    WHERE payment_id = capture.payment_id AND parent_id = capture.id AND kind ^@ 'capture_' AND rank > 0
) AS gap) named
WHERE payment_id = checked.subject AND kind = 'capture' AND status = 'succeeded' AND stray_amount < amount
"""
PAYMENT_FAULTS = {
    "has totals that are not the sum of its operations": """
        (captured_amount, refunded_amount, reversed_amount)
            IS DISTINCT FROM (coalesce(captured, 0), coalesce(refunded, 0), coalesce(reversed, 0))""",
    "has totals outside their bounds, or a status that does not fit them": """
        captured_amount > authorized_amount OR authorized_amount > amount
        OR refunded_amount + pending_refund_amount > captured_amount
        OR (captured_amount > 0) <> (
            status IN ('partially_captured', 'captured', 'partially_refunded', 'refunded', 'reversed'))
        OR (status = 'partially_captured' AND (NOT multiple_captures OR captured_amount = authorized_amount))
        OR (status = 'refunded' AND refunded_amount < captured_amount)""",
    "reserves another amount than its open refunds need": """
        pending_refund_amount <> least(coalesce(needed, 0), captured_amount - refunded_amount)""",
    "keeps another amount from the releasable balance than its chargebacks take": f"""
        disputed_amount <> CASE WHEN has_disputes THEN coalesce(({_CHARGED_BACK}), 0) ELSE 0 END""",
    "was told to ship other than once, or without being paid": f"""
        coalesce(told, 0) <> (
            announced AND NOT multiple_captures AND imported IS NOT TRUE AND NOT "order" ^@ '{TRIAL_ORDER_PREFIX}')::int
        OR (announced AND captured_amount = 0)
        OR coalesce(parts_told, 0) <> CASE WHEN imported THEN 0 ELSE parts_announced END
        OR (parts_announced > 0) <> (announced AND multiple_captures)""",
    "is paid, and neither the shop nor an operator was told": """
        status IN ('captured', 'partially_refunded') AND NOT announced AND NOT multiple_captures
        AND captured_amount - refunded_amount - reversed_amount > (
            SELECT coalesce(sum(amount), 0) FROM payments_dispute
            WHERE (payment_id, attempt_id, status) = (checked.subject, checked.attempt_id, 'lost'))
        AND NOT EXISTS (SELECT FROM core_case WHERE key = 'withheld:' || checked.subject)""",
}


# What an operation that moved money books to each account, as a debit.
_DUE = {
    "processor_receivable": "sign * amount",
    "merchant_payable": "-sign * (amount - stray_amount)",
    "suspense": "-sign * stray_amount",
}
_NETS = ", ".join(
    f"coalesce(sum({SIGNED}) FILTER (WHERE account = '{account}'), 0) AS {account}" for account in _DUE
)


# Ended attempts are left out: they are half of all operations, and no fault is about them. The join still finds a
# journal whose operation was left out.
OPERATIONS = f"""
SELECT * FROM (
    SELECT id AS subject, merchant_id, account_id, payment_id, status, amount, stray_amount, currency, params, final,
        shipment, before_books, {_MOVED} AS moved, {_SIGN} AS sign
    FROM payments_operation
    WHERE id >= $1 AND id < $2 AND ({_MOVED} OR status IN ('pending', 'unknown') OR params ? 'saved_method')
) operation FULL JOIN (
    SELECT source_key AS subject, merchant_id AS booked_merchant, provider_account_id AS booked_account, entries.*
    FROM ledger_journal journal, LATERAL (
        SELECT min(currency) AS booked_currency, {_NETS} FROM ledger_entry WHERE journal_id = journal.id
    ) entries
    WHERE source_key >= $1 AND source_key < $2 AND source_key = operation_id
) booked USING (subject)
"""
OPERATION_FAULTS = {
    "moved money that its journal does not show, or has a journal and moved none": f"""
        CASE WHEN moved AND NOT before_books THEN
            (merchant_id, account_id, currency, {", ".join(_DUE.values())})
            IS DISTINCT FROM (booked_merchant, booked_account, booked_currency, {", ".join(_DUE)})
        ELSE booked_merchant IS NOT NULL END""",
    "is a part that is paid, and neither the shop nor an operator was told": """
        moved AND final IS NOT NULL AND stray_amount < amount AND shipment <> 'announced'
        AND NOT EXISTS (SELECT FROM core_case WHERE key = 'withheld:' || checked.subject)
        AND NOT EXISTS (SELECT FROM payments_payment WHERE id = checked.payment_id
            AND (has_disputes OR refunded_amount > 0 OR reversed_amount > 0))""",
    "has stray money that no case was opened for": """
        moved AND stray_amount > 0
        AND NOT EXISTS (SELECT FROM core_case WHERE payment_id = checked.payment_id AND reason = 'stray_money')""",
    "charged a saved method of another merchant or account": """
        params ? 'saved_method' AND NOT EXISTS (
            SELECT FROM payments_savedmethod method WHERE method.id = checked.params ->> 'saved_method'
                AND (method.merchant_id, method.account_id) = (checked.merchant_id, checked.account_id))""",
    "is open, and has no job and no case": f"status IN ('pending', 'unknown') AND {_unattended('send')}",
}

DISPUTE_FAULTS = {
    "is not known to its payment": "NOT (SELECT has_disputes FROM payments_payment WHERE id = checked.payment_id)",
    "has another fee than its journals show": """
        fee <> (
            SELECT coalesce(sum(amount), 0) FROM payments_disputejournal
            WHERE (payment_id, dispute_id, kind, currency) = (checked.payment_id, checked.id, 'fee', fee_currency))""",
}
EFFECT_FAULTS = {
    "is not done, and has no job and no case": f"""
        status NOT IN ('done', 'skipped') AND {_unattended("deliver", "mail")}"""
}
METHOD_FAULTS = {
    "is active without one token in use, or removed with one": """
        (status = 'active')::int <> (
            SELECT count(*) FROM payments_providertoken
            WHERE method_id = checked.id AND account_id = checked.account_id AND retired_at IS NULL)""",
}
TOKEN_FAULTS = {
    "is out of use and still at the provider, and has no job and no case": f"""
        retired_at IS NOT NULL AND removed_at IS NULL AND {_unattended("remove_token")}"""
}
CONSENT_FAULTS = {
    "saved a method for another customer or account": """
        customer <> '' AND EXISTS (
            SELECT FROM payments_savedmethod WHERE id = checked.method_id
                AND (customer NOT IN ('', checked.customer) OR account_id <> checked.account_id))"""
}
RECEIPT_FAULTS = {
    "was never read, and has no job and no case": f"""
        status = 'received' AND {_unattended("read_receipt", "confirm_receipt")}"""
}

# Not in slices, since the index that would cut them is the guard that this checks. Hashes sort far faster than
# texts, so the orders themselves are grouped only if two of them have one hash.
SHARED_ORDERS = """
WITH live AS NOT MATERIALIZED (
    SELECT * FROM payments_payment WHERE status NOT IN ('failed', 'canceled', 'reversed', 'refunded') OR keeps_order
)
SELECT min(id) FROM live
WHERE (SELECT count(*) > count(DISTINCT hashtextextended("order", hashtext(merchant_id))) FROM live)
GROUP BY merchant_id, "order" HAVING count(*) > 1
"""
ORDER_INDEX = """
SELECT true FROM pg_index WHERE indexrelid = to_regclass('one_live_payment_per_order') AND indisunique AND indisvalid
"""
