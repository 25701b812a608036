"""After every change: derive the payment's totals and status from its operations, and draft its events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from payments.models import EventType, Kind, Operation, Origin, Payment
from payments.models.payment import CLOSED, Status
from payments.providers.facts import Code
from payments.rules import attempts, holds, money, outcomes, permitted, render, repayments
from payments.rules.aggregate import Dossier, EventDraft

_TRANSITIONS = {
    Status.REQUIRES_ACTION: (Payment.challenge, None),
    Status.AUTHORIZED: (Payment.authorize, EventType.AUTHORIZED),
    Status.FAILED: (Payment.fail, EventType.FAILED),
    Status.CANCELED: (Payment.cancel, EventType.CANCELED),
    Status.CAPTURED: (Payment.capture, None),
    Status.PARTIALLY_REFUNDED: (Payment.refund_in_part, None),
    Status.REFUNDED: (Payment.refund_in_full, None),
    Status.REVERSED: (Payment.reverse, None),
}


@contextmanager
def settling(dossier: Dossier) -> Iterator[None]:
    """Wrap one change. The payment's version rises if a caller could see the difference."""
    before = _visible(dossier)
    yield
    _finish_what_needs_no_call(dossier)
    _replace_attempt(dossier)
    _advance_attempt(dossier)
    _derive(dossier)
    holds.update(dossier)
    _close_answered_cases(dossier)
    repayments.close_repaid(dossier)
    if dossier.news or _visible(dossier) != before:
        dossier.payment.version += 1
    for event_type, operation in dossier.news:
        body = {
            "payment": render.payment(dossier),
            "operation": render.operation(operation) if operation else None,
        }
        operation_id = operation.id if operation else ""
        dossier.events.append(EventDraft(event_type, operation_id, dossier.payment.version, body))
    dossier.news.clear()


def _visible(dossier: Dossier) -> tuple[Any, ...]:
    operations = [(vars(each)["status"], each.provider_reference) for each in dossier.operations]
    return dict(vars(dossier.payment)), operations


def _finish_what_needs_no_call(dossier: Dossier) -> None:
    for operation in dossier.operations:
        if not operation.is_open or operation.kind not in (Kind.CANCEL, Kind.AUTHENTICATE):
            continue
        attempt = dossier.get(operation.attempt_id)
        if operation.kind == Kind.CANCEL:
            nothing_held = attempt.failed and not (
                attempt.notes.get("lingers") or attempt.notes.get("stray_hold")
            )
            if operation.unsent and (attempt.unsent or nothing_held):
                attempts.end_attempt(dossier, attempt, operation, Code.CANCELED)
        elif attempt.failed:
            operation.fail(dossier.now, attempt.failure_code, attempt.failure_detail)
        elif attempt.succeeded or "challenged_at" not in attempt.notes:
            operation.succeed(dossier.now)
        elif operation.unsent and dossier.is_given_up(attempt):
            operation.fail(dossier.now, Code.CANCELED)


def _replace_attempt(dossier: Dossier) -> None:
    """A queued attempt starts once the last one is safely dead. If that one paid after all, it never does."""
    queued = dossier.queued_attempt
    if queued is None:
        return
    payment, last = dossier.payment, dossier.attempt
    # Money taken for an attempt that had failed is stray, and was settled before this one was accepted.
    dead = last.failed or dossier.is_canceled(last)
    if dossier.captures_on(last) and not dead:
        attempts.fail_unsent(dossier, queued, Code.ALREADY_CAPTURED)
    elif dossier.cancel_wanted(last):
        attempts.fail_unsent(dossier, queued, Code.CANCELED)
    elif dead:
        queued.queued = False
        payment.attempt_id, payment.account_id = queued.id, queued.account_id
        payment.capture_before, payment.card_brand, payment.card_last4 = None, "", ""
        payment.start_attempt()
    elif not dossier.open_on(last, Kind.CANCEL):
        attempts.fail_unsent(dossier, queued, Code.PROVIDER_REFUSED)


