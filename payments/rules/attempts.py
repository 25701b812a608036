"""Facts about an attempt: its authorization, its challenge, and its cancel or expiry."""

from core.cases.lifecycle import Reason
from payments.models import EventType, Kind, Operation, Origin
from payments.providers.facts import Code, Fact, Outcome
from payments.rules import conflicts, outcomes
from payments.rules.aggregate import Dossier, Source, Verdict

# A provider that answers each completion with "approved" again must not keep us calling for ever.
MAX_AUTHENTICATIONS = 5


def accept(dossier: Dossier, operation: Operation, reference: str = "") -> Verdict:
    """The provider has the request, and its result will follow."""
    if not operation.is_open:
        return Verdict.OLD_NEWS
    operation.provider_reference = operation.provider_reference or reference
    if operation.accepted_at:
        return Verdict.OLD_NEWS
    operation.accepted_at = dossier.now
    return Verdict.APPLIED


def authorization(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact, source: Source
) -> Verdict:
    match fact.outcome:
        case Outcome.SUCCEEDED:
            return _authorized(dossier, attempt, fact, source)
        case Outcome.FAILED:
            return declined(dossier, attempt, fact, source)
        case Outcome.EXPIRED:
            return _ended(dossier, attempt, fact, source, Code.EXPIRED)
    if not attempt.is_open:
        return Verdict.OLD_NEWS
    if fact.outcome is Outcome.STUCK:
        outcomes.give_up(dossier, attempt, Code.PROCESSING_ERROR)
        return Verdict.APPLIED
    verdict = accept(dossier, attempt)
    # Only a reply or a read is sure to be newer than the challenge that we already show.
    fresh = source is Source.LOOK_UP or (own is not None and own.kind == Kind.AUTHENTICATE)
    if fact.outcome is Outcome.ACTION_REQUIRED and (fresh or "challenged_at" not in attempt.notes):
        if "challenged_at" not in attempt.notes:
            attempt.note(challenged_at=dossier.now.isoformat())
        attempt.note(action=fact.next_action)
        return Verdict.APPLIED
    if fact.outcome is Outcome.APPROVED:
        return _approved(dossier, attempt)
    if fact.outcome is Outcome.PENDING and fresh and attempt.notes.get("action"):
        attempt.note(action=None)
        return Verdict.APPLIED
    return verdict


def _approved(dossier: Dossier, attempt: Operation) -> Verdict:
    """The browser may never return, so we complete the authentication ourselves."""
    if (
        dossier.is_given_up(attempt)
        or dossier.open_on(attempt, Kind.AUTHENTICATE)
        or len(dossier.on(attempt, Kind.AUTHENTICATE)) >= MAX_AUTHENTICATIONS
    ):
        return Verdict.OLD_NEWS
    attempt.note(challenged_at=attempt.notes.get("challenged_at", dossier.now.isoformat()))
    dossier.add(Kind.AUTHENTICATE, Origin.SYSTEM, attempt, given={"details": {}})
    return Verdict.APPLIED


def _authorized(dossier: Dossier, attempt: Operation, fact: Fact, source: Source) -> Verdict:
    payment = dossier.payment
    if dossier.is_canceled(attempt) or dossier.captures_on(attempt):
        return Verdict.OLD_NEWS
    if attempt.failed or attempt.origin == Origin.PROVIDER:
        return _cancel_stray_hold(dossier, attempt)
    if conflicts.differs(fact, attempt):
        verdict = conflicts.amount_conflict(dossier, attempt, fact)
        if not (source.confirms and attempt.is_open):
            return verdict
        # A hold for another amount cannot pay this order.
        attempt.fail(dossier.now, Code.AMOUNT_MISMATCH)
        return _cancel_stray_hold(dossier, attempt)
    if (fact.capture_before or not payment.capture_before) and not dossier.holds_first(attempt):
        hold = dossier.capabilities(attempt).hold_for(attempt.given, payment.card_brand)
        payment.capture_before = fact.capture_before or dossier.now + hold
    if attempt.succeeded:
        return Verdict.OLD_NEWS
    attempt.succeed(dossier.now)
    if dossier.cancel_wanted(attempt):
        _cancel_stray_hold(dossier, attempt)
    return Verdict.APPLIED


def _cancel_stray_hold(dossier: Dossier, attempt: Operation) -> Verdict:
    if attempt.notes.get("stray_hold"):
        return Verdict.OLD_NEWS
    attempt.note(stray_hold=True)
    if not dossier.open_on(attempt, Kind.CANCEL):
        dossier.add(Kind.CANCEL, Origin.SYSTEM, attempt)
    return Verdict.APPLIED


def declined(dossier: Dossier, attempt: Operation, fact: Fact, source: Source) -> Verdict:
    if attempt.failed or dossier.is_canceled(attempt) or attempt.origin == Origin.PROVIDER:
        return Verdict.OLD_NEWS
    if attempt.succeeded:
        verdict = conflicts.contradiction(dossier, attempt, fact)
        if source.confirms and not dossier.captures_on(attempt):
            return _ended(dossier, attempt, fact, source, Code.CANCELED)
        return verdict
    attempt.fail(dossier.now, fact.code or Code.CARD_DECLINED, fact.detail)
    if "challenged_at" in attempt.notes and dossier.capabilities(attempt).declines_linger:
        attempt.note(lingers=True)
        if not dossier.open_on(attempt, Kind.CANCEL):
            dossier.add(Kind.CANCEL, Origin.SYSTEM, attempt)
    return Verdict.APPLIED


