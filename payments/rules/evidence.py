"""Hands each fact to the rules of its kind, and keeps those that must wait.

Responses and look-ups come here from services/calls.py, and webhooks and report rows from services/apply.py.
"""

import hashlib
from dataclasses import replace

import orjson

from payments import tags
from payments.models import Attempt, Operation, Origin
from payments.models.payment import WaitingFact
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.rules import attempts, captures, disputes, hosted, matcher, movements, references
from payments.rules.aggregate import FactResult, PaymentAggregate
from payments.rules.recompute import recomputing

_RULES = {
    About.AUTHORIZE: attempts.authorization,
    About.AUTHENTICATE: attempts.authentication,
    About.CANCEL: attempts.cancellation,
    About.CAPTURE: captures.capture,
    About.REFUND: movements.movement,
    About.DISPUTE: disputes.dispute,
    About.CANCEL_OR_REFUND: movements.cancel_or_refund,
}


def decide(aggregate: PaymentAggregate, fact: Fact, source: FactSource) -> FactResult:
    """Apply one fact, and then any that were waiting for it."""
    dropped = [digest for each in aggregate.operations for digest in each.dropped_facts]
    if dropped and not source.confirms and _digest(fact) in dropped:
        return FactResult.PARKED
    result = _decide(aggregate, fact, source)
    payment = aggregate.payment
    if source is FactSource.WEBHOOK and result is not FactResult.WAITING:
        _keep_for_search(aggregate, fact)
    if result is FactResult.WAITING and all(entry.fact != fact for entry in payment.waiting):
        payment.waiting += (WaitingFact(fact, source, aggregate.now),)
    elif result is FactResult.APPLIED:
        retry_waiting(aggregate)
    return result


def _keep_for_search(aggregate: PaymentAggregate, fact: Fact) -> None:
    """A reference that became no operation's, such as that of a hold's release. Most payments have none."""
    if not fact.reference or fact.about is About.DISPUTE:
        return
    for each in aggregate.operations:
        if fact.reference in (each.provider_reference, each.alias):
            return
    aggregate.payment.remember_try(fact.reference)


def drop_waiting(aggregate: PaymentAggregate, attempt: Attempt, case_key: str) -> None:
    """A waiting webhook is read again for days, so its fact is remembered as one that a person turned down."""
    payment = aggregate.payment
    attempt.dropped_facts += tuple(_digest(entry.fact) for entry in payment.waiting if entry.case == case_key)
    payment.waiting = tuple(entry for entry in payment.waiting if entry.case != case_key)


def _digest(fact: Fact) -> str:
    return hashlib.sha256(orjson.dumps(fact.to_json(), option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def retry_waiting(aggregate: PaymentAggregate) -> None:
    payment = aggregate.payment
    for entry in payment.waiting:
        if _decide(aggregate, entry.fact, entry.source) is not FactResult.WAITING:
            payment.waiting = tuple(other for other in payment.waiting if other is not entry)
            if entry.case:
                aggregate.close_case(entry.case, "What it waited for has happened, and it was applied.")
            retry_waiting(aggregate)
            return


def _decide(aggregate: PaymentAggregate, fact: Fact, source: FactSource) -> FactResult:
    own = matcher.tagged(aggregate, fact)
    with recomputing(aggregate):
        corrected = references.correct(aggregate, own, fact, source)
        attempt = matcher.attempt_meant(aggregate, own, fact) or _second_charge(aggregate, own, fact)
        if attempt is None:
            # Whatever presupposes a charge waits for that charge.
            undoes = fact.outcome in (FactOutcome.REVERSED, FactOutcome.RESTORED)
            follows_a_charge = undoes or fact.about in (About.REFUND, About.CANCEL_OR_REFUND, About.DISPUTE)
            waits = follows_a_charge or hosted.releases_unheard_hold(aggregate, own, fact)
            return FactResult.WAITING if waits else FactResult.OLD_NEWS
        if fact.saved and "save" in attempt.params:
            aggregate.tokens.append((attempt.account_id, replace(fact.saved, tag=tags.tag_of(attempt.id))))
        if attempt.hosted and (screened := hosted.screen(aggregate, attempt, fact, source)):
            return screened
        attempt.provider_reference = attempt.provider_reference or fact.attempt_reference
        if fact.method in attempt.params.get("methods", ()) and fact.method != attempt.method:
            attempt.method = fact.method
            if attempt.hold_is_guess:
                # The guess was for another method, and this fact brings a new one.
                attempt.hold_expires_at = None
        if source.confirms:
            attempt.contested = False
        fact = _as_capture_if_implied(aggregate, attempt, fact)
        if fact.about is About.AUTHORIZE:
            attempt.alias = attempt.alias or fact.alias
        if fact.card_last4 and not attempt.erased:
            attempt.card_brand, attempt.card_last4 = fact.card_brand, fact.card_last4
        result = _RULES[fact.about](aggregate, attempt, own, fact, source)
        if fact.about is About.CAPTURE:
            movements.reconsider_after_capture(aggregate, attempt, source)
        return FactResult.APPLIED if corrected and result is FactResult.OLD_NEWS else result


def _as_capture_if_implied(aggregate: PaymentAggregate, attempt: Attempt, fact: Fact) -> Fact:
    """Our own record says whether we asked for the money at once, so no word of the provider's has to."""
    authorized = fact.about is About.AUTHORIZE and fact.outcome is FactOutcome.SUCCEEDED
    if (
        authorized
        and aggregate.charges_at_once(attempt)
        and aggregate.capabilities(attempt).captures_unannounced
    ):
        return replace(fact, about=About.CAPTURE)
    return fact


def _second_charge(aggregate: PaymentAggregate, own: Operation | None, fact: Fact) -> Attempt | None:
    """Our tag on another of the provider's payments: it ran one request twice. Only money makes that matter."""
    if (
        own is None
        or fact.outcome is not FactOutcome.SUCCEEDED
        or fact.about not in (About.AUTHORIZE, About.CAPTURE)
    ):
        return None
    # It was made from the same request, so it too may be only a hold.
    first = aggregate.attempt_of(own)
    alike = {"account_id": first.account_id, "method": first.method, "revision": first.revision}
    attempt = aggregate.add_attempt(Origin.PROVIDER, provider_reference=fact.attempt_reference, **alike)
    attempt.succeed(aggregate.now)
    return attempt