def _advance_attempt(dossier: Dossier) -> None:
    """Stop an attempt that could charge the buyer a second time, and capture an automatic payment's hold."""
    attempt = dossier.attempt
    if attempt.is_open:
        if attempt.unsent and permitted.may_have_paid(dossier):
            attempts.fail_unsent(dossier, attempt, Code.ALREADY_CAPTURED)
        elif "challenged_at" in attempt.notes and permitted.may_have_paid(dossier):
            # Passing the challenge can charge the buyer with no further call of ours.
            outcomes.give_up(dossier, attempt, Code.ALREADY_CAPTURED)
    elif (
        dossier.holds_first(attempt)
        and attempt.succeeded
        and not (dossier.on(attempt, Kind.CAPTURE) or dossier.is_given_up(attempt))
    ):
        dossier.add(Kind.CAPTURE, Origin(attempt.origin), attempt).actor = attempt.actor


def _derive(dossier: Dossier) -> None:
    payment, attempt, totals = dossier.payment, dossier.attempt, money.totals(dossier)
    status = _status(dossier, attempt, totals)
    payment.authorized_amount = attempt.amount if attempt.succeeded else 0
    payment.captured_amount = totals.captured
    payment.refunded_amount = totals.refunded
    payment.reversed_amount = totals.reversed
    # A dashboard's refund can take the room that ours had reserved.
    payment.pending_refund_amount = min(money.reserved(dossier), totals.captured - totals.refunded)
    hold_is_over = totals.captured or status in (Status.CANCELED, Status.FAILED)
    payment.released_amount = payment.authorized_amount - totals.captured if hold_is_over else 0
    if hold_is_over:
        payment.capture_before = None
    expired = attempt.notes.get("ended") == Code.EXPIRED
    failure_code = attempt.failure_code or attempt.given_up_as
    payment.failure_code = failure_code if status is Status.FAILED else Code.EXPIRED if expired else ""
    if status is Status.AUTHORIZED:
        # Its cancel was refused, and the hold is the shop's to use.
        attempt.given_up_as = ""
    payment.order_in_doubt = payment.order_in_doubt and status not in CLOSED

    under_way = [each for each in dossier.operations if each.is_open and not _is_tidying(dossier, each)]
    waits_on_buyer = under_way == [attempt] and not dossier.is_given_up(attempt)
    action = attempt.notes.get("action") if waits_on_buyer else None
    if action and action != payment.next_action:
        dossier.tell(EventType.REQUIRES_ACTION, attempt)
    payment.next_action = action
    held_for_capture = attempt.succeeded and status in (Status.CREATED, Status.REQUIRES_ACTION)
    payment.processing = bool(under_way or held_for_capture) and not action

    if status != payment.status:
        transition, news = _TRANSITIONS[status]
        transition(payment)
        if news:
            cancels = dossier.on(attempt, Kind.CANCEL) if status is Status.CANCELED else []
            dossier.tell(news, cancels[-1] if cancels else attempt)


def _is_tidying(dossier: Dossier, operation: Operation) -> bool:
    """Work on a dead attempt or on stray money is nothing that the shop waits for."""
    attempt = dossier.get(operation.attempt_id)
    return bool(attempt.failed or attempt.origin == Origin.PROVIDER or operation.notes.get("of_stray"))


def _status(dossier: Dossier, attempt: Operation, totals: money.Totals) -> Status:
    if totals.captured:
        if totals.kept <= 0:
            return Status.REVERSED if totals.reversed else Status.REFUNDED
        return Status.PARTIALLY_REFUNDED if totals.refunded else Status.CAPTURED
    could_not_pay = attempt.given_up_as if "ended" in attempt.notes else attempt.failed
    if could_not_pay and not dossier.cancel_wanted(attempt):
        return Status.FAILED
    if attempt.failed or "ended" in attempt.notes or dossier.captures_on(attempt):
        return Status.CANCELED
    if attempt.succeeded and not (dossier.open_on(attempt, Kind.CANCEL) or dossier.holds_first(attempt)):
        return Status.AUTHORIZED
    if attempt.is_open and attempt.notes.get("action"):
        return Status.REQUIRES_ACTION
    return Status(dossier.payment.status)


def _close_answered_cases(dossier: Dossier) -> None:
    for operation in dossier.operations:
        if operation.long_unknown and (operation.resolved_at or operation.accepted_at):
            operation.long_unknown = False
        if operation.notes.get("overdue") and not operation.is_open:
            operation.note(overdue=False)
            dossier.close_case(f"unresolved:{operation.id}", f"The {operation.kind} has {operation.status}.")
        if operation.notes.get("hold_overdue") and dossier.payment.status != Status.AUTHORIZED:
            operation.note(hold_overdue=False)
            dossier.close_case(f"expired:{operation.id}", f"The payment is now {dossier.payment.status}.")
