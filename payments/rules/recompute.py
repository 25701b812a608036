"""After every change: derive the payment's totals and status from its operations, and draft its events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from core.text import words
from payments.models import Attempt, EventType, Kind, Operation, Origin, Payment
from payments.models.operation_fields import Expiry
from payments.models.payment import CLOSED, UNKNOWN_METHOD, Status
from payments.providers.facts import FailureCode
from payments.rules import (
    attempts,
    disputes,
    holds,
    hosted,
    money,
    outcomes,
    parts,
    permitted,
    render,
    repayments,
    saving,
)
from payments.rules.aggregate import EventDraft, PaymentAggregate
from payments.tags import is_trial

_TRANSITIONS = {
    Status.CREATED: (Payment.start_attempt, None),
    Status.REQUIRES_ACTION: (Payment.challenge, None),
    Status.AUTHORIZED: (Payment.authorize, EventType.AUTHORIZED),
    Status.FAILED: (Payment.fail, EventType.FAILED),
    Status.CANCELED: (Payment.cancel, EventType.CANCELED),
    Status.PARTIALLY_CAPTURED: (Payment.capture_in_part, None),
    Status.CAPTURED: (Payment.capture, None),
    Status.PARTIALLY_REFUNDED: (Payment.refund_in_part, None),
    Status.REFUNDED: (Payment.refund_in_full, None),
    Status.REVERSED: (Payment.reverse, None),
}


@contextmanager
def recomputing(aggregate: PaymentAggregate) -> Iterator[None]:
    """Wrap one change. The payment's version rises if a caller could see the difference."""
    before = _visible(aggregate)
    yield
    if aggregate.payment.attempt_id or aggregate.queued_attempt:
        _finish_what_needs_no_call(aggregate)
        _replace_attempt(aggregate)
        _advance_attempt(aggregate)
        _derive(aggregate)
    else:
        _derive_unused_link(aggregate)
    if aggregate.payment.has_disputes:
        disputes.update(aggregate)
    holds.update(aggregate)
    _close_answered_cases(aggregate)
    repayments.close_repaid(aggregate)
    if aggregate.pending_events or _visible(aggregate) != before:
        aggregate.payment.version += 1
    if is_trial(aggregate.payment.order):
        aggregate.pending_events.clear()
    for event_type, operation in aggregate.pending_events:
        body = {
            "payment": render.payment(aggregate, checkout_url=saving.link_in_event(aggregate, event_type)),
            "operation": render.operation(operation, aggregate.payment.locale) if operation else None,
        }
        operation_id = operation.id if operation else ""
        aggregate.events.append(EventDraft(event_type, operation_id, aggregate.payment.version, body))
    aggregate.pending_events.clear()


def _visible(aggregate: PaymentAggregate) -> tuple[Any, ...]:
    operations = [(vars(each)["status"], each.provider_reference) for each in aggregate.operations]
    return dict(vars(aggregate.payment)), operations, [dict(vars(each)) for each in aggregate.disputes]


def _derive_unused_link(aggregate: PaymentAggregate) -> None:
    """A checkout with no attempt can only be canceled or expire, and neither needs the provider."""
    payment = aggregate.payment
    cancel = next((each for each in aggregate.operations if each.is_open), None)
    if cancel:
        cancel.succeed(aggregate.now)
    if payment.status == Status.CREATED and (cancel or payment.has_expired(aggregate.now)):
        payment.cancel()
        payment.failure_code = "" if cancel else FailureCode.EXPIRED
        aggregate.emit(EventType.CANCELED, cancel)


