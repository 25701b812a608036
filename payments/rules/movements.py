"""Facts about captures and refunds, which follow the same course: succeed or fail, be reversed, be restored."""

from dataclasses import replace

from payments.models import Kind, Operation, Origin
from payments.providers.facts import About, Code, Fact, Outcome
from payments.rules import attempts, conflicts, matcher, outcomes, reversals
from payments.rules.aggregate import Dossier, Source, Verdict


def movement(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact, source: Source
) -> Verdict:
    operation = matcher.operation_meant(dossier, attempt, own, fact)
    if fact.outcome is Outcome.RESTORED:
        # It may bear a new reference, so it neither names an operation nor proves one that we lack.
        operation = operation or matcher.only_one_reversed(dossier, attempt, own, fact)
        if operation is None:
            return Verdict.WAITING
        return reversals.check_last_word(
            dossier, operation, fact, reversals.restore(dossier, operation, fact)
        )
    if fact.amount == 0 and (operation is None or fact.outcome is Outcome.REVERSED):
        return _nothing_moved(dossier, attempt, operation, fact, source)
    if operation is None and fact.about is About.REFUND and matcher.is_release(dossier, attempt, fact):
        attempt.note(release=fact.reference)
        return Verdict.OLD_NEWS
    if operation is None:
        if fact.about is About.CAPTURE:
            found = _unknown_capture(dossier, attempt, fact, source)
        else:
            found = _unknown_refund(dossier, attempt, fact)
        if isinstance(found, Verdict):
            return found
        operation = found
    if not operation.failed or operation.kind == Kind.REFUND:
        operation.provider_reference = operation.provider_reference or fact.reference
        operation.alias = operation.alias or fact.alias
    match fact.outcome:
        case Outcome.PENDING:
            return attempts.accept(dossier, operation)
        case Outcome.FAILED:
            return _failed(dossier, operation, fact, source)
        case Outcome.SUCCEEDED:
            return reversals.check_last_word(
                dossier, operation, fact, _succeeded(dossier, operation, fact, source)
            )
        case Outcome.REVERSED:
            return reversals.check_last_word(
                dossier, operation, fact, reversals.reverse(dossier, operation, fact)
            )
    raise ValueError(f"a {fact.about} cannot be {fact.outcome}")


def _nothing_moved(
    dossier: Dossier, attempt: Operation, operation: Operation | None, fact: Fact, source: Source
) -> Verdict:
    """A figure of 0 books nothing. It is a conflict wherever we expected money to move."""
    if operation:
        return conflicts.amount_conflict(dossier, operation, fact)
    if fact.about is not About.CAPTURE or not (attempt.is_open and dossier.charges_at_once(attempt)):
        return Verdict.OLD_NEWS
    verdict = conflicts.amount_conflict(dossier, attempt, fact)
    if source.confirms and fact.outcome is not Outcome.PENDING:
        return attempts.declined(dossier, attempt, replace(fact, code=Code.AMOUNT_MISMATCH), source)
    return verdict


def _unknown_capture(dossier: Dossier, attempt: Operation, fact: Fact, source: Source) -> Operation | Verdict:
    """A capture that we did not send by itself: an automatic one, or one made in the dashboard."""
    automatic = dossier.payment.automatic_capture and attempt.origin != Origin.PROVIDER
    automatic = automatic and not dossier.captures_on(attempt)
    if fact.outcome is Outcome.PENDING:
        return attempts.accept(dossier, attempt)
    if fact.outcome is Outcome.FAILED:
        declined = automatic and dossier.charges_at_once(attempt)
        return attempts.declined(dossier, attempt, fact, source) if declined else Verdict.OLD_NEWS
    if attempt is dossier.attempt and dossier.payment.status == dossier.payment.Status.FAILED:
        known = attempt.notes.get("conflicts")
        verdict = conflicts.contradiction(dossier, attempt, fact)
        if not source.confirms:
            # A repeat gets no second case or look-up, so nothing would ever lift a hold that it placed.
            if attempt.notes["conflicts"] != known:
                attempt.note(contested=True)
            return verdict
    as_asked = automatic and not conflicts.differs(fact, attempt)
    if automatic and not as_asked and fact.outcome is Outcome.SUCCEEDED:
        verdict = conflicts.amount_conflict(dossier, attempt, fact)
        if not source.confirms:
            return verdict
    if fact.outcome is not Outcome.SUCCEEDED and not as_asked and fact.amount != attempt.amount:
        # It may undo only a part, so it does not say how much was captured.
        return Verdict.WAITING
    amount, currency = conflicts.figure_of(fact, attempt)
    origin = Origin(attempt.origin) if as_asked else Origin.PROVIDER
    capture = dossier.add(Kind.CAPTURE, origin, attempt, amount=amount, currency=currency)
    capture.actor = attempt.actor if as_asked else capture.actor
    if fact.outcome is not Outcome.SUCCEEDED:
        outcomes.take_effect(dossier, capture, fact)
    return capture


