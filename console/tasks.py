from celery import shared_task

from console.maintenance import erasure
from console.monitoring import alerts, conditions, payment_counts
from console.operations.cases import staff_mail
from console.operations.dashboard import daily_counts, fee_counts


@shared_task
def count_days() -> None:
    # It shares a worker with the sealer, so a long history is caught up over several ticks.
    daily_counts.catch_up(seconds=2)
    fee_counts.catch_up(seconds=1)


@shared_task
def watch() -> None:
    conditions.note_upkeep()
    alerts.watch()


@shared_task
def count_payments() -> None:
    payment_counts.take()


@shared_task
def erase_personal_data() -> None:
    erasure.erase_due(seconds=5)


@shared_task
def queue_summaries() -> None:
    staff_mail.queue_summaries()
