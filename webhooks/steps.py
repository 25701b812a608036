"""How far the provider's webhook got: stored, read and matched."""

from collections.abc import Iterator
from functools import partial

from core.cases.kinds import CaseKind
from core.cases.steps import CaseStep, Stage, StepState, queued
from core.models import Case
from core.money import EXPONENTS, format_money
from payments.providers.facts import Fact
from webhooks import unmatched
from webhooks.models import Receipt

Status = Receipt.Status

# Of a payment's webhooks, the one that a case most likely rests on comes first.
_BY_RELEVANCE: list[str] = [Status.PARKED, Status.WAITING, Status.APPLIED, Status.OLD_NEWS]


_ABOUT_A_RECEIPT = (CaseKind.UNMATCHED_WEBHOOK, CaseKind.UNSUPPORTED_WEBHOOK, CaseKind.PARKED_WEBHOOK)


def _receipt_of(case: Case) -> Receipt | None:
    receipts = Receipt.objects.all()
    if case.kind in _ABOUT_A_RECEIPT:
        return receipts.get(id=case.subject)
    if not case.payment_id:
        return None
    own = receipts.filter(payment_id=case.payment_id, status__in=_BY_RELEVANCE).order_by("-id")
    return min(own, key=lambda receipt: _BY_RELEVANCE.index(receipt.status), default=None)


def _storing(receipt: Receipt, facts: list[Fact]) -> CaseStep:
    detail = f"{receipt.type or 'Its type is not stated'}, signature valid."
    for fact in facts:
        amount = (
            f", {format_money(fact.amount, fact.currency)}"
            if fact.amount and fact.currency in EXPONENTS
            else ""
        )
        detail += f" It reports: {fact.about} {fact.outcome}{amount}."
    return CaseStep(
        stage=Stage.RECEIVE,
        title="Store the provider's webhook",
        state=StepState.DONE,
        detail=detail,
        at=receipt.received_at,
        proof=receipt.id,
        guard="One receipt per provider event: a copy is acknowledged and dropped.",
    )


def steps_of_receipt(case: Case) -> Iterator[CaseStep]:
    if (receipt := _receipt_of(case)) is None:
        return
    events = unmatched.facts_by_receipt(case) if case.kind == CaseKind.UNMATCHED_WEBHOOK else {}
    for each in Receipt.objects.filter(id__in=events).order_by("id") if events else [receipt]:
        yield _storing(each, events.get(each.id, []))
    by_version = partial(CaseStep, at=receipt.read_at, code_version=receipt.code_version)
    read = partial(by_version, stage=Stage.READ, title="Read it")
    match = partial(by_version, stage=Stage.MATCH, title="Match it to a payment")
    if receipt.payment_id:
        yield read(state=StepState.DONE, guard="If it is read again, its facts are old news.")
        yield CaseStep(
            stage=Stage.MATCH,
            title="Match it to a payment",
            state=StepState.DONE,
            detail="By our tag or the provider's reference, never by amount.",
            at=receipt.read_at,
            proof=receipt.payment_id,
        )
    elif case.resolved_at:
        yield read(state=StepState.SKIPPED, detail=receipt.reason)
    else:
        state = StepState.UNDER_WAY if queued(case) else StepState.MISSING
        if case.kind == CaseKind.UNMATCHED_WEBHOOK:
            yield read(state=StepState.DONE)
            detail = "It has no tag or reference that we know."
            yield match(state=state, detail=detail, remedies=("link", "read_again"))
        else:
            detail = case.error or "Its type is not known."
            yield read(state=state, detail=detail, remedies=("run_again", "read_again"))
            yield CaseStep(stage=Stage.MATCH, title="Match it to a payment", state=StepState.WAITING)
        yield CaseStep(stage=Stage.BOOK, title="Book what it reports", state=StepState.WAITING)
        yield CaseStep(stage=Stage.PUBLISH, title="Tell the shop", state=StepState.WAITING)
