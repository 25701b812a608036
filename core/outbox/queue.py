"""The SQL of the outbox table.

Callers give times by their own host's clock, and a job's wait and lease are stored by the database's, so hosts
need not agree.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import orjson
from django.db import transaction
from django.utils import timezone

from core import db
from core.db.clock import at_database, database_now
from core.outbox.wake import wake

# Longer than any call may take (core/http/outbound.py), so a job is claimed twice only after a real failure.
LEASE = timedelta(seconds=30)
# A lease that ran out counts as a crash, which may be any worker's bad luck. After this many in a row the job is run
# alone, and from then on only those runs count.
ALONE_AFTER_CRASHES = 2


class NewJob(NamedTuple):
    lane: str
    kind: str
    subject: str
    channel: str = ""
    # Lowest first. The default, the time of queueing, is first in, first out.
    rank: int | None = None
    not_before: datetime | None = None


def job_id(kind: str, subject: str) -> str:
    return f"{kind}:{subject}"


def by_deadline(deadline: datetime) -> int:
    return int(deadline.timestamp() * 1_000_000)


def ahead_of_backlog(now: datetime) -> int:
    """The rank of work that a buyer is watching: before all other work, and the newest first."""
    return -by_deadline(now)


@dataclass(slots=True)
class Claimed:
    """A job that this worker holds. It is done when its handler returns, unless the handler postpones it."""

    id: str
    kind: str
    subject: str
    channel: str
    claims: int
    faults: int
    crashes: int = 0
    # Why its last try failed, and since when it has been trying.
    last_error: str = ""
    since: datetime = field(default_factory=timezone.now)
    due: datetime | None = None
    error: str = ""
    overloaded: bool = False
    parked: bool = False

    def postpone(self, until: datetime, *, error: str = "", overloaded: bool = False) -> None:
        """With an `error` the job counts as backlog meanwhile. `overloaded` slows its whole channel."""
        self.due, self.error, self.overloaded = until, error, overloaded


_INSERT = """
INSERT INTO core_job AS job (id, lane, channel, rank, due, since)
SELECT id, lane, channel, rank, due, since FROM json_populate_recordset(NULL::core_job, {rows})
"""
# A job that is queued again while it runs is not started twice: it is marked to run once more afterwards.
_ENQUEUE = f"""{_INSERT}
ON CONFLICT (id) DO UPDATE SET
    again = job.leased_until IS NOT NULL,
    due = CASE WHEN job.due IS NOT NULL AND excluded.due IS NOT NULL THEN least(job.due, excluded.due) END,
    since = CASE WHEN job.due IS NOT NULL AND job.error = '' THEN excluded.since ELSE job.since END
"""


def _due(moment: datetime | None) -> datetime | None:
    return moment and at_database(moment)


def _queuing(jobs: Iterable[NewJob], sql: str) -> db.Write:
    now = timezone.now()
    rows = {
        job_id(job.kind, job.subject): {
            "id": job_id(job.kind, job.subject),
            "lane": job.lane,
            "channel": job.channel,
            "rank": by_deadline(job.not_before or now) if job.rank is None else job.rank,
            "due": _due(job.not_before),
            "since": now,
        }
        for job in jobs
    }
    return db.Write(sql, [rows[key] for key in sorted(rows)])


def enqueue(
    jobs: Sequence[NewJob],
    *along_with: db.Write,
    first: Sequence[NewJob] = (),
    reading: Sequence[db.Write] = (),
) -> list[Any]:
    """Queue jobs, and wake their lanes after the commit. Other writes, and one SELECT, can share the statement.

    The subjects of the `first` jobs are made by those writes, so none of these jobs can be queued already.
    """
    rows = db.write(*along_with, _queuing(jobs, _ENQUEUE), _queuing(first, _INSERT), *reading)
    for lane in {job.lane for job in (*jobs, *first) if job.not_before is None}:
        transaction.on_commit(partial(wake, lane))
    return rows


def withdraw(ids: Sequence[str]) -> None:
    """Drop waiting jobs whose work was done another way. One that is running finds that out itself."""
    if ids:
        db.run(
            "DELETE FROM core_job WHERE id = ANY(ARRAY("
            "SELECT id FROM core_job WHERE id = ANY($1) AND leased_until IS NULL FOR UPDATE SKIP LOCKED))",
            list(ids),
        )


_PROMOTE = """
UPDATE core_job SET since = CASE WHEN error <> '' THEN since ELSE due END, due = NULL
WHERE id = ANY(ARRAY(
    SELECT id FROM core_job WHERE lane = $1 AND due <= $2 ORDER BY due LIMIT 5000 FOR UPDATE SKIP LOCKED))
"""


def promote(lane: str, now: datetime) -> None:
    """Make ready the jobs whose wait is over."""
    db.run(_PROMOTE, lane, at_database(now))


# Running jobs stay in the index of ready ones, so a job whose worker has died is found there once its lease ends.
_READY = "lane = $1 AND due IS NULL AND (leased_until > $2) IS NOT TRUE"
# One index probe per channel, however many jobs wait in each.
_READY_CHANNELS = f"""
WITH RECURSIVE found(channel) AS (
    (SELECT channel FROM core_job WHERE {_READY} ORDER BY channel LIMIT 1)
    UNION ALL
    SELECT (SELECT channel FROM core_job WHERE {_READY} AND channel > found.channel ORDER BY channel LIMIT 1)
    FROM found WHERE found.channel IS NOT NULL)
