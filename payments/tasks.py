from celery import shared_task
from django.utils import timezone

from payments.events import retention


@shared_task
def delete_delivery_logs() -> None:
    # It shares a worker with the sealer, so a long history is caught up over several ticks.
    retention.delete_expired_logs(timezone.now(), seconds=3)
