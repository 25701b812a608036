"""Closing a month: warn, shut the ledger, and then freeze its exports."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction

from core.audit import audit_log
from core.models import Lane, Merchant
from core.outbox.handlers import Call, Handler
from core.outbox.queue import Claimed, enqueue, extend_lease
from ledger import periods, seal
from ledger.models import ClosedMonth
from reconciliation.finance import checklist, exports, outstanding
from reconciliation.finance.months import Month, first_day
from reconciliation.models import Closing

# A workbook cannot be written in steps, and one of ten million rows takes most of this.
FREEZE_LEASE = timedelta(hours=1)


class Unconfirmed(periods.CannotClose):
    def __init__(self, warnings: list[str]) -> None:
        super().__init__(" ".join(warnings))
        self.warnings = warnings


def close(month: Month, *, actor: str, reason: str = "", confirmed: Sequence[str] = ()) -> ClosedMonth:
    """Raises CannotClose, which is Unconfirmed if there is a warning that the person has not `confirmed`."""
    if closed := month.closed():
        return closed
    if blocked := checklist.sentences(checklist.blockers(month)):
        raise periods.CannotClose(" ".join(blocked))
    warnings = outstanding.warnings(month)
    if not set(warnings) <= set(confirmed):
        raise Unconfirmed(warnings)
    # Outside the transaction, which postings wait for.
    seal.seal_month(month.merchant.id, month.first)
    with transaction.atomic():
        closed = periods.close_month(month.merchant, month.first, actor, reason)
        _, is_first = Closing.objects.get_or_create(
            merchant=month.merchant, month=month.first, defaults={"warnings": warnings}
        )
        if is_first and warnings:
            audit_log.record(
                actor=actor,
                action="month.confirm_warnings",
                subject=month.merchant.id,
                merchant_id=month.merchant.id,
                reason=" ".join(warnings),
                month=str(month),
            )
        enqueue([Freeze().job_for(f"{month.merchant.id} {month}")])
    return closed


class Freeze(Handler):
    """Freezes one export at a time, and frees the merchant's lock for imports in between."""

    kind, lane, atomic = "freeze_month", Lane.IMPORTS, False

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        for job in jobs:
            merchant_id, written = job.subject.split()
            month = Month(Merchant.objects.get(id=merchant_id), first_day(written))
            if waiting := exports.unfrozen(month):
                extend_lease(job, FREEZE_LEASE)
                exports.freeze(month, waiting[0])
                enqueue([self.job_for(job.subject)])
        return []