def fail_unsent(dossier: Dossier, attempt: Operation, code: Code, detail: str = "") -> None:
    attempt.fail(dossier.now, code, detail)
    if attempt.queued:
        # It never became the payment's attempt, so the payment's status does not tell of it.
        dossier.tell(EventType.ATTEMPT_FAILED, attempt)


def authentication(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact, source: Source
) -> Verdict:
    """Only whether our call went through. What became of the attempt is a fact of its own."""
    if own is None or own.kind != Kind.AUTHENTICATE or not own.is_open:
        return Verdict.OLD_NEWS
    if fact.outcome is Outcome.SUCCEEDED:
        own.succeed(dossier.now)
    elif fact.outcome is Outcome.FAILED:
        own.fail(dossier.now, fact.code or Code.AUTHENTICATION_FAILED, fact.detail)
    else:
        return accept(dossier, own)
    return Verdict.APPLIED


def cancellation(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact, source: Source
) -> Verdict:
    if fact.outcome is Outcome.SUCCEEDED:
        return _ended(dossier, attempt, fact, source, Code.CANCELED)
    cancels = dossier.on(attempt, Kind.CANCEL)
    named = (
        each
        for each in cancels
        if each is own or (fact.reference and each.provider_reference == fact.reference)
    )
    cancel = next(named, None)
    if cancel is None:
        # Only the reply to our cancel, still on its way, can tell whether this reference is that cancel's.
        unanswered = any(each.is_open and not each.unsent and not each.provider_reference for each in cancels)
        return Verdict.WAITING if unanswered else Verdict.OLD_NEWS
    if fact.outcome is not Outcome.FAILED:
        return accept(dossier, cancel, fact.reference)
    if not cancel.is_open:
        # A refusal to cancel what is already canceled, or was never there, contradicts nothing.
        return Verdict.OLD_NEWS
    cancel.fail(dossier.now, fact.code or Code.PROVIDER_REFUSED, fact.detail)
    by_tag = cancel.notes.get("by_tag")
    if by_tag and (attempt.succeeded or attempt.notes.get("stray_hold")):
        # It may have overtaken the authorization, whose reference is known by now.
        dossier.add(Kind.CANCEL, Origin.SYSTEM, attempt)
    elif cancel.origin != Origin.SYSTEM and not attempt.failed:
        dossier.tell(EventType.CANCEL_FAILED, cancel)
    elif by_tag:
        # Nothing is known to be held. The attempt's own result, or its deadline, comes next.
        pass
    elif attempt.notes.get("stray_hold") or not attempt.failed:
        summary = (
            "The provider refused to cancel an attempt that must not be paid, so it may still hold money."
        )
        dossier.open_case(
            f"uncanceled:{attempt.id}",
            cancel,
            reason=Reason.STRAY_MONEY,
            summary=summary,
            theirs=fact.to_json(),
        )
    return Verdict.APPLIED


def _ended(dossier: Dossier, attempt: Operation, fact: Fact, source: Source, code: Code) -> Verdict:
    """The provider says that the attempt is over: canceled, by us or in its dashboard, or expired."""
    if dossier.is_canceled(attempt):
        return Verdict.OLD_NEWS
    if captures := dossier.captures_on(attempt):
        only_the_rest = code is Code.EXPIRED or captures[0].amount < attempt.amount
        return Verdict.OLD_NEWS if only_the_rest else conflicts.contradiction(dossier, captures[0], fact)
    capture = dossier.open_on(attempt, Kind.CAPTURE)
    only_the_rest = code is Code.EXPIRED and not attempt.failed and 0 < (fact.amount or 0) < attempt.amount
    if only_the_rest or (capture and _may_have_taken_money(capture, attempt, source)):
        return Verdict.WAITING
    if capture:
        outcomes.refuse(dossier, capture, code)
    cancel = dossier.open_on(attempt, Kind.CANCEL)
    if cancel is None and attempt.failed:
        return Verdict.OLD_NEWS
    cancel = cancel or dossier.add(Kind.CANCEL, Origin.PROVIDER, attempt)
    cancel.provider_reference = cancel.provider_reference or fact.reference
    end_attempt(dossier, attempt, cancel, code)
    dossier.close_case(f"uncanceled:{attempt.id}", "The provider has ended the attempt.")
    return Verdict.APPLIED


def _may_have_taken_money(capture: Operation, attempt: Operation, source: Source) -> bool:
    """Despite news that the hold has ended. After a partial capture, that may be only the remainder."""
    # A read would have shown a full capture in place of the hold, unless its result is still to follow.
    ruled_out = source is Source.LOOK_UP and capture.amount == attempt.amount and not capture.accepted_at
    return not (capture.unsent or ruled_out)


def end_attempt(dossier: Dossier, attempt: Operation, cancel: Operation, code: Code) -> None:
    cancel.succeed(dossier.now)
    if not attempt.failed:
        attempt.note(ended=code)
    if attempt.is_open:
        attempt.fail(dossier.now, attempt.given_up_as or code)
