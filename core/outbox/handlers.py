"""What an app implements to give the outbox a kind of job."""

import math
import random
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple

from core.models import Lane
from core.outbox.queue import Claimed, NewJob


class Call(NamedTuple):
    """Network work for a job. It runs after `start` has committed, with no database connection."""

    job: Claimed
    make: Callable[[], Awaitable[Any]]


class Limits(NamedTuple):
    """What one channel may use. A rate of zero pauses it."""

    calls_per_second: float = math.inf
    in_flight: int = 500


class Handler:
    """Jobs run at least once, so both steps must be safe to repeat.

    Each step gets a batch, in one transaction with the release of its jobs. If it raises, the batch is
    split until the job at fault is alone, and one that keeps raising is parked in a case. One that only
    met a lock is tried again with no fault counted.
    """

    kind: ClassVar[str]
    lane: ClassVar[Lane]
    # A handler of long work makes its own short transactions, gets one job at a time, and postpones it
    # to go on before its lease ends.
    atomic: ClassVar[bool] = True

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        """Do what needs no network, and return the calls that the other jobs need."""
        raise NotImplementedError

    def finish(self, results: Sequence[tuple[Claimed, Any]]) -> None:
        """Store what the calls returned."""
        raise NotImplementedError

    def job_for(self, subject: str) -> NewJob:
        """The job that runs this step for a subject. Replay queues it again."""
        return NewJob(self.lane, self.kind, subject)

    def park(self, subject: str, error: str) -> dict[str, Any]:
        """The job was given up. Note that on its subject, and return fields for its CaseDraft."""
        return {}


HANDLERS: dict[str, Handler] = {}
# Per lane, the function that says what a channel may use.
LIMITS: dict[str, Callable[[str], Limits]] = {}


def register(*handlers: Handler) -> None:
    HANDLERS.update({handler.kind: handler for handler in handlers})


def back_off(tries: int, *, longest: timedelta) -> timedelta:
    """One second, then doubling, with jitter so that jobs that failed together do not return together."""
    seconds = min(2.0 ** min(max(tries - 1, 0), 30), longest.total_seconds())
    return timedelta(seconds=seconds * random.uniform(0.8, 1.0))
