"""Deletes the logs of deliveries and mail that ended long ago. Their events stay.

Nothing is sent twice for that: an effect is made only in the commit that publishes its event, and the event's own
row keeps it from being published again.
"""

import time
from datetime import datetime

from django.conf import settings

from core import db
from core.ids import first_id_at

BATCH = 2000

# Whole rows go, in the order of their ids, so that whole pages of the table and its indexes are free for new ones.
# One that a case or the audit log names stays, and so do those of a payment with a dispute or an open case.
_DELETE = """
WITH batch AS MATERIALIZED (SELECT id FROM payments_effect WHERE id > $1 AND id < $2 ORDER BY id LIMIT $4),
deleted AS (
    DELETE FROM payments_effect WHERE id = ANY(ARRAY(
        SELECT id FROM payments_effect effect
        WHERE id = ANY(ARRAY(SELECT id FROM batch)) AND status IN ('done', 'skipped') AND tried_at < $3
            AND (SELECT true FROM core_case WHERE subject = effect.id LIMIT 1) IS NULL
            AND (SELECT true FROM core_auditentry WHERE subject = effect.id LIMIT 1) IS NULL
            AND (
                SELECT has_disputes OR (
                    SELECT true FROM core_case WHERE payment_id = payment.id AND resolved_at IS NULL LIMIT 1)
                FROM payments_payment payment
                WHERE id = (SELECT payment_id FROM payments_event WHERE id = effect.event_id)
            ) IS NOT TRUE
        FOR UPDATE SKIP LOCKED))
    RETURNING 1)
SELECT (SELECT max(id) FROM batch), count(*) FROM deleted
"""


def delete_expired_logs(now: datetime, *, seconds: float = float("inf")) -> int:
    """Each batch commits by itself, and waits for no lock. Returns how many it deleted."""
    cutoff, deadline = now - settings.DELIVERY_RETENTION, time.monotonic() + seconds
    total, last = 0, ""
    while last is not None:
        [(last, deleted)] = db.run(_DELETE, last, first_id_at("eff", cutoff), cutoff, BATCH)
        total += deleted
        # It goes on past those that stay, however many they are, or the next run would stop at the same place.
        if total and time.monotonic() >= deadline:
            break
    return total
