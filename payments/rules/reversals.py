"""What befalls a capture or refund once it is booked: it is reversed, restored, or given another figure.

Each is a new operation with its own journal, and the original stays as it was.
"""

from dataclasses import replace
from typing import Any

from core.cases.lifecycle import Reason
from core.money import format_money
from payments.models import EventType, Kind, Operation, Origin
from payments.providers.facts import Code, Fact, Outcome
from payments.rules import conflicts, money, outcomes
from payments.rules.aggregate import RECOVERY_OF, REVERSAL_OF, Dossier, Source, Verdict

_NEWS: dict[str, EventType] = {
    Kind.CAPTURE_REVERSAL: EventType.CAPTURE_REVERSED,
    Kind.CAPTURE_RECOVERY: EventType.CAPTURE_RESTORED,
    Kind.REFUND_REVERSAL: EventType.REFUND_REVERSED,
    Kind.REFUND_RECOVERY: EventType.REFUND_SUCCEEDED,
}


def reverse(dossier: Dossier, operation: Operation, fact: Fact) -> Verdict:
    may_return = operation.kind == Kind.CAPTURE or dossier.capabilities(operation).repairs_refunds
    if operation.is_open and not may_return:
        outcomes.refuse(dossier, operation, fact.code or Code.PROVIDER_REFUSED, fact.detail)
    if operation.failed:
        # It ended with no money moved, so a success that we hear of later is older than this.
        verdict = Verdict.OLD_NEWS if operation.notes.get("undone") else Verdict.APPLIED
        operation.note(undone=True)
        return verdict
    standing, currency = _standing_figure(operation)
    if (fact.amount or 0) > standing or fact.currency not in ("", currency):
        return conflicts.amount_conflict(dossier, operation, fact)
    rounds = dossier.rounds(operation)
    # A reversal that we know by no id may be this very one, so then only the rank can tell.
    if fact.part and all(each.alias for each in rounds.reversals):
        if any(each.alias == fact.part for each in rounds.reversals):
            return Verdict.OLD_NEWS
        if (fact.amount or standing) + sum(each.amount for each in rounds.standing) > standing:
            return conflicts.amount_conflict(dossier, operation, fact)
        fact = replace(fact, rank=len(rounds.reversals) + 1)
    elif fact.rank <= len(rounds.reversals):
        return Verdict.OLD_NEWS
    elif fact.rank > len(rounds.recoveries) + 1:
        return Verdict.WAITING
    if operation.is_open:
        outcomes.take_effect(dossier, operation, fact)
    reversal = _follow(
        dossier, operation, REVERSAL_OF, replace(fact, amount=fact.amount or standing, currency=currency)
    )
    reversal.alias = fact.part
    if operation.kind == Kind.REFUND and may_return:
        reversal.note(reserved=True)
    _open_case(dossier, reversal, theirs=fact.to_json())
    review_failed_refunds(dossier)
    return Verdict.APPLIED


def _open_case(dossier: Dossier, reversal: Operation, **fields: Any) -> None:
    original = dossier.get(reversal.parent_id)
    if original.kind == Kind.CAPTURE:
        consequence = "The order may have shipped unpaid."
    elif lost := money.disputed(dossier, original.attempt_id, "lost"):
        returned = format_money(lost, dossier.payment.currency)
        consequence = f"A lost dispute has returned {returned} to the buyer, who may still be owed the rest."
    else:
        consequence = "The buyer did not get it."
    amount = format_money(reversal.amount, reversal.currency)
    dossier.open_case(
        f"reversal:{reversal.id}",
        reversal,
        reason=Reason.REVERSAL,
        summary=f"A {original.kind} of {amount} failed after it had succeeded. {consequence}",
        ours=conflicts.version_of(original),
        limit=conflicts.limit_for(original),
        **fields,
    )


