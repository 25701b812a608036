"""What an operator may decide about a payment. Each is a fact or a note that the usual rules then act on."""

from dataclasses import replace

from core.cases.lifecycle import Reason
from ledger.drafts import Account, JournalDraft, Line
from payments.models import Kind, Operation, Origin
from payments.providers.facts import About, Code, Fact, Outcome
from payments.rules import money, references
from payments.rules.aggregate import Dossier, Source, Verdict
from payments.rules.evidence import decide, drop_waiting
from payments.rules.recompute import settling


def accept(dossier: Dossier, operation: Operation, fact: Fact) -> Verdict:
    """Take as true the fact that was parked against this operation."""
    captures = dossier.captures_on(dossier.get(operation.attempt_id))
    if captures and (fact.about, fact.outcome) in (
        (About.AUTHORIZE, Outcome.FAILED),
        (About.CANCEL, Outcome.SUCCEEDED),
    ):
        # If the attempt was declined or canceled, the capture that we booked never took the money.
        fact = replace(
            fact, about=About.CAPTURE, outcome=Outcome.FAILED, reference=captures[0].provider_reference
        )
    verdict = decide(dossier, fact, Source.OPERATOR)
    # In other words, it is the same contradiction that has just been decided.
    dossier.cases = {key: case for key, case in dossier.cases.items() if case.reason != Reason.CONTRADICTION}
    return verdict


def keep_ours(dossier: Dossier, operation: Operation, case_key: str) -> None:
    with settling(dossier):
        attempt = dossier.get(operation.attempt_id)
        if attempt.notes.get("contested"):
            attempt.note(contested=False)
        drop_waiting(dossier, attempt, case_key)


def link(dossier: Dossier, fact: Fact, attempt_tag: str) -> Verdict:
    """Hear an unmatched fact as if it had carried the attempt's tag."""
    return decide(dossier, replace(fact, tag=attempt_tag), Source.OPERATOR)


def settle(dossier: Dossier, operation: Operation, tag: str, *, succeeded: bool, reference: str) -> None:
    """Give an unanswered operation the answer that the operator found at the provider."""
    typed = not operation.provider_reference
    fact = Fact(About(operation.kind), Outcome.FAILED, tag, code=Code.PROCESSING_ERROR, detail="operator")
    if succeeded:
        fact = Fact(fact.about, Outcome.SUCCEEDED, tag, amount=operation.amount, currency=operation.currency)
        if operation.kind != Kind.AUTHORIZE:
            fact = replace(fact, reference=reference)
        else:
            about = About.CAPTURE if dossier.charges_at_once(operation) else About.AUTHORIZE
            fact = replace(fact, about=about, attempt_reference=reference)
    decide(dossier, fact, Source.OPERATOR)
    if typed and operation.succeeded and reference:
        references.take_typed(dossier, operation, reference)


def correct_reference(dossier: Dossier, operation: Operation, reference: str) -> None:
    with settling(dossier):
        references.take_typed(dossier, operation, reference)


def confirm_expired(dossier: Dossier, tag: str) -> Verdict:
    return decide(dossier, Fact(About.AUTHORIZE, Outcome.EXPIRED, tag), Source.OPERATOR)


def cancel_again(dossier: Dossier, attempt: Operation) -> None:
    with settling(dossier):
        dossier.add(Kind.CANCEL, Origin.SYSTEM, attempt)


def ship(dossier: Dossier, capture: Operation) -> None:
    with settling(dossier):
        capture.note(released=True)


def release_reserve(dossier: Dossier, reversal: Operation) -> None:
    with settling(dossier):
        reversal.note(reserved=False)


def restore(dossier: Dossier, reversal: Operation, original_tag: str) -> Verdict:
    """It has the reversal's rank, so the provider's own notice of it will be old news."""
    original = dossier.get(reversal.parent_id)
    fact = Fact(
        About(original.kind),
        Outcome.RESTORED,
        original_tag,
        reference=original.provider_reference,
        rank=reversal.notes["rank"],
    )
    return decide(dossier, fact, Source.OPERATOR)


def close_dispute(dossier: Dossier, reference: str, attempt_tag: str, outcome: Outcome) -> None:
    known = dossier.payment.disputes[reference]
    # No higher a rank than it takes to stand, so that the provider's later word can still overrule it.
    rank = known["rank"] + (known["status"] != "open")
    fact = Fact(About.DISPUTE, outcome, attempt_tag, reference=reference, amount=known["amount"], rank=rank)
    # "Lost" is a person's word that the buyer has the money back, whatever stage we last heard of.
    fact = replace(fact, inquiry=known.get("inquiry", False) and outcome is Outcome.WON)
    decide(dossier, fact, Source.OPERATOR)


def may_write_off(dossier: Dossier, capture: Operation) -> bool:
    """Not while a refund, a repair of one or a dispute may still move the same money."""
    return not (
        any(each.is_open for each in dossier.children(capture, Kind.REFUND))
        or any(each.notes.get("reserved") and each.stray_amount for each in dossier.operations)
        or money.disputed(dossier, capture.attempt_id, "open", with_inquiries=True)
    )


def write_off(dossier: Dossier, capture: Operation, currency: str) -> None:
    """Take out of suspense the stray money that no refund of ours will settle."""
    amount, earlier = money.suspense(dossier)[capture.id, currency], capture.notes.get("written_off", [])
    if amount < 0:
        account = Account.PROVIDER_ADJUSTMENTS
    elif lost := money.lost_from_suspense(dossier, capture):
        account, amount = Account.CHARGEBACKS, min(amount, lost)
        capture.note(charged_back=capture.notes.get("charged_back", 0) + amount)
    else:
        account = Account.OUTSIDE_ACTIVITY
    lines = Line(Account.SUSPENSE, amount, currency), Line(account, -amount, currency)
    with settling(dossier):
        capture.note(written_off=[*earlier, [currency, amount]])
        dossier.journals.append(
            JournalDraft(
                source_key=f"write_off:{capture.id}:{len(earlier) + 1}",
                kind="write_off",
                merchant_id=capture.merchant_id,
                provider_account_id=capture.account_id,
                lines=lines if amount > 0 else lines[::-1],
                actor=dossier.actor,
                effective_at=dossier.now,
                operation_id=capture.id,
            )
        )
