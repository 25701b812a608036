"""What to do next about an open operation, and when.

Time alone never fails anything that may have been sent.
"""

from datetime import datetime, timedelta
from enum import StrEnum

from core.cases.kinds import CaseKind
from core.outbox.handlers import back_off
from payments.models import Attempt, Kind, Operation, Origin
from payments.providers.facts import About, FailureCode
from payments.rules import attempts, conflicts, hosted, money, outcomes, parts, permitted
from payments.rules.aggregate import PaymentAggregate
from payments.rules.recompute import recomputing

# The provider's clock and ours differ, and a resend just after the key is forgotten would charge again.
RETENTION_MARGIN = 0.95
LONGEST_RETRY = timedelta(minutes=15)
# While the provider is down, what was never sent is tried this often. The account's pace bounds the load.
LONGEST_UNSENT_RETRY = timedelta(seconds=30)
FIRST_LOOK_UP = timedelta(seconds=15)
LONGEST_LOOK_UP = timedelta(hours=6)
# A blocked operation is queued at once when it is freed. This only bounds the cost of a mistake in that.
BLOCKED_RECHECK = timedelta(hours=1)
# Providers keep their events this long. After that, only a report or a person can tell.
LOOK_UP_FOR = timedelta(days=60)
# A call that has been unknown this long is listed in its account's case.
LONG_UNKNOWN = timedelta(minutes=15)
# A refund that has looked unsent this long may come from a restored backup, so it is looked up first.
LONG_UNSENT = timedelta(minutes=5)
# How long a harmless call that worked clears the way for a first send.
CHECK_HOLDS = timedelta(minutes=1)


class CallType(StrEnum):
    PREPARE = "prepare"
    SEND = "send"
    LOOK_UP = "look_up"


def is_blocked(aggregate: PaymentAggregate, operation: Operation) -> bool:
    """Whether an unsent operation must wait for something else."""
    if operation.kind == Kind.AUTHORIZE:
        return operation.queued
    attempt = aggregate.attempt_of(operation)
    if operation.kind == Kind.CANCEL:
        return not (
            attempt.provider_reference
            or attempt.page_reference
            or aggregate.capabilities(operation).cancel_by_tag
        )
    if operation.kind in (Kind.AUTHENTICATE, Kind.CAPTURE) and permitted.may_have_paid(aggregate):
        return True
    if operation.kind == Kind.AUTHENTICATE:
        return aggregate.open_on(attempt, Kind.AUTHENTICATE) is not operation
    return _is_out_of_turn(aggregate, operation)


def _is_out_of_turn(aggregate: PaymentAggregate, operation: Operation) -> bool:
    """A part waits for the earlier parts, and a refund for its capture's dispute."""
    if operation.is_part:
        return parts.waits_for_earlier(aggregate, operation)
    return operation.kind == Kind.REFUND and money.is_disputed(aggregate, aggregate.get(operation.parent_id))


def begin(
    aggregate: PaymentAggregate, operation: Operation, challenge_limit: timedelta, unsent_limit: timedelta
) -> CallType | None:
    """Choose the operation's next call, and note it. The caller commits that before it makes the call."""
    if not operation.is_open:
        return None
    if isinstance(operation, Attempt) and operation.is_unopened_page and not operation.unsent:
        # Its worker never came back.
        with recomputing(aggregate):
            hosted.fail_over(aggregate, operation)
        return None
    if operation.unsent:
        step = _first_step(aggregate, operation, unsent_limit)
    else:
        with recomputing(aggregate):
            step = _later_step(aggregate, operation, challenge_limit)
    if step:
        operation.tries += 1
    return step


def _first_step(
    aggregate: PaymentAggregate, operation: Operation, unsent_limit: timedelta
) -> CallType | None:
    if isinstance(operation, Attempt) and aggregate.now >= operation.created_at + unsent_limit:
        # The buyer has long gone, and nothing can have been charged.
        with recomputing(aggregate):
            attempts.fail_unsent(aggregate, operation, FailureCode.PROCESSING_ERROR, "never_sent")
        return None
    if is_blocked(aggregate, operation):
        return None
    if operation.kind == Kind.REFUND and not _still_fits(aggregate, operation):
        with recomputing(aggregate):
            outcomes.refuse(aggregate, operation, FailureCode.NOT_REFUNDABLE)
        return None
    if operation.is_part and not parts.still_fits(aggregate, operation):
        with recomputing(aggregate):
            outcomes.refuse(aggregate, operation, FailureCode.ALREADY_CAPTURED)
        return None
    if check := _check_before_sending(aggregate, operation):
        return check
    if operation.kind == Kind.CANCEL:
        # A resend must repeat the first request, even if the reference has become known meanwhile.
        operation.sent_by_tag = not aggregate.attempt_of(operation).provider_reference
    operation.first_sent_at = aggregate.now
    return CallType.SEND


