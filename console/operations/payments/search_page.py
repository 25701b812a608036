"""The one search box."""

from django.db.models import Model
from django.http import HttpResponse
from django.shortcuts import redirect

from console.common.access import Can, reach, scoped
from console.common.links import address
from console.common.pages import StaffRequest, page, show
from console.common.paging import PAGE_SIZE, cut
from console.operations.payments import payment_search
from core.ids import ID_PATTERN
from core.models import Case
from ledger.models import Journal
from payments.models import Effect, Event, Operation, Payment
from webhooks.models import Receipt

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

    ids, capped = payment_search.matching(query, reach(request.user))
    receipts = list(scoped(request.user, Receipt).filter(event_id=query).defer("body"))
    if len(ids) == 1 and not (receipts or capped):
        return redirect("admin:payment", ids[0])
    start = ids.index(after) + 1 if after in ids else 0
    return show(
        request,
        "console/payments/search.html",
        title="Search",
        query=query,
        page=cut(payment_search.load(ids[start : start + PAGE_SIZE + 1])),
        found=len(ids),
        capped=capped,
        receipts=receipts,
    )
