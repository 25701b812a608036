"""Facts about captures and refunds, which follow the same course: succeed or fail, be reversed, be restored."""

from dataclasses import replace

from core.cases import Reason
from core.money import format_money
from payments.models import EventType, Kind, Operation, Origin
from payments.providers.facts import About, Code, Fact, Outcome
from payments.rules import attempts, conflicts, money
from payments.rules.dossier import Dossier, Source, Verdict

_REVERSAL = {Kind.CAPTURE: Kind.CAPTURE_REVERSAL, Kind.REFUND: Kind.REFUND_REVERSAL}
_RECOVERY = {Kind.CAPTURE: Kind.CAPTURE_RECOVERY, Kind.REFUND: Kind.REFUND_RECOVERY}


def movement(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact, source: Source
) -> Verdict:
    operation = _operation_meant(dossier, attempt, own, fact)
    if fact.outcome is Outcome.RESTORED:
        # It may bear a new reference, so it neither names an operation nor proves one that we lack.
        operation = operation or _only_one_reversed(dossier, attempt, own, fact)
        if operation is None:
            return Verdict.WAITING
        return _check_last_word(dossier, operation, fact, _restored(dossier, operation, fact))
    if operation is None:
        found = (_unknown_capture if fact.about is About.CAPTURE else _unknown_refund)(
            dossier, attempt, fact, source
        )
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
            return _check_last_word(dossier, operation, fact, _succeeded(dossier, operation, fact, source))
        case Outcome.REVERSED:
            return _check_last_word(dossier, operation, fact, _reversed(dossier, operation, fact, source))
    raise ValueError(f"a {fact.about} cannot be {fact.outcome}")


def _operation_meant(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact
) -> Operation | None:
    """By our tag or the provider's reference. An equal amount never makes a dashboard's refund ours."""
    candidates = dossier.on(attempt, fact.about)
    names = {fact.reference, fact.alias} - {""}
    named = [each for each in candidates if names & {each.provider_reference, each.alias}]
    # Under another reference, our tag marks a second movement that the provider made of one request.
    tagged = (
        own
        if own in candidates and own and (own in named or not (names and own.provider_reference))
        else None
    )
    if fact.outcome in (Outcome.PENDING, Outcome.FAILED):
        return tagged or next(iter(named), None)
    if fact.about is About.CAPTURE and not tagged:
        # An automatic capture may have no id of its own, in the fact or in our record.
        named += [each for each in candidates if each.succeeded and not (names and each.provider_reference)]
        if fact.anonymous and (sent := _sent_unanswered(candidates, fact)):
            named.append(sent)
    return next((each for each in named if each.succeeded), None) or tagged or next(iter(named), None)


def _only_one_reversed(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact
) -> Operation | None:
    """What a restoration under a new reference makes good, if nothing else could be meant."""
    candidates = dossier.on(attempt, fact.about)
    if own in candidates:
        return own
    rounds = {each.id: _rounds(dossier, each) for each in candidates}
    fitting = [
        operation_id
        for operation_id, (reversals, recoveries) in rounds.items()
        if len(reversals) > len(recoveries) and not conflicts.differs(fact, reversals[-1])
    ]
    return dossier.get(fitting[0]) if len(fitting) == 1 else None


def _sent_unanswered(candidates: list[Operation], fact: Fact) -> Operation | None:
    unanswered = (
        each for each in candidates if each.is_open and not each.unsent and not each.provider_reference
    )
    return next((each for each in unanswered if not conflicts.differs(fact, each)), None)


def _unknown_capture(dossier: Dossier, attempt: Operation, fact: Fact, source: Source) -> Operation | Verdict:
    """A capture that we did not send by itself: an automatic one, or one made in the dashboard."""
    automatic = dossier.payment.automatic_capture and attempt.origin != Origin.PROVIDER
    automatic = automatic and not dossier.captures_on(attempt)
    if fact.outcome is Outcome.PENDING:
        return attempts.accept(dossier, attempt)
    if fact.outcome is Outcome.FAILED:
        return attempts.declined(dossier, attempt, fact, source) if automatic else Verdict.OLD_NEWS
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
        _take_effect(dossier, capture, fact)
    return capture


