from celery import shared_task
from django.utils import timezone

from webhooks import retention


@shared_task
def erase_bodies() -> None:
    retention.erase_bodies(timezone.now())
