"""Lets many processes share a recurring task, with no lock held while it runs."""

from datetime import datetime, timedelta

from django.utils import timezone

from console.models import Mark

# When a timed task last ran, which takes beat, Redis and an upkeep worker.
UPKEEP = "upkeep"


def get(name: str) -> datetime | None:
    return Mark.objects.filter(name=name).values_list("at", flat=True).first()


def put(name: str, at: datetime) -> None:
    Mark.objects.bulk_create(
        [Mark(name, at)], update_conflicts=True, update_fields=["at"], unique_fields=["name"]
    )


def take_turn(name: str, lease: timedelta) -> bool:
    """Whether the task is due, in which case it is the caller's. `put` then says when it is due again."""
    now = timezone.now()
    Mark.objects.bulk_create([Mark(name, now)], ignore_conflicts=True)
    return bool(Mark.objects.filter(name=name, at__lte=now).update(at=now + lease))
