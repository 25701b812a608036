"""The dashboard's daily counts. A beat task adds up each stretch of time once, so no page reads the big tables.

Ids sort by time, so a stretch is a range of each primary key. The counts are for charts: the books are the ledger.
"""

import time
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.utils import timezone

from console.models import AttemptCount, DailyCount, HourlyCount, TaskLease
from core.ids import first_id_at
from payments.models.operation import CallRecord
from payments.tags import TRIAL_ORDER_PREFIX

# Ids do not commit in order. A row is counted once its transaction has long ended.
LAG = timedelta(minutes=1)
# At the peak of 500 payments a second, this is 150,000 payments in a transaction.
STRETCH = timedelta(minutes=5)
KEPT = timedelta(days=31)
# Providers are compared over as much as 90 days.
SALES_KEPT = timedelta(days=92)
# Each set of counts has a position, before which everything has been counted. A set that an upgrade adds
# can thus catch up on the past.
COUNTED_TO = "tallied_to"
SALES_COUNTED_TO = "sales_counted_to"

_ADD_STAGES = f"""
WITH events AS MATERIALIZED (
    SELECT payment_id, operation_id, type, created_at FROM payments_event
    WHERE created_at >= %(from)s AND created_at < %(to)s AND type IN (
        'payment.authorized', 'payment.captured', 'payment.capture_reversed', 'payment.capture_restored',
        'capture.succeeded', 'refund.succeeded', 'refund.reversed')
),
told AS MATERIALIZED (
    SELECT events.*, merchant_id, account_id, currency, authorized_amount, multiple_captures FROM events,
    LATERAL (SELECT * FROM payments_payment WHERE id = payment_id OFFSET 0) payment
),
counted (at, merchant_id, account_id, currency, measure, count, amount) AS (
    SELECT created_at, merchant_id, account_id, currency, 'accepted', 1, amount FROM payments_payment
    WHERE id >= %(pay_from)s AND id < %(pay_to)s AND NOT "order" ^@ '{TRIAL_ORDER_PREFIX}'
    UNION ALL
    -- A payment that is captured at once has no event for its authorization.
    SELECT created_at, merchant_id, account_id, currency, 'authorized', 1, authorized_amount FROM told
    WHERE type = 'payment.authorized' OR type = 'payment.captured' AND (
        SELECT true FROM payments_event WHERE payment_id = told.payment_id AND type = 'payment.authorized' LIMIT 1
    ) IS NULL
    UNION ALL
    SELECT created_at, merchant_id, account_id, currency, 'captured', 1, 0 FROM told
    -- A payment in parts counts once, with its first.
    WHERE type = 'payment.captured' OR type = 'capture.succeeded' AND (
        SELECT true FROM payments_event
        WHERE payment_id = told.payment_id AND type = 'capture.succeeded' AND created_at < told.created_at LIMIT 1
    ) IS NULL
    UNION ALL
    -- A reversal takes one from its stage, and a recovery puts it back, unless they are of a part of the amount.
    SELECT created_at, merchant_id, account_id, currency,
        CASE WHEN kind ^@ 'capture' THEN 'captured' ELSE 'refunded' END,
        CASE WHEN kind IN ('capture_reversal', 'refund_reversal') THEN -1 ELSE 1 END, 0
    FROM told, LATERAL (SELECT kind, amount, parent_id FROM payments_operation WHERE id = operation_id OFFSET 0) moved
    WHERE type NOT IN ('payment.authorized', 'payment.captured', 'capture.succeeded')
        AND NOT (multiple_captures AND kind ^@ 'capture')
        AND (kind = 'refund' OR amount = (SELECT amount FROM payments_operation WHERE id = moved.parent_id))
    UNION ALL
    SELECT created_at, merchant_id, account_id, '',
        CASE WHEN http IN (0, 401, 403, 429) OR http >= 500 THEN 'failed_calls' ELSE 'answered_calls' END, 1, 0
    FROM payments_operation, LATERAL (
        SELECT (call ->> {CallRecord._fields.index("http")})::int AS http FROM jsonb_array_elements(calls) call) made
    WHERE id >= %(op_from)s AND id < %(op_to)s
)
INSERT INTO console_dailycount AS counted_so_far (day, merchant_id, account_id, currency, measure, count, amount)
SELECT (at AT TIME ZONE (':' || time_zone))::date, merchant_id, account_id, currency, measure, sum(count), sum(amount)
FROM counted JOIN core_merchant ON core_merchant.id = merchant_id GROUP BY 1, 2, 3, 4, 5
ON CONFLICT (day, merchant_id, account_id, currency, measure)
DO UPDATE SET count = counted_so_far.count + excluded.count, amount = counted_so_far.amount + excluded.amount
"""

