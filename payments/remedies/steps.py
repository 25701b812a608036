"""What has and has not been done about a case's payment, with the proof and what stops each from repeating."""

from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import urlsplit

from core.cases.kinds import CaseKind
from core.cases.steps import CaseStep, Stage, StepSource, StepState
from core.models import Case
from core.money import format_money
from ledger.models import Journal
from payments.models import SIGNALS_TO_SHIP, Effect, Endpoint, Event, EventType, Kind, Operation
from payments.remedies import conflicts, strays
from payments.remedies.preview import aggregate_of, is_parked, named, subject_of
from payments.remedies.reversals import dispute_of
from payments.rules import money
from payments.rules.aggregate import FactResult

_EFFECT_STATES: dict[str, StepState] = {
    Effect.Status.PENDING: StepState.UNDER_WAY,
    Effect.Status.SENDING: StepState.UNDER_WAY,
    Effect.Status.DONE: StepState.DONE,
    Effect.Status.FAILED: StepState.MISSING,
    Effect.Status.UNCERTAIN: StepState.UNCERTAIN,
    Effect.Status.SKIPPED: StepState.SKIPPED,
}


def steps_of_payment(case: Case) -> Iterator[CaseStep]:
    if not case.payment_id:
        return
    operations = aggregate_of(case).operations
    yield from (_call(case, each) for each in operations if each.is_open or _was_asked_for(each))
    for journal in Journal.objects.filter(operation_id__in=[each.id for each in operations]).order_by("id"):
        yield _booking(journal, aggregate_of(case).get(journal.operation_id))
    events = list(
        Event.objects.filter(payment_id=case.payment_id).defer("body").order_by("version", "created_at")
    )
    yield from map(_publication, events)
    yield from _effects(case, events)
    if case.resolved_at is None and case.queue == "red" and money.may_owe_buyer(aggregate_of(case)):
        for detail in strays.rivalry(case):
            title = "Check the order's other payments"
            guard = "Stray money never ships an order. It is the buyer's."
            yield CaseStep(stage=Stage.MATCH, title=title, state=StepState.DONE, detail=detail, guard=guard)


def ending_in(decision: Callable[[Case], CaseStep | None]) -> list[StepSource]:
    """The payment's own steps and, while the case is open, the one that it exists for."""

    def last(case: Case) -> list[CaseStep]:
        return [step] if case.resolved_at is None and (step := decision(case)) else []

    return [steps_of_payment, last]


def _was_asked_for(operation: Operation) -> bool:
    return operation.first_sent_at is not None and operation.kind != Kind.AUTHENTICATE


def _call(case: Case, operation: Operation) -> CaseStep:
    step = partial(
        CaseStep,
        stage=Stage.CALL,
        title=f"Get the result of the {named(operation)}",
        proof=operation.id,
        code_version=operation.calls[-1].release if operation.calls else "",
    )
    if not operation.is_open:
        why = f" ({operation.failure_code.replace('_', ' ')})" if operation.failed else ""
        guard = "Its id is the idempotency key, and a resolved operation is never sent."
        return step(
            state=StepState.DONE, detail=f"It {operation.status}{why}.", at=operation.resolved_at, guard=guard
        )
    if operation.id == case.subject and case.kind == CaseKind.PARKED_CALL and is_parked(case):
        return step(state=StepState.MISSING, detail=case.error, remedies=("run_again",))
    if operation.overdue or operation.status == Operation.Status.UNKNOWN:
        detail = "It was sent, and no result has come. Its amount stays reserved."
        remedies = ("ask_provider", "settle_unknown") if operation.id == case.subject else ()
        return step(state=StepState.UNCERTAIN, detail=detail, at=operation.first_sent_at, remedies=remedies)
    return step(
        state=StepState.UNDER_WAY, detail="It is queued." if operation.unsent else "Its result will follow."
    )


def _booking(journal: Journal, operation: Operation) -> CaseStep:
    own = journal.source_key == operation.id
    stray = format_money(operation.stray_amount, operation.currency)
    return CaseStep(
        stage=Stage.BOOK,
        title=f"Book the {named(operation) if own else journal.kind.replace('_', ' ')}",
        state=StepState.DONE,
        detail=f"{stray} of it is stray, and went to suspense." if own and operation.stray_amount else "",
        at=journal.posted_at,
        proof=journal.id,
        guard="The ledger refuses a second journal for the same operation or repair.",
    )


