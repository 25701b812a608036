"""What each kind of payment case should say today, and whether it is over. See core/cases/review.py."""

from datetime import timedelta

from django.utils import timezone

from core.cases.kinds import CaseKind, Over, StillOpen
from core.ids import first_id_at
from core.models import Case
from core.money import format_money
from payments import outages
from payments.events.effects import name_of
from payments.models import Effect, Operation
from payments.models.operation_fields import Expiry
from payments.providers.facts import About, Fact
from payments.remedies import conflicts, strays
from payments.remedies.effects import effect_of
from payments.remedies.preview import aggregate_of, named, subject_of
from payments.remedies.reversals import debt_of, dispute_of
from payments.rules import deadlines, disputes, holds, reversals, schedule
from payments.rules.aggregate import FactResult
from payments.rules.conflicts import describe_fact

# One of these opens when following the provider leaves money or an order for a person to deal with.
_CONSEQUENCES = (
    CaseKind.STRAY_MONEY,
    CaseKind.HELD_FOR_STRAY_MONEY,
    CaseKind.HELD_FOR_AMOUNT,
    CaseKind.REVERSAL,
)
# How far back to look for a call that shows an account's credentials working.
_RECENT = timedelta(minutes=5)
_RECENT_OPERATIONS = 20


def conflict(case: Case) -> Over | StillOpen | None:
    operation, fact = subject_of(case), Fact.from_json(case.theirs)
    theirs = f"“{describe_fact(fact)}”"
    if conflicts.if_accepted(case) is not FactResult.OLD_NEWS:
        if operation.status == case.ours["outcome"] or operation.is_open:
            return None
        return StillOpen(
            f"The {named(operation)} has since {operation.status}, which does not fit the provider's {theirs}."
        )
    agreed = f"The provider has confirmed {theirs}, and the books now agree."
    later = Case.objects.filter(payment_id=case.payment_id, opened_at__gte=case.opened_at)
    if successor := later.filter(kind__in=_CONSEQUENCES).order_by("id").first():
        return Over(f"{agreed} What follows from it is in {successor.id}.")
    if fact.about in (About.CAPTURE, About.REFUND):
        # No other case would show a person that money moved otherwise than the shop expected.
        return StillOpen(f"{agreed} We had expected otherwise, so check that the shop and the buyer know.")
    return Over(agreed)


def expired_hold(case: Case) -> Over | None:
    attempt = aggregate_of(case).attempt_of(subject_of(case))
    return None if attempt.expiry == Expiry.OVERDUE else Over("The hold is no longer past its deadline.")


def uncanceled_hold(case: Case) -> Over | None:
    return None if strays.may_be_held(case) else Over("The hold has ended, or has been captured.")


def unresolved_operation(case: Case) -> StillOpen:
    return StillOpen(schedule.describe_overdue(subject_of(case)))


def held_order(case: Case) -> StillOpen:
    kind, summary = holds.why_withheld(aggregate_of(case), subject_of(case))
    return StillOpen(summary, kind=kind)


def reversal(case: Case) -> StillOpen:
    summary, debt = reversals.describe(aggregate_of(case), subject_of(case)), debt_of(case)
    if debt is None:
        return StillOpen(summary)
    owed = debt.owed + debt.stray
    if owed < debt.reversal.amount:
        summary += f" What is still owed is {format_money(owed, case.currency)}."
    return StillOpen(summary, owed)


def dispute(case: Case) -> StillOpen | None:
    """A dispute's amount is kept in the payment's currency, so a case in another keeps the provider's figure."""
    if case.currency != aggregate_of(case).payment.currency:
        return None
    record = dispute_of(case)
    return StillOpen(
        disputes.describe(aggregate_of(case), record, record.amount, case.currency), record.amount
    )


def effect(case: Case) -> Over | StillOpen | None:
    current = effect_of(case)
    match current.status:
        case Effect.Status.DONE:
            return Over("It has since got through.")
        case Effect.Status.PENDING | Effect.Status.SENDING:
            return StillOpen(f"{name_of(current)} is being sent again.")
        case Effect.Status.SKIPPED:
            return StillOpen(f"{name_of(current)} was not sent again: {current.result}.")
    return None


def credentials(case: Case) -> Over | None:
    """Over when no call is left waiting on a refusal, and the account's latest call has worked."""
    if outages.refused_jobs().filter(channel=case.subject).exists():
        return None
    since = first_id_at("op", timezone.now() - _RECENT)
    recent = Operation.objects.filter(account_id=case.subject, id__gte=since).order_by("-id")
    refused = [each for each in aggregate_of(case).operations if each.account_id == case.subject]
    calls = [call for each in (*refused, *recent[:_RECENT_OPERATIONS]) for call in each.calls]
    latest = max(reversed(calls), key=lambda call: call.at, default=None)
    worked = latest and latest.at >= case.opened_at and 200 <= latest.http < 300
    return Over("The provider accepts the credentials again.") if worked else None


def parked_call(case: Case) -> Over | None:
    operation = subject_of(case)
    return None if operation.is_open else Over(f"The {named(operation)} has since {operation.status}.")


def parked_watch(case: Case) -> Over | None:
    return None if deadlines.next_watch(aggregate_of(case)) else Over("The payment has no deadline left.")


def parked_effect(case: Case) -> Over | None:
    return Over("It has since got through.") if effect_of(case).status == Effect.Status.DONE else None
