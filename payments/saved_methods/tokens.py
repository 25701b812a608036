"""Applies what providers say about their tokens. A fact may come twice, late, or before its payment's result."""

from collections.abc import Sequence
from datetime import datetime

from django.db.models import F, Q
from django.utils import timezone

from core.ids import derived_id
from core.locks import lock_saved_methods
from payments import accounts
from payments.models import Consent, EventType, ProviderToken, SavedMethod, Setup
from payments.models.saved_method import SAVED_METHOD_PREFIX
from payments.providers.facts import TokenFact, TokenState
from payments.rules.aggregate import FactResult
from payments.saved_methods import consents, store

CARD_FIELDS = ("card_brand", "card_last4", "exp_month", "exp_year")
DETAILS = (*CARD_FIELDS, "fingerprint")


def apply(batch: Sequence[tuple[str, TokenFact]]) -> list[FactResult]:
    """Each fact comes with its account's id. One about a token that is not ours is FILED."""
    lock_saved_methods(account_id for account_id, _ in batch)
    return [_apply(account_id, fact) for account_id, fact in batch]


def _apply(account_id: str, fact: TokenFact) -> FactResult:
    if fact.token:
        return _RULES[fact.state](store.token_row(account_id, fact.token), fact)
    results = [_removed(token, fact) for token in store.tokens_in_use(account_id, fact.provider_customer)]
    return FactResult.APPLIED if results else FactResult.FILED


def _removed(token: ProviderToken, fact: TokenFact) -> FactResult:
    if token.removed_at:
        return FactResult.OLD_NEWS
    method = _method_using(token)
    # An unknown token is stored too, since the webhook that says it was saved may still be on its way.
    token.removed_at = timezone.now()
    token.retired_at = token.retired_at or token.removed_at
    token.save()
    if method:
        store.remove(method)
    return FactResult.APPLIED if token.method else FactResult.FILED


def _updated(token: ProviderToken, fact: TokenFact) -> FactResult:
    if method := _method_using(token):
        return _refresh(method, fact)
    return FactResult.OLD_NEWS if token.method else FactResult.FILED


def _saved(token: ProviderToken, fact: TokenFact) -> FactResult:
    consent, is_guess = consents.match(token, fact)
    if is_guess and fact.may_wait:
        return FactResult.WAITING
    if method := _method_using(token):
        # A provider may answer with the same token when the same card is saved again.
        is_saved_again = consent and not consent.method_id and consent.customer == method.customer
        if not (consent and is_saved_again and consents.shows_second_saving(fact, consent, token)):
            return _refresh(method, fact)
        _copy_details(method, fact)
    elif consent is None:
        return FactResult.FILED
    elif token.retired_at and not consents.is_since(fact, consent, token.retired_at):
        return FactResult.OLD_NEWS
    else:
        token.customer_reference, token.provider_customer = consent.customer_reference, fact.provider_customer
        if not consent.customer:
            store.retire(token)
            return FactResult.APPLIED
        if method := consents.replaced_again_since(fact, consent):
            token.method = method
            store.retire(token)
        else:
            method = _method_for(consent, fact)
            store.use_token(method, token)
    _fulfil(consent, method, fact)
    return FactResult.APPLIED


_RULES = {TokenState.SAVED: _saved, TokenState.UPDATED: _updated, TokenState.REMOVED: _removed}


def _method_using(token: ProviderToken) -> SavedMethod | None:
    return None if token.retired_at else token.method


def _method_for(consent: Consent, fact: TokenFact) -> SavedMethod:
    """The method that gets the token: the one being replaced, or one with the same card, or else a new one."""
    own = SavedMethod.objects.filter(
        account_id=consent.account_id, customer=consent.customer, status=SavedMethod.Status.ACTIVE
    )
    method = None if consent.method_id else own.filter(id=consent.replaces).first()
    method = method or own.filter(_same_card(fact)).first()
    now = timezone.now()
    method = method or SavedMethod(
        # A recovery from the provider's history comes to the id that the shop already has.
        id=derived_id(SAVED_METHOD_PREFIX, consent.id, fact.token),
        merchant_id=accounts.get_gateway(consent.account_id).row.merchant_id,
        account_id=consent.account_id,
        customer=consent.customer,
        created_at=now,
        updated_at=now,
    )
    method.type, method.details_as_of = fact.method or "card", fact.as_of
    for name in DETAILS:
        setattr(method, name, getattr(fact, name))
    method.save()
    return method


def _same_card(fact: TokenFact) -> Q:
    if fact.fingerprint:
        return Q(fingerprint=fact.fingerprint)
    card = {name: getattr(fact, name) for name in CARD_FIELDS}
    return Q(**card) if all(card.values()) else Q(pk__in=[])


def _fulfil(consent: Consent, method: SavedMethod, fact: TokenFact) -> None:
    Consent.objects.filter(id=consent.id).update(method=method)
    if consent.setup_id:
        Setup.objects.filter(id=consent.setup_id).update(method=method, version=F("version") + 1)
    method.payment_id, method.setup_id = consent.payment_id or "", consent.setup_id or ""
    store.announce(method, EventType.METHOD_SAVED, f"{consent.id}:{fact.token}")


def _refresh(method: SavedMethod, fact: TokenFact) -> FactResult:
    before = [getattr(method, name) for name in CARD_FIELDS]
    _copy_details(method, fact)
    if before == [getattr(method, name) for name in CARD_FIELDS]:
        method.save()
        return FactResult.OLD_NEWS
    store.announce(method, EventType.METHOD_UPDATED, timezone.now().isoformat())
    return FactResult.APPLIED


def _copy_details(method: SavedMethod, fact: TokenFact) -> None:
    """An older fact only fills in what is missing."""
    if is_newer := _is_newer(fact, method.details_as_of):
        method.details_as_of = fact.as_of or method.details_as_of
    for name in DETAILS:
        if (said := getattr(fact, name)) and (is_newer or not getattr(method, name)):
            setattr(method, name, said)


def _is_newer(fact: TokenFact, known_as_of: datetime | None) -> bool:
    if fact.state is TokenState.UPDATED:
        # Providers give whole seconds, and within one second an update follows the saving.
        return not (fact.as_of and known_as_of) or fact.as_of >= known_as_of.replace(microsecond=0)
    return bool(fact.as_of and (known_as_of is None or fact.as_of > known_as_of))
