"""Ends the back-off of a provider account's jobs once the account answers again.

During a long outage each job waits up to half an hour between tries. So the few that are due soonest are
sent early, as probes. When one of them gets through, all the others become ready, and the account's pace
spreads them out.
"""

import time
from datetime import timedelta

from core import db
from core.db.clock import database_now
from core.models import Lane
from core.outbox.queue import Claimed

# For each account. There are several, since one may be failing for a reason of its own.
PROBES = 10
PROBE_WAIT = timedelta(seconds=20)
# A longer wait is no back-off, but the schedule of something that is already with a person.
LONGEST_BACK_OFF = timedelta(minutes=30)
PROBE_EVERY_SECONDS = 5
# An account that fails every other call must not lose its back-off altogether.
RESUME_EVERY_SECONDS = 10
RESUMED_AT_ONCE = 5000

_BACKING_OFF = "lane = $1 AND error <> '' AND faults = 0 AND due <= $3"
_PROBE = f"""
UPDATE core_job SET due = $2 WHERE id = ANY(ARRAY(
    SELECT id FROM core_job WHERE due > $2 AND id = ANY(ARRAY(
        SELECT nearest.id
        FROM (SELECT DISTINCT channel FROM core_job WHERE lane = $1 AND error <> '') failing,
        LATERAL (SELECT id FROM core_job WHERE {_BACKING_OFF} AND channel = failing.channel
                 ORDER BY due LIMIT $4) nearest))
    FOR UPDATE SKIP LOCKED))
"""
_RESUME = f"""
UPDATE core_job SET due = NULL WHERE id = ANY(ARRAY(
    SELECT id FROM core_job WHERE {_BACKING_OFF} AND due > $2 AND channel = $5 LIMIT $4 FOR UPDATE SKIP LOCKED))
RETURNING 1
"""


def resume(account_id: str) -> int:
    """End the back-off of all an account's calls, as an operator asks. Returns how many were waiting."""
    total = 0
    while resumed := len(_advance(_RESUME, timedelta(0), RESUMED_AT_ONCE, account_id)):
        total += resumed
        if resumed < RESUMED_AT_ONCE:
            break
    return total


def _advance(sql: str, unless_due_within: timedelta, *params: object) -> list[object]:
    now = database_now()
    return db.run(sql, Lane.CALLS.value, now + unless_due_within, now + LONGEST_BACK_OFF, *params)


class Prober:
    """It serves only provider calls. A delivery has a fixed number of tries, which probes would use up."""

    def __init__(self, lane: str) -> None:
        self._enabled = lane == Lane.CALLS
        self._probed_at = float("-inf")
        self._resumed_at: dict[str, float] = {}
        self._answering: set[str] = set()

    def note_stored(self, job: Claimed) -> None:
        """The answer to the job's call has been stored."""
        got_through = job.last_error and not job.error and not job.parked
        rested = time.monotonic() - self._resumed_at.get(job.channel, float("-inf")) >= RESUME_EVERY_SECONDS
        if self._enabled and got_through and rested:
            self._answering.add(job.channel)

    @property
    def is_due(self) -> bool:
        return self._enabled and time.monotonic() - self._probed_at >= PROBE_EVERY_SECONDS

    def run(self) -> None:
        for channel in list(self._answering):
            if len(_advance(_RESUME, PROBE_WAIT, RESUMED_AT_ONCE, channel)) < RESUMED_AT_ONCE:
                self._answering.remove(channel)
                self._resumed_at[channel] = time.monotonic()
        if self.is_due:
            _advance(_PROBE, PROBE_WAIT, PROBES)
            self._probed_at = time.monotonic()
