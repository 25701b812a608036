"""Capture, cancel and refund. Money moves in two steps: the form, then what it will do."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from console.access import Can, find
from console.forms import AmountField, OnceField, ReasonField, carry_out, posted, review
from console.pages import StaffRequest, action, show
from console.payment_plans import AlreadySent
from console.standing import standing
from console.templatetags.console import money
from payments import store
from payments.models import Payment
from payments.rules.dossier import Dossier
from payments.rules.money import refundable


def _dossier(request: StaffRequest, payment_id: str) -> Dossier:
    return store.read([find(request.user, Payment, payment_id).id])[0]


@action("payments/<payment_id>/capture/", needs=Can.CAPTURE_CANCEL)
def capture(request: StaffRequest, payment_id: str) -> HttpResponse:
    dossier = _dossier(request, payment_id)
    return _ask(request, dossier, "capture", dossier.payment.authorized_amount)


@action("payments/<payment_id>/cancel/", needs=Can.CAPTURE_CANCEL)
def cancel(request: StaffRequest, payment_id: str) -> HttpResponse:
    return _ask(request, _dossier(request, payment_id), "cancel", None)


@action("payments/<payment_id>/refund/", needs=Can.REFUND)
def refund(request: StaffRequest, payment_id: str) -> HttpResponse:
    dossier = _dossier(request, payment_id)
    return _ask(request, dossier, "refund", refundable(dossier))


def _ask(request: StaffRequest, dossier: Dossier, verb: str, available: int | None) -> HttpResponse:
    payment, name = dossier.payment, f"payment.{verb}"
    back = reverse("admin:payment", args=[payment.id])
    form = forms.Form(posted(request))
    if available is not None:
        most = f"At most {money(available, payment.currency)}."
        form.fields["amount"] = AmountField(payment.currency, initial=available, help_text=most)
    form.fields.update(reason=ReasonField(), once=OnceField())
    context: dict[str, Any] = {
        "title": verb.capitalize(),
        "crumbs": [("Payments", reverse("admin:payments")), (payment.order, back)],
        "facts": [
            ("Order", payment.order),
            ("Merchant", payment.merchant),
            ("Buyer", payment.customer_email or None),
            ("Now", standing(dossier).headline),
        ],
        "back": back,
    }

    def do(given: dict[str, Any]) -> HttpResponse:
        arguments = {"payment": payment.id, "amount": given.get("amount"), "once": given["once"]}
        if "change" in request.POST:
            return show(request, "console/form.html", form=form, button="Review", **context)
        try:
            return review(
                request, form, name, arguments, "console/payments/confirm.html", verb=verb, **context
            )
        except AlreadySent as error:
            messages.info(request, str(error))
            return redirect(back)

    return carry_out(request, form, do, button="Review", **context)
