"""Lets many processes share a recurring task, with no lock held while it runs."""

from datetime import datetime, timedelta

from django.utils import timezone

from console.models import TaskLease

# When a timed task last ran, which takes beat, Redis and an upkeep worker.
UPKEEP = "upkeep"


def get(name: str) -> datetime | None:
    return TaskLease.objects.filter(name=name).values_list("at", flat=True).first()


def put(name: str, at: datetime) -> None:
    TaskLease.objects.bulk_create(
        [TaskLease(name, at)], update_conflicts=True, update_fields=["at"], unique_fields=["name"]
    )


def acquire(name: str, lease: timedelta) -> bool:
    """Whether the task is due, in which case it is the caller's. `put` then says when it is due again."""
    now = timezone.now()
    TaskLease.objects.bulk_create([TaskLease(name, now)], ignore_conflicts=True)
    return bool(TaskLease.objects.filter(name=name, at__lte=now).update(at=now + lease))
