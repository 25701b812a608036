"""Facts about an attempt: its authorization, its challenge, and its cancel or expiry."""

from core.cases.kinds import CaseKind
from payments.models import Attempt, EventType, Kind, Operation, Origin
from payments.models.operation_fields import Leftover
from payments.providers.facts import Fact, FactOutcome, FactSource, FailureCode
from payments.rules import conflicts, hosted, outcomes, parts
from payments.rules.aggregate import RECOVERY_ACTOR, FactResult, PaymentAggregate

# A provider that answers each completion with "approved" again must not keep us calling for ever.
MAX_AUTHENTICATIONS = 5


def accept(aggregate: PaymentAggregate, operation: Operation, reference: str = "") -> FactResult:
    """The provider has the request, and its result will follow."""
    if not operation.is_open:
        return FactResult.OLD_NEWS
    operation.provider_reference = operation.provider_reference or reference
    if operation.accepted_at:
        return FactResult.OLD_NEWS
    operation.accepted_at = aggregate.now
    return FactResult.APPLIED


def authorization(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    match fact.outcome:
        case FactOutcome.SUCCEEDED:
            return _authorized(aggregate, attempt, fact, source)
        case FactOutcome.FAILED:
            return declined(aggregate, attempt, fact, source)
        case FactOutcome.EXPIRED:
            return _ended(aggregate, attempt, fact, source, FailureCode.EXPIRED)
    if not attempt.is_open:
        return FactResult.OLD_NEWS
    if fact.outcome is FactOutcome.STUCK:
        outcomes.give_up(aggregate, attempt, FailureCode.PROCESSING_ERROR)
        return FactResult.APPLIED
    result = accept(aggregate, attempt)
    # Only a reply or a read is sure to be newer than the challenge that we already show.
    fresh = source is FactSource.LOOK_UP or (own is not None and own.kind == Kind.AUTHENTICATE)
    if fact.outcome is FactOutcome.ACTION_REQUIRED and (fresh or not attempt.was_challenged):
        attempt.challenged_at = attempt.challenged_at or aggregate.now
        attempt.next_action = fact.next_action
        return FactResult.APPLIED
    if fact.outcome is FactOutcome.APPROVED:
        return _approved(aggregate, attempt, source)
    if fact.outcome is FactOutcome.PENDING and fresh and attempt.next_action:
        attempt.next_action = None
        return FactResult.APPLIED
    return result


def _approved(aggregate: PaymentAggregate, attempt: Attempt, source: FactSource) -> FactResult:
    """The browser may never return, so we complete the authentication ourselves."""
    paying = aggregate.open_on(attempt, Kind.AUTHENTICATE)
    if paying and not paying.unsent and source is FactSource.WEBHOOK:
        # That call's answer may be older than this approval: a decline of other funding, or no approval yet.
        paying.approved_meanwhile = True
    if (
        aggregate.is_given_up(attempt)
        or paying
        or len(aggregate.on(attempt, Kind.AUTHENTICATE)) >= MAX_AUTHENTICATIONS
    ):
        return FactResult.OLD_NEWS
    attempt.challenged_at = attempt.challenged_at or aggregate.now
    aggregate.add(Kind.AUTHENTICATE, Origin.SYSTEM, attempt, params={"details": {}})
    return FactResult.APPLIED


def _authorized(aggregate: PaymentAggregate, attempt: Attempt, fact: Fact, source: FactSource) -> FactResult:
    if aggregate.is_canceled(attempt) or aggregate.captures_on(attempt):
        return FactResult.OLD_NEWS
    if attempt.failed or attempt.origin == Origin.PROVIDER:
        return _cancel_stray_hold(aggregate, attempt)
    if attempt.succeeded and fact.alias not in ("", attempt.alias):
        # It renews what is left of the hold, under a new id. The hold's amount and deadline stay as they were.
        return FactResult.OLD_NEWS
    if conflicts.differs(fact, attempt):
        result = conflicts.amount_conflict(aggregate, attempt, fact)
        if not (source.confirms and attempt.is_open):
            return result
        # A hold for another amount cannot pay this order.
        attempt.fail(aggregate.now, FailureCode.AMOUNT_MISMATCH)
        return _cancel_stray_hold(aggregate, attempt)
    learn_deadline(aggregate, attempt, fact)
    if fact.single_capture:
        attempt.single_capture = True
    if attempt.succeeded:
        return FactResult.OLD_NEWS
    attempt.succeed(aggregate.now)
    if aggregate.cancel_wanted(attempt):
        _cancel_stray_hold(aggregate, attempt)
    return FactResult.APPLIED


def learn_deadline(aggregate: PaymentAggregate, attempt: Attempt, fact: Fact) -> None:
    if fact.capture_before:
        attempt.set_hold(fact.capture_before, is_guess=False)
    elif not attempt.hold_expires_at:
        hold = aggregate.policy(attempt).hold_for(attempt.params, attempt.card_brand or fact.card_brand)
        attempt.set_hold(aggregate.now + hold, is_guess=True)


def _cancel_stray_hold(aggregate: PaymentAggregate, attempt: Attempt) -> FactResult:
    if attempt.leftover == Leftover.HOLD:
        return FactResult.OLD_NEWS
    attempt.leftover = Leftover.HOLD
    if not aggregate.open_on(attempt, Kind.CANCEL):
        aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
    return FactResult.APPLIED


def declined(aggregate: PaymentAggregate, attempt: Attempt, fact: Fact, source: FactSource) -> FactResult:
    if attempt.failed or aggregate.is_canceled(attempt) or attempt.origin in (Origin.PROVIDER, Origin.IMPORT):
        return FactResult.OLD_NEWS
    if attempt.succeeded:
        result = conflicts.contradiction(aggregate, attempt, fact)
        if source.confirms and not aggregate.captures_on(attempt):
            return _ended(aggregate, attempt, fact, source, FailureCode.CANCELED)
        return result
    attempt.fail(aggregate.now, fact.code or FailureCode.CARD_DECLINED, fact.detail)
    aggregate.declines.append((attempt, attempt.failure_code))
    if attempt.is_unopened_page:
        hosted.fail_over(aggregate, attempt)
        return FactResult.APPLIED
    if attempt.was_challenged and not attempt.hosted and aggregate.capabilities(attempt).declines_linger:
        attempt.leftover = attempt.leftover or Leftover.CHALLENGE
        if not aggregate.open_on(attempt, Kind.CANCEL):
            aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
    return FactResult.APPLIED


def fail_unsent(aggregate: PaymentAggregate, attempt: Attempt, code: FailureCode, detail: str = "") -> None:
    attempt.fail(aggregate.now, code, detail)
    if attempt.queued:
        # It never became the payment's attempt, so the payment's status does not tell of it.
        aggregate.emit(EventType.ATTEMPT_FAILED, attempt)


def authentication(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    """Only whether our call went through. What became of the attempt is a fact of its own."""
    if own is None or own.kind != Kind.AUTHENTICATE or not own.is_open:
        return FactResult.OLD_NEWS
    if fact.outcome is FactOutcome.SUCCEEDED:
        own.succeed(aggregate.now)
    elif fact.outcome is FactOutcome.FAILED:
        own.fail(aggregate.now, fact.code or FailureCode.AUTHENTICATION_FAILED, fact.detail)
    else:
        return accept(aggregate, own)
    if own.approved_meanwhile and attempt.is_open:
        aggregate.look_up(attempt)
    return FactResult.APPLIED


def cancellation(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    if fact.outcome is FactOutcome.SUCCEEDED:
        return _ended(aggregate, attempt, fact, source, FailureCode.CANCELED)
    cancels = aggregate.on(attempt, Kind.CANCEL)
    named = (
        each
        for each in cancels
        if each is own or (fact.reference and each.provider_reference == fact.reference)
    )
    cancel = next(named, None)
    if cancel is None:
        # Only the reply to our cancel, still on its way, can tell whether this reference is that cancel's.
        unanswered = any(each.is_open and not each.unsent and not each.provider_reference for each in cancels)
        return FactResult.WAITING if unanswered else FactResult.OLD_NEWS
    if fact.outcome is not FactOutcome.FAILED:
        return accept(aggregate, cancel, fact.reference)
    if not cancel.is_open:
        # A refusal to cancel what is already canceled, or was never there, contradicts nothing.
        return FactResult.OLD_NEWS
    cancel.fail(aggregate.now, fact.code or FailureCode.PROVIDER_REFUSED, fact.detail)
    by_tag, of_rest = cancel.sent_by_tag, parts.is_of_rest(aggregate, cancel)
    if by_tag and (attempt.succeeded or attempt.leftover == Leftover.HOLD):
        # It may have overtaken the authorization, whose reference is known by now.
        aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
    elif not of_rest and parts.is_partly_taken(aggregate, attempt):
        # A part from the provider's dashboard came first, and the rest may need another kind of request.
        parts.add_cancel(aggregate, Origin.SYSTEM, attempt)
    elif cancel.origin != Origin.SYSTEM and not attempt.failed:
        aggregate.emit(EventType.CANCEL_FAILED, cancel)
    elif by_tag or (attempt.is_open and attempt.page_closed):
        # Nothing is known to be held. The attempt's own result, or its deadline, comes next.
        pass
    elif of_rest and cancel.actor == RECOVERY_ACTOR:
        # It repeats a cancel that the restore lost, which has released the rest already.
        pass
    elif attempt.leftover == Leftover.HOLD or not attempt.failed:
        summary = (
            "The provider refused to release the rest of the hold after its last capture, so it may still be held."
            if of_rest
            else "The provider refused to cancel an attempt that must not be paid, so it may still hold money."
        )
        aggregate.open_case(
            f"uncanceled:{attempt.id}",
            cancel,
            kind=CaseKind.UNCANCELED_HOLD,
            summary=summary,
            theirs=fact.to_json(),
        )
    return FactResult.APPLIED


def _ended(
    aggregate: PaymentAggregate, attempt: Attempt, fact: Fact, source: FactSource, code: FailureCode
) -> FactResult:
    """The provider says that the attempt is over: canceled, by us or in its dashboard, or expired."""
    if aggregate.is_canceled(attempt):
        return FactResult.OLD_NEWS
    captures = aggregate.captures_on(attempt)
    if captures and not parts.may_hold_rest(aggregate, attempt):
        only_the_rest = code is FailureCode.EXPIRED or captures[0].amount < attempt.amount
        return FactResult.OLD_NEWS if only_the_rest else conflicts.contradiction(aggregate, captures[0], fact)
    asked = parts.under_way(aggregate, attempt)
    # Less was released than we have as held, so there is a capture that we have not heard of.
    follows_capture = not attempt.failed and 0 < (fact.amount or 0) < parts.rest_of_hold(aggregate, attempt)
    if follows_capture or any(_may_have_taken_money(each, attempt, source) for each in asked):
        return FactResult.WAITING
    for capture in asked:
        outcomes.refuse(aggregate, capture, code)
    if captures:
        parts.rest_released(aggregate, attempt, fact.reference)
        return FactResult.APPLIED
    cancel = aggregate.open_on(attempt, Kind.CANCEL)
    aggregate.close_case(f"uncanceled:{attempt.id}", "The provider has ended the attempt.")
    if cancel is None and attempt.failed:
        return FactResult.OLD_NEWS
    cancel = cancel or aggregate.add(Kind.CANCEL, Origin.PROVIDER, attempt)
    cancel.provider_reference = cancel.provider_reference or fact.reference
    end_attempt(aggregate, attempt, cancel, code)
    return FactResult.APPLIED


def _may_have_taken_money(capture: Operation, attempt: Attempt, source: FactSource) -> bool:
    """Although the provider says that the hold has ended. After a partial capture, that may be only the remainder."""
    # A read would have shown a full capture in place of the hold, and a part before it, unless its result is
    # still to follow.
    would_show = capture.amount == attempt.amount or capture.is_part
    ruled_out = source is FactSource.LOOK_UP and would_show and not capture.accepted_at
    return not (capture.unsent or ruled_out)


def end_attempt(aggregate: PaymentAggregate, attempt: Attempt, cancel: Operation, code: FailureCode) -> None:
    cancel.succeed(aggregate.now)
    if not attempt.failed:
        attempt.ended_as = code
    if attempt.is_open:
        attempt.fail(aggregate.now, attempt.given_up_as or code)