SELECT channel FROM found WHERE channel IS NOT NULL
"""


def ready_channels(lane: str, now: datetime) -> list[str]:
    return [channel for (channel,) in db.run(_READY_CHANNELS, lane, at_database(now))]


_CLAIM = f"""
UPDATE core_job SET
    leased_until = $2::timestamptz + $3::interval, again = false, claims = claims + 1,
    crashes = crashes + (leased_until IS NOT NULL AND crashes < {ALONE_AFTER_CRASHES})::int
WHERE id = ANY(ARRAY(
    SELECT job.id FROM json_each_text($4::json) quota, LATERAL (
        SELECT id FROM core_job
        WHERE {_READY} AND channel = quota.key AND rank >= $5::bigint AND rank NOT BETWEEN $6::bigint AND $7::bigint
        ORDER BY rank LIMIT quota.value::int FOR UPDATE SKIP LOCKED) job))
RETURNING id, channel, claims, faults, crashes, error, since
"""


def claim(
    lane: str,
    quotas: Mapping[str, int],
    now: datetime,
    *,
    backlog_only: bool = False,
    least_age: timedelta = timedelta(0),
) -> list[Claimed]:
    """Lease up to a quota of ready jobs per channel.

    It commits by itself: a transaction that held jobs while it locked payments could deadlock with
    a command, which takes them in the other order.

    `least_age` leaves the jobs that were queued within that time. A job from a host whose clock is ahead is not left.
    """
    floor = 0 if backlog_only else -(2**62)
    too_new = by_deadline(now - least_age) + 1, by_deadline(now)
    rows = db.run(_CLAIM, lane, at_database(now), LEASE, orjson.dumps(quotas).decode(), floor, *too_new)
    jobs = []
    for key, *columns in sorted(rows):
        kind, subject = key.split(":", 1)
        jobs.append(Claimed(key, kind, subject, *columns))
    return jobs


# `claims` must still be ours: otherwise the lease ran out, and the job is another worker's now.
_DELETE = """
DELETE FROM core_job
WHERE id = ANY(ARRAY(SELECT jsonb_object_keys($1::jsonb))) AND claims = ($1::jsonb ->> id)::int AND NOT again
RETURNING id
"""
_POSTPONE = """
UPDATE core_job job SET
    due = CASE WHEN NOT job.again THEN given.due END,
    leased_until = NULL, again = false, crashes = 0, faults = given.faults, error = given.error
FROM json_populate_recordset(NULL::core_job, $2::json) given
WHERE job.id = ANY($1) AND job.id = given.id AND job.claims = given.claims
"""


def release(jobs: Sequence[Claimed], *, faults: int = 0) -> None:
    """Delete the jobs that are done, and put back those that were postponed or queued again."""
    deleted = set()
    if done := {job.id: job.claims for job in jobs if job.due is None}:
        deleted = {key for (key,) in db.run(_DELETE, orjson.dumps(done).decode())}
    rest: list[dict[str, Any]] = [
        {"id": job.id, "claims": job.claims, "due": _due(job.due), "faults": faults, "error": job.error}
        for job in jobs
        if job.id not in deleted
    ]
    if rest:
        db.run(_POSTPONE, [row["id"] for row in rest], orjson.dumps(rest).decode())


# A row that is locked is left as it is, and comes back with its lease.
_STILL_OURS = """
id = ANY(ARRAY(
    SELECT id FROM core_job WHERE id = ANY($1) AND claims = ($2::jsonb ->> id)::int FOR UPDATE SKIP LOCKED))
"""


def renew(jobs: Sequence[Claimed], *, error: str) -> None:
    """Keep jobs for another lease, and show why they are not done."""
    _update(jobs, "leased_until = greatest(leased_until, $3), error = $4", database_now() + LEASE, error)


def extend_lease(job: Claimed, lease: timedelta) -> None:
    """For a step that may take longer than the usual lease."""
    sql = "UPDATE core_job SET leased_until = $3 WHERE id = $1 AND claims = $2"
    db.run(sql, job.id, job.claims, database_now() + lease)


def put_back(jobs: Sequence[Claimed], *, until: datetime | None = None) -> None:
    """Give up jobs with no result, and leave their counts of faults and crashes as they are."""
    _update(jobs, "due = $3, leased_until = NULL", _due(until))


def count_crash_in_advance(job: Claimed) -> None:
    """For a job that is about to run alone. If it comes to an end, its release clears the count."""
    _update([job], "crashes = crashes + 1")


def _update(jobs: Sequence[Claimed], changes: str, *params: Any) -> None:
    if claims := {job.id: job.claims for job in jobs}:
        sql = f"UPDATE core_job SET {changes} WHERE {_STILL_OURS}"
        db.run(sql, list(claims), orjson.dumps(claims).decode(), *params)


def taken_over(jobs: Sequence[Claimed]) -> set[str]:
    """The ids of those that have since been claimed again, or finished."""
    if not jobs:
        return set()
    claims = dict(db.run("SELECT id, claims FROM core_job WHERE id = ANY($1)", [job.id for job in jobs]))
    return {job.id for job in jobs if claims.get(job.id) != job.claims}


def has_work(lane: str, now: datetime) -> bool:
    [(found,)] = db.run(
        f"SELECT EXISTS (SELECT FROM core_job WHERE {_READY})"
        " OR EXISTS (SELECT FROM core_job WHERE lane = $1 AND due <= $2)",
        lane,
        at_database(now),
    )
    return bool(found)