def _check_before_sending(aggregate: PaymentAggregate, operation: Operation) -> CallType | None:
    if operation.checked_at and aggregate.now < operation.checked_at + CHECK_HOLDS:
        return None
    if operation.kind in (Kind.AUTHORIZE, Kind.CANCEL) and aggregate.attempt_of(operation).hosted:
        # Opening a page moves no money, and closing one should not wait.
        return None
    if _is_past_guarantee(aggregate, operation):
        return CallType.PREPARE
    provider = aggregate.provider_of(operation.account_id)
    is_old_refund = operation.kind == Kind.REFUND and aggregate.now >= operation.created_at + LONG_UNSENT
    if is_old_refund and provider.capabilities.look_up:
        return CallType.LOOK_UP
    return CallType.PREPARE if provider.failing and provider.capabilities.replays_errors else None


def _is_past_guarantee(aggregate: PaymentAggregate, operation: Operation) -> bool:
    """Whether a capture's hold may need renewing. The adapter reads its true age, which is no greater."""
    if operation.kind != Kind.CAPTURE:
        return False
    attempt = aggregate.attempt_of(operation)
    guarantee = aggregate.policy(attempt).guaranteed_for
    return guarantee is not None and aggregate.now >= attempt.created_at + guarantee


def checked(aggregate: PaymentAggregate, operation: Operation, reference: str) -> None:
    """The call before the first send has worked.

    Its `reference` names the hold that a capture takes from, or the attempt that it made at the provider.
    """
    operation.checked_at = aggregate.now
    if operation.kind == Kind.CAPTURE:
        operation.hold_reference = reference or operation.hold_reference
    elif reference and not operation.provider_reference:
        operation.provider_reference, operation.prepared = reference, True


def _still_fits(aggregate: PaymentAggregate, refund: Operation) -> bool:
    """A dashboard's refund, a reversal or a lost dispute may have taken the money while this one queued."""
    capture = aggregate.get(refund.parent_id)
    if refund.of_stray:
        return refund.amount <= money.stray_refundable(aggregate, capture, refund.currency, besides=refund)
    return refund.amount <= money.refundable(aggregate, capture, besides=refund)


def _later_step(
    aggregate: PaymentAggregate, operation: Operation, challenge_limit: timedelta
) -> CallType | None:
    now, can_look = aggregate.now, aggregate.can_look_up(operation)
    if operation.status == Operation.Status.PENDING and not operation.accepted_at:
        # It was sent, and its worker never came back, so it becomes `unknown`.
        operation.lose_track()
    overdue = now >= _deadline(aggregate, operation)
    operation.long_unknown = not overdue and not operation.accepted_at and now >= _long_unknown_at(operation)
    if overdue:
        _escalate(aggregate, operation)
    elif _may_resend(aggregate, operation) and (operation.tries % 2 or not can_look):
        # Resends alternate with look-ups, since a provider may replay an error for as long as it has the key.
        return CallType.SEND
    abandoned_at = _abandoned_at(aggregate, operation, challenge_limit)
    if abandoned_at and now >= abandoned_at:
        # The buyer may have passed the challenge unheard, so look once more first.
        if not can_look or operation.checked_before_cancel:
            aggregate.add(Kind.CANCEL, Origin.SYSTEM, aggregate.attempt_of(operation))
            return None
        operation.checked_before_cancel = True
    return CallType.LOOK_UP if can_look and now < operation.created_at + LOOK_UP_FOR else None


def resends_next(aggregate: PaymentAggregate, operation: Operation) -> bool:
    """Whether an operation that has just been looked up in vain is sent again at its next turn."""
    if not operation.is_open or operation.unsent or aggregate.now >= _deadline(aggregate, operation):
        return False
    return _may_resend(aggregate, operation) and operation.tries % 2 == 1


