"""A payment's deadlines: the end of its hold, the expiry of its link, and the limit on a fact that waits."""

from datetime import datetime, timedelta

from core.cases.kinds import CaseKind
from payments.models import EventType, Payment
from payments.models.operation_fields import Expiry
from payments.models.payment import WaitingFact
from payments.providers.facts import FactOutcome
from payments.rules import conflicts
from payments.rules.aggregate import PaymentAggregate
from payments.rules.recompute import recomputing

EXPIRY_WARNING = timedelta(hours=24)
# A provider releases a hold a little after its deadline, and then tells us.
EXPIRY_GRACE = timedelta(hours=1)
WAITING_LIMIT = timedelta(hours=1)


def watch(aggregate: PaymentAggregate) -> None:
    """Act on a hold that is running out, and on facts that have waited too long."""
    with recomputing(aggregate):
        due = _hold_check(aggregate)
        if due and due <= aggregate.now:
            _check_hold(aggregate)
        aggregate.payment.waiting = tuple(
            _check_waiting(aggregate, entry) for entry in aggregate.payment.waiting
        )


def next_watch(aggregate: PaymentAggregate) -> datetime | None:
    times = [_waiting_limit(entry) for entry in aggregate.payment.waiting]
    return min(filter(None, [*times, _hold_check(aggregate), _link_expiry(aggregate)]), default=None)


def _link_expiry(aggregate: PaymentAggregate) -> datetime | None:
    """Recomputing the payment then ends its link."""
    payment = aggregate.payment
    if payment.expires_at is None or payment.has_expired(aggregate.now):
        return None
    return (
        payment.expires_at
        if payment.status in (Payment.Status.CREATED, Payment.Status.REQUIRES_ACTION)
        else None
    )


def _hold_check(aggregate: PaymentAggregate) -> datetime | None:
    deadline = aggregate.payment.capture_before
    if deadline is None or not aggregate.payment.is_held:
        return None
    attempt = aggregate.attempt
    if not attempt.expiry:
        return deadline - min(EXPIRY_WARNING, (deadline - attempt.created_at) / 2)
    if attempt.expiry == Expiry.OVERDUE:
        return None
    return deadline + EXPIRY_GRACE if attempt.expiry == Expiry.ASKED else deadline


def _check_hold(aggregate: PaymentAggregate) -> None:
    attempt = aggregate.attempt
    # Even with the warning: the deadline may be our guess, and the provider knows the real one.
    aggregate.look_up(attempt)
    if not attempt.expiry:
        attempt.expiry = Expiry.WARNED
        aggregate.emit(EventType.EXPIRING, attempt)
    elif aggregate.capabilities(attempt).look_up and attempt.expiry != Expiry.ASKED:
        attempt.expiry = Expiry.ASKED
    else:
        attempt.expiry = Expiry.OVERDUE
        aggregate.open_case(
            f"expired:{attempt.id}",
            attempt,
            kind=CaseKind.EXPIRED_HOLD,
            summary="The authorization has run out, and the provider has not confirmed that it released the hold.",
            ours=conflicts.version_of(attempt),
            recurs=True,
        )


def _waiting_limit(entry: WaitingFact) -> datetime | None:
    return None if entry.case else entry.since + WAITING_LIMIT


def _check_waiting(aggregate: PaymentAggregate, entry: WaitingFact) -> WaitingFact:
    limit, fact = _waiting_limit(entry), entry.fact
    if limit is None or aggregate.now < limit:
        return entry
    key = f"waiting:{aggregate.payment.id}:{fact.about}:{fact.outcome}:{fact.reference}"
    problem = "what must come before it has not"
    if fact.outcome is FactOutcome.RESTORED:
        problem = f"we cannot tell which failed {fact.about} that repairs"
    aggregate.look_up(aggregate.attempt)
    aggregate.open_case(
        key,
        aggregate.attempt,
        kind=CaseKind.WAITING_FACT,
        summary=f"The provider reported “{fact.about} {fact.outcome}”, and {problem}.",
        ours=conflicts.version_of(aggregate.attempt),
        theirs=fact.to_json(),
        recurs=True,
    )
    return entry._replace(case=key)
