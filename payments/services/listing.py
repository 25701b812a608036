"""Lists payments newest first, by any mix of filters, for the API and the console.

Each filter that can be rare has an index that ends in the id or its time, so a page reads about as many rows
as it shows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo

from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Lower

from core import db
from core.ids import first_id_at
from payments.models import Payment
from payments.models.payment import SECOND_IN_ID, UNDER_WAY, of_order

# Sorts after every id.
_END = "~"
# A payment's id and its `created_at` come from two readings of the clock, which are less than this apart.
_CLOCK_READINGS = timedelta(seconds=1)


@dataclass(frozen=True, kw_only=True)
class PaymentFilter:
    """An empty value filters nothing, except for the accounts."""

    # These also bound the list to the caller's merchants.
    account_ids: Sequence[str]
    # Leave out the links that nobody has used, whose account is only the first on offer.
    only_attempted: bool = False
    status: str = ""
    method: str = ""
    order: str = ""
    customer: str = ""
    email: str = ""
    # Each amount in minor units, with the currencies in which it is meant.
    amounts: Mapping[int, Collection[str]] = field(default_factory=dict)
    since: datetime | None = None
    # The first moment that is left out.
    until: datetime | None = None


def start_of(when: date | datetime, zone: tzinfo) -> datetime:
    return when if isinstance(when, datetime) else datetime.combine(when, time(), zone)


def end_of(when: date | datetime, zone: tzinfo) -> datetime:
    """The first moment after a day, or after a time."""
    if isinstance(when, datetime):
        return when + timedelta(microseconds=1)
    return start_of(when + timedelta(days=1), zone)


# Steps through `payment_by_account`, with one probe for each status and method that an account has used.
_USED = """
WITH RECURSIVE used AS (
    SELECT account, first.* FROM unnest($1::text[]) account, LATERAL (
        SELECT status, method FROM payments_payment WHERE account_id = account ORDER BY status, method LIMIT 1) first
    UNION ALL
    SELECT account, next.* FROM used, LATERAL (
        SELECT status, method FROM payments_payment
        WHERE account_id = account AND (status, method) > (used.status, used.method)
        ORDER BY status, method LIMIT 1) next
)"""
# The newest payments of each, merged. Equalities would let the planner walk the primary key, which for a rare
# status is the whole table. So this reads backwards from one place in the index, and drops what it overshoots.
_NEWEST = f"""{_USED}
SELECT id FROM used, LATERAL (
    SELECT account_id, status, method, id FROM payments_payment
    WHERE (account_id, status, method, left(id, {SECOND_IN_ID}))
            <= (account, used.status, used.method, left($6, {SECOND_IN_ID}))
        AND ((account_id, status, method) <> (account, used.status, used.method) OR id < $6)
    ORDER BY account_id DESC, status DESC, method DESC, left(id, {SECOND_IN_ID}) DESC, id DESC LIMIT $7::int) newest
WHERE $2 IN ('', used.status) AND $3 IN ('', used.method) AND NOT ($4 AND used.method = '')
    AND (account_id, newest.status, newest.method) = (account, used.status, used.method) AND id >= $5
ORDER BY id DESC LIMIT $7::int
"""


def methods_used(account_ids: Sequence[str]) -> list[str]:
    return [
        name for (name,) in db.run(f"{_USED} SELECT DISTINCT method FROM used", list(account_ids)) if name
    ]


def newest(wanted: PaymentFilter, before: str | None, limit: int) -> list[str]:
    """The ids of the newest `limit` payments whose id is below `before`."""
    first = _first_id_from(wanted.since) if wanted.since else ""
    end = min(before or _END, _first_id_from(wanted.until) if wanted.until else _END)
    if not (wanted.order or wanted.email or wanted.customer or wanted.amounts):
        filters = list(wanted.account_ids), wanted.status, wanted.method, wanted.only_attempted
        return [key for (key,) in db.run(_NEWEST, *filters, first, end, limit)]

    rows = _matching(wanted).filter(id__gte=first, id__lt=end).values_list("id", flat=True)
    if wanted.order or wanted.email:
        # These are few, and are sorted here, where no other index can tempt the planner.
        ids = list(rows)
    elif wanted.customer:
        ids = list(rows.order_by("-id")[:limit])
    else:
        ids = list(rows.filter(UNDER_WAY))
        for amount in wanted.amounts:
            ids += rows.filter(~UNDER_WAY, amount=amount).order_by("-id")[:limit]
    # A payment that moved on between two of those statements is in both.
    return sorted(set(ids), reverse=True)[:limit]


def _first_id_from(moment: datetime) -> str:
    """Ids sort by time, so a span of time is a span of ids. Only near its edge must `created_at` be read."""
    early, late = first_id_at("pay", moment - _CLOCK_READINGS), first_id_at("pay", moment + _CLOCK_READINGS)
    near = Payment.objects.filter(id__gte=early, id__lt=late, created_at__gte=moment)
    return near.order_by("id").values_list("id", flat=True).first() or late


def _matching(wanted: PaymentFilter) -> QuerySet[Payment]:
    equal = {name: value for name in ("status", "method", "customer") if (value := getattr(wanted, name))}
    rows = Payment.objects.filter(account_id__in=wanted.account_ids, **equal)
    if wanted.method:
        # With the statuses spelt out, `payment_by_account` can go straight to a rare method.
        rows = rows.filter(status__in=Payment.Status.values)
    if wanted.only_attempted:
        rows = rows.exclude(method="")
    if wanted.order:
        rows = rows.filter(of_order(wanted.order))
    if wanted.email:
        rows = rows.exclude(customer_email="").alias(email=Lower("customer_email"))
        rows = rows.filter(email=Lower(Value(wanted.email)))
    amounts = (Q(amount=amount, currency__in=currencies) for amount, currencies in wanted.amounts.items())
    return rows.filter(Q(*amounts, _connector=Q.OR))
