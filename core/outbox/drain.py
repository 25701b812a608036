"""Runs the jobs of one lane: claim a batch, start it, keep its calls in flight, store results in batches."""

import logging
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from core import outbound
from core.outbox import faults, lanes, queue
from core.outbox.handlers import HANDLERS, LIMITS, Call, Handler, Limits
from core.outbox.pacing import Pace
from core.outbox.queue import Claimed

logger = logging.getLogger(__name__)

BATCH = 200
MAX_IN_FLIGHT = 2000
# A quiet lane looks often, so that a lone buyer does not wait. A busy one lets a batch gather,
# since a batch costs about as much as one job.
QUIET_TICK_SECONDS = 0.02
BUSY_TICK_SECONDS = 0.2
# Checkouts rank first. One claim in four passes over them, so they cannot starve a backlog of captures.
BACKLOG_TURN = 4
PROMOTE_SECONDS = 0.25
# Work that is due this soon keeps the drain running.
LINGER = timedelta(seconds=1)


class Disconnected(Exception):
    """The database is away. That is no job's fault."""


class Drain:
    def __init__(self, lane: str) -> None:
        self.lane = lane
        self.saturated = False
        self._paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._answered: deque[tuple[Claimed, Any]] = deque()
        self._in_flight = 0
        self._turn = 0
        self._ready = False
        self._promoted_at = 0.0

    def run(self, keep_going: Callable[[], bool] = lambda: True, *, linger: timedelta = LINGER) -> None:
        """Work until the lane is idle or `keep_going` says no. Calls in flight are always seen through."""
        busy_at = time.monotonic()
        while True:
            began = time.monotonic()
            claiming = wanted = keep_going()
            # Only a turn that claims a full batch goes without a pause.
            self.saturated = False
            try:
                claiming = claiming and lanes.beat(self.lane)
                handled = self._finish_answered() + (self._claim_and_start() if claiming else 0)
            except (Disconnected, DatabaseError):
                # What is in hand is kept for the next turn. What was only claimed returns with its lease.
                logger.exception("lane %s lost the database", self.lane)
                connection.close()
                if not claiming or not self._in_flight:
                    return
                time.sleep(1)
                continue
            if handled or self._in_flight or (claiming and self._ready):
                busy_at = time.monotonic()
            # A paused lane lingers too, or each new job would start another drain.
            elif not wanted or began - busy_at >= linger.total_seconds():
                return
            if not self.saturated and (linger or not handled):
                tick = min(QUIET_TICK_SECONDS * max(handled / 2, 1), BUSY_TICK_SECONDS)
                time.sleep(max(0.0, began + (tick if linger else 0.002) - time.monotonic()))

    def _claim_and_start(self) -> int:
        now = timezone.now()
        if time.monotonic() - self._promoted_at >= PROMOTE_SECONDS:
            queue.promote(self.lane, now)
            self._promoted_at = time.monotonic()
        quotas = self._quotas()
        jobs: list[Claimed] = []
        if quotas:
            self._turn += 1
            if self._turn % BACKLOG_TURN == 0:
                jobs = queue.claim(self.lane, quotas, now, backlog_only=True)
            jobs = jobs or queue.claim(self.lane, quotas, now)
        self.saturated = len(jobs) >= BATCH
        by_kind = defaultdict(list)
        for job in jobs:
            by_kind[job.kind].append(job)
        for kind, batch in by_kind.items():
            calls = self._step(batch, partial(_start, kind))
            if calls and not all(may_send() for may_send in lanes.SEND_GATES):
                # The jobs return with their leases, as if this worker had died.
                break
            for call in calls:
                self._paces[call.job.channel].started()
                self._in_flight += 1
                outbound.submit(call.make, partial(self._on_answer, call.job))
        return len(jobs)

    def _quotas(self) -> dict[str, int]:
        channels = queue.ready_channels(self.lane)
        random.shuffle(channels)
        room = min(BATCH, MAX_IN_FLIGHT - self._in_flight)
        share = max(1, room // max(len(channels), 1))
        quotas = {}
        self._ready = False
        for channel in channels:
            limits = LIMITS[self.lane](channel) if self.lane in LIMITS else Limits()
            self._ready = self._ready or limits.calls_per_second > 0
            ours = limits._replace(calls_per_second=limits.calls_per_second / settings.DRAINS_PER_LANE)
            if quota := min(self._paces[channel].allowance(ours), share, room):
                quotas[channel] = quota
                room -= quota
        return quotas

    def _on_answer(self, job: Claimed, result: Any) -> None:
        self._answered.append((job, result))

    def _finish_answered(self) -> int:
        answered = [self._answered[n] for n in range(min(len(self._answered), BATCH))]
        results = {id(job): result for job, result in answered}
        by_kind = defaultdict(list)
        for job, result in answered:
            if isinstance(result, outbound.Raised):
                faults.record(job, result.error)
            else:
                by_kind[job.kind].append(job)
        for kind, batch in by_kind.items():
            self._step(batch, partial(_finish, HANDLERS[kind], results))
        # Only now are they let go: a lost connection above leaves them here to be stored again.
        for job, _ in answered:
            self._answered.popleft()
            self._in_flight -= 1
            self._paces[job.channel].finished(overloaded=job.overloaded)
        return len(answered)

    def _step(self, jobs: list[Claimed], work: Callable[[list[Claimed]], Sequence[Call]]) -> Sequence[Call]:
        """Run one step for a batch. If it fails, even at the commit, find the job at fault."""
        handler = HANDLERS.get(jobs[0].kind)
        atomic = handler is None or handler.atomic
        if atomic or len(jobs) == 1:
            connection.ensure_connection()
            link = connection.connection
            try:
                with transaction.atomic() if atomic else nullcontext():
                    for job in jobs:
                        job.due, job.error, job.parked = None, "", False
                    calls = work(jobs)
                    calling = {id(call.job) for call in calls}
                    ended = [job for job in jobs if id(job) not in calling]
                    faults.clear(ended)
                    queue.release(ended)
                return calls
            except Exception as error:
                # After a failed commit Django connects again by itself, which would hide the loss.
                if connection.connection is not link or not connection.is_usable():
                    raise Disconnected from error
                if len(jobs) == 1:
                    faults.record(jobs[0], error)
                    return []
        return [call for job in jobs for call in self._step([job], work)]


def _start(kind: str, jobs: list[Claimed]) -> Sequence[Call]:
    # During a rolling upgrade, an unknown kind raises here and is retried until a newer worker takes it.
    return HANDLERS[kind].start(jobs)


def _finish(handler: Handler, results: dict[int, Any], jobs: list[Claimed]) -> Sequence[Call]:
    handler.finish([(job, results[id(job)]) for job in jobs])
    return []
