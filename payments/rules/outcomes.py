"""The two ends of an open capture or refund, with what follows from each."""

from payments.models import EventType, Kind, Operation
from payments.providers.facts import Code, Fact
from payments.rules import money
from payments.rules.dossier import Dossier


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
    if operation.kind == Kind.REFUND and operation.booked_amount:
        dossier.tell(EventType.REFUND_SUCCEEDED, operation)


def refuse(dossier: Dossier, operation: Operation, code: Code, detail: str = "") -> None:
    operation.fail(dossier.now, code, detail)
    if operation.kind == Kind.CAPTURE:
        if dossier.capture is None:
            dossier.tell(EventType.CAPTURE_FAILED, operation)
    elif dossier.capture_behind(operation) is dossier.capture and not operation.notes.get("of_stray"):
        dossier.tell(EventType.REFUND_FAILED, operation)
