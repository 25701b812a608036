"""News that the provider canceled or refunded a payment. The payment's own state tells which.

The fact's `detail` has the provider's claim, which is not signed. It matters only if a capture turns up later.
"""

from dataclasses import replace

from payments.models import Attempt, Kind, Operation
from payments.providers.facts import About, Fact, FactSource
from payments.rules import attempts, movements
from payments.rules.aggregate import FactResult, PaymentAggregate


def cancel_or_refund(
    aggregate: PaymentAggregate, attempt: Attempt, own: Operation | None, fact: Fact, source: FactSource
) -> FactResult:
    claims_refund = fact.detail == About.REFUND
    was_cancel = any(each.provider_reference == fact.reference for each in aggregate.on(attempt, Kind.CANCEL))
    if aggregate.captures_on(attempt) and (claims_refund or not was_cancel):
        return movements.movement(aggregate, attempt, None, replace(fact, about=About.REFUND), source)
    if attempt.is_open and aggregate.charges_at_once(attempt):
        # Its authorization, which we have yet to hear of, was also its capture.
        return FactResult.WAITING
    # A cancel waits by itself for a capture of ours that has no answer yet.
    verdict = attempts.cancellation(aggregate, attempt, None, replace(fact, about=About.CANCEL), source)
    if claims_refund and verdict is not FactResult.WAITING:
        attempt.claimed_refund = fact
    return verdict


def reconsider_after_capture(aggregate: PaymentAggregate, attempt: Attempt, source: FactSource) -> None:
    """What passed for a cancel was the refund of a dashboard's capture, whose own news came late."""
    if (claimed := attempt.claimed_refund) and aggregate.captures_on(attempt):
        cancel_or_refund(aggregate, attempt, None, claimed, source)
