"""Facts about captures. An ordinary payment's go straight to movements.py.

The rest of this file is for a payment in parts, whose facts can also give the sum of its parts, or end its hold.
"""

from dataclasses import replace

from payments.models import Attempt, Kind, Operation, Origin
from payments.providers.facts import Fact, FactOutcome, FactSource, FailureCode
from payments.rules import attempts, movements, outcomes, parts, reversals
from payments.rules.aggregate import FactResult, PaymentAggregate


def capture(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    if not aggregate.payment.multiple_captures:
        return movements.movement(aggregate, attempt, own, fact, source)
    pending = [each for each in parts.under_way(aggregate, attempt) if each.accepted_at]
    if fact.is_total:
        result = _total_of_parts(aggregate, attempt, own, fact, source)
    else:
        result = movements.movement(aggregate, attempt, own, fact, source)
    if not all(each.is_open for each in pending):
        # While a part is pending, the provider's answers leave out whether the hold has ended.
        aggregate.look_up(attempt)
    if result not in (FactResult.APPLIED, FactResult.OLD_NEWS) or not aggregate.captures_on(attempt):
        return result
    attempts.learn_deadline(aggregate, attempt, fact)
    if not (fact.ends_hold and fact.outcome is FactOutcome.SUCCEEDED):
        return result
    # A last total shows every part that took money. Any other fact leaves a sent part to its own answer.
    refused = [each for each in parts.under_way(aggregate, attempt) if fact.is_total or each.unsent]
    for part in refused:
        outcomes.refuse(aggregate, part, FailureCode.EXPIRED)
    if parts.takes_more(aggregate, attempt):
        parts.rest_released(aggregate, attempt, "")
    elif cancel := aggregate.open_on(attempt, Kind.CANCEL):
        cancel.fail(aggregate.now, FailureCode.ALREADY_CAPTURED)
    elif not refused:
        return result
    return FactResult.APPLIED


def _total_of_parts(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    """Book what the provider's sum adds to ours: first to the part that it is tagged with, then as a dashboard's.

    The sum only grows, so a late or repeated one adds nothing.
    """
    added = (fact.amount or 0) - sum(each.amount for each in aggregate.captures_on(attempt))
    if added < 0 and fact.ends_hold:
        return _less_than_booked(aggregate, attempt, fact, source, -added)
    if added <= 0:
        return FactResult.OLD_NEWS
    # Only after a restore can a part that went before the tagged one still lack its result.
    ours = [each for each in parts.under_way(aggregate, attempt) if own and own.is_part and each.id <= own.id]
    asked = sum(each.amount for each in ours)
    if asked != added and any(each is not own for each in ours):
        return FactResult.WAITING
    if asked > added:
        ours, asked = [], 0
    if added > asked:
        ours.append(aggregate.add(Kind.CAPTURE, Origin.PROVIDER, attempt, amount=added - asked))
    for part in ours:
        part.provider_reference, part.alias = fact.reference, fact.alias
        outcomes.take_effect(aggregate, part, fact)
    return FactResult.APPLIED


def _less_than_booked(
    aggregate: PaymentAggregate, attempt: Attempt, fact: Fact, source: FactSource, missing: int
) -> FactResult:
    """The last sum lacks money that we booked, as when an operator took a part for paid and it was not."""
    captures = aggregate.captures_on(attempt)
    part = min(reversed(captures), key=lambda each: each.amount != missing)
    tag = f"{fact.tag.rpartition('-')[0]}-{part.id}"
    of_part = replace(fact, tag=tag, amount=max(0, part.amount - missing), is_total=False)
    return reversals.check_figure(aggregate, part, of_part, source)