def _unknown_refund(dossier: Dossier, attempt: Operation, fact: Fact, source: Source) -> Operation | Verdict:
    """A refund made in the provider's dashboard."""
    if not fact.reference or not fact.amount:
        raise ValueError("a refund that is not ours needs a reference and an amount")
    captures = dossier.captures_on(attempt)
    named = [
        each for each in captures if fact.capture_reference in {each.provider_reference, each.alias} - {""}
    ]
    if not captures or (fact.anonymous and _sent_unanswered(dossier.on(attempt, Kind.REFUND), fact)):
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
        return _check_figure(dossier, operation, fact, source)
    if operation.notes.get("undone"):
        return Verdict.OLD_NEWS
    if operation.is_open and not conflicts.differs(fact, operation):
        _take_effect(dossier, operation, fact)
        return Verdict.APPLIED
    verdict = (conflicts.amount_conflict if operation.is_open else conflicts.contradiction)(
        dossier, operation, fact
    )
    if not source.confirms:
        return verdict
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
    _take_effect(dossier, confirmed, fact)
    return Verdict.APPLIED


def _take_effect(dossier: Dossier, operation: Operation, fact: Fact) -> None:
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


def _standing_figure(operation: Operation) -> tuple[int, str]:
    amount, currency = operation.notes.get("figure", (operation.amount, operation.currency))
    return amount, currency


def _check_figure(dossier: Dossier, operation: Operation, fact: Fact, source: Source) -> Verdict:
    """It is booked already. Another figure, once confirmed, is booked as the difference."""
    (ours, our_currency), (theirs, their_currency) = (
        _standing_figure(operation),
        conflicts.figure_of(fact, operation),
    )
    if fact.amount is None or (ours, our_currency) == (theirs, their_currency):
        return Verdict.OLD_NEWS
    if not source.confirms:
        differs = conflicts.differs(fact, operation)
        return conflicts.amount_conflict(dossier, operation, fact) if differs else Verdict.OLD_NEWS
    conflicts.amount_conflict(dossier, operation, fact)
    common = min(ours, theirs) if our_currency == their_currency else 0
    if ours > common:
        _follow(
            dossier, operation, _REVERSAL, replace(fact, amount=ours - common, currency=our_currency, rank=0)
        )
    if theirs > common:
        _follow(dossier, operation, _RECOVERY, replace(fact, amount=theirs - common, rank=0))
    operation.note(figure=[theirs, their_currency])
    return Verdict.APPLIED


def _failed(dossier: Dossier, operation: Operation, fact: Fact, source: Source) -> Verdict:
    if operation.is_open:
        refuse(dossier, operation, fact.code or Code.PROVIDER_REFUSED, fact.detail)
        return Verdict.APPLIED
    reversals, recoveries = _rounds(dossier, operation)
    if operation.failed or len(reversals) > len(recoveries):
        return Verdict.OLD_NEWS
    verdict = conflicts.contradiction(dossier, operation, fact)
    if not source.confirms:
        return verdict
    return _reversed(dossier, operation, replace(fact, amount=None, rank=len(reversals) + 1), source)


def refuse(dossier: Dossier, operation: Operation, code: Code, detail: str = "") -> None:
    operation.fail(dossier.now, code, detail)
    if operation.kind == Kind.CAPTURE:
        if dossier.capture is None:
            dossier.tell(EventType.CAPTURE_FAILED, operation)
    elif not operation.notes.get("of_stray"):
        dossier.tell(EventType.REFUND_FAILED, operation)


def _rounds(dossier: Dossier, operation: Operation) -> tuple[list[Operation], list[Operation]]:
    """Its reversals and its recoveries, without the corrections of its figure."""
    reversals, recoveries = (
        [each for each in dossier.children(operation, kinds[Kind(operation.kind)]) if each.notes["rank"]]
        for kinds in (_REVERSAL, _RECOVERY)
    )
    return reversals, recoveries


