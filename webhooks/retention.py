"""Erases receipt bodies, which hold personal data, once they are too old to be worth reading again."""

from datetime import datetime

from django.conf import settings
from django.db.models import Exists, OuterRef

from core.models import Case
from webhooks.models import Receipt

BATCH = 2000


def erase_bodies(now: datetime) -> int:
    """The receipt itself stays, so a late duplicate is still recognised."""
    open_cases = Case.objects.filter(resolved_at=None)
    expired = (
        Receipt.objects.filter(body__isnull=False, received_at__lt=now - settings.RECEIPT_RETENTION)
        .exclude(status=Receipt.Status.RECEIVED)
        .exclude(Exists(open_cases.filter(subject=OuterRef("id"))))
        .exclude(Exists(open_cases.exclude(payment_id="").filter(payment_id=OuterRef("payment_id"))))
    )
    erased = 0
    while batch := list(expired.order_by("received_at").values_list("id", flat=True)[:BATCH]):
        erased += Receipt.objects.filter(id__in=batch).update(body=None)
    return erased
