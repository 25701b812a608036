"""Verifies a delivery and stores its notices. What they mean is worked out later, in receipts.py."""

import hashlib
from collections.abc import Mapping

from django.utils import timezone

from core import db
from core.ids import new_id
from core.models import Lane
from core.outbox import queue
from core.outbox.wake import wake
from payments.accounts import Gateway
from payments.providers.base import BadSignature
from webhooks import measures
from webhooks.models import seal_body

READ = "read_receipt"
# Longer than any provider's ids, and short enough for an index.
MAX_KEY = 255

# A copy that arrives while the first is being committed waits for it, so neither is acknowledged early.
_STORE = f"""
WITH stored AS (
    INSERT INTO webhooks_receipt (id, account_id, event_id, type, object_reference, live, received_at, body)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (event_id, account_id) DO NOTHING RETURNING id)
INSERT INTO core_job (id, lane, channel, rank, since)
SELECT '{queue.job_id(READ, "")}' || id, '{Lane.RECEIPTS}', '', $9, $7 FROM stored RETURNING 1
"""


def receive(gateway: Gateway, headers: Mapping[str, str], body: bytes) -> int:
    """Returns how many notices were new. Raises BadSignature, and then has stored nothing."""
    now, stored = timezone.now(), 0
    try:
        notices = gateway.adapter.verify(gateway.account, headers, body, now)
    except BadSignature:
        measures.arrived(gateway, "bad_signature")
        raise
    for notice in notices:
        receipt_id = new_id("rcp")
        names = map(_storable, (notice.event_id, notice.type, notice.object_reference))
        sealed = seal_body(receipt_id, notice.body)
        stored += len(
            db.run(
                _STORE, receipt_id, gateway.row.id, *names, notice.live, now, sealed, queue.by_deadline(now)
            )
        )
    measures.arrived(gateway, "stored", stored)
    measures.arrived(gateway, "duplicate", len(notices) - stored)
    if stored:
        wake(Lane.RECEIPTS)
    return stored


def _storable(text: str) -> str:
    plain = len(text) <= MAX_KEY and text.isprintable()
    return text if plain else hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
