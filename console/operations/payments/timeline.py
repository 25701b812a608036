"""Everything that happened to one payment, oldest first, in a fixed number of queries."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Q

from console.common.access import Can, may
from core.models import AuditEntry, Case
from payments.models import Effect, Endpoint, Event, EventType, Kind
from payments.rules.aggregate import PaymentAggregate
from payments.services.queries import journals_of
from webhooks.models import Receipt

_CAUSE_BEFORE_EFFECT = ("receipt", "operation", "journal", "event", "case", "audit")


class TimelineItem(NamedTuple):
    at: datetime
    kind: str
    row: Any
    # An attempt's number, or an event's effects, each with its endpoint.
    extra: Any = None


def timeline(aggregate: PaymentAggregate, user: User) -> list[TimelineItem]:
    payment = aggregate.payment
    attempts = [each.id for each in aggregate.operations if each.kind == Kind.AUTHORIZE]
    items = [
        TimelineItem(each.created_at, "operation", each, attempts.index(each.attempt_id) + 1)
        for each in aggregate.operations
    ]
    # No query is ordered: a sort by id would tempt the planner to walk a primary key.
    receipts = Receipt.objects.filter(~Q(payment_id=""), payment_id=payment.id).defer("body")
    items += [TimelineItem(each.received_at, "receipt", each) for each in receipts]
    if may(user, Can.READ_LEDGER):
        journals = journals_of(payment.id).prefetch_related("entries")
        items += [TimelineItem(each.posted_at, "journal", each) for each in journals]

    events = list(Event.objects.filter(payment_id=payment.id).defer("body"))
    effects = list(Effect.objects.filter(event_id__in=[each.id for each in events]))
    endpoints = Endpoint.objects.filter(merchant_id=payment.merchant_id).only("url").in_bulk()
    of_event = defaultdict(list)
    for effect in effects:
        of_event[effect.event_id].append((effect, endpoints.get(effect.target)))
    items += [TimelineItem(each.created_at, "event", each, of_event[each.id]) for each in events]

    cases = list(Case.objects.filter(payment_id=payment.id))
    items += [TimelineItem(each.opened_at, "case", each) for each in cases]
    subjects = [payment.id, *(item.row.id for item in items), *(each.id for each in effects)]
    items += [
        TimelineItem(each.at, "audit", each) for each in AuditEntry.objects.filter(subject__in=subjects)
    ]

    def place(item: TimelineItem) -> tuple[datetime, int, str]:
        # A journal is dated by the database's clock, so it is placed by the moment its operation succeeded.
        of_operation = item.kind == "journal" and item.row.operation_id
        booked_at = aggregate.get(item.row.operation_id).resolved_at if of_operation else None
        return booked_at or item.at, _CAUSE_BEFORE_EFFECT.index(item.kind), str(item.row.id)

    return sorted(items, key=place)


def undelivered_capture(items: list[TimelineItem]) -> Event | None:
    """The signal to ship, if an endpoint is still owed it."""
    for item in items:
        if item.kind == "event" and item.row.type == EventType.CAPTURED:
            owed = (Effect.Status.PENDING, Effect.Status.FAILED)
            if any(
                endpoint and effect.status in owed and not effect.done_at for effect, endpoint in item.extra
            ):
                return item.row
    return None
