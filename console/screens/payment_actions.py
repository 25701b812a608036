"""Capture, cancel, refund and resend. Money moves in two steps: the form, then what it will do."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from console.access import Can, find
from console.forms import AmountField, OnceField, ReasonField, ReasonForm, carry_out, posted
from console.pages import StaffRequest, action, show
from console.payment_plans import AlreadySent
from console.standing import standing
from console.templatetags.console import host, link, money
from core import approvals, audit_log, operators
from payments import store
from payments.events import effects
from payments.models import Effect, Endpoint, Payment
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
        try:
            if "change" in request.POST:
                return show(request, "console/form.html", form=form, button="Review", **context)
            if seen := request.POST.get("seen"):
                outcome = approvals.submit(
                    name, arguments, operator=request.user, reason=given["reason"], seen=seen
                )
                (messages.warning if outcome.approval else messages.success)(request, outcome.message)
                return redirect(back)
            plan = approvals.plan(name, arguments)
        except AlreadySent as error:
            messages.info(request, str(error))
            return redirect(back)
        except operators.Refused as error:
            raise ValidationError(str(error)) from None
        return show(request, "console/payments/confirm.html", form=form, plan=plan, verb=verb, **context)

    return carry_out(request, form, do, button="Review", **context)


@action("deliveries/<effect_id>/resend/", needs=Can.REPAIR)
def resend_delivery(request: StaffRequest, effect_id: str) -> HttpResponse:
    effect = find(request.user, Effect.objects.select_related("event"), effect_id)
    event, is_mail = effect.event, effect.target == Effect.MAIL
    back = reverse("admin:payment", args=[event.payment_id])

    @transaction.atomic
    def do(given: dict[str, Any]) -> HttpResponse:
        # Mail is not idempotent. One that failed or is in doubt is sent again only through its case.
        if is_mail and effects.lock([effect.id])[effect.id].status != Effect.Status.SKIPPED:
            raise ValidationError("Only a mail that was skipped can be sent from here.")
        if not effects.send_again(effect.id):
            messages.info(request, "This delivery is already under way.")
            return redirect(back)
        audit_log.record(
            actor=request.user.username,
            action="delivery.resend",
            subject=effect.id,
            merchant_id=event.merchant_id,
            reason=given["reason"],
        )
        messages.success(request, "The delivery is queued again.")
        return redirect(back)

    return carry_out(
        request,
        ReasonForm(posted(request)),
        do,
        title="Resend a delivery",
        lead="The customer may already have it. Look in the mail server's log first."
        if is_mail
        else "It goes out under the same event id, so a shop that already has it will know it for a repeat.",
        facts=[
            ("Event", event.type),
            ("Payment", link(event.payment_id)),
            ("To", "The customer" if is_mail else host(Endpoint.objects.get(id=effect.target).url)),
        ],
        button="Resend",
        back=back,
    )
