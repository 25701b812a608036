"""Finds payments among millions. Each statement is written so that only one index can serve it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db import transaction
from django.db.models import Model
from django.http import HttpResponse
from django.shortcuts import redirect

from console.common.access import Can, reach, scoped
from console.common.links import address
from console.common.pages import StaffRequest, page, show
from console.common.paging import PAGE_SIZE, cut
from core import db
from core.ids import ID_PATTERN
from core.models import Case
from ledger.models import Journal
from payments.models import Effect, Event, Operation, Payment
from payments.models.payment import of_order
from webhooks.models import Receipt

# Sorts after every id.
END = "~"
# Of a last four or an address that very many payments share, about the newest this many are found.
MOST_MATCHES = 5000

# Equalities would let the planner walk the primary key, which for a rare status is the whole table. This
# reads backwards from one place in `payment_by_status`, and drops what it overshoots.
_NEWEST = """
SELECT id FROM unnest($1::text[]) merchant, unnest($2::text[]) wanted, LATERAL (
    SELECT merchant_id, status, id FROM payments_payment WHERE (merchant_id, status, id) < (merchant, wanted, $3)
    ORDER BY merchant_id DESC, status DESC, id DESC LIMIT $4::int) newest
WHERE merchant_id = merchant AND status = wanted ORDER BY id DESC LIMIT $4::int
"""


def _sharing(column: str, value: str, present: str) -> str:
    # A range and not an equality, so that the order counts and the index is read from its newest end.
    return f"""(
    SELECT id, merchant_id FROM payments_payment WHERE {column} BETWEEN {value} AND {value} AND {present} <> ''
    ORDER BY {column} DESC LIMIT {MOST_MATCHES})"""


_MATCHING = f"""
{_sharing("card_last4", "$1", "card_last4")}
UNION ALL {_sharing("lower(customer_email)", "lower($1)", "customer_email")}
UNION ALL SELECT payment_id, merchant_id FROM payments_operation
    WHERE provider_reference = $1 AND provider_reference <> ''
UNION ALL SELECT payment_id, merchant_id FROM payments_operation WHERE alias = $1 AND alias <> ''
"""


class Matches(NamedTuple):
    ids: list[str]
    # There may be older ones.
    capped: bool


def newest(merchant_ids: Sequence[str], statuses: Sequence[str], before: str) -> list[str]:
    return [key for (key,) in db.run(_NEWEST, list(merchant_ids), list(statuses), before, PAGE_SIZE + 1)]


def matching(text: str, merchant_ids: list[str] | None) -> Matches:
    """By order, last four, e-mail or provider reference. An order's own payments come first, then the newest."""

    def in_reach(rows: Iterable[tuple[str, str]]) -> list[str]:
        return sorted(
            {key for key, owner in rows if merchant_ids is None or owner in merchant_ids}, reverse=True
        )

    of_the_order = in_reach(Payment.objects.filter(of_order(text)).values_list("id", "merchant_id"))
    with transaction.atomic():
        # The planner expects few matches, and would fetch and sort half a million of a test card's.
        db.run("SELECT set_config('enable_sort', 'off', true)")
        others = db.run(_MATCHING, text)
    return Matches(list(dict.fromkeys(of_the_order + in_reach(others))), len(others) >= MOST_MATCHES)


def load(payment_ids: Sequence[str]) -> list[Payment]:
    """In the order given, with what a list shows."""
    found = Payment.objects.prefetch_related("merchant", "account", "disputes").in_bulk(payment_ids)
    return [found[key] for key in payment_ids]


_MODEL_OF_PREFIX: dict[str, type[Model]] = {
    "pay": Payment,
    "op": Operation,
    "evt": Event,
    "eff": Effect,
    "rcp": Receipt,
    "jrn": Journal,
    "case": Case,
}


@page("search/", needs=Can.VIEW_PAYMENTS)
def search(request: StaffRequest) -> HttpResponse:
    query, after = request.GET.get("q", "").strip(), request.GET.get("after")
    prefix = query.partition("_")[0]
    is_an_id = ID_PATTERN.fullmatch(query) and prefix in _MODEL_OF_PREFIX
    exists = is_an_id and scoped(request.user, _MODEL_OF_PREFIX[prefix]).filter(pk=query).exists()
    if exists and (its_page := address(query, request.user)):
        return redirect(its_page)

    ids, capped = matching(query, reach(request.user))
    receipts = list(scoped(request.user, Receipt).filter(event_id=query).defer("body"))
    if len(ids) == 1 and not (receipts or capped):
        return redirect("admin:payment", ids[0])
    start = ids.index(after) + 1 if after in ids else 0
    return show(
        request,
        "console/payments/search.html",
        title="Search",
        query=query,
        page=cut(load(ids[start : start + PAGE_SIZE + 1])),
        found=len(ids),
        capped=capped,
        receipts=receipts,
    )