def _finish_what_needs_no_call(aggregate: PaymentAggregate) -> None:
    for operation in aggregate.operations:
        if not operation.is_open or operation.kind not in (Kind.CANCEL, Kind.AUTHENTICATE):
            continue
        attempt = aggregate.attempt_of(operation)
        if operation.kind == Kind.CANCEL:
            nothing_held = (attempt.failed and not attempt.leftover) or aggregate.is_canceled(attempt)
            if operation.unsent and (attempt.unsent or attempt.is_unopened_page or nothing_held):
                attempts.end_attempt(aggregate, attempt, operation, FailureCode.CANCELED)
        elif attempt.failed:
            operation.fail(aggregate.now, attempt.failure_code, attempt.failure_detail)
        elif attempt.succeeded or not attempt.was_challenged:
            operation.succeed(aggregate.now)
        elif operation.unsent and aggregate.is_given_up(attempt):
            operation.fail(aggregate.now, FailureCode.CANCELED)


def _replace_attempt(aggregate: PaymentAggregate) -> None:
    """A queued attempt starts once the provider has confirmed that the previous one can take no money.

    If that one paid after all, the queued one fails unsent.
    """
    queued = aggregate.queued_attempt
    if queued is None:
        return
    payment, last = aggregate.payment, aggregate.current_attempt
    # Money taken for an attempt that had failed is stray, and was resolved before this one was accepted.
    dead = last is None or last.failed or aggregate.is_canceled(last)
    if last and aggregate.captures_on(last) and not dead:
        attempts.fail_unsent(aggregate, queued, FailureCode.ALREADY_CAPTURED)
    elif last and aggregate.cancel_wanted(last):
        attempts.fail_unsent(aggregate, queued, FailureCode.CANCELED)
    elif dead:
        queued.queued = False
        payment.attempt_id, payment.account_id = queued.id, queued.account_id
        payment.start_attempt()
    elif last and not aggregate.open_on(last, Kind.CANCEL):
        attempts.fail_unsent(aggregate, queued, FailureCode.PROVIDER_REFUSED)


def _advance_attempt(aggregate: PaymentAggregate) -> None:
    """Stop an attempt that could charge the buyer a second time, and capture an automatic payment's hold."""
    attempt = aggregate.attempt
    if attempt.is_open:
        if attempt.unsent and permitted.may_have_paid(aggregate):
            attempts.fail_unsent(aggregate, attempt, FailureCode.ALREADY_CAPTURED)
        elif attempt.hosted and aggregate.payment.has_expired(aggregate.now):
            if attempt.is_unopened_page:
                attempt.fail(aggregate.now, FailureCode.EXPIRED)
            elif not (attempt.page_closed or aggregate.on(attempt, Kind.CANCEL)):
                aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
                # An unsent call to pay the page must not race with its cancel.
                _finish_what_needs_no_call(aggregate)
        elif attempt.was_challenged and permitted.may_have_paid(aggregate):
            # Passing the challenge can charge the buyer with no further call of ours.
            outcomes.give_up(aggregate, attempt, FailureCode.ALREADY_CAPTURED)
    elif (
        aggregate.holds_first(attempt)
        and attempt.succeeded
        and not (aggregate.on(attempt, Kind.CAPTURE) or aggregate.is_given_up(attempt))
    ):
        aggregate.add(Kind.CAPTURE, Origin(attempt.origin), attempt).actor = attempt.actor


