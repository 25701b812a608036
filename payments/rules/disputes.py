"""Facts about disputes. A chargeback only stops refunds: the money that a dispute moves is booked from reports."""

from core.cases.lifecycle import AgeLimit, Reason
from core.money import format_money
from payments.models import Attempt, EventType, Operation
from payments.providers.facts import Fact, FactOutcome, FactSource
from payments.rules import conflicts, reversals
from payments.rules.aggregate import FactResult, PaymentAggregate

_STATUS = {FactOutcome.PENDING: "open", FactOutcome.WON: "won", FactOutcome.LOST: "lost"}
# At equal rank, the outcome that leaves less to refund stands.
_WEIGHT = {"open": 0, "won": 1, "lost": 2}


def dispute(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    payment, status = aggregate.payment, _STATUS[fact.outcome]
    reference = fact.reference or attempt.id
    known = payment.disputes.get(reference)
    if known and (fact.rank, _WEIGHT[status]) <= (known["rank"], _WEIGHT[known["status"]]):
        return FactResult.OLD_NEWS
    amount, currency = conflicts.figure_of(fact, attempt)
    record = {
        "status": status,
        "rank": fact.rank,
        # In another currency, we cannot tell how much of the payment it covers, so it covers all.
        "amount": amount if currency == payment.currency and amount else payment.amount,
        "reason": fact.detail or (known or {}).get("reason", ""),
        "attempt": attempt.id,
        "inquiry": fact.inquiry,
    }
    payment.disputes = payment.disputes | {reference: record}
    reversals.review_failed_refunds(aggregate)
    if known and (known["status"], known.get("inquiry", False)) == (status, fact.inquiry):
        return FactResult.APPLIED
    if attempt is aggregate.attempt:
        aggregate.emit(EventType.DISPUTED if status == "open" else EventType.DISPUTE_CLOSED)
    key = f"dispute:{payment.id}:{reference}"
    if status == "won":
        aggregate.close_case(key, "The dispute was won, and refunds are allowed again.")
        return FactResult.APPLIED
    if status == "lost" and fact.inquiry:
        aggregate.close_case(key, "The inquiry was settled in the buyer's favour, by a refund.")
        return FactResult.APPLIED
    if known:
        aggregate.close_case(key, f"The {'inquiry' if fact.inquiry else 'chargeback'} is now {status}.")
    if fact.inquiry:
        outcome = (
            "It is an inquiry: answer it at the provider or refund in full, before it becomes a chargeback."
        )
    else:
        outcome = (
            "Refunds wait until it is won." if status == "open" else "It was lost, and cannot be refunded."
        )
    aggregate.open_case(
        key,
        attempt,
        reason=Reason.DISPUTE,
        summary=f"The buyer disputed {format_money(amount, currency)}. {outcome}",
        theirs=fact.to_json(),
        amount=amount,
        currency=currency,
        limit=AgeLimit.NOTICE,
        recurs=True,
    )
    return FactResult.APPLIED
