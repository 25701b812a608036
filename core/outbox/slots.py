"""A lane has CUADRE_DRAINS_PER_LANE slots across all hosts, and a drain runs only while it holds one.

That keeps a lane from filling a worker, and the drains together inside each account's rate limit. Nothing
else depends on it: two drains that overlap still claim different jobs.
"""

import secrets
import time
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError

from core import db
from core.models import Lane
from core.outbox import queue

# How long a dead or frozen drain keeps the next one from starting.
LEASE = timedelta(seconds=2)
RENEW_SECONDS = 0.5

# A drain that was woken has a process to itself, so it takes the slot from a standby, which shares one.
_HOLD = """
INSERT INTO core_drainslot AS slot (id, lane, holder, standby, until) VALUES ($1, $2, $3, $4, now() + $5)
ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, standby = excluded.standby, until = excluded.until
WHERE slot.holder = excluded.holder OR slot.until <= now() OR slot.standby AND NOT excluded.standby
RETURNING 1
"""


class Slot:
    def __init__(self, lane: str, number: int, *, standby: bool = False) -> None:
        self.lane, self._id, self._standby = lane, f"{lane}:{number}", standby
        self._holder = secrets.token_hex(8)
        # The slot is renewed between steps, and an import's are long.
        self._lease = queue.LEASE if lane == Lane.IMPORTS else LEASE
        self._held, self._asked_at = False, 0.0

    def is_needed(self) -> bool:
        """Whether it is free, and no drain that was woken serves the lane."""
        taken = "SELECT 1 FROM core_drainslot WHERE lane = $1 AND until > now() AND (id = $2 OR NOT standby)"
        return not db.run(taken, self.lane, self._id)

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
