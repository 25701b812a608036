"""The state of each lane: paused or not, its last heartbeat, and its backlog."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypedDict

from django.db import transaction
from django.db.models import Count, Min, Q, QuerySet
from django.utils import timezone

from core import db
from core.audit import audit_log
from core.db.clock import database_now
from core.models import Job, Lane, LaneState
from core.outbox import queue
from core.outbox.wake import wake
from core.ttl_cache import cached, forget

# A lane's drain or standby notes a heartbeat at least this often, so an old one means that no worker serves it.
HEARTBEAT = timedelta(seconds=10)
# Several missed heartbeats, so that a restart does not count as an outage.
SILENCE = HEARTBEAT * 6
# Each is called in the transaction that resumes a lane, and raises Refused if no lane may run now.
RESUME_GATES: list[Callable[[], None]] = []
# Each is asked before jobs are claimed. While one says yes, none is.
HOLDS: list[Callable[[], bool]] = []
# Each is asked after the commit that prepares a batch of calls. Unless all say yes, none of them leaves.
SEND_GATES: list[Callable[[], bool]] = []


class LaneStatus(TypedDict):
    depth: int
    oldest_age_seconds: float | None
    top_error: str | None
    last_heartbeat: datetime | None
    paused: bool


# A row that is locked is skipped, since a heartbeat must not hold up its lane.
_BEAT = """
WITH made AS (
    INSERT INTO core_lanestate (lane, paused, heartbeat_at)
    SELECT $1::text, false, $2 WHERE NOT EXISTS (SELECT FROM core_lanestate WHERE lane = $1)
    ON CONFLICT (lane) DO NOTHING),
renewed AS (
    UPDATE core_lanestate SET heartbeat_at = $2 WHERE lane = (
        SELECT lane FROM core_lanestate WHERE lane = $1 AND (heartbeat_at > $3) IS NOT TRUE
        FOR NO KEY UPDATE SKIP LOCKED))
SELECT 1 FROM core_lanestate WHERE lane = $1 AND paused
"""


def beat(lane: str) -> bool:
    """Note that a worker serves the lane, and say whether it may claim jobs."""
    return _beat_unpaused(lane) and not any(holds() for holds in HOLDS)


@cached
def _beat_unpaused(lane: str) -> bool:
    now = database_now()
    return not db.run(_BEAT, lane, now, now - HEARTBEAT / 2)


def needs_a_drain(lane: str) -> bool:
    """Note that a worker serves the lane, and say whether it has a job that may be claimed."""
    # A hold takes a query of its own, so it is asked about last.
    return _beat_unpaused(lane) and queue.has_work(lane, timezone.now()) and beat(lane)


@transaction.atomic
def set_paused(lane: str, paused: bool, *, actor: str, reason: str = "") -> None:
    if not paused:
        for gate in RESUME_GATES:
            gate()
    LaneState.objects.update_or_create(lane=lane, defaults={"paused": paused})
    audit_log.record(
        actor=actor, action="lane.pause" if paused else "lane.resume", subject=lane, reason=reason
    )
    transaction.on_commit(forget)
    transaction.on_commit(lambda: wake(lane))


def backlog() -> QuerySet[Job]:
    """What is ready, running or being retried. A timer that is not yet due is not."""
    return Job.objects.filter(Q(due=None) | Q(due__lte=database_now()) | ~Q(error=""))


def statuses() -> dict[str, LaneStatus]:
    now = timezone.now()
    with db.scanning():
        groups = list(backlog().values("lane", "error").annotate(jobs=Count("*"), oldest=Min("since")))
    states = LaneState.objects.in_bulk()
    found = {}
    for lane in Lane.values:
        own = sorted((group for group in groups if group["lane"] == lane), key=lambda group: -group["jobs"])
        state = states.get(lane, LaneState())
        found[lane] = LaneStatus(
            depth=sum(group["jobs"] for group in own),
            oldest_age_seconds=max(((now - group["oldest"]).total_seconds() for group in own), default=None),
            top_error=next((group["error"] for group in own if group["error"]), None),
            last_heartbeat=state.heartbeat_at,
            paused=state.paused,
        )
    return found