def review_failed_refunds(dossier: Dossier) -> None:
    """A failed refund is not owed while lost disputes have given the buyer all that was left of the payment."""
    capture = dossier.capture
    if capture is None or not dossier.payment.disputes:
        return
    nothing_left = money.totals(dossier).kept <= money.lost_to_disputes(dossier, capture)
    repaid = nothing_left and money.disputed(dossier, capture.attempt_id, "lost") > 0
    refunds = [each for each in dossier.children(capture, Kind.REFUND) if not each.failed]
    for reversal in (each for refund in refunds for each in dossier.rounds(refund).standing):
        # After another refund, a person has dealt with this one.
        dealt_with = any(each.created_at > reversal.created_at for each in refunds)
        if repaid and reversal.booked_amount and not dealt_with:
            reversal.note(repaid_by_dispute=True, reserved=False)
            dossier.close_case(f"reversal:{reversal.id}", "A lost dispute has repaid the buyer.")
        elif not repaid and reversal.notes.get("repaid_by_dispute"):
            reversal.note(repaid_by_dispute=False, reserved=dossier.capabilities(reversal).repairs_refunds)
            _open_case(dossier, reversal, recurs=True)


def restore(dossier: Dossier, operation: Operation, fact: Fact) -> Verdict:
    if operation.failed:
        return conflicts.contradiction(dossier, operation, fact)
    rounds = dossier.rounds(operation)
    reversal = next((each for each in rounds.standing if each.notes["rank"] == fact.rank), None)
    if reversal is None:
        return Verdict.WAITING if fact.rank > len(rounds.reversals) else Verdict.OLD_NEWS
    if conflicts.differs(fact, reversal):
        return conflicts.amount_conflict(dossier, reversal, fact)
    reversal.note(reserved=False)
    if fact.reference != operation.provider_reference:
        # Later news, a report's above all, uses the new reference and must not pass for a second movement.
        operation.alias = operation.alias or fact.reference
    restored = replace(fact, amount=reversal.amount, currency=reversal.currency)
    _follow(dossier, operation, RECOVERY_OF, restored, compensates=reversal)
    dossier.close_case(f"reversal:{reversal.id}", "The provider has made it good.")
    return Verdict.APPLIED


def check_last_word(dossier: Dossier, operation: Operation, fact: Fact, verdict: Verdict) -> Verdict:
    """Where only a date tells a further round from a duplicate, the books stay and a person decides."""
    if fact.claimed_at is None or verdict not in (Verdict.APPLIED, Verdict.OLD_NEWS):
        return verdict
    reversals, recoveries = dossier.rounds(operation)
    if not reversals:
        return verdict
    last = Fact.from_json(operation.notes["last_word"]) if "last_word" in operation.notes else fact
    assert last.claimed_at
    is_later = fact.claimed_at > last.claimed_at
    if is_later or (fact.claimed_at == last.claimed_at and verdict is Verdict.APPLIED):
        last = fact
    operation.note(last_word=last.to_json())
    stands_reversed = len(reversals) > len(recoveries)
    if stands_reversed == (last.outcome is Outcome.REVERSED):
        if is_later:
            conflicts.no_further_round(dossier, operation)
        return verdict
    # The case holds the fact that an operator would confirm.
    outcome = Outcome.RESTORED if stands_reversed else Outcome.REVERSED
    parked = conflicts.further_round(
        dossier, operation, replace(last, outcome=outcome, rank=len(recoveries) + 1)
    )
    return verdict if verdict is Verdict.APPLIED else parked


def check_figure(dossier: Dossier, operation: Operation, fact: Fact, source: Source) -> Verdict:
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
            dossier,
            operation,
            REVERSAL_OF,
            replace(fact, amount=ours - common, currency=our_currency, rank=0),
        )
    if theirs > common:
        _follow(dossier, operation, RECOVERY_OF, replace(fact, amount=theirs - common, rank=0))
    operation.note(figure=[theirs, their_currency])
    return Verdict.APPLIED


def _standing_figure(operation: Operation) -> tuple[int, str]:
    amount, currency = operation.notes.get("figure", (operation.amount, operation.currency))
    return amount, currency


def _follow(
    dossier: Dossier,
    original: Operation,
    kinds: dict[str, Kind],
    fact: Fact,
    compensates: Operation | None = None,
) -> Operation:
    """Book a reversal or a recovery."""
    amount, currency = conflicts.figure_of(fact, original)
    operation = dossier.add(
        kinds[original.kind],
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
