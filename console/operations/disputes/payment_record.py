"""What Cuadre knows of a payment, as one document to give to the provider in a dispute.

A bank will read it, so it leaves out Cuadre's own cases, journals and audit log, and the reasons that staff gave.
"""

from django.http import HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from console.common.access import Can, find
from console.common.pages import StaffRequest, page
from core.audit import audit_log
from core.models import ProviderAccount
from payments import repository
from payments.models import SIGNALS_TO_SHIP, Effect, Event, Kind, Payment
from payments.services import listing

# Card schemes accept a buyer's earlier, undisputed purchases as proof that they know the shop.
EARLIER_PAYMENTS = 10


def _earlier_payments(payment: Payment, account_ids: list[str]) -> list[Payment]:
    if not (payment.customer or payment.customer_email):
        return []
    wanted = listing.PaymentFilter(
        account_ids=account_ids,
        status=Payment.Status.CAPTURED,
        customer=payment.customer,
        email="" if payment.customer else payment.customer_email,
    )
    ids = listing.newest(wanted, payment.id, EARLIER_PAYMENTS)
    return list(Payment.objects.filter(id__in=ids, has_disputes=False).order_by("-id"))


@page("payments/<payment_id>/record/", needs=Can.VIEW_PAYMENTS)
def payment_record(request: StaffRequest, payment_id: str) -> HttpResponse:
    [aggregate] = repository.read([find(request.user, Payment, payment_id).id])
    payment = aggregate.payment
    accounts = ProviderAccount.objects.filter(merchant_id=payment.merchant_id).in_bulk()
    events = Event.objects.filter(payment_id=payment.id).defer("body").in_bulk()
    sent = Effect.objects.filter(event_id__in=list(events), status=Effect.Status.DONE).order_by("done_at")
    context = {
        "payment": payment,
        "order": payment.details,
        "attempt": aggregate.current_attempt,
        "account": accounts[payment.account_id],
        "operations": [each for each in aggregate.operations if each.kind != Kind.CHECKOUT],
        "disputes": aggregate.disputes,
        "mails": [(events[each.event_id].type, each.done_at) for each in sent if each.target == Effect.MAIL],
        "may_lack_mails": any(each.is_past_delivery_retention for each in events.values()),
        "released_at": min(
            (each.created_at for each in events.values() if each.type in SIGNALS_TO_SHIP), default=None
        ),
        "earlier": _earlier_payments(payment, list(accounts)),
        "metadata": list(payment.metadata.items()),
        "now": timezone.now(),
    }
    audit_log.record(
        actor=request.user.username,
        action="payment.download_record",
        subject=payment.id,
        merchant_id=payment.merchant_id,
    )
    name = f"payment-{slugify(payment.order)[:60] or payment.id}.html"
    return HttpResponse(
        render_to_string("console/disputes/record.html", context),
        headers={"Content-Disposition": content_disposition_header(True, name) or ""},
    )
