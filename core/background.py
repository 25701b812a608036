"""Chores that a process repeats on a thread of its own, so that no request or call waits for them."""

import logging
import os
import threading
import time
from collections.abc import Callable
from multiprocessing.util import Finalize

from django.conf import settings
from django.db import connections

logger = logging.getLogger(__name__)


class Chore:
    def __init__(
        self,
        work: Callable[[], object],
        seconds: float,
        *,
        at_exit: bool = False,
        stays_connected: bool = False,
    ) -> None:
        """`stays_connected` is for one so frequent that connecting would cost more than its work."""
        self.started, self._stays_connected = False, stays_connected
        self._work, self._seconds, self._at_exit = work, seconds, at_exit
        self._starting = threading.Lock()
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        self.started, self._starting = False, threading.Lock()

    def start(self, *, after: float = 0) -> None:
        """Once in each process, however often it is called."""
        if settings.BACKGROUND_CHORES and self._starting.acquire(blocking=False):
            threading.Thread(target=self._repeat, args=[after], name=self._work.__name__, daemon=True).start()
            if self._at_exit:
                # Unlike atexit, this also runs in the web server's workers.
                Finalize(None, self.run, exitpriority=0)
        self.started = True

    def _repeat(self, after: float) -> None:
        time.sleep(after)
        while True:
            time.sleep(self._seconds)
            self.run()

    def run(self) -> None:
        try:
            self._work()
        except Exception:
            logger.warning("the chore %s failed", self._work.__name__, exc_info=True)
        else:
            if self._stays_connected:
                return
        # So that the next run never starts on a broken connection.
        connections.close_all()
