from celery import shared_task

from console import erasure, tallies
from console.monitoring import alerts, census, conditions


@shared_task
def tally() -> None:
    # It shares a worker with the sweep and the sealer, so a long history is caught up over several ticks.
    tallies.catch_up(seconds=2)


@shared_task
def watch() -> None:
    conditions.note_upkeep()
    alerts.watch()


@shared_task
def count_payments() -> None:
    census.take()


@shared_task
def erase_personal_data() -> None:
    erasure.erase_due(seconds=5)