def _may_resend(aggregate: PaymentAggregate, operation: Operation) -> bool:
    if operation.accepted_at or operation.queued:
        return False
    attempt = aggregate.attempt_of(operation)
    if operation.kind not in (Kind.CANCEL, Kind.REFUND) and permitted.may_have_paid(aggregate):
        return False
    if operation.kind in (Kind.AUTHORIZE, Kind.AUTHENTICATE):
        return not aggregate.is_given_up(attempt)
    return not _is_out_of_turn(aggregate, operation)


def _deadline(aggregate: PaymentAggregate, operation: Operation) -> datetime:
    capabilities, about = aggregate.capabilities(operation), About(operation.kind)
    if operation.accepted_at and isinstance(operation, Attempt):
        page_ends = None if operation.page_closed else operation.page_expires_at
        return (page_ends or operation.accepted_at) + aggregate.policy(operation).result_deadline
    if operation.accepted_at:
        return operation.accepted_at + capabilities.result_deadline[about]
    assert operation.first_sent_at
    return operation.first_sent_at + capabilities.key_retention[about] * RETENTION_MARGIN


def _long_unknown_at(operation: Operation) -> datetime:
    assert operation.first_sent_at
    return operation.first_sent_at + LONG_UNKNOWN


def _abandoned_at(aggregate: PaymentAggregate, attempt: Operation, limit: timedelta) -> datetime | None:
    if not isinstance(attempt, Attempt):
        return None
    if not (attempt.next_action and attempt.challenged_at) or aggregate.on(attempt, Kind.CANCEL):
        return None
    return attempt.page_expires_at or attempt.challenged_at + (aggregate.policy(attempt).time_to_act or limit)


def describe_overdue(operation: Operation) -> str:
    return (
        f"The provider accepted this {operation.kind}, and its result has not come."
        if operation.accepted_at
        else f"We cannot tell whether this {operation.kind} took effect, and it is too late to send it again safely."
    )


def _escalate(aggregate: PaymentAggregate, operation: Operation) -> None:
    if operation.overdue:
        return
    operation.overdue = True
    aggregate.open_case(
        f"unresolved:{operation.id}",
        operation,
        kind=CaseKind.UNRESOLVED_OPERATION,
        summary=describe_overdue(operation),
        ours=conflicts.version_of(operation),
        limit=conflicts.limit_for(operation),
    )


def is_only_try(operation: Operation, try_number: int) -> bool:
    """Whether no try but this one can have had an effect."""
    return (
        operation.status == Operation.Status.PENDING
        and not operation.accepted_at
        and operation.tries == try_number
    )


def not_run(operation: Operation, try_number: int) -> None:
    """A try had no effect. If no other can have had one, nothing was ever sent."""
    if is_only_try(operation, try_number):
        operation.first_sent_at = None


def unanswered(operation: Operation) -> None:
    """A try may have taken effect, so the operation becomes `unknown`, unless the provider has accepted it."""
    if operation.status == Operation.Status.PENDING and not operation.accepted_at:
        operation.lose_track()


def next_check(
    aggregate: PaymentAggregate, operation: Operation, challenge_limit: timedelta
) -> datetime | None:
    """When `begin` should look at the operation again, if ever."""
    now = aggregate.now
    if not operation.is_open:
        return None
    if operation.unsent:
        blocked = is_blocked(aggregate, operation)
        return now + (BLOCKED_RECHECK if blocked else back_off(operation.tries, longest=LONGEST_UNSENT_RETRY))
    can_look = aggregate.can_look_up(operation) and now < operation.created_at + LOOK_UP_FOR
    times = [_abandoned_at(aggregate, operation, challenge_limit)]
    if operation.overdue:
        times.append(now + LONGEST_LOOK_UP if can_look else None)
    elif operation.accepted_at:
        wait = min(max(now - operation.accepted_at, FIRST_LOOK_UP), LONGEST_LOOK_UP)
        times += [_deadline(aggregate, operation), now + wait if can_look else None]
    else:
        times += [_deadline(aggregate, operation), now + back_off(operation.tries, longest=LONGEST_RETRY)]
        times.append(None if operation.long_unknown else _long_unknown_at(operation))
    return min(filter(None, times), default=None)
