"""Finds the work that no wake-up announces: a timer that is due, or any job while Redis is down.

A worker stands by for each of its slots, on a thread that needs only PostgreSQL. It first asks for a drain, and
if none comes it drains the lane itself.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError, connection

from core import db
from core.db import timeouts
from core.models import Lane
from core.outbox import lanes, queue
from core.outbox.drain import Drain
from core.outbox.probing import Prober
from core.outbox.wake import wake

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
# How long a wake-up has to start a drain, before the standby does the work itself.
SECOND_LOOK_SECONDS = 0.1
# After an error, so that an outage of the database does not fill the log.
REST_SECONDS = 2

# How long a dead or frozen drain keeps the next one from starting. A drain that was only slow takes its slot back.
LEASE = timedelta(seconds=0.6)
RENEW_SECONDS = 0.15

# A drain that was woken has a process to itself, so it takes the slot from a standby, which shares one.
_HOLD = """
INSERT INTO core_drainslot AS slot (id, lane, holder, standby, until) VALUES ($1, $2, $3, $4, now() + $5)
ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, standby = excluded.standby, until = excluded.until
WHERE slot.holder = excluded.holder OR slot.until <= now() OR slot.standby AND NOT excluded.standby
RETURNING 1
"""
_SECONDS_LEFT = """
SELECT date_part('epoch', max(until) - now()) FROM core_drainslot
WHERE lane = $1 AND until > now() AND (id = $2 OR NOT standby)
"""


class Slot:
    """A lane has CUADRE_DRAINS_PER_LANE slots across all hosts, and a drain runs only while it holds one.

    That keeps a lane from filling a worker, and the drains together inside each account's rate limit. Nothing
    else depends on it: two drains that overlap still claim different jobs.
    """

    def __init__(self, lane: str, number: int, *, standby: bool = False) -> None:
        self.lane, self._id, self._standby = lane, f"{lane}:{number}", standby
        self._holder = secrets.token_hex(8)
        # The slot is renewed between steps, and an import's are long.
        self._lease = queue.LEASE if lane == Lane.IMPORTS else LEASE
        self._held, self._asked_at = False, 0.0

    def seconds_served(self) -> float:
        """How much longer it is held, or a drain that was woken serves the lane. Zero if neither is so."""
        [(seconds,)] = db.run(_SECONDS_LEFT, self.lane, self._id)
        return seconds or 0.0

    def take(self) -> bool:
        self._asked_at = time.monotonic()
        self._held = bool(db.run(_HOLD, self._id, self.lane, self._holder, self._standby, self._lease))
        return self._held

    def keep(self) -> bool:
        """Renew it, and say whether it is still ours. The drain notices a lost database itself."""
        if self._held and time.monotonic() - self._asked_at >= RENEW_SECONDS:
            with suppress(DatabaseError):
                self.take()
        return self._held

    def release(self) -> None:
        with suppress(DatabaseError):
            db.run("DELETE FROM core_drainslot WHERE id = $1 AND holder = $2", self._id, self._holder)


class Standby(threading.Thread):
    def __init__(
        self, lane: str, number: int, stopping: Callable[[], bool], drain: type[Drain] = Drain
    ) -> None:
        super().__init__(name="standby", daemon=True)
        self._slot, self._stopping, self._drain = Slot(lane, number, standby=True), stopping, drain
        self._prober = Prober(lane)
        self._ended = threading.Event()
        self._was_unserved = False

    def run(self) -> None:
        pause = POLL_SECONDS
        while not self._ended.wait(pause):
            try:
                with timeouts.limited(timeouts.JOB):
                    pause = self._poll()
            except Exception as error:
                logger.warning("the standby of lane %s failed: %s", self._slot.lane, type(error).__name__)
                connection.close()
                pause = REST_SECONDS

    def finish(self) -> None:
        """Returns once its calls in flight are seen through."""
        self._ended.set()
        self.join()

    def _poll(self) -> float:
        """Drain the lane if nobody else does. Returns the seconds until the next look."""
        db.drop_closed_connection()
        slot = self._slot
        served = slot.seconds_served()
        watching = self._wanted() and not served
        # While all of a lane's jobs are backing off, no drain runs that could choose the probes.
        if watching and self._prober.is_due and lanes.beat(slot.lane):
            self._prober.run()
        unserved = watching and lanes.needs_a_drain(slot.lane)
        overdue, self._was_unserved = unserved and self._was_unserved, unserved
        if unserved and not overdue:
            wake(slot.lane)
        if overdue and slot.take():
            self._was_unserved = False
            try:
                self._drain(slot.lane).run(lambda: self._wanted() and slot.keep())
            finally:
                slot.release()
        # While another drain serves the lane, the next look comes no later than the end of its lease.
        return SECOND_LOOK_SECONDS if self._was_unserved else min(served or POLL_SECONDS, POLL_SECONDS)

    def _wanted(self) -> bool:
        return not (self._ended.is_set() or self._stopping())
