"""An open capture or refund either takes effect or is refused. This is what follows from each."""

from payments.models import Attempt, EventType, Kind, Operation, Origin
from payments.providers.facts import Fact, FailureCode
from payments.rules import money, parts
from payments.rules.aggregate import PaymentAggregate


def take_effect(aggregate: PaymentAggregate, operation: Operation, fact: Fact) -> None:
    attempt = aggregate.attempt_of(operation)
    if operation.kind == Kind.CAPTURE:
        if attempt.is_open:
            attempt.succeed(aggregate.now)
        for rival in () if operation.is_part else aggregate.on(attempt, Kind.CAPTURE, Kind.CANCEL):
            # A capture that was sent keeps waiting for the provider's own answer.
            if rival is not operation and rival.is_open and (rival.kind == Kind.CANCEL or rival.unsent):
                rival.fail(aggregate.now, FailureCode.ALREADY_CAPTURED)
    money.book(aggregate, operation, fact.occurred_at)
    if operation.kind == Kind.CAPTURE:
        parts.cancel_rest_after(aggregate, operation)
    if operation.kind == Kind.CAPTURE and operation.booked_amount and attempt.given_up_as:
        aggregate.close_case(f"uncanceled:{attempt.id}", "The attempt has paid for the order after all.")
    if operation.kind == Kind.REFUND and operation.booked_amount:
        aggregate.emit(EventType.REFUND_SUCCEEDED, operation)


def refuse(aggregate: PaymentAggregate, operation: Operation, code: FailureCode, detail: str = "") -> None:
    operation.fail(aggregate.now, code, detail)
    if operation.kind == Kind.CAPTURE:
        attempt = aggregate.attempt_of(operation)
        if aggregate.capture is None and aggregate.holds_first(attempt):
            # An earlier cancel of it was refused, if there was one, so this is a new reason.
            attempt.given_up_as = ""
            give_up(aggregate, attempt, code)
        elif aggregate.capture is None or operation.is_part:
            aggregate.emit(EventType.CAPTURE_FAILED, operation)
    elif aggregate.capture_behind(operation).booked_amount and not operation.of_stray:
        aggregate.emit(EventType.REFUND_FAILED, operation)


def give_up(aggregate: PaymentAggregate, attempt: Attempt, code: FailureCode) -> None:
    """Cancel an attempt that cannot pay. The payment fails only once the provider has confirmed that.

    Until then the attempt may have taken the money in some other way, and a second one must not start.
    """
    if not (attempt.given_up_as or aggregate.is_given_up(attempt)):
        attempt.given_up_as = code
        aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
