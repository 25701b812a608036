"""News that the provider canceled or refunded a payment. The payment's own state tells which.

The fact's `detail` has the provider's claim, which is not signed. It matters only if a capture turns up later.
"""

from dataclasses import replace

from payments.models import Kind, Operation
from payments.providers.facts import About, Fact
from payments.rules import attempts, movements
from payments.rules.aggregate import Dossier, Source, Verdict


def cancel_or_refund(
    dossier: Dossier, attempt: Operation, own: Operation | None, fact: Fact, source: Source
) -> Verdict:
    claims_refund = fact.detail == About.REFUND
    was_cancel = any(each.provider_reference == fact.reference for each in dossier.on(attempt, Kind.CANCEL))
    if dossier.captures_on(attempt) and (claims_refund or not was_cancel):
        return movements.movement(dossier, attempt, None, replace(fact, about=About.REFUND), source)
    if attempt.is_open and dossier.charges_at_once(attempt):
        # Its authorization, which we have yet to hear of, was also its capture.
        return Verdict.WAITING
    # A cancel waits by itself for a capture of ours that has no answer yet.
    verdict = attempts.cancellation(dossier, attempt, None, replace(fact, about=About.CANCEL), source)
    if claims_refund and verdict is not Verdict.WAITING:
        attempt.note(claimed_refund=fact.to_json())
    return verdict


def reconsider_after_capture(dossier: Dossier, attempt: Operation, source: Source) -> None:
    """What passed for a cancel was the refund of a dashboard's capture, whose own news came late."""
    if (claimed := attempt.notes.get("claimed_refund")) and dossier.captures_on(attempt):
        cancel_or_refund(dossier, attempt, None, Fact.from_json(claimed), source)