def _publication(event: Event) -> CaseStep:
    ships = event.type in SIGNALS_TO_SHIP
    return CaseStep(
        stage=Stage.PUBLISH,
        title=f"Publish {event.type}{', the signal to ship' if ships else ''}",
        state=StepState.DONE,
        detail="The logs of its deliveries and mail may have been deleted, because of their age."
        if event.is_past_delivery_retention
        else "",
        at=event.created_at,
        proof=event.id,
        guard=f"The database allows a {'payment' if event.type == EventType.CAPTURED else 'part'} one such event."
        if ships
        else "It was committed with its change, which old news cannot make again.",
    )


def _effects(case: Case, events: list[Event]) -> Iterator[CaseStep]:
    types = {event.id: event.type for event in events}
    effects = list(Effect.objects.filter(event_id__in=list(types)).order_by("id"))
    endpoints = Endpoint.objects.only("url").in_bulk([effect.target for effect in effects])
    for effect in effects:
        detail, state = effect.result, _EFFECT_STATES[effect.status]
        if effect.target == Effect.MAIL:
            title = f"Mail the customer about {types[effect.event_id]}"
            guard = "An event has one mail, and a sent mail is never queued again."
        else:
            title = f"Deliver {types[effect.event_id]} to the shop"
            guard = "One delivery per event and endpoint. A resend keeps the event's id."
            detail = f"{detail or 'queued'}, at {urlsplit(endpoints[effect.target].url).hostname}"
        yield CaseStep(
            stage=Stage.EFFECT,
            title=title,
            state=StepState.MISSING if effect.id == case.subject and is_parked(case) else state,
            detail=f"{detail[:1].upper()}{detail[1:]}." if detail else "",
            at=effect.tried_at,
            proof=effect.id,
            code_version=effect.release,
            guard=guard if state is StepState.DONE else "",
            remedies=("confirm_mail", "resend", "run_again") if effect.id == case.subject else (),
        )


_missing = partial(CaseStep, state=StepState.MISSING)
_uncertain = partial(CaseStep, state=StepState.UNCERTAIN)


def book_their_version(case: Case) -> CaseStep | None:
    if conflicts.if_accepted(case) is FactResult.OLD_NEWS:
        return None
    return _uncertain(
        stage=Stage.BOOK,
        title="Book the provider's version",
        detail="Nothing was booked from the webhook.",
        remedies=("ask_provider", "accept_theirs", "keep_ours"),
    )


def signal_to_ship(case: Case) -> CaseStep:
    signal = EventType.PART_CAPTURED if subject_of(case).is_part else EventType.CAPTURED
    title = f"Publish {signal}, the signal to ship"
    return _missing(stage=Stage.PUBLISH, title=title, detail="It waits for a person.", remedies=("ship",))


def clear_suspense(case: Case) -> CaseStep:
    refunds = aggregate_of(case).children(subject_of(case), Kind.REFUND)
    state = StepState.UNDER_WAY if any(each.is_open for each in refunds) else StepState.MISSING
    title = "Take the stray money out of suspense"
    return CaseStep(stage=Stage.BOOK, title=title, state=state, remedies=("refund_stray",))


def release_hold(case: Case) -> CaseStep:
    return _missing(stage=Stage.CALL, title="Release the hold on the card", remedies=("cancel_again",))


def find_reference(case: Case) -> CaseStep:
    title = "Find the reference at the provider"
    return _missing(stage=Stage.MATCH, title=title, remedies=("correct_reference",))


def hear_of_expiry(case: Case) -> CaseStep:
    remedies = ("ask_provider", "confirm_expired")
    return _uncertain(stage=Stage.CALL, title="Hear that the hold has ended", remedies=remedies)


def hear_of_outcome(case: Case) -> CaseStep | None:
    step = _uncertain(stage=Stage.CALL, title="Hear the dispute's outcome", remedies=("record_dispute",))
    dispute = dispute_of(case)
    return step if dispute.status == "open" and not dispute.is_fraud_warning else None
