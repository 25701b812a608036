"""The pull feed, which never skips an event.

Ids do not commit in order, so a cursor over them would pass a late commit. Events get their positions only once they
are visible, when the feed is read, and one reader at a time hands positions out. The positions are kept in a FeedBatch
for each commit and merchant, so that an event's row and its indexes are written only once.

After a restore a shop's cursor is ahead of the feed, so positions then go on from the recovery's time in microseconds.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from django.db import transaction

from core import db
from payments.models import Event
from payments.models.event_codec import ID_COLUMNS, unpack

EVENTS = db.Table(Event)
# With more ids, PostgreSQL would store the list apart from its row.
MOST_IN_BATCH = 50

# What `unpack` takes, for the `event_id` of an outer query.
PACKED_EVENT = f"SELECT body, {', '.join(ID_COLUMNS)} FROM payments_event WHERE id = event_id LIMIT 1"

_APPEND = """
INSERT INTO payments_feedbatch (merchant_id, event_ids)
SELECT merchant_id, event_ids FROM json_populate_recordset(NULL::payments_feedbatch, {rows})
"""
_AFTER = f"""
SELECT position, event.* FROM (
    SELECT last_position - cardinality(event_ids) + n AS position, event_id
    FROM (
        SELECT * FROM payments_feedbatch WHERE merchant_id = $1 AND last_position > $2::bigint
        ORDER BY last_position LIMIT $3::int
    ) batch, unnest(event_ids) WITH ORDINALITY listed (event_id, n)
    WHERE last_position - cardinality(event_ids) + n > $2::bigint ORDER BY last_position, n LIMIT $3::int
) page, LATERAL ({PACKED_EVENT}) event
ORDER BY position
"""
_NUMBER = """
WITH fresh AS (
    SELECT id, sum(events) OVER (ORDER BY id) AS events_so_far
    FROM (
        SELECT id, cardinality(event_ids) AS events FROM payments_feedbatch
        WHERE merchant_id = $1 AND last_position IS NULL ORDER BY id LIMIT $2::int) first)
UPDATE payments_feedbatch batch
SET last_position = events_so_far + greatest(
    0,
    (SELECT max(last_position) FROM payments_feedbatch WHERE merchant_id = $1 AND last_position IS NOT NULL),
    (SELECT (extract(epoch FROM started_at) * 1000000)::bigint FROM payments_recovery ORDER BY id DESC LIMIT 1))
FROM fresh WHERE batch.id = fresh.id AND batch.id = ANY(ARRAY(SELECT id FROM fresh))
"""


def appending(events: Iterable[Event]) -> db.Write:
    """The write that puts new events in their merchants' feeds. It must commit with them."""
    of_merchant = defaultdict(list)
    for event in sorted(events, key=attrgetter("created_at", "id")):
        of_merchant[event.merchant_id].append(event.id)
    batches = [
        {"merchant_id": merchant_id, "event_ids": ids[first : first + MOST_IN_BATCH]}
        for merchant_id, ids in of_merchant.items()
        for first in range(0, len(ids), MOST_IN_BATCH)
    ]
    return db.Write(_APPEND, batches)


def read_feed(merchant_id: str, after: int, limit: int) -> list[tuple[int, bytes]]:
    """Positions and bodies, oldest first."""
    rows = db.run(_AFTER, merchant_id, after, limit)
    if missing := limit - len(rows):
        with transaction.atomic():
            db.run("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f"feed:{merchant_id}")
            db.run(_NUMBER, merchant_id, missing)
        rows += db.run(_AFTER, merchant_id, rows[-1][0] if rows else after, missing)
    return [(position, unpack(body, ids)) for position, body, *ids in rows]


def read_payment_events(merchant_id: str, payment_id: str, after: int, limit: int) -> list[tuple[int, bytes]]:
    """One payment's events are written under its lock, so their count is a position."""
    of_payment = "WHERE payment_id = $1 AND merchant_id = $2 ORDER BY version, created_at"
    events = list(enumerate(EVENTS.select(of_payment, payment_id, merchant_id), 1))
    return [(position, event.json()) for position, event in events[after : after + limit]]
