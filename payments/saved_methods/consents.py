"""Finds the consent under which a token was saved. Adyen's and PayPal's webhooks name only the customer."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from django.db.models import Q

from core.ids import made_at
from payments import tags
from payments.models import Consent, Kind, Operation, ProviderToken, SavedMethod
from payments.providers.facts import TokenFact

# How far the clocks of our hosts and of a provider may differ.
CLOCK_SLACK = timedelta(minutes=1)
# Only a customer's latest consents are considered.
MOST_CONSENTS = 50


class ConsentMatch(NamedTuple):
    consent: Consent | None
    # Another consent is possible too. A result with our tag would tell which.
    is_guess: bool = False


def match(token: ProviderToken, fact: TokenFact) -> ConsentMatch:
    consents = Consent.objects.filter(account_id=token.account_id)
    if tagged_id := tags.saving_id(fact.tag):
        return ConsentMatch(consents.filter(id=Consent.id_for(tagged_id)).first())
    own = list(consents.filter(customer_reference=fact.customer_reference).order_by("-id")[:MOST_CONSENTS])
    if token.method_id:
        # Only a consent that is newer than the token's last saving can have saved it again.
        newer = takewhile(lambda each: not each.method_id, own)
        possible = [each for each in newer if each.given_at >= _last_news_of(token)]
    else:
        possible = [each for each in own if not each.method_id]
    if len(possible) > 1 and fact.as_of:
        return _likeliest(possible, fact.as_of)
    return ConsentMatch(next(iter(possible or own), None))


def _last_news_of(token: ProviderToken) -> datetime:
    last_heard = token.method.details_as_of if token.method else None
    return token.retired_at or max(filter(None, (made_at(token.id), last_heard)))


def _likeliest(consents: Sequence[Consent], saved_at: datetime) -> ConsentMatch:
    """`consents` are latest first. What became of their attempts counts for more than the clocks do."""
    payment_ids = [each.payment_id for each in consents if each.payment_id]
    found = Operation.objects.filter(payment_id__in=payment_ids, kind=Kind.AUTHORIZE)
    attempts = {Consent.id_for(each.id): each for each in found}
    in_time = [each for each in consents if each.given_at <= saved_at + CLOCK_SLACK]

    def was_paid_then(consent: Consent) -> bool:
        attempt = attempts.get(consent.id)
        paid_at = attempt.resolved_at if attempt and attempt.succeeded else None
        return consent in in_time and paid_at is not None and saved_at <= paid_at + CLOCK_SLACK

    def likelihood(consent: Consent) -> tuple[bool, ...]:
        has_failed = consent.id in attempts and attempts[consent.id].failed
        # Providers give whole seconds.
        came_first = consent.given_at.replace(microsecond=0) <= saved_at
        return was_paid_then(consent), consent in in_time, not has_failed, came_first

    best = max(consents, key=likelihood)
    return ConsentMatch(best, is_guess=not (all(likelihood(best)) and best == in_time[0]))


def replaced_again_since(fact: TokenFact, consent: Consent) -> SavedMethod | None:
    """The method that this token was to replace, if the buyer has since given it a newer one."""
    if consent.method_id or not (consent.replaces and fact.as_of):
        return None
    # Saving the old card again with a purchase replaces nothing. A recovery cannot tell what a lost setup replaced.
    is_replacement = Q(replaces=consent.replaces) | Q(payment=None, setup=None)
    newer = Consent.objects.filter(
        is_replacement,
        customer_reference=consent.customer_reference,
        method=consent.replaces,
        method__status=SavedMethod.Status.ACTIVE,
        given_at__gt=max(fact.entered_at or fact.as_of, consent.given_at),
    ).first()
    return newer.method if newer else None


def is_since(fact: TokenFact, consent: Consent, moment: datetime) -> bool:
    """Whether the buyer saved the token again after that moment, so that this is not a late copy of a webhook."""
    if consent.given_at < moment:
        return False
    return bool(tags.saving_id(fact.tag) or (fact.as_of and fact.as_of >= consent.given_at))


def shows_second_saving(fact: TokenFact, consent: Consent, token: ProviderToken) -> bool:
    """Without a tag, it may be the webhook about the last saving, unless that was before this consent."""
    return bool(tags.saving_id(fact.tag)) or is_since(fact, consent, _last_news_of(token))
