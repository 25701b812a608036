"""Keeps a lane going when no wake-up comes, as while Redis or beat is down.

Each of a worker's processes stands by for one slot, on a thread that asks only PostgreSQL.
"""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta

from django.db import connection

from core import db
from core.db import timeouts
from core.outbox import lanes
from core.outbox.drain import Drain
from core.outbox.slots import Slot

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
# Beat's sweep comes every second, and gets the first chance at a timer or a heartbeat that is due.
SWEEP_GRACE = timedelta(seconds=1)
# After an error, so that an outage of the database does not fill the log.
REST_SECONDS = 2


class Standby(threading.Thread):
    def __init__(self, lane: str, number: int, stopping: Callable[[], bool]) -> None:
        super().__init__(name="standby", daemon=True)
        self._slot, self._stopping = Slot(lane, number, standby=True), stopping
        self._ended = threading.Event()
        self._was_unserved = False

    def run(self) -> None:
        while not self._ended.wait(POLL_SECONDS):
            try:
                with timeouts.limited(timeouts.JOB):
                    self._poll()
            except Exception as error:
                logger.warning("the standby of lane %s failed: %s", self._slot.lane, type(error).__name__)
                connection.close()
                self._ended.wait(REST_SECONDS)

    def finish(self) -> None:
        """Returns once its calls in flight are seen through."""
        self._ended.set()
        self.join()

    def _poll(self) -> None:
        db.drop_closed_connection()
        slot = self._slot
        unserved = self._wanted() and slot.is_needed() and lanes.needs_a_worker(slot.lane, SWEEP_GRACE)
        # Twice in a row, since the first time a wake-up may be on its way.
        overdue, self._was_unserved = unserved and self._was_unserved, unserved
        if overdue and slot.take():
            self._was_unserved = False
            try:
                Drain(slot.lane).run(lambda: self._wanted() and slot.keep())
            finally:
                slot.release()

    def _wanted(self) -> bool:
        return not (self._ended.is_set() or self._stopping())
