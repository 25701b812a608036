"""After a restore: take back the operations that the backup lacks, and doubt those that it shows as unsent."""

from typing import Any

from core.ids import made_at
from payments.models import Attempt, Kind, Operation, Origin, Payment
from payments.providers.base import RequestTrace
from payments.providers.facts import FailureCode
from payments.rules.aggregate import PaymentAggregate
from payments.rules.recompute import recomputing
from payments.rules.requests import RequestRefused

# The shop may have seen versions that were lost, and it takes the highest for the newest.
VERSION_LEAP = 1000


def asked_as(operation: Operation) -> str:
    """Who asked for an operation and under which key, as one text that `adopt` can read back."""
    return f"{operation.origin}:{operation.request_digest}:{operation.idempotency_key}"


def doubt(operation: Operation) -> bool:
    """It may have been sent at any time since it was made, so the key's retention counts from then.

    A cancel or an authentication takes no money a second time, and is simply sent.
    """
    if not operation.unsent or operation.kind in (Kind.CANCEL, Kind.AUTHENTICATE):
        return False
    operation.first_sent_at = operation.created_at
    operation.lose_track()
    return True


def adopt(aggregate: PaymentAggregate, operation_id: str, trace: RequestTrace) -> bool:
    """Add the operation under its old id and key, and say whether it was missing. Facts then settle it."""
    if known := next((each for each in aggregate.operations if each.id == operation_id), None):
        if not known.idempotency_key:
            _, known.request_digest, known.idempotency_key = trace.asked_as.split(":", 2)
        return False
    aggregate.payment.version += VERSION_LEAP
    with recomputing(aggregate):
        if trace.about == Kind.AUTHORIZE:
            _replace_attempt(aggregate, add_attempt(aggregate, operation_id, trace))
        else:
            _add_follow_up(aggregate, operation_id, trace)
    return True


def _add(
    aggregate: PaymentAggregate,
    operation_id: str,
    trace: RequestTrace,
    attempt: Attempt | None,
    **fields: Any,
) -> Operation:
    origin, digest, key = trace.asked_as.split(":", 2)
    operation = aggregate.add(
        Kind(trace.about),
        Origin(origin),
        attempt,
        id=operation_id,
        amount=trace.amount,
        currency=trace.currency,
        idempotency_key=key,
        request_digest=digest,
        **fields,
    )
    operation.created_at = made_at(operation_id)
    doubt(operation)
    return operation


def add_attempt(aggregate: PaymentAggregate, operation_id: str, trace: RequestTrace) -> Attempt:
    attempt = aggregate.attempt_of(
        _add(aggregate, operation_id, trace, None, account_id=trace.account_id, method="card")
    )
    # Its token is lost, so it is never sent again. It waits for the provider's word.
    attempt.accepted_at = attempt.created_at
    return attempt


def _replace_attempt(aggregate: PaymentAggregate, attempt: Attempt) -> None:
    """An attempt starts only once the earlier ones are dead. Money that they take after all is stray."""
    payment, last = aggregate.payment, aggregate.attempt
    if attempt.id < last.id or last.succeeded:
        attempt.fail(aggregate.now, FailureCode.CANCELED)
        return
    _fail_open(aggregate, attempt, FailureCode.CANCELED, Kind.AUTHORIZE)
    payment.attempt_id, payment.account_id = attempt.id, attempt.account_id
    if payment.status in (Payment.Status.FAILED, Payment.Status.REQUIRES_ACTION):
        payment.start_attempt()


def _add_follow_up(aggregate: PaymentAggregate, operation_id: str, trace: RequestTrace) -> None:
    named = (each for each in aggregate.attempts if each.provider_reference == trace.attempt_reference)
    attempt = next(named, aggregate.attempt)
    if trace.about != Kind.CANCEL and not attempt.provider_reference:
        raise RequestRefused(
            "invalid_state", f"Nothing shows the authorization that {operation_id} followed."
        )
    if trace.about != Kind.REFUND:
        operation = _add(aggregate, operation_id, trace, attempt)
        # It could be asked for only once the one before it had failed.
        _fail_open(aggregate, operation, FailureCode.PROVIDER_REFUSED, Kind.CAPTURE, Kind.CANCEL)
    elif captures := aggregate.captures_on(attempt):
        _add(aggregate, operation_id, trace, attempt, parent_id=captures[0].id)
    else:
        raise RequestRefused("invalid_state", f"Nothing shows the capture that {operation_id} refunds.")


def _fail_open(aggregate: PaymentAggregate, successor: Operation, code: FailureCode, *kinds: Kind) -> None:
    for each in aggregate.operations:
        alike = each.kind == Kind.AUTHORIZE or each.attempt_id == successor.attempt_id
        if each.kind in kinds and alike and each.is_open and each.id < successor.id:
            each.fail(aggregate.now, code)
