from collections.abc import Callable
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse

from console.common.access import Can, scoped
from console.common.forms import Filters
from console.common.pages import Menu, StaffRequest, page, show
from console.common.paging import paged
from console.templatetags.console import host
from core.audit import changes
from core.models import ApiKey, AuditEntry, Case, Merchant, ProviderAccount
from payments.models import Effect, Endpoint, Payment
from reconciliation.models import Import
from webhooks.models import Receipt

# By the prefix of a subject's id: its rows, and what a person calls one.
_NAMED_BY: dict[str, tuple[QuerySet[Any], Callable[[Any], str]]] = {
    "mer": (Merchant.objects.all(), str),
    "acct": (ProviderAccount.objects.all(), str),
    "key": (ApiKey.objects.all(), str),
    "imp": (Import.objects.all(), str),
    "ep": (Endpoint.objects.all(), lambda endpoint: f"Endpoint at {host(endpoint.url)}"),
    "pay": (Payment.objects.all(), lambda payment: f"Order {payment.order}"),
    "case": (Case.objects.all(), lambda case: case.summary),
    "rcp": (Receipt.objects.defer("body"), lambda receipt: f"Receipt of {receipt.type}"),
    "eff": (Effect.objects.select_related("event"), lambda effect: f"Delivery of {effect.event.type}"),
}


class AuditFilters(Filters):
    actor = forms.CharField(required=False, label="Who", widget=forms.TextInput({"size": 12}))
    action = forms.CharField(
        required=False, widget=forms.TextInput({"size": 16, "placeholder": "payment.refund"})
    )
    subject = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "An id or a user name"}))


@page("audit-log/", needs=Can.READ_AUDIT_LOG, menu=Menu("Settings", "Audit log", "history", order=90))
def audit_log(request: StaffRequest) -> HttpResponse:
    filters = AuditFilters(request)
    lookups = {
        "merchant": "merchant_id",
        "actor": "actor",
        "action": "action__startswith",
        "subject": "subject",
    }
    wanted = {lookup: value for name, lookup in lookups.items() if (value := filters.chosen(name))}
    entries = paged(request, scoped(request.user, AuditEntry).filter(**wanted).prefetch_related("merchant"))
    names = _names({entry.subject for entry in entries})
    return show(
        request,
        "console/settings/audit_log.html",
        title="Audit log",
        lead="Who did what, and why. The database refuses to change or delete an entry.",
        filters=filters,
        page=entries,
        rows=[
            (entry, names.get(entry.subject), changes.in_words(entry.detail.get("changes", {})))
            for entry in entries
        ],
    )


def _names(subjects: set[str]) -> dict[str, str]:
    """Looked up and not stored, so that every entry has one, however old it is."""
    return {
        key: name(row)
        for prefix, (rows, name) in _NAMED_BY.items()
        for key, row in rows.in_bulk([each for each in subjects if each.startswith(f"{prefix}_")]).items()
    }
