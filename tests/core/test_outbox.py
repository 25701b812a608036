"""The outbox, with handlers made for the test."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.utils import timezone

from core.db import run
from core.models import Case, Job, Lane
from core.outbox import faults, handlers, lanes, queue
from core.outbox.drain import Drain
from core.outbox.handlers import Handler, Limits
from core.outbox.pacing import Pace, Tempo
from core.outbox.queue import NewJob
from tests.fixtures.world import at_once

LANE = Lane.IMPORTS


class Noting(Handler):
    kind, lane = "note", LANE

    def __init__(self):
        self.poison, self.done = set(), []

    def start(self, jobs):
        subjects = [job.subject for job in jobs]
        transaction.on_commit(lambda: self.done.extend(subjects))
        if self.poison & set(subjects):
            # Refused only at the commit, like an unbalanced journal.
            connection.cursor().execute(
                "CREATE TEMP TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO late VALUES (1), (1)"
            )
        return []


@pytest.fixture
def handler(db, clock, monkeypatch):
    monkeypatch.setitem(handlers.HANDLERS, "note", Noting())
    return handlers.HANDLERS["note"]


def add(*subjects, **options):
    queue.enqueue([NewJob(LANE, "note", subject, **options) for subject in subjects])


def drain():
    Drain(LANE).run(linger=timedelta(0))


def claim(count=1, **options):
    return queue.claim(LANE, {"": count}, timezone.now(), **options)


def test_a_job_exists_only_if_its_transaction_commits(handler):
    with transaction.atomic():
        add("a")
        transaction.set_rollback(True)
    assert not Job.objects.exists()


def test_racing_workers_run_each_job_once(handler, monkeypatch):
    monkeypatch.setattr("core.outbox.drain.BATCH", 7)
    add(*map(str, range(300)))
    at_once(*[drain] * 4)
    assert (sorted(map(int, handler.done)), Job.objects.count()) == (list(range(300)), 0)


def test_a_batch_that_fails_at_commit_loses_only_the_job_at_fault_which_is_parked_and_replayed(
    handler, clock
):
    handler.poison = {"b"}
    add("a", "b", "c")
    drain()
    assert (handler.done, Case.objects.count()) == (["a", "c"], 0)

    for _ in range(faults.MAX_FAULTS):
        clock.shift(timedelta(minutes=1))
        drain()
    case = Case.objects.get()
    assert (case.reason, case.job, case.error.split()[0]) == ("technical_error", "note:b", "IntegrityError")

    faults.replay(case.job)
    drain()
    assert (Case.objects.get().resolved_at, Job.objects.count()) == (None, 0)
    handler.poison = set()
    faults.replay(case.job)
    drain()
    assert handler.done == ["a", "c", "b"] and Case.objects.get().resolved_at


def test_a_worker_whose_lease_ran_out_cannot_release_the_job(handler, clock):
    add("a")
    stale = claim()
    assert claim() == []
    clock.shift(queue.LEASE)
    current = claim()

    queue.release(stale)
    assert Job.objects.get().leased_until
    queue.release(current)
    assert not Job.objects.exists()


def test_a_job_that_is_queued_while_it_runs_runs_again_afterwards(handler):
    add("a")
    running = claim()
    add("a")
    assert claim() == []
    queue.release(running)
    drain()
    assert handler.done == ["a"]


def test_new_checkouts_go_first_and_then_the_nearest_deadline(handler):
    now = timezone.now()
    for name, hours in (("late", 9), ("soon", 1)):
        add(name, rank=queue.by_deadline(now + timedelta(hours=hours)))
    for name, hours in (("old checkout", 1), ("new checkout", 0)):
        add(name, rank=queue.ahead_of_backlog(now - timedelta(hours=hours)))

    assert claim(backlog_only=True)[0].subject == "soon"
    assert [claim()[0].subject for _ in range(3)] == ["new checkout", "old checkout", "late"]


def test_a_paused_lane_or_channel_keeps_its_jobs_and_others_go_on(handler, monkeypatch):
    monkeypatch.setitem(handlers.LIMITS, LANE, lambda channel: Limits(0 if channel == "paused" else 100))
    add("a", channel="paused")
    add("b", channel="open")
    lanes.set_paused(LANE, True, actor="test")
    drain()
    assert handler.done == [] and not lanes.needs_a_drain(LANE)

    lanes.set_paused(LANE, False, actor="test")
    drain()
    assert handler.done == ["b"] and lanes.needs_a_drain(LANE)


def test_busy_channels_share_the_part_of_a_batch_that_quiet_ones_leave(handler, monkeypatch):
    monkeypatch.setattr("core.outbox.drain.BATCH", 40)
    monkeypatch.setitem(handlers.LIMITS, LANE, lambda channel: Limits(in_flight=6 if channel == "c" else 99))
    for channel, count in {"a": 50, "b": 50, "c": 50, **dict.fromkeys("qrstuvwxyz", 1)}.items():
        add(*(f"{channel}{n}" for n in range(count)), channel=channel)
    Drain(LANE)._claim_and_start()
    assert Counter(subject[0] for subject in handler.done) == {
        "a": 12,
        "b": 12,
        "c": 6,
        **Counter("qrstuvwxyz"),
    }


def test_a_call_makes_room_for_the_next_once_it_is_answered_and_before_it_is_stored(handler, monkeypatch):
    may_answer = threading.Event()
    answer = partial(asyncio.to_thread, may_answer.wait, 60)
    monkeypatch.setattr(handler, "start", lambda jobs: [handlers.Call(job, answer) for job in jobs])
    monkeypatch.setitem(handlers.LIMITS, LANE, lambda channel: Limits(in_flight=1))
    add("a", "b")
    worker = Drain(LANE)
    started = [worker._claim_and_start(), worker._claim_and_start()]
    may_answer.set()
    assert worker._has_answer.wait(60)
    assert [*started, worker._claim_and_start()] == [1, 0, 1]


def test_a_claim_writes_to_no_index(handler):
    add(*map(str, range(300)))
    with transaction.atomic():
        counting = "SELECT pg_stat_get_xact_tuples_hot_updated('core_job'::regclass)"
        [(before,)] = run(counting)
        assert (len(claim(300)), run(counting)) == (300, [(before + 300,)])


def test_only_a_busy_lane_lets_responses_go_before_new_webhooks(handler):
    def read(jobs_just_done):
        worker, now = Drain(Lane.RECEIPTS), timezone.now()
        for subject, age in (("old", 2), ("new", 0.01), ("from a fast host", -60)):
            rank = queue.by_deadline(now - timedelta(seconds=age))
            queue.enqueue([NewJob(Lane.RECEIPTS, "note", subject, rank=rank)])
        worker._tempo.count(jobs_just_done)
        queue.release(jobs := worker._claim(now))
        return {job.subject for job in jobs}

    assert read(100) == {"old", "from a fast host"}
    assert read(1) == {"old", "new", "from a fast host"}


def test_the_tick_grows_with_the_rate_of_jobs_and_is_short_again_after_a_rest(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("core.outbox.pacing.time.monotonic", lambda: now[0])
    tempo = Tempo()

    def tick_at(per_second):
        for _ in range(per_second * 5):
            now[0] += 1 / per_second
            tempo.count(1)
        return round(tempo.tick, 2)

    assert [tick_at(rate) for rate in (1, 30, 500, 1)] == [0.02, 0.12, 0.2, 0.02]


def test_a_pace_keeps_to_its_rate_slows_under_refusals_and_recovers(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("core.outbox.pacing.time.monotonic", lambda: now[0])
    pace = Pace()

    def calls_in(seconds, overloaded=False):
        made = 0
        for _ in range(seconds * 10):
            now[0] += 0.1
            for _ in range(pace.allowance(Limits(100))):
                pace.started()
                pace.finished(overloaded=overloaded)
                made += 1
        return made

    assert 990 <= calls_in(10) <= 1025
    calls_in(10, overloaded=True)
    assert 15 <= calls_in(10, overloaded=True) <= 21
    calls_in(6)
    assert 990 <= calls_in(10) <= 1025


def test_status_counts_backlog_and_not_timers(handler, clock):
    drain()
    add("ready")
    add("timer", not_before=timezone.now() + timedelta(days=1))
    clock.shift(timedelta(minutes=1))
    call_command("status", "--json", stdout=(out := StringIO()))

    status = json.loads(out.getvalue())
    lane = status["lanes"][LANE]
    assert (lane["depth"], round(lane["oldest_age_seconds"] / 60), status["open_cases"]) == (1, 1, {})
    assert lane["last_heartbeat"] and status["lanes"]["calls"]["last_heartbeat"] is None


class Killed(BaseException):
    """No handler of exceptions sees it, as none sees the end of its process."""


def test_a_job_that_kills_its_process_is_run_alone_and_then_parked(handler, clock, monkeypatch):
    batches, start = [], handler.start

    def start_or_die(jobs):
        batches.append("".join(job.subject for job in jobs))
        if "b" in batches[-1]:
            raise Killed
        return start(jobs)

    def run_workers_for(seconds):
        for _ in range(seconds // 5):
            with suppress(Killed):
                drain()
            clock.shift(timedelta(seconds=5))

    monkeypatch.setattr(handler, "start", start_or_die)
    add("a", "b", "c")
    run_workers_for(180)

    assert batches[:2] == ["abc", "abc"] and sorted(batches[2:]) == ["a", "b", "b", "c"]
    case = Case.objects.get()
    assert (sorted(handler.done), case.job, Job.objects.count()) == (["a", "c"], "note:b", 0)
    assert "process" in case.error

    batches.clear()
    faults.replay(case.job)
    add("d")
    run_workers_for(60)
    assert (batches, Case.objects.get().resolved_at) == (["d", "b"], None)
    monkeypatch.setattr(handler, "start", start)
    faults.replay(case.job)
    drain()
    assert Case.objects.get().resolved_at


def test_a_job_is_not_parked_for_crashes_in_which_it_never_ran_alone(handler, clock):
    """As when a worker is cut off, again and again, between claiming a batch and starting it."""
    add("a")
    for _ in range(faults.MAX_CRASHES + 1):
        assert claim()
        clock.shift(queue.LEASE)
    drain()
    assert (handler.done, Case.objects.count()) == (["a"], 0)


def test_many_jobs_that_lost_their_leases_together_do_not_all_run_one_by_one(handler, clock, monkeypatch):
    batches, start = [], handler.start
    monkeypatch.setattr(handler, "start", lambda jobs: batches.append(len(jobs)) or start(jobs))
    monkeypatch.setattr("core.outbox.drain.SUSPECT_WAIT", timedelta(0))
    monkeypatch.setattr("core.outbox.drain.PROMOTE_SECONDS", 0)
    add(*map(str, range(100)))
    Job.objects.update(crashes=queue.ALONE_AFTER_CRASHES)
    drain()
    assert (len(handler.done), batches[:4], len(batches) < 20) == (100, [1] * 4, True)


def test_crashes_count_only_in_a_row(handler, clock):
    add("a")
    for _ in range(5):
        claim()
        clock.shift(queue.LEASE)
        [job] = claim()
        job.postpone(timezone.now())
        queue.release([job])
        queue.promote(LANE, timezone.now())
    drain()
    assert (handler.done, Case.objects.count()) == (["a"], 0)
