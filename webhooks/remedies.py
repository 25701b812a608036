"""The ways out for a receipt that matched nothing or could not be read."""

from copy import deepcopy
from dataclasses import replace

from django import forms

from core import remedies, steps
from core.approvals import Mandate, Preview
from core.cases import Reason
from core.models import Case, Lane
from core.money import format_money
from core.operators import Refused
from core.outbox import queue
from core.outbox.queue import NewJob
from core.remedies import Dismiss, Inputs, Remedy
from payments import store, tags
from payments.apply import references_of
from payments.models import Kind, Payment
from payments.models.payment import of_order
from payments.providers.facts import Fact
from payments.remedies.rehearsal import difference, lock_payment
from payments.remedies.unknowns import evidence_field, require_unclaimed
from payments.rules import repairs
from payments.rules.dossier import Dossier, Verdict
from webhooks import inbox, receipts
from webhooks.models import Receipt
from webhooks.steps import is_about_receipt, steps_of_receipt


def _read_job(receipt_id: str) -> NewJob:
    return NewJob(Lane.RECEIPTS, inbox.READ, receipt_id)


class _OnReceipt(Remedy):
    def lock(self, case: Case) -> None:
        list(Receipt.objects.select_for_update(no_key=True).filter(id=case.subject).values_list("id"))

    def applies(self, case: Case) -> bool:
        return is_about_receipt(case)


class ReadAgain(_OnReceipt):
    name = "read_again"
    label = "Read the notice again"
    hint = "Its payment has turned up, or this version knows its type."
    closes = False
    reasons = (Reason.UNKNOWN_ORDER, Reason.UNSUPPORTED_TYPE)

    def preview(self, case: Case, inputs: Inputs) -> Preview:
        return Preview(
            will=[
                "Read the stored notice with the running version, and match it again.",
                "If it finds its place, apply it as live traffic would, and close this case.",
            ],
            will_not=["Match by order number or amount.", "Book or announce anything a second time."],
        )

    def run(self, case: Case, inputs: Inputs, mandate: Mandate) -> str:
        queue.enqueue([_read_job(case.subject)])
        return "The notice is being read again."


class Link(_OnReceipt):
    name = "link"
    label = "Link it to a payment"
    hint = "You have found out which of our payments it is about."
    reasons = (Reason.UNKNOWN_ORDER,)

    def fields(self, case: Case) -> dict[str, forms.Field]:
        payment = forms.CharField(label="Payment id or order", max_length=255)
        return {"payment": payment, "evidence": evidence_field()}

    def preview(self, case: Case, inputs: Inputs) -> Preview:
        payment_id = _payment_named(case, inputs["payment"])
        # After the case, for once. Whoever else locks both holds this receipt first, so none waits for us.
        lock_payment(payment_id)
        require_unclaimed(case, payment_id, references_of(Fact.from_json(case.theirs)))
        before = store.read_for_rehearsal(payment_id)
        after, payment = deepcopy(before), before.payment
        _link(after, case)
        preview = difference(before, after, case)
        price = format_money(payment.amount, payment.currency)
        linked = f"Link the notice to {payment.id}: order {payment.order}, {price}, now {payment.status}."
        return replace(preview, will=[linked, *preview.will], needs_approval=True)

    def run(self, case: Case, inputs: Inputs, mandate: Mandate) -> str:
        payment_id = _payment_named(case, inputs["payment"])
        with store.changing([payment_id], actor=mandate.actor) as dossiers:
            _link(dossiers[payment_id], case)
        _conclude(case, Receipt.Status.APPLIED, payment_id=payment_id)
        Case.objects.filter(id=case.id).update(payment_id=payment_id)
        # The case shows one fact. Any others in the notice now match by the reference that this one left.
        queue.enqueue([_read_job(case.subject)])
        return f"It was linked to {payment_id}."


def _payment_named(case: Case, name: str) -> str:
    own = Payment.objects.filter(merchant_id=case.merchant_id).values_list("id", flat=True)
    found = list(own.filter(id=name)) or list(own.filter(of_order(name))[:2])
    if not found:
        raise Refused("This merchant has no payment with that id or order.")
    if len(found) > 1:
        raise Refused("That order has several payments. Give the id of one.")
    return found[0]


def _link(dossier: Dossier, case: Case) -> None:
    attempts = [
        each
        for each in dossier.operations
        if each.kind == Kind.AUTHORIZE and each.account_id == case.account_id
    ]
    if not attempts:
        raise Refused("That payment was never tried at the account that this notice came from.")
    attempt = dossier.attempt if dossier.attempt in attempts else attempts[-1]
    if repairs.link(dossier, Fact.from_json(case.theirs), tags.tag_of(attempt.id)) is not Verdict.APPLIED:
        raise Refused(
            "The notice does not fit that payment, and would change nothing. "
            "If it is about a refund or a dispute, link the notice of the charge first."
        )


def _conclude(case: Case, status: Receipt.Status, reason: str = "", payment_id: str = "") -> None:
    receipt = Receipt.objects.get(id=case.subject)
    receipt.payment_id = payment_id or receipt.payment_id
    receipts.mark(receipt, status, reason)
    receipts.RECEIPTS.update([receipt])


class DismissNotice(_OnReceipt, Dismiss):
    name = "dismiss_notice"
    hint = "It is not ours, or does not matter. The notice is filed."
    reasons = (Reason.UNKNOWN_ORDER, Reason.UNSUPPORTED_TYPE, Reason.TECHNICAL_ERROR)

    def applies(self, case: Case) -> bool:
        return super().applies(case) and not (case.reason == Reason.TECHNICAL_ERROR and steps.queued(case))

    def warnings(self, case: Case) -> list[str]:
        if case.reason != Reason.UNKNOWN_ORDER:
            return [
                "Nobody has read this notice. Any money that it reports stays out of the books until reconciliation."
            ]
        amount = format_money(case.amount, case.currency) if case.amount and case.currency else "money"
        return [
            f"If {amount} did move, it stays out of the books until reconciliation, and no order ships for it."
        ]

    def run(self, case: Case, inputs: Inputs, mandate: Mandate) -> str:
        _conclude(case, Receipt.Status.FILED, receipts.DISMISSED)
        queue.withdraw(
            [queue.job_id(kind, case.subject) for kind in (inbox.READ, receipts.ConfirmReceipts.kind)]
        )
        return super().run(case, inputs, mandate)


def register() -> None:
    remedies.register(ReadAgain(), Link(), DismissNotice())
    steps.SOURCES.append(steps_of_receipt)
