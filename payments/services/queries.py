"""What a merchant can read. Every query is bounded by the merchant's id, so another's objects do not exist."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import Prefetch, Q, QuerySet, Subquery

from core import db
from core.db import batching
from core.merchants.profile import get_merchant
from core.models import ProviderAccount
from ledger.balances import Balance, balances
from ledger.drafts import Account
from ledger.models import Entry, Journal
from payments import accounts, repository
from payments.models import Dispute, DisputeJournal, Operation, Payment
from payments.rules import render
from payments.rules.aggregate import PaymentAggregate
from payments.services import listing

Json = dict[str, Any]


def get_payment(merchant_id: str, payment_id: str) -> PaymentAggregate:
    for aggregate in repository.read([payment_id]):
        if aggregate.payment.merchant_id == merchant_id:
            return aggregate
    raise Payment.DoesNotExist(payment_id)


_STATUSES = f"""
SELECT id, merchant_id, status, processing, next_action, failure_code,
    CASE WHEN failure_code <> '' THEN (SELECT method FROM payments_operation WHERE id = payment.attempt_id) END,
    CASE WHEN failure_code <> '' THEN details ->> 'locale' END
FROM payments_payment payment WHERE id = {db.ANY_GIVEN}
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
    _, status, processing, next_action, code, method, locale = row
    return {
        "status": status,
        "processing": processing,
        "next_action": next_action,
        "failure": render.failure(code, method or "", locale),
    }


def get_operation(merchant_id: str, operation_id: str) -> Operation:
    for operation in repository.OPERATIONS.select("WHERE id = $1", operation_id):
        if operation.merchant_id == merchant_id:
            return operation
    raise Operation.DoesNotExist(operation_id)


def _require_account(merchant_id: str, account_id: str) -> None:
    gateway = accounts.find_gateway(account_id)
    if gateway is None or gateway.row.merchant_id != merchant_id:
        raise ProviderAccount.DoesNotExist(account_id)


def list_payments(merchant_id: str, query: Mapping[str, Any], limit: int) -> list[PaymentAggregate]:
    if account_id := query.get("provider_account"):
        _require_account(merchant_id, account_id)
    # Not from the cache of accounts, which may lack one that another process has already taken a payment on.
    own = ProviderAccount.objects.filter(merchant_id=merchant_id).values_list("id", flat=True)
    zone = ZoneInfo(get_merchant(merchant_id).time_zone)
    first, last = query.get("created_from"), query.get("created_to")
    wanted = listing.PaymentFilter(
        account_ids=[account_id] if account_id else list(own),
        only_attempted=bool(account_id),
        status=query.get("status", ""),
        order=query.get("order", ""),
        customer=query.get("customer", ""),
        since=first and listing.start_of(first, zone),
        until=last and listing.end_of(last, zone),
    )
    return repository.read(listing.newest(wanted, query.get("cursor"), limit))


def disputes_before(disputes: QuerySet[Dispute], dispute_id: str | None) -> QuerySet[Dispute]:
    """Newest first, from the one after `dispute_id`. An id has its payment's time, so it cannot order them."""
    if dispute_id:
        at = Subquery(Dispute.objects.filter(id=dispute_id).values("created_at"))
        disputes = disputes.filter(Q(created_at__lt=at) | Q(id__lt=dispute_id), created_at__lte=at)
    return disputes.order_by("-created_at", "-id")


def list_disputes(merchant_id: str, query: Mapping[str, Any], limit: int) -> list[Json]:
    chosen = {name: query[name] for name in ("payment", "status") if name in query}
    disputes = Dispute.objects.filter(merchant_id=merchant_id, **chosen)
    currencies = Prefetch("payment", Payment.objects.only("currency"))
    found = disputes_before(disputes, query.get("cursor")).prefetch_related(currencies)
    return [render.dispute(each) for each in found[:limit]]


def journals_of(payment_id: str) -> QuerySet[Journal]:
    """Those of its operations, and of its chargebacks and their fees."""
    operations = Operation.objects.filter(payment_id=payment_id).values_list("id", flat=True)
    of_disputes = DisputeJournal.objects.filter(payment_id=payment_id).values_list("source_key", flat=True)
    return Journal.objects.filter(Q(operation_id__in=list(operations)) | Q(source_key__in=list(of_disputes)))


def list_journals(merchant_id: str, payment_id: str | None, after: str | None, limit: int) -> list[Json]:
    journals = Journal.objects.filter(merchant_id=merchant_id, id__gt=after or "")
    if payment_id:
        journals = journals.filter(id__in=list(journals_of(payment_id).values_list("id", flat=True)))
    page = journals.order_by("id").values_list("id", "kind", "operation_id", "posted_at", "effective_date")
    found: dict[str, Json] = {
        journal_id: {
            "id": journal_id,
            "kind": kind,
            "operation": operation_id or None,
            "posted_at": posted_at,
            "effective_date": effective_date,
            "entries": [],
        }
        for journal_id, kind, operation_id, posted_at, effective_date in page[:limit]
    }
    entries: Any = Entry.objects.filter(journal_id__in=list(found))
    for entry in entries.values("journal_id", "account", "direction", "amount", "currency"):
        found[entry.pop("journal_id")]["entries"].append(entry)
    return list(found.values())


# What `merchant_payable` still shows, though it has gone back to buyers or may yet. A refund that is still
# unsent waits for its payment's chargeback, and is then refused unless there is room for both.
_OWED_TO_BUYERS = """
SELECT currency, sum(pending_refund_amount + disputed_amount - CASE WHEN disputed_amount = 0 THEN 0 ELSE (
    SELECT least(coalesce(sum(refund.amount), 0), pending_refund_amount, greatest(0,
        pending_refund_amount + disputed_amount - (captured_amount - refunded_amount - reversed_amount)))
    FROM payments_operation refund
    WHERE payment_id = payments_payment.id AND kind = 'refund' AND NOT of_stray
        AND resolved_at IS NULL AND first_sent_at IS NULL AND accepted_at IS NULL
) END)::bigint FROM payments_payment
WHERE merchant_id = $1 AND (pending_refund_amount > 0 OR disputed_amount > 0) AND $2 IN ('', account_id)
GROUP BY currency
"""


def list_balances(merchant_id: str, as_of: date | datetime | None, account_id: str | None) -> list[Json]:
    if account_id:
        _require_account(merchant_id, account_id)
    # Read first: a refund that succeeds between the two reads is then counted twice, and never missed.
    deducted = Counter(dict(db.run(_OWED_TO_BUYERS, merchant_id, account_id or "")))
    booked = balances(merchant_id, as_of=as_of, provider_account_id=account_id)
    fees = {each.currency: each.balance for each in booked if each.account == Account.PROVIDER_FEES}
    deducted.update(fees)
    # A provider may charge its fees in a currency that no buyer paid in.
    paid_in = {each.currency for each in booked if each.account == Account.MERCHANT_PAYABLE}
    booked += [Balance(Account.MERCHANT_PAYABLE, currency, 0, 0) for currency in fees.keys() - paid_in]
    found = []
    for each in sorted(booked):
        shown = {"account": each.account, "currency": each.currency, "balance": each.balance}
        if each.account == Account.MERCHANT_PAYABLE:
            shown |= {"held": each.held, "releasable": each.balance - each.held - deducted[each.currency]}
        found.append(shown)
    return found
