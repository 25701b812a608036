"""A provider reference that a person typed. It stands only until the provider gives its own.

Were it trusted, one slip would turn the provider's notice of this very movement into a second one.
"""

from core.cases.lifecycle import Reason
from payments.models import Kind, Operation
from payments.providers.facts import Fact, Outcome
from payments.rules import conflicts
from payments.rules.aggregate import Dossier, Source


def take_typed(dossier: Dossier, operation: Operation, reference: str) -> None:
    _replace(dossier, operation, reference, typed=True)
    dossier.look_up(operation)


def correct(dossier: Dossier, own: Operation | None, fact: Fact, source: Source) -> bool:
    """Let a fact confirm or replace typed references, and say whether it replaced one.

    If the provider did run the request twice, its other movement is then the one that counts as second.
    """
    replaced = False
    for operation in dossier.operations:
        if not operation.notes.get("typed"):
            continue
        # A provider may accept or refuse a request under any reference, so only a movement proves one.
        moved = fact.outcome in (Outcome.SUCCEEDED, Outcome.REVERSED)
        theirs = _reference_for(operation, fact)
        if theirs == operation.provider_reference:
            if source is Source.LOOK_UP or (moved and source is not Source.OPERATOR):
                _replace(dossier, operation, theirs, typed=False)
        elif (
            moved and own and operation.id in (own.id, own.attempt_id) and _is_new(dossier, operation, theirs)
        ):
            _replace(dossier, operation, theirs, typed=False)
            replaced = True
    return replaced


def doubt(dossier: Dossier, operation: Operation) -> None:
    """The provider has answered a look-up by the typed reference, and has not confirmed it."""
    dossier.open_case(
        _case_key(operation),
        operation,
        reason=Reason.UNRESOLVED_UNKNOWN,
        summary=f"This {operation.kind} was settled by hand, and the provider shows nothing "
        f"under the reference that was given, {operation.provider_reference}.",
        ours=conflicts.version_of(operation),
        limit=conflicts.limit_for(operation),
    )


def _reference_for(operation: Operation, fact: Fact) -> str:
    if operation.kind == Kind.AUTHORIZE:
        return fact.attempt_reference
    return fact.reference if operation.kind == fact.about else ""


def _is_new(dossier: Dossier, operation: Operation, reference: str) -> bool:
    return bool(reference) and not any(
        each.kind == operation.kind and reference in (each.provider_reference, each.alias)
        for each in dossier.operations
    )


def _replace(dossier: Dossier, operation: Operation, reference: str, *, typed: bool) -> None:
    if operation.notes.get("typed"):
        dossier.close_case(_case_key(operation), f"The reference is {reference}.")
    operation.provider_reference = reference
    operation.note(typed=typed)


def _case_key(operation: Operation) -> str:
    return f"mistyped:{operation.id}:{operation.provider_reference}"
