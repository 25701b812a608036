from celery import shared_task

from reconciliation.importing import fetching
from reconciliation.matching import review


@shared_task
def fetch_activity() -> None:
    fetching.queue_due()


@shared_task
def review_accounts() -> None:
    review.request_all()