def _derive(aggregate: PaymentAggregate) -> None:
    payment, attempt, totals = aggregate.payment, aggregate.attempt, money.totals(aggregate)
    status = _status(aggregate, attempt, totals)
    payment.authorized_amount = attempt.amount if attempt.succeeded else 0
    payment.captured_amount = totals.captured
    payment.refunded_amount = totals.refunded
    payment.reversed_amount = totals.reversed
    # A dashboard's refund can take the room that ours had reserved.
    payment.pending_refund_amount = min(money.reserved(aggregate), totals.captured - totals.refunded)
    hold_is_over = status in CLOSED or (totals.captured and status is not Status.PARTIALLY_CAPTURED)
    payment.released_amount = payment.authorized_amount - totals.captured if hold_is_over else 0
    payment.capture_before = (
        None if hold_is_over or aggregate.holds_first(attempt) else attempt.hold_expires_at
    )
    if payment.card_last4 not in ("", attempt.card_last4):
        payment.remember_try(payment.card_last4)
    payment.method = attempt.method or UNKNOWN_METHOD
    payment.card_brand, payment.card_last4 = attempt.card_brand, attempt.card_last4
    expired = status is Status.CANCELED and (
        attempt.ended_as == FailureCode.EXPIRED or hosted.ended_unused(aggregate, attempt)
    )
    failure_code = attempt.failure_code or attempt.given_up_as
    payment.failure_code = failure_code if status is Status.FAILED else FailureCode.EXPIRED if expired else ""
    if status is Status.AUTHORIZED:
        # Its cancel was refused, and the hold is the shop's to use.
        attempt.given_up_as = ""
    payment.order_in_doubt = payment.order_in_doubt and status not in CLOSED

    under_way = [each for each in aggregate.operations if each.is_open and not _is_tidying(aggregate, each)]
    waits_on_buyer = under_way == [attempt] and not aggregate.is_given_up(attempt)
    action = attempt.next_action if waits_on_buyer else None
    if action and action != payment.next_action:
        aggregate.emit(EventType.REQUIRES_ACTION, attempt)
    payment.next_action = action
    held_for_capture = attempt.succeeded and status in (Status.CREATED, Status.REQUIRES_ACTION)
    payment.processing = bool(under_way or held_for_capture) and not action

    if status != payment.status:
        transition, event_type = _TRANSITIONS[status]
        transition(payment)
        if status is Status.FAILED:
            saving.open_link_if_buyer_is_needed(aggregate, attempt)
        if event_type:
            cancels = aggregate.on(attempt, Kind.CANCEL) if status is Status.CANCELED else []
            aggregate.emit(event_type, cancels[-1] if cancels else attempt)


def _is_tidying(aggregate: PaymentAggregate, operation: Operation) -> bool:
    """Work on a dead attempt, on stray money or after the last capture is nothing that the shop waits for."""
    attempt = aggregate.attempt_of(operation)
    if operation.origin == Origin.SYSTEM and parts.is_of_rest(aggregate, operation):
        return True
    return bool(attempt.failed or attempt.origin == Origin.PROVIDER or operation.of_stray)


def _status(aggregate: PaymentAggregate, attempt: Attempt, totals: money.Totals) -> Status:
    if totals.captured:
        if parts.takes_more(aggregate, attempt):
            return Status.PARTIALLY_CAPTURED
        if totals.kept <= 0:
            return Status.REVERSED if totals.reversed else Status.REFUNDED
        return Status.PARTIALLY_REFUNDED if totals.refunded else Status.CAPTURED
    if attempt.hosted and hosted.ended_unused(aggregate, attempt):
        return Status.CANCELED if aggregate.payment.has_expired(aggregate.now) else Status.CREATED
    could_not_pay = attempt.given_up_as if attempt.ended_as else attempt.failed
    if could_not_pay and not aggregate.cancel_wanted(attempt):
        return Status.FAILED
    if attempt.failed or attempt.ended_as or aggregate.captures_on(attempt):
        return Status.CANCELED
    if attempt.succeeded and not (aggregate.open_on(attempt, Kind.CANCEL) or aggregate.holds_first(attempt)):
        return Status.AUTHORIZED
    if attempt.is_open and attempt.next_action:
        return Status.REQUIRES_ACTION
    status = Status(aggregate.payment.status)
    return Status.CREATED if attempt.page_closed and status is Status.REQUIRES_ACTION else status


def _close_answered_cases(aggregate: PaymentAggregate) -> None:
    for operation in aggregate.operations:
        if operation.long_unknown and (operation.resolved_at or operation.accepted_at):
            operation.long_unknown = False
        if operation.overdue and not operation.is_open:
            operation.overdue = False
            aggregate.close_case(
                f"unresolved:{operation.id}", f"The {operation.kind} has {operation.status}."
            )
        if operation.expiry == Expiry.OVERDUE and not aggregate.payment.is_held:
            operation.expiry = Expiry.WARNED
            aggregate.close_case(
                f"expired:{operation.id}", f"The payment is now {words(aggregate.payment.status)}."
            )
