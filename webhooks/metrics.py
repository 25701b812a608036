"""What webhooks add to the metrics and to the log."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from core.monitoring import logs, metrics
from payments.accounts import Gateway
from webhooks.models import Receipt


def arrived(gateway: Gateway, outcome: str, count: int = 1) -> None:
    if count:
        metrics.WEBHOOKS.add(gateway.adapter.name, gateway.account.id, outcome, count=count)


def reading(receipts: Sequence[Receipt]) -> None:
    """Call it before they are marked. They are noted at the commit, as they then stand."""
    unread = [receipt for receipt in receipts if receipt.read_at is None]

    def note() -> None:
        now = timezone.now()
        for receipt in unread:
            metrics.WEBHOOK_LAG_SECONDS.observe((now - receipt.received_at).total_seconds())
        for receipt in receipts:
            logs.note("receipt", payment=receipt.payment_id, receipt=receipt.id, status=receipt.status)

    transaction.on_commit(note)
