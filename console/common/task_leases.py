"""Lets many processes share a recurring task, with no lock held while it runs."""

from datetime import datetime, timedelta

from console.models import TaskLease
from core.db.clock import database_now

# The timed tasks, as `--lane` names them. Its row says when one last ran, which takes beat, Redis and a worker.
UPKEEP = "upkeep"
# Followed by a host's name: when that host last found its clock wrong.
WRONG_CLOCK = "wrong_clock:"


def get(name: str) -> datetime | None:
    return TaskLease.objects.filter(name=name).values_list("at", flat=True).first()


def put(name: str, at: datetime) -> None:
    TaskLease.objects.bulk_create(
        [TaskLease(name, at)], update_conflicts=True, update_fields=["at"], unique_fields=["name"]
    )


def acquire(name: str, lease: timedelta) -> bool:
    """Whether the task is due, in which case it is the caller's. `release` then says when it is due again."""
    now = database_now()
    TaskLease.objects.bulk_create([TaskLease(name, now)], ignore_conflicts=True)
    return bool(TaskLease.objects.filter(name=name, at__lte=now).update(at=now + lease))


def release(name: str, due_in: timedelta) -> None:
    put(name, database_now() + due_in)
