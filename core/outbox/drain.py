"""Runs the jobs of one lane: claim a batch, start it, keep its calls in flight, store results in batches."""

import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection
from django.utils import timezone

from core.db import timeouts
from core.http import outbound
from core.models import Lane
from core.outbox import faults, lanes, queue
from core.outbox.blocked import Blocked, BlockedJobs
from core.outbox.handlers import HANDLERS, LIMITS, Call, Limits
from core.outbox.pacing import QUIET_TICK_SECONDS, Pace, Tempo, share_out
from core.outbox.probing import Prober
from core.outbox.queue import Claimed
from core.outbox.steps import Disconnected, run_step

logger = logging.getLogger(__name__)

BATCH = 200
MAX_IN_FLIGHT = 2000
# A webhook often comes together with the response to the call that caused it. If it is read first, the payment is
# written twice, since only the response has the call's details. So a busy lane leaves each for this many ticks,
# which at the peak is a little longer than the calls lane takes to store a response.
RECEIPT_TICKS = 2
# Webhooks wait anyway, so their lane has longer ticks. A tick must stay shorter than `standby.LEASE`.
RECEIPT_TICK_SECONDS = 0.4
# New payments go first. Every fourth batch skips them, so that captures and refunds are not starved.
BACKLOG_TURN = 4
PROMOTE_SECONDS = 0.25
# Work that is due this soon keeps the drain running.
LINGER = timedelta(seconds=1)
# A drain that must stop keeps trying this long to store an answer whose payment is locked.
STOP_SECONDS = 20
# While one job that has crashed is run alone, the next waits this long at a time.
SUSPECT_WAIT = timedelta(seconds=0.2)


