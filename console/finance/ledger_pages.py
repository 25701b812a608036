"""The books, read-only: balances, holds and journals."""

from itertools import groupby

from django import forms
from django.db.models import Q
from django.http import HttpResponse
from django.urls import reverse

from console.common.access import Can, find
from console.common.forms import Filters
from console.common.pages import Menu, StaffRequest, page, show
from console.common.paging import PAGE_SIZE, cut, paged
from ledger.models import Hold, Journal
from payments.services.queries import list_balances


class BalanceFilters(Filters):
    one_merchant = True
    as_of = forms.DateField(
        required=False, label="As booked through", widget=forms.DateInput({"type": "date"})
    )


class JournalFilters(Filters):
    one_merchant = True


@page("balances/", needs=Can.READ_LEDGER, menu=Menu("Finance", "Balances", "account_balance", order=10))
def balances(request: StaffRequest) -> HttpResponse:
    filters = BalanceFilters(request)
    as_of = filters.chosen("as_of")
    found = [each for merchant_id in filters.merchant_ids for each in list_balances(merchant_id, as_of, None)]
    found.sort(key=lambda each: each["currency"])
    holds = Hold.objects.filter(merchant_id__in=filters.merchant_ids, released_at=None)
    return show(
        request,
        "console/ledger/balances.html",
        title="Balances",
        lead="Each account is positive on its normal side. Releasable is payable, less holds, "
        "pending refunds, open and lost chargebacks, and fees.",
        filters=filters,
        as_of=as_of,
        currencies=[(code, list(rows)) for code, rows in groupby(found, lambda each: each["currency"])],
        page=paged(request, holds.prefetch_related("provider_account"), "id"),
    )


@page("journals/", needs=Can.READ_LEDGER, menu=Menu("Finance", "Journals", "menu_book", order=20))
def journals(request: StaffRequest) -> HttpResponse:
    filters = JournalFilters(request)
    rows = Journal.objects.filter(merchant_id__in=filters.merchant_ids)
    if after := request.GET.get("after"):
        last = find(request.user, Journal, after)
        rows = rows.filter(Q(posted_at__lt=last.posted_at) | Q(id__lt=last.id), posted_at__lte=last.posted_at)
    newest = rows.order_by("-posted_at", "-id").prefetch_related("entries", "provider_account")
    return show(
        request,
        "console/ledger/journals.html",
        title="Journals",
        lead="Nothing here can be changed. A correction is a new journal that names the old one.",
        filters=filters,
        page=cut(list(newest[: PAGE_SIZE + 1])),
    )


@page("journals/<journal_id>/", needs=Can.READ_LEDGER)
def journal(request: StaffRequest, journal_id: str) -> HttpResponse:
    row = find(request.user, Journal.objects.select_related("merchant", "provider_account"), journal_id)
    return show(
        request,
        "console/ledger/journal.html",
        title=f"Journal of a {row.kind.replace('_', ' ')}",
        crumbs=[("Journals", reverse("admin:journals", query={"merchant": row.merchant_id}))],
        journal=row,
    )
