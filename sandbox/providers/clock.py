"""One account's time, and what is scheduled on it."""

import heapq
import itertools
import time
from collections.abc import Callable
from typing import Any

HOUR_SECONDS = 3600
DAY_SECONDS = 24 * HOUR_SECONDS


class Clock:
    """`time.time()` plus an offset, so that a test can move one account or the whole process."""

    def __init__(self) -> None:
        self.offset_seconds = 0.0
        self._timers: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return time.time() + self.offset_seconds

    def after(self, seconds: float, action: Callable[..., object], *args: Any) -> None:
        """Timers cannot be canceled: an action checks whether it still applies."""
        heapq.heappush(self._timers, (self.now() + seconds, next(self._order), action, args))

    def has_due(self) -> bool:
        return bool(self._timers) and self._timers[0][0] <= self.now()

    def run_due(self) -> None:
        while self.has_due():
            _, _, action, args = heapq.heappop(self._timers)
            action(*args)
