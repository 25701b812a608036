"""Erases receipt bodies, which hold personal data, once they are too old to be worth reading again."""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings
from django.db.models import Exists, OuterRef, QuerySet

from core import db
from core.models import Case
from payments.models import Operation
from webhooks.models import Receipt, UnmatchedWebhook

BATCH = 2000


def erase_bodies(now: datetime) -> int:
    """The receipt itself stays, so a late duplicate is still recognised."""
    expired = _erasable().filter(received_at__lt=now - settings.RECEIPT_RETENTION)
    erased = 0
    while batch := list(expired.order_by("received_at").values_list("id", flat=True)[:BATCH]):
        erased += Receipt.objects.filter(id__in=batch).update(body=None)
    return erased


def erase_bodies_of(payment_ids: Sequence[str]) -> None:
    _erasable().exclude(payment_id="").filter(payment_id__in=payment_ids).update(body=None)


def erase_bodies_about(payment_ids: Sequence[str]) -> None:
    """Also the webhooks that were filed without being matched, such as a charge with its billing address.

    Their references have no index, so this reads every receipt since the first of the payments.
    """
    rows = Operation.objects.filter(payment_id__in=payment_ids).values_list(
        "created_at", "provider_reference", "alias"
    )
    if references := {name for _, *names in rows for name in names if name}:
        about = _erasable().filter(
            received_at__gte=min(row[0] for row in rows), object_reference__in=references
        )
        with db.scanning():
            found = list(about.values_list("id", flat=True))
        Receipt.objects.filter(id__in=found).update(body=None)


def _erasable() -> QuerySet[Receipt]:
    open_cases = Case.objects.filter(resolved_at=None)
    return (
        Receipt.objects.filter(body__isnull=False)
        .exclude(status=Receipt.Status.RECEIVED)
        .exclude(Exists(open_cases.filter(subject=OuterRef("id"))))
        .exclude(Exists(UnmatchedWebhook.objects.filter(pk=OuterRef("id"))))
        .exclude(Exists(open_cases.exclude(payment_id="").filter(payment_id=OuterRef("payment_id"))))
    )
