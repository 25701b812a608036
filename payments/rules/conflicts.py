"""A fact that disagrees with us changes no money. It is looked up, and a case shows both versions."""

from typing import Any

from core.cases.kinds import AgeLimit, CaseKind
from core.money import format_money
from payments.models import Kind, Operation
from payments.providers.facts import Fact
from payments.rules.aggregate import FactResult, PaymentAggregate


def version_of(operation: Operation) -> dict[str, Any]:
    return {
        "about": operation.kind,
        "outcome": operation.status,
        "amount": operation.amount,
        "currency": operation.currency,
        "reference": operation.provider_reference,
    }


def describe_fact(fact: Fact) -> str:
    figure = (
        f" for {format_money(fact.amount, fact.currency)}"
        if fact.amount is not None and fact.currency
        else ""
    )
    return f"{fact.about} {fact.outcome}{figure}"


def limit_for(operation: Operation) -> AgeLimit:
    return AgeLimit.REFUND if operation.kind.startswith(Kind.REFUND) else AgeLimit.FULFILMENT


def figure_of(fact: Fact, operation: Operation) -> tuple[int, str]:
    return operation.amount if fact.amount is None else fact.amount, fact.currency or operation.currency


def differs(fact: Fact, operation: Operation) -> bool:
    return figure_of(fact, operation) != (operation.amount, operation.currency)


def amount_conflict(aggregate: PaymentAggregate, operation: Operation, fact: Fact) -> FactResult:
    ours, theirs = (
        format_money(operation.amount, operation.currency),
        format_money(*figure_of(fact, operation)),
    )
    if operation.is_open:
        # The provider has the request, so sending it again would only repeat this answer.
        operation.accepted_at = operation.accepted_at or aggregate.now
    summary = f"We have this {operation.kind} at {ours}, and the provider reports {theirs}."
    return _park(aggregate, operation, fact, CaseKind.AMOUNT_CONFLICT, summary)


def contradiction(aggregate: PaymentAggregate, operation: Operation, fact: Fact) -> FactResult:
    summary = (
        f"We have this {operation.kind} as {operation.status}, "
        f"and the provider now reports “{fact.about} {fact.outcome}”."
    )
    return _park(aggregate, operation, fact, CaseKind.CONTRADICTION, summary)


def further_round(aggregate: PaymentAggregate, operation: Operation, fact: Fact) -> FactResult:
    summary = (
        f"By its date, the provider's latest webhook has this {operation.kind} {fact.outcome}. "
        "It may only repeat an earlier one, so nothing was booked. Check it at the provider."
    )
    operation.doubted_round = _key(operation, fact, CaseKind.CONTRADICTION)
    return _park(aggregate, operation, fact, CaseKind.CONTRADICTION, summary)


def no_further_round(aggregate: PaymentAggregate, operation: Operation) -> None:
    """Left open, the case would offer to book a webhook that is no longer the latest."""
    if key := operation.doubted_round:
        operation.doubted_round = ""
        operation.conflicts = tuple(each for each in operation.conflicts if each != key)
        aggregate.close_case(key, "A later webhook agrees with the books.")


def _key(operation: Operation, fact: Fact, kind: CaseKind) -> str:
    amount, currency = figure_of(fact, operation)
    return f"{kind}:{operation.id}:{fact.about}:{fact.outcome}:{amount}:{currency}:{fact.rank}:{fact.part}"


def _park(
    aggregate: PaymentAggregate, operation: Operation, fact: Fact, kind: CaseKind, summary: str
) -> FactResult:
    key = _key(operation, fact, kind)
    if key not in operation.conflicts:
        operation.conflicts += (key,)
        aggregate.look_up(operation)
        aggregate.open_case(
            key,
            operation,
            kind=kind,
            summary=summary,
            ours=version_of(operation),
            theirs=fact.to_json(),
            limit=limit_for(operation),
            recurs=True,
        )
    return FactResult.PARKED