class Drain:
    def __init__(self, lane: str) -> None:
        self.lane = lane
        self.saturated = False
        self._paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._answered: deque[tuple[Claimed, Any]] = deque()
        self._has_answer = threading.Event()
        self._blocked = BlockedJobs()
        self._prober = Prober(lane)
        self._tempo = Tempo(RECEIPT_TICK_SECONDS) if lane == Lane.RECEIPTS else Tempo()
        # The ids of the jobs whose calls are in flight though they have crashed before.
        self._suspects: set[str] = set()
        self._suspects_started = 0
        self._timeouts = timeouts.IMPORT if lane == Lane.IMPORTS else timeouts.JOB
        self._in_flight = 0
        self._turn = 0
        self._ready = False
        self._promoted_at = 0.0

    def run(self, keep_going: Callable[[], bool] = lambda: True, *, linger: timedelta = LINGER) -> None:
        """Work until the lane is idle or `keep_going` says no. Calls in flight are always seen through.

        With no `linger` it lets no batch gather either, and returns as soon as it can.
        """
        busy_at = wanted_at = time.monotonic()
        while True:
            began = time.monotonic()
            with timeouts.limited(self._timeouts):
                claiming = wanted = keep_going()
                wanted_at = began if wanted else wanted_at
                # Only a turn that claims a full batch goes without a pause.
                self.saturated = False
                try:
                    claiming = claiming and lanes.beat(self.lane)
                    if not claiming:
                        self._blocked.hand_back(answers_too=not wanted and began - wanted_at >= STOP_SECONDS)
                    handled = self._finish_answered() + self._blocked.retry(self._retry)
                    handled += self._claim_and_start() if claiming else 0
                except (Disconnected, DatabaseError):
                    # What is in hand is kept for the next turn. What was only claimed returns with its lease.
                    logger.exception("lane %s lost the database", self.lane)
                    connection.close()
                    if not claiming or not (self._in_flight or self._blocked):
                        return
                    time.sleep(1)
                    continue
            if handled or self._in_flight or self._blocked or (claiming and self._ready):
                busy_at = time.monotonic()
            # A paused lane lingers too, or each new job would start another drain.
            elif not wanted or began - busy_at >= linger.total_seconds():
                return
            if linger:
                self._tempo.count(handled)
                if not self.saturated:
                    time.sleep(max(0.0, began + self._tempo.tick - time.monotonic()))
            elif not handled and not self._answered:
                self._has_answer.wait(QUIET_TICK_SECONDS)
                self._has_answer.clear()

    def _claim_and_start(self) -> int:
        now = timezone.now()
        if time.monotonic() - self._promoted_at >= PROMOTE_SECONDS:
            queue.promote(self.lane, now)
            self._promoted_at = time.monotonic()
        self._prober.run()
        jobs = self._claim(now)
        self.saturated = len(jobs) >= BATCH
        for batch in _grouped((job for job in jobs if job.crashes < queue.ALONE_AFTER_CRASHES), by="kind"):
            self._start(batch)
        if suspects := [job for job in jobs if job.crashes >= queue.ALONE_AFTER_CRASHES]:
            self._start_suspects(sorted(suspects, key=lambda job: job.crashes))
        return len(jobs)

    def _start_suspects(self, suspects: list[Claimed]) -> None:
        """One at a time, so that a crash counts against that job only. The others are put back first.

        Usually all are innocent, and lost their leases to an outage. So the more of them this drain has outlived,
        the more it takes at once. A crash ends the drain, and the next one starts with a single job again.
        """
        untried = [job for job in suspects if job.crashes == queue.ALONE_AFTER_CRASHES]
        chosen = [] if self._suspects else untried[: self._suspects_started // 2] or suspects[:1]
        queue.put_back([job for job in suspects if job not in chosen], until=timezone.now() + SUSPECT_WAIT)
        if len(chosen) == 1:
            queue.count_crash_in_advance(chosen[0])
        self._suspects_started += len(chosen)
        for batch in _grouped(chosen, by="kind"):
            self._start(batch)

    def _start(self, jobs: list[Claimed]) -> None:
        calls, blocked = run_step(jobs, _start)
        # Apart by channel, so that one which is paused or slowed holds up no other.
        for batch in blocked:
            self._blocked.add(_grouped(batch, by="channel"), _start, has_answer=False)
        self._send(calls)

    def _send(self, calls: Sequence[Call]) -> None:
        if calls and not all(may_send() for may_send in lanes.SEND_GATES):
            # The jobs return with their leases, as if this worker had died.
            return
        for call in calls:
            if call.job.crashes >= queue.ALONE_AFTER_CRASHES:
                self._suspects.add(call.job.id)
            self._paces[call.job.channel].started()
            self._in_flight += 1
            outbound.submit(call.make, partial(self._on_answer, call.job))

    def _retry(self, waiting: Blocked) -> list[list[Claimed]]:
        channel = waiting.jobs[0].channel
        if not waiting.has_answer and not self._paces[channel].allowance(self._limits(channel)):
            return [waiting.jobs]
        with timeouts.limited(self._timeouts._replace(lock_seconds=timeouts.AT_ONCE_SECONDS)):
            calls, blocked = run_step(waiting.jobs, waiting.work)
        self._send(calls)
        return blocked

    def _limits(self, channel: str) -> Limits:
        """This drain's share."""
        limits = LIMITS[self.lane](channel) if self.lane in LIMITS else Limits()
        return limits._replace(calls_per_second=limits.calls_per_second / settings.DRAINS_PER_LANE)

    def _claim(self, now: datetime) -> list[Claimed]:
        limits = {channel: self._limits(channel) for channel in queue.ready_channels(self.lane, now)}
        self._ready = any(each.calls_per_second > 0 for each in limits.values())
        answered = Counter(job.channel for job, _ in self._answered.copy())
        allowances = {each: self._paces[each].allowance(limits[each], answered[each]) for each in limits}
        room = min(BATCH, MAX_IN_FLIGHT - self._in_flight)
        if not room or not any(allowances.values()):
            return []
        ticks = RECEIPT_TICKS if self.lane == Lane.RECEIPTS and self._tempo.is_busy else 0
        claim = partial(
            queue.claim, self.lane, now=now, least_age=timedelta(seconds=ticks * self._tempo.tick)
        )
        self._turn += 1
        is_backlogs_turn = self._turn % BACKLOG_TURN == 0
        jobs = share_out(room, allowances, partial(claim, backlog_only=True)) if is_backlogs_turn else []
        return jobs or share_out(room, allowances, claim)

    def _on_answer(self, job: Claimed, result: Any) -> None:
        self._answered.append((job, result))
        self._has_answer.set()

    def _finish_answered(self) -> int:
        answered = [self._answered[n] for n in range(min(len(self._answered), BATCH))]
        finish = partial(_finish, {id(job): result for job, result in answered})
        blocked = [
            part
            for batch in _grouped((job for job, _ in answered), by="kind")
            for part in run_step(batch, finish).blocked
        ]
        self._blocked.add(blocked, finish, has_answer=True)
        unstored = {id(job) for part in blocked for job in part}
        # Only now are they let go: a lost connection above leaves them here to be stored again.
        for job, _ in answered:
            self._answered.popleft()
            self._in_flight -= 1
            self._paces[job.channel].finished(overloaded=job.overloaded)
            self._suspects.discard(job.id)
            if id(job) not in unstored:
                self._prober.note_stored(job)
        return len(answered)


def _grouped(jobs: Iterable[Claimed], *, by: str) -> Iterable[list[Claimed]]:
    batches = defaultdict(list)
    for job in jobs:
        batches[getattr(job, by)].append(job)
    return batches.values()


def _start(jobs: list[Claimed]) -> Sequence[Call]:
    if jobs[0].crashes >= faults.MAX_CRASHES:
        [job] = jobs
        faults.park_crashed(job)
        return []
    return HANDLERS[jobs[0].kind].start(jobs)


def _finish(results: dict[int, Any], jobs: list[Claimed]) -> Sequence[Call]:
    answered = [(job, results[id(job)]) for job in jobs]
    for _, result in answered:
        if isinstance(result, outbound.Raised):
            raise result.error
    HANDLERS[jobs[0].kind].finish(answered)
    return []
