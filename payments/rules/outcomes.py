"""The two ends of an open capture or refund, with what follows from each."""

from payments.models import EventType, Kind, Operation, Origin
from payments.providers.facts import Code, Fact
from payments.rules import money
from payments.rules.aggregate import Dossier


def take_effect(dossier: Dossier, operation: Operation, fact: Fact) -> None:
    attempt = dossier.get(operation.attempt_id)
    if operation.kind == Kind.CAPTURE:
        if attempt.is_open:
            attempt.succeed(dossier.now)
        for rival in dossier.on(attempt, Kind.CAPTURE, Kind.CANCEL):
            # A capture that was sent keeps waiting for the provider's own answer.
            if rival is not operation and rival.is_open and (rival.kind == Kind.CANCEL or rival.unsent):
                rival.fail(dossier.now, Code.ALREADY_CAPTURED)
    money.book(dossier, operation, fact.occurred_at)
    if operation.kind == Kind.CAPTURE and operation.booked_amount and attempt.given_up_as:
        dossier.close_case(f"uncanceled:{attempt.id}", "The attempt has paid for the order after all.")
    if operation.kind == Kind.REFUND and operation.booked_amount:
        dossier.tell(EventType.REFUND_SUCCEEDED, operation)


def refuse(dossier: Dossier, operation: Operation, code: Code, detail: str = "") -> None:
    operation.fail(dossier.now, code, detail)
    if operation.kind == Kind.CAPTURE:
        attempt = dossier.get(operation.attempt_id)
        if dossier.capture is None and dossier.holds_first(attempt):
            give_up(dossier, attempt, code)
        elif dossier.capture is None:
            dossier.tell(EventType.CAPTURE_FAILED, operation)
    elif dossier.capture_behind(operation) is dossier.capture and not operation.notes.get("of_stray"):
        dossier.tell(EventType.REFUND_FAILED, operation)


def give_up(dossier: Dossier, attempt: Operation, code: Code) -> None:
    """Cancel an attempt that cannot pay. The payment fails only once the provider has confirmed that.

    Until then the attempt may have taken the money in some other way, and a second one must not start.
    """
    if not dossier.on(attempt, Kind.CANCEL):
        attempt.given_up_as = code
        dossier.add(Kind.CANCEL, Origin.SYSTEM, attempt)
