"""What a merchant can read. Every query is bounded by the merchant's id, so another's objects do not exist."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from core import db
from core.db import batching
from core.models import ProviderAccount
from ledger.balances import balances
from ledger.drafts import Account
from ledger.models import Journal
from payments import accounts, repository
from payments.models import Operation, Payment
from payments.models.payment import of_order
from payments.rules import render
from payments.rules.aggregate import PaymentAggregate

Json = dict[str, Any]

# Sorts after every id.
_END = "~"


def get_payment(merchant_id: str, payment_id: str) -> PaymentAggregate:
    for aggregate in repository.read([payment_id]):
        if aggregate.payment.merchant_id == merchant_id:
            return aggregate
    raise Payment.DoesNotExist(payment_id)


_STATUSES = """
SELECT id, merchant_id, status, processing, next_action, failure_code FROM payments_payment WHERE id = ANY($1)
"""


@batching.shared
def _status_of(payment_ids: Sequence[str]) -> list[Any]:
    found = {row[0]: row[1:] for row in db.run(_STATUSES, list(payment_ids))}
    return [found.get(payment_id) for payment_id in payment_ids]


def get_status(payment_id: str, merchant_id: str | None) -> Json:
    """With no merchant, the caller has checked the payment's client token."""
    row = _status_of(payment_id)
    if row is None or merchant_id not in (None, row[0]):
        raise Payment.DoesNotExist(payment_id)
    _, status, processing, next_action, code = row
    return {
        "status": status,
        "processing": processing,
        "next_action": next_action,
        "failure": render.failure(code),
    }


def get_operation(merchant_id: str, operation_id: str) -> Operation:
    for operation in repository.OPERATIONS.select("WHERE id = $1", operation_id):
        if operation.merchant_id == merchant_id:
            return operation
    raise Operation.DoesNotExist(operation_id)


# The newest of each status, merged, so that one index serves the list with and without that filter.
_NEWEST = """
SELECT id FROM unnest($2::text[]) wanted(status), LATERAL (
    SELECT id FROM payments_payment WHERE merchant_id = $1 AND status = wanted.status AND id < $3
    ORDER BY merchant_id DESC, status DESC, id DESC LIMIT $4::int) newest
ORDER BY id DESC LIMIT $4::int
"""


def list_payments(
    merchant_id: str, order: str | None, status: str | None, before: str | None, limit: int
) -> list[PaymentAggregate]:
    statuses = [status] if status else Payment.Status.values
    if order:
        # An order has few payments, so they are filtered here, where no other index can tempt the planner.
        rows = Payment.objects.filter(of_order(order)).values_list("id", "merchant_id", "status")
        wanted = (
            key
            for key, owner, now in rows
            if owner == merchant_id and now in statuses and key < (before or _END)
        )
        ids = sorted(wanted, reverse=True)[:limit]
    else:
        ids = [payment_id for (payment_id,) in db.run(_NEWEST, merchant_id, statuses, before or _END, limit)]
    return repository.read(ids)


def list_journals(merchant_id: str, payment_id: str | None, after: str | None, limit: int) -> list[Json]:
    journals = Journal.objects.filter(merchant_id=merchant_id, id__gt=after or "")
    if payment_id:
        operations = Operation.objects.filter(payment_id=payment_id).values_list("id", flat=True)
        ids = Journal.objects.filter(operation_id__in=list(operations)).values_list("id", flat=True)
        journals = journals.filter(id__in=list(ids))
    return [
        {
            "id": journal.id,
            "kind": journal.kind,
            "operation": journal.operation_id or None,
            "posted_at": journal.posted_at,
            "effective_date": journal.effective_date,
            "entries": [
                {name: getattr(entry, name) for name in ("account", "direction", "amount", "currency")}
                for entry in journal.entries.all()
            ],
        }
        for journal in journals.order_by("id").prefetch_related("entries")[:limit]
    ]


_PENDING_REFUNDS = """
SELECT currency, sum(pending_refund_amount)::bigint FROM payments_payment
WHERE merchant_id = $1 AND pending_refund_amount > 0 AND $2 IN ('', account_id) GROUP BY currency
"""


def list_balances(merchant_id: str, as_of: date | datetime | None, account_id: str | None) -> list[Json]:
    if account_id:
        gateway = accounts.find_gateway(account_id)
        if gateway is None or gateway.row.merchant_id != merchant_id:
            raise ProviderAccount.DoesNotExist(account_id)
    # Read first: a refund that succeeds between the two reads is then counted twice, and never missed.
    pending = dict(db.run(_PENDING_REFUNDS, merchant_id, account_id or ""))
    found = []
    for each in balances(merchant_id, as_of=as_of, provider_account_id=account_id):
        shown = {"account": each.account, "currency": each.currency, "balance": each.balance}
        if each.account == Account.MERCHANT_PAYABLE:
            shown |= {
                "held": each.held,
                "releasable": each.balance - each.held - pending.get(each.currency, 0),
            }
        found.append(shown)
    return found
