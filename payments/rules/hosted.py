"""Attempts that are paid on the provider's own page.

The buyer can try several cards there, so a decline ends nothing. Such an attempt ends when it is paid, or when
the provider says that its page can take no more money. Only a fact with a `page_reference` says that.
"""

from payments.models import Attempt, EventType, Kind, Operation, Origin
from payments.providers.facts import About, Fact, FactOutcome, FactSource, FailureCode
from payments.rules import outcomes
from payments.rules.aggregate import FactResult, PaymentAggregate

# After this many calls to pay one approved page, the buyer has to open a new one.
MAX_TRIES_TO_PAY = 5


def screen(
    aggregate: PaymentAggregate, attempt: Attempt, fact: Fact, source: FactSource
) -> FactResult | None:
    """Deal with a fact that the usual rules would misread. None leaves it to them."""
    if fact.outcome is FactOutcome.APPROVED and attempt.is_open:
        return _screen_approval(aggregate, attempt, source)
    if fact.page_reference:
        return _about_page(aggregate, attempt, fact)
    if not attempt.was_challenged:
        # The provider has refused to open the page.
        return None
    is_decline = fact.outcome is FactOutcome.FAILED and (
        fact.about is About.AUTHORIZE or (fact.about is About.CAPTURE and attempt.is_open)
    )
    if is_decline and not attempt.erased:
        aggregate.payment.remember_try(fact.card_last4, fact.attempt_reference)
    if not attempt.is_open:
        return FactResult.OLD_NEWS if is_decline else None
    if is_decline and source is not FactSource.LOOK_UP:
        aggregate.declines.append((attempt, fact.code or FailureCode.CARD_DECLINED))
    is_cancel = fact.about is About.CANCEL and fact.outcome is FactOutcome.SUCCEEDED
    is_progress = fact.about in (About.AUTHORIZE, About.CAPTURE) and fact.outcome in (
        FactOutcome.PENDING,
        FactOutcome.ACTION_REQUIRED,
        FactOutcome.EXPIRED,
    )
    if not (is_decline or is_cancel or is_progress):
        return None
    if source is not FactSource.LOOK_UP:
        # It is about one try. Only a read of the page shows whether that was the last.
        aggregate.look_up(attempt)
    if releases_unheard_hold(aggregate, attempt, fact):
        return FactResult.WAITING
    return FactResult.APPLIED if is_decline else FactResult.OLD_NEWS


def approval_is_spent(aggregate: PaymentAggregate, attempt: Attempt) -> bool:
    """The provider refused to pay what the buyer approved, and its page may still read as approved.

    So a look-up cannot show that the buyer has chosen other funding. Only a webhook or their return does.
    """
    tries = aggregate.on(attempt, Kind.AUTHENTICATE)
    return bool(tries) and tries[-1].failed and not tries[-1].approved_meanwhile


def _screen_approval(aggregate: PaymentAggregate, attempt: Attempt, source: FactSource) -> FactResult | None:
    if source is FactSource.LOOK_UP and approval_is_spent(aggregate, attempt):
        return FactResult.OLD_NEWS
    if sum(not each.is_open for each in aggregate.on(attempt, Kind.AUTHENTICATE)) >= MAX_TRIES_TO_PAY:
        outcomes.give_up(aggregate, attempt, FailureCode.CARD_DECLINED)
        return FactResult.APPLIED
    return None


def releases_unheard_hold(aggregate: PaymentAggregate, tagged: Operation | None, fact: Fact) -> bool:
    """Whether a cancel of an unknown try must wait for that try's hold, since no look-up can show it."""
    return (
        (fact.about, fact.outcome) == (About.CANCEL, FactOutcome.SUCCEEDED)
        and tagged is not None
        and aggregate.attempt_of(tagged).hosted
        and not aggregate.capabilities(tagged).look_up
    )


def _about_page(aggregate: PaymentAggregate, attempt: Attempt, fact: Fact) -> FactResult | None:
    if attempt.is_open:
        attempt.page_reference = attempt.page_reference or fact.page_reference
        attempt.page_expires_at = attempt.page_expires_at or fact.page_expires_at
        if attempt.page_closed and fact.outcome is FactOutcome.ACTION_REQUIRED:
            if not aggregate.policy(attempt).page_look_up:
                return FactResult.OLD_NEWS
            # Its delayed payment has failed, and such a page then takes another try.
            attempt.page_closed = False
            if aggregate.cancel_wanted(attempt) and not aggregate.open_on(attempt, Kind.CANCEL):
                aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
        if fact.page_closed and not attempt.page_closed:
            # The wait for a delayed method's result begins now.
            attempt.page_closed, attempt.next_action, attempt.accepted_at = True, None, aggregate.now
        return None
    only_closes_page = not fact.attempt_reference and (
        fact.outcome is FactOutcome.EXPIRED
        or (fact.about, fact.outcome) == (About.CANCEL, FactOutcome.SUCCEEDED)
    )
    if not (attempt.succeeded and only_closes_page):
        return None
    # The buyer paid just before the page closed, and closing it has not released that hold.
    if (cancel := aggregate.open_on(attempt, Kind.CANCEL)) and cancel.sent_by_tag:
        cancel.fail(aggregate.now, FailureCode.PROVIDER_REFUSED, "the page was paid first")
        aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)
        return FactResult.APPLIED
    return FactResult.OLD_NEWS


def fail_over(aggregate: PaymentAggregate, attempt: Attempt) -> None:
    """Opening the page has failed or has had no answer. Nobody has its URL, so it can take no money."""
    if attempt.is_open:
        attempt.fail(aggregate.now, FailureCode.PROCESSING_ERROR, "not_opened")
    if aggregate.queued_attempt or aggregate.on(attempt, Kind.CANCEL):
        return
    if not (fallbacks := attempt.params["fallbacks"]):
        if aggregate.payment.is_checkout:
            # The payment goes back to `created`, which has no event of its own.
            aggregate.emit(EventType.ATTEMPT_FAILED, attempt)
        return
    (account_id, methods, rule_version), *rest = fallbacks
    params = attempt.params | {"methods": methods, "fallbacks": rest, "routing_rule": rule_version}
    successor = aggregate.add_attempt(
        Origin(attempt.origin),
        account_id=account_id,
        params=params,
        method=methods[0],
        hosted=True,
        queued=True,
    )
    successor.actor = attempt.actor


def has_failed_over(attempt: Attempt) -> bool:
    """Whether its page could not be opened, and another attempt took its place."""
    not_opened = attempt.is_unopened_page and attempt.failed and not attempt.ended_as
    return not_opened and bool(attempt.params.get("fallbacks")) and attempt.first_sent_at is not None


def ended_unused(aggregate: PaymentAggregate, attempt: Attempt) -> bool:
    """Whether a checkout's page never opened, or closed unpaid. Its link can then open another."""
    return (
        aggregate.payment.is_checkout
        and attempt.hosted
        and attempt.failed
        and bool(attempt.ended_as or not attempt.was_challenged)
        and not aggregate.cancel_wanted(attempt)
    )
