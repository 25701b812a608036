"""Which of an attempt's captures or refunds a fact is about."""

from datetime import timedelta

from payments.models import Attempt, Operation
from payments.providers.facts import About, Fact, FactOutcome
from payments.rules import conflicts
from payments.rules.aggregate import PaymentAggregate

# Between the provider's clock and ours.
CLOCK_TOLERANCE = timedelta(minutes=1)


def operation_meant(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact
) -> Operation | None:
    """By our tag or the provider's reference. An equal amount never makes a dashboard's refund ours."""
    candidates = aggregate.on(attempt, fact.about)
    names = {fact.reference, fact.alias} - {""}
    named = [each for each in candidates if names & {each.provider_reference, each.alias}]
    # Under another reference, our tag marks a second movement that the provider made of one request.
    tagged = (
        own
        if own in candidates and own and (own in named or not (names and own.provider_reference))
        else None
    )
    if fact.outcome in (FactOutcome.PENDING, FactOutcome.FAILED):
        return tagged or next(iter(named), None)
    if fact.about is About.CAPTURE and not tagged:
        # An automatic capture may have no id of its own, in the fact or in our record.
        named += [each for each in candidates if each.succeeded and not (names and each.provider_reference)]
        if fact.anonymous and (sent := sent_unanswered(candidates, fact)):
            named.append(sent)
    return next((each for each in named if each.succeeded), None) or tagged or next(iter(named), None)


def only_one_reversed(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact
) -> Operation | None:
    """What a restoration under a new reference makes good, if nothing else could be meant."""
    candidates = aggregate.on(attempt, fact.about)
    if own in candidates:
        return own
    fitting = [
        each
        for each in candidates
        if any(not conflicts.differs(fact, reversal) for reversal in aggregate.rounds(each).standing)
    ]
    return fitting[0] if len(fitting) == 1 else None


def is_release(aggregate: PaymentAggregate, attempt: Attempt, fact: Fact) -> bool:
    """Whether a refund that we do not know is the provider's record of releasing the rest of the hold.

    A real refund can look the same. But a hold is released once, for all that was left, as it is captured or canceled.
    """
    if known := attempt.release_reference:
        return fact.reference == known
    if not fact.may_be_release:
        return False
    if captures := aggregate.captures_on(attempt):
        heard_at = captures[0].resolved_at
        is_later = fact.occurred_at and heard_at and fact.occurred_at > heard_at + CLOCK_TOLERANCE
        return fact.amount == attempt.amount - captures[0].amount and not is_later
    return fact.amount == attempt.amount and (attempt.failed or aggregate.is_canceled(attempt))


def sent_unanswered(candidates: list[Operation], fact: Fact) -> Operation | None:
    unanswered = (
        each for each in candidates if each.is_open and not each.unsent and not each.provider_reference
    )
    return next((each for each in unanswered if not conflicts.differs(fact, each)), None)
