"""The list of payments, and the page of one."""

from datetime import UTC, date, datetime, time, timedelta

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from console.common.access import Can, find, scoped
from console.common.forms import Filters
from console.common.pages import Menu, StaffRequest, page, show
from console.common.paging import cut, paged
from console.operations.payments import payment_search
from console.operations.payments.payment_summary import summarize
from console.operations.payments.timeline import timeline, undelivered_capture
from core.ids import first_id_at
from core.models import Approval
from core.models.approvals import WAITING
from payments import repository
from payments.models import Effect, Event, Operation, Payment
from payments.rules.permitted import allowed_actions


class PaymentFilters(Filters):
    status = forms.ChoiceField(required=False, choices=[("", "Any status"), *Payment.Status.choices])
    until = forms.DateField(required=False, label="Up to (UTC)", widget=forms.DateInput({"type": "date"}))


@page("payments/", needs=Can.VIEW_PAYMENTS, menu=Menu("Operations", "Payments", "payments", order=30))
def payments(request: StaffRequest) -> HttpResponse:
    filters = PaymentFilters(request)
    status, until = filters.chosen("status"), filters.chosen("until")
    before = request.GET.get("after") or payment_search.END
    if until and until < date.max:
        before = min(before, first_id_at("pay", datetime.combine(until + timedelta(days=1), time(), UTC)))
    ids = payment_search.newest(filters.merchant_ids, [status] if status else Payment.Status.values, before)
    rows = cut(payment_search.load(ids))
    return show(request, "console/payments/list.html", title="Payments", filters=filters, page=rows)


@page("payments/<payment_id>/", needs=Can.VIEW_PAYMENTS)
def payment(request: StaffRequest, payment_id: str) -> HttpResponse:
    [aggregate] = repository.read([find(request.user, Payment, payment_id).id])
    items = timeline(aggregate, request.user)
    return show(
        request,
        "console/payments/payment.html",
        title=aggregate.payment.order,
        crumbs=[("Payments", reverse("admin:payments"))],
        payment=aggregate.payment,
        attempt=aggregate.attempt,
        disputes=aggregate.disputes,
        standing=summarize(aggregate),
        allowed=allowed_actions(aggregate),
        metadata=list(aggregate.payment.metadata.items()),
        items=items,
        undelivered=undelivered_capture(items),
        open_cases=[item.row for item in items if item.kind == "case" and not item.row.resolved_at],
        approvals=Approval.objects.filter(WAITING, subject=payment_id).select_related("requested_by"),
    )


@page("operations/unknown/", needs=Can.VIEW_PAYMENTS)
def unknown_operations(request: StaffRequest) -> HttpResponse:
    unknown = scoped(request.user, Operation).filter(status=Operation.Status.UNKNOWN)
    return show(
        request,
        "console/payments/unknown.html",
        title="Unknown operations",
        lead="The provider may or may not have carried these out. Cuadre keeps asking, or else opens a case.",
        page=paged(request, unknown.prefetch_related("account"), "id"),
    )


def _on_timeline(payment_id: str, anchor: str) -> HttpResponse:
    return redirect(reverse("admin:payment", args=[payment_id], fragment=anchor))


@page("operations/<operation_id>/", needs=Can.VIEW_PAYMENTS)
def operation(request: StaffRequest, operation_id: str) -> HttpResponse:
    return _on_timeline(find(request.user, Operation, operation_id).payment_id, operation_id)


@page("events/<event_id>/", needs=Can.VIEW_PAYMENTS)
def event(request: StaffRequest, event_id: str) -> HttpResponse:
    return _on_timeline(find(request.user, Event, event_id).payment_id, event_id)


@page("effects/<effect_id>/", needs=Can.VIEW_PAYMENTS)
def effect(request: StaffRequest, effect_id: str) -> HttpResponse:
    its_event = find(request.user, Effect, effect_id).event
    return _on_timeline(its_event.payment_id, its_event.id)