_ADD_SALES = """
WITH results AS MATERIALIZED (
    SELECT event.created_at AS at, event.type, event.payment_id, attempt.*, named.amount - named.stray_amount AS taken
    FROM payments_event event,
    LATERAL (
        SELECT attempt_id, amount, stray_amount FROM payments_operation WHERE id = event.operation_id OFFSET 0) named,
    LATERAL (
        SELECT merchant_id, account_id, method, currency, hosted,
            coalesce(nullif(failure_code, ''), given_up_as) AS reason
        FROM payments_operation WHERE id = named.attempt_id OFFSET 0) attempt
    WHERE event.created_at >= %(from)s AND event.created_at < %(to)s
        AND event.type IN ('payment.authorized', 'payment.captured', 'capture.succeeded', 'payment.failed')
),
hours AS (
    INSERT INTO console_hourlycount AS so_far (day, merchant_id, hour, currency, captures, takings)
    SELECT local::date, merchant_id, extract(hour FROM local), currency, count(*), sum(taken)
    FROM results JOIN core_merchant ON core_merchant.id = merchant_id,
        LATERAL (SELECT at AT TIME ZONE (':' || time_zone) AS local) clock
    WHERE type IN ('payment.captured', 'capture.succeeded') GROUP BY 1, 2, 3, 4
    ON CONFLICT (day, merchant_id, hour, currency)
    DO UPDATE SET captures = so_far.captures + excluded.captures, takings = so_far.takings + excluded.takings
),
tries (at, merchant_id, account_id, method, currency, result) AS (
    SELECT at, merchant_id, account_id, method, currency, 'approved' FROM results
    WHERE type = 'payment.authorized' OR type = 'payment.captured' AND (
        SELECT true FROM payments_event WHERE payment_id = results.payment_id AND type = 'payment.authorized' LIMIT 1
    ) IS NULL
    UNION ALL
    -- A buyer who walked away was not declined.
    SELECT at, merchant_id, account_id, method, currency, reason FROM results
    WHERE type = 'payment.failed' AND NOT hosted AND reason NOT IN ('', 'expired', 'canceled')
    UNION ALL
    -- A decline on a provider's page has no event, because the buyer can try again there.
    SELECT at, merchant_id, account_id, method, currency, reason FROM payments_decline decline,
    LATERAL (
        SELECT merchant_id, method, currency, hosted FROM payments_operation
        WHERE payment_id = decline.payment_id AND account_id = decline.account_id AND kind = 'authorize'
            AND first_sent_at <= decline.at
        ORDER BY first_sent_at DESC LIMIT 1) attempt
    WHERE id >= %(dec_from)s AND id < %(dec_to)s AND hosted AND reason NOT IN ('', 'expired', 'canceled')
)
INSERT INTO console_attemptcount AS so_far (day, merchant_id, account_id, method, currency, result, count)
SELECT (at AT TIME ZONE (':' || time_zone))::date, merchant_id, account_id, method, currency, result, count(*)
FROM tries JOIN core_merchant ON core_merchant.id = merchant_id GROUP BY 1, 2, 3, 4, 5, 6
ON CONFLICT (day, merchant_id, account_id, method, currency, result)
DO UPDATE SET count = so_far.count + excluded.count
"""

# When the next thing to count was made, so that quiet weeks cost one step.
_NEXT = """
SELECT least(
    (SELECT created_at FROM payments_operation WHERE id >= %(op_from)s ORDER BY id LIMIT 1),
    (SELECT created_at FROM payments_event WHERE created_at >= %(from)s ORDER BY created_at LIMIT 1))
"""


def catch_up(*, seconds: float = float("inf")) -> None:
    deadline, now = time.monotonic() + seconds, timezone.now()
    sets = ((COUNTED_TO, _ADD_STAGES, KEPT), (SALES_COUNTED_TO, _ADD_SALES, SALES_KEPT))
    for name, statement, kept in sets:
        TaskLease.objects.get_or_create(name=name, defaults={"at": now - kept})
        while _count_a_stretch(name, statement, now - LAG) and time.monotonic() < deadline:
            pass
    for model, kept in ((DailyCount, KEPT), (HourlyCount, KEPT), (AttemptCount, SALES_KEPT)):
        model.objects.filter(day__lt=(now - kept).date()).delete()


def _ids(edge: str, moment: datetime) -> dict[str, str | datetime]:
    return {
        edge: moment,
        **{f"{prefix}_{edge}": first_id_at(prefix, moment) for prefix in ("pay", "op", "dec")},
    }


@transaction.atomic
def _count_a_stretch(name: str, statement: str, limit: datetime) -> bool:
    """The position is locked and saved with the counts, so a second worker or a crash counts nothing twice."""
    position = TaskLease.objects.select_for_update().get(name=name)
    start = position.at
    if start >= limit:
        return False
    with connection.cursor() as cursor:
        cursor.execute(_NEXT, _ids("from", start))
        [upcoming] = cursor.fetchone()
        position.at = min(max(upcoming or limit, start) + STRETCH, limit)
        cursor.execute(statement, _ids("from", start) | _ids("to", position.at))
    position.save()
    return True
