"""A provider reference that a person typed. It stands only until the provider gives its own.

Were it trusted, one slip would turn the provider's webhook of this very movement into a second one.
"""

from core.cases.kinds import CaseKind
from payments.models import Kind, Operation
from payments.providers.facts import Fact, FactOutcome, FactSource
from payments.rules import conflicts
from payments.rules.aggregate import PaymentAggregate


def take_typed(aggregate: PaymentAggregate, operation: Operation, reference: str) -> None:
    _replace(aggregate, operation, reference, typed=True)
    aggregate.look_up(operation)


def correct(aggregate: PaymentAggregate, own: Operation | None, fact: Fact, source: FactSource) -> bool:
    """Let a fact confirm or replace typed references, and say whether it replaced one.

    If the provider did run the request twice, its other movement is then the one that counts as second.
    """
    replaced = False
    for operation in aggregate.operations:
        if not operation.reference_is_typed:
            continue
        # A provider may accept or refuse a request under any reference, so only a movement proves one.
        moved = fact.outcome in (FactOutcome.SUCCEEDED, FactOutcome.REVERSED)
        theirs = _reference_for(operation, fact)
        if theirs == operation.provider_reference:
            if source is FactSource.LOOK_UP or (moved and source is not FactSource.OPERATOR):
                _replace(aggregate, operation, theirs, typed=False)
        elif (
            moved
            and own
            and operation.id in (own.id, own.attempt_id)
            and _is_new(aggregate, operation, theirs)
        ):
            _replace(aggregate, operation, theirs, typed=False)
            replaced = True
    return replaced


def doubt(aggregate: PaymentAggregate, operation: Operation) -> None:
    """The provider has answered a look-up by the typed reference, and has not confirmed it."""
    aggregate.open_case(
        _case_key(operation),
        operation,
        kind=CaseKind.MISTYPED_REFERENCE,
        summary=f"This {operation.kind} was resolved by hand, and the provider shows nothing "
        f"under the reference that was given, {operation.provider_reference}.",
        ours=conflicts.version_of(operation),
        limit=conflicts.limit_for(operation),
    )


def _reference_for(operation: Operation, fact: Fact) -> str:
    if operation.kind == Kind.AUTHORIZE:
        return fact.attempt_reference
    return fact.reference if operation.kind == fact.about else ""


def _is_new(aggregate: PaymentAggregate, operation: Operation, reference: str) -> bool:
    return bool(reference) and not any(
        each.kind == operation.kind and reference in (each.provider_reference, each.alias)
        for each in aggregate.operations
    )


def _replace(aggregate: PaymentAggregate, operation: Operation, reference: str, *, typed: bool) -> None:
    if operation.reference_is_typed:
        aggregate.close_case(_case_key(operation), f"The reference is {reference}.")
    operation.provider_reference = reference
    operation.reference_is_typed = typed


def _case_key(operation: Operation) -> str:
    return f"mistyped:{operation.id}:{operation.provider_reference}"
