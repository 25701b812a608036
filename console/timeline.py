"""Everything that happened to one payment, oldest first, in a fixed number of queries."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Q

from console.access import Can, may
from core.models import AuditEntry, Case
from ledger.models import Journal
from payments.models import Effect, Endpoint, Event, Kind
from payments.rules.dossier import Dossier
from webhooks.models import Receipt


class Item(NamedTuple):
    at: datetime
    kind: str
    row: Any
    # An attempt's number, or an event's effects, each with its endpoint.
    extra: Any = None


def timeline(dossier: Dossier, user: User) -> list[Item]:
    payment, operation_ids = dossier.payment, [each.id for each in dossier.operations]
    attempts = [each.id for each in dossier.operations if each.kind == Kind.AUTHORIZE]
    items = [
        Item(each.created_at, "operation", each, attempts.index(each.attempt_id) + 1)
        for each in dossier.operations
    ]
    # No query is ordered: a sort by id would tempt the planner to walk a primary key.
    receipts = Receipt.objects.filter(~Q(payment_id=""), payment_id=payment.id).defer("body")
    items += [Item(each.received_at, "receipt", each) for each in receipts]
    if may(user, Can.READ_LEDGER):
        journals = Journal.objects.filter(operation_id__in=operation_ids).prefetch_related("entries")
        items += [Item(each.posted_at, "journal", each) for each in journals]

    events = list(Event.objects.filter(payment_id=payment.id).defer("body"))
    effects = list(Effect.objects.filter(event_id__in=[each.id for each in events]))
    endpoints = Endpoint.objects.filter(merchant_id=payment.merchant_id).only("url").in_bulk()
    of_event = defaultdict(list)
    for effect in effects:
        of_event[effect.event_id].append((effect, endpoints.get(effect.target)))
    items += [Item(each.created_at, "event", each, of_event[each.id]) for each in events]

    cases = list(Case.objects.filter(payment_id=payment.id))
    items += [Item(each.opened_at, "case", each) for each in cases]
    subjects = [payment.id, *(item.row.id for item in items), *(each.id for each in effects)]
    items += [Item(each.at, "audit", each) for each in AuditEntry.objects.filter(subject__in=subjects)]
    return sorted(items, key=lambda item: (item.at, str(item.row.id)))
