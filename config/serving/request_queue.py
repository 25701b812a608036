"""Requests waiting for a thread. Callers take turns, so a flood from one delays only its own."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

# A busy line starts a batch this often, since a commit costs about as much as two requests.
GATHER_SECONDS = 0.02
# Callers that each wait for their last answer send nothing more meanwhile, and gathering only slows them.
FUTILE_TRIES = 3
REST_SECONDS = 1.0


class RequestQueue(Generic[T]):
    def __init__(self, *, per_caller: int, batch: int = 1) -> None:
        self._per_caller, self._batch = per_caller, batch
        self._waiting: OrderedDict[Hashable, deque[T]] = OrderedDict()
        self._length = 0
        self._arrived = threading.Condition(threading.Lock())
        self._taking = threading.Lock()
        self._taken_at = self._resting_until = 0.0
        self._futile = 0

    def join(self, caller: Hashable, item: T) -> bool:
        """Says no to a caller who has its fill waiting already."""
        with self._arrived:
            own = self._waiting.setdefault(caller, deque())
            if len(own) >= self._per_caller:
                return False
            own.append(item)
            self._length += 1
            self._arrived.notify()
        return True

    def take(self) -> list[T]:
        """Wait for the next batch: one from each caller, round and round."""
        with self._taking:
            with self._arrived:
                self._arrived.wait_for(lambda: self._length)
            self._gather()
            with self._arrived:
                return [self._next() for _ in range(min(self._length, self._batch))]

    def _next(self) -> T:
        caller, own = self._waiting.popitem(last=False)
        if len(own) > 1:
            self._waiting[caller] = own
        self._length -= 1
        return own.popleft()

    def _gather(self) -> None:
        """The first request after a quiet moment does not wait."""
        now = time.monotonic()
        left = self._taken_at + GATHER_SECONDS - now
        if left > 0 and now >= self._resting_until and self._length < self._batch:
            time.sleep(left / 2)
            halfway = self._length
            if halfway < self._batch:
                time.sleep(left / 2)
                self._futile = 0 if self._length > halfway else self._futile + 1
            if self._futile == FUTILE_TRIES:
                self._futile, self._resting_until = 0, now + REST_SECONDS
        self._taken_at = time.monotonic()