def _reversed(dossier: Dossier, operation: Operation, fact: Fact, source: Source) -> Verdict:
    may_return = operation.kind == Kind.CAPTURE or dossier.capabilities(operation).repairs_refunds
    if operation.is_open and not may_return:
        refuse(dossier, operation, fact.code or Code.PROVIDER_REFUSED, fact.detail)
    if operation.failed:
        # It ended with no money moved, so a success that we hear of later is older than this.
        verdict = Verdict.OLD_NEWS if operation.notes.get("undone") else Verdict.APPLIED
        operation.note(undone=True)
        return verdict
    standing, currency = _standing_figure(operation)
    if (fact.amount or 0) > standing or fact.currency not in ("", currency):
        return conflicts.amount_conflict(dossier, operation, fact)
    reversals, recoveries = _rounds(dossier, operation)
    if fact.rank <= len(reversals):
        return Verdict.OLD_NEWS
    if fact.rank > len(recoveries) + 1:
        return Verdict.WAITING
    if operation.is_open:
        _take_effect(dossier, operation, fact)
    reversal = _follow(
        dossier, operation, _REVERSAL, replace(fact, amount=fact.amount or standing, currency=currency)
    )
    if operation.kind == Kind.REFUND and may_return:
        reversal.note(reserved=True)
    consequence = (
        "The order may have shipped unpaid."
        if operation.kind == Kind.CAPTURE
        else "The buyer is still owed it."
    )
    dossier.open_case(
        f"reversal:{reversal.id}",
        reversal,
        reason=Reason.REVERSAL,
        summary=f"A {operation.kind} of {format_money(reversal.amount, currency)} failed after it had succeeded. "
        + consequence,
        ours=conflicts.version_of(operation),
        theirs=fact.to_json(),
        limit=conflicts.limit_for(operation),
    )
    return Verdict.APPLIED


def _restored(dossier: Dossier, operation: Operation, fact: Fact) -> Verdict:
    if operation.failed:
        return conflicts.contradiction(dossier, operation, fact)
    reversals, recoveries = _rounds(dossier, operation)
    if fact.rank <= len(recoveries):
        return Verdict.OLD_NEWS
    if fact.rank > len(reversals):
        return Verdict.WAITING
    reversal = reversals[-1]
    if conflicts.differs(fact, reversal):
        return conflicts.amount_conflict(dossier, reversal, fact)
    reversal.note(reserved=False)
    if fact.reference != operation.provider_reference:
        # Later news, a report's above all, uses the new reference and must not pass for a second movement.
        operation.alias = operation.alias or fact.reference
    restored = replace(fact, amount=reversal.amount, currency=reversal.currency)
    _follow(dossier, operation, _RECOVERY, restored, compensates=reversal)
    dossier.close_case(f"reversal:{reversal.id}", "The provider has made it good.")
    return Verdict.APPLIED


def _check_last_word(dossier: Dossier, operation: Operation, fact: Fact, verdict: Verdict) -> Verdict:
    """Where only a date tells a further round from a duplicate, the books stay and a person decides."""
    if fact.claimed_at is None or verdict not in (Verdict.APPLIED, Verdict.OLD_NEWS):
        return verdict
    reversals, recoveries = _rounds(dossier, operation)
    if not reversals:
        return verdict
    last = Fact.from_json(operation.notes["last_word"]) if "last_word" in operation.notes else fact
    assert last.claimed_at
    if fact.claimed_at > last.claimed_at or (
        fact.claimed_at == last.claimed_at and verdict is Verdict.APPLIED
    ):
        last = fact
    operation.note(last_word=last.to_json())
    stands_reversed = len(reversals) > len(recoveries)
    if stands_reversed == (last.outcome is Outcome.REVERSED):
        return verdict
    # The case holds the fact that an operator would confirm.
    outcome = Outcome.RESTORED if stands_reversed else Outcome.REVERSED
    parked = conflicts.further_round(
        dossier, operation, replace(last, outcome=outcome, rank=len(recoveries) + 1)
    )
    return verdict if verdict is Verdict.APPLIED else parked


_NEWS: dict[str, EventType] = {
    Kind.CAPTURE_REVERSAL: EventType.CAPTURE_REVERSED,
    Kind.CAPTURE_RECOVERY: EventType.CAPTURE_RESTORED,
    Kind.REFUND_REVERSAL: EventType.REFUND_REVERSED,
    Kind.REFUND_RECOVERY: EventType.REFUND_SUCCEEDED,
}


def _follow(
    dossier: Dossier,
    original: Operation,
    kinds: dict[Kind, Kind],
    fact: Fact,
    compensates: Operation | None = None,
) -> Operation:
    """Book a reversal or a recovery. The original stays as it was."""
    amount, currency = conflicts.figure_of(fact, original)
    operation = dossier.add(
        kinds[Kind(original.kind)],
        Origin.PROVIDER,
        dossier.get(original.attempt_id),
        parent_id=original.id,
        amount=amount,
        currency=currency,
        provider_reference=original.provider_reference,
        notes={"rank": fact.rank},
    )
    money.book(dossier, operation, fact.occurred_at, compensates=(compensates or original).id)
    if operation.booked_amount or (operation.kind == Kind.REFUND_REVERSAL and original.booked_amount):
        dossier.tell(_NEWS[operation.kind], operation)
    return operation