def _unknown_refund(dossier: Dossier, attempt: Operation, fact: Fact) -> Operation | Verdict:
    """A refund made in the provider's dashboard."""
    if not fact.reference or not fact.amount:
        raise ValueError("a refund that is not ours needs a reference and an amount")
    captures = dossier.captures_on(attempt)
    named = [
        each for each in captures if fact.capture_reference in {each.provider_reference, each.alias} - {""}
    ]
    if not captures or (fact.anonymous and matcher.sent_unanswered(dossier.on(attempt, Kind.REFUND), fact)):
        return Verdict.WAITING
    alike = (each for each in dossier.on(attempt, Kind.REFUND) if not conflicts.differs(fact, each))
    if fact.anonymous and fact.outcome is Outcome.REVERSED and any(each.succeeded for each in alike):
        # It may undo a refund that we know by another reference, so it does not prove a second one.
        return Verdict.WAITING
    capture = (named or captures)[0]
    amount, currency = conflicts.figure_of(fact, capture)
    refund = dossier.add(
        Kind.REFUND, Origin.PROVIDER, attempt, parent_id=capture.id, amount=amount, currency=currency
    )
    # Nothing of the provider's own is ever sent.
    refund.accepted_at = dossier.now if fact.outcome is not Outcome.PENDING else None
    return refund


def _succeeded(dossier: Dossier, operation: Operation, fact: Fact, source: Source) -> Verdict:
    if operation.succeeded:
        return reversals.check_figure(dossier, operation, fact, source)
    if operation.notes.get("undone"):
        return Verdict.OLD_NEWS
    if operation.is_open and not conflicts.differs(fact, operation):
        outcomes.take_effect(dossier, operation, fact)
        return Verdict.APPLIED
    verdict = (conflicts.amount_conflict if operation.is_open else conflicts.contradiction)(
        dossier, operation, fact
    )
    if not source.confirms:
        return verdict
    if fact.amount == 0:
        if operation.is_open:
            outcomes.refuse(dossier, operation, Code.AMOUNT_MISMATCH)
        return Verdict.APPLIED
    if operation.is_open:
        operation.fail(dossier.now, Code.AMOUNT_MISMATCH)
    amount, currency = conflicts.figure_of(fact, operation)
    confirmed = dossier.add(
        Kind(operation.kind),
        Origin.PROVIDER,
        dossier.get(operation.attempt_id),
        parent_id=operation.parent_id,
        amount=amount,
        currency=currency,
        provider_reference=fact.reference or operation.provider_reference or operation.id,
        alias=fact.alias,
    )
    operation.note(undone=True)
    outcomes.take_effect(dossier, confirmed, fact)
    return Verdict.APPLIED


def _failed(dossier: Dossier, operation: Operation, fact: Fact, source: Source) -> Verdict:
    if operation.is_open:
        outcomes.refuse(dossier, operation, fact.code or Code.PROVIDER_REFUSED, fact.detail)
        return Verdict.APPLIED
    rounds = dossier.rounds(operation)
    if operation.failed or rounds.standing:
        return Verdict.OLD_NEWS
    verdict = conflicts.contradiction(dossier, operation, fact)
    if not source.confirms:
        return verdict
    return reversals.reverse(dossier, operation, replace(fact, amount=None, rank=len(rounds.reversals) + 1))
