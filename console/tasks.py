from celery import shared_task

from console import tallies


@shared_task
def tally() -> None:
    # It shares a worker with the sweep and the sealer, so a long history is caught up over several ticks.
    tallies.catch_up(seconds=2)
