"""Puts back the saved methods that a backup lacks, and their removals. Doing so twice changes nothing more."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from django.db import transaction
from django.db.models import Q

from core.ids import made_at
from core.locks import lock_saved_methods
from payments import accounts, tags
from payments.models import Consent, SavedMethod, Setup
from payments.providers.facts import TokenFact, TokenState
from payments.providers.traces import HistoryItem, RequestTrace
from payments.recovery.record import RecordedMethod
from payments.rules import saving
from payments.saved_methods import store, tokens


def restore(recorded: Iterable[RecordedMethod], history: Iterable[HistoryItem]) -> None:
    """The shop's record comes first, since the shop already charges its methods by the ids in it.

    Both go oldest first, and before any payment is rebuilt, so that a method ends with its latest token in use.
    In the history, the savings of the tokens that the record has in use go before the rest.
    """
    last_tokens: dict[str, str] = {}
    for each in sorted(recorded, key=lambda each: each.method.updated_at):
        _restore(*each)
        last_tokens[each.method.id] = each.token
    in_use = set(last_tokens.values())
    facts = [(item, fact) for item in history for fact in _token_facts(item)]
    # The record never shows a token whose news came too late. It is known as replaced only by the newer one's consent.
    facts.sort(key=lambda each: not (each[1].state is TokenState.SAVED and each[1].token in in_use))
    for item, fact in facts:
        with transaction.atomic():
            _restore_consent(item.account_id, fact, item.trace)
            tokens.apply([(item.account_id, fact)])


def mark_consents_used(recorded: Iterable[RecordedMethod]) -> None:
    """Call it once the payments are rebuilt. A consent that looks unused could be credited with a later token."""
    for method, *_ in recorded:
        with transaction.atomic():
            lock_saved_methods([method.account_id])
            Consent.objects.filter(
                Q(payment_id=method.payment_id) | Q(setup_id=method.setup_id),
                account_id=method.account_id,
                given_at__lte=method.updated_at,
                method=None,
            ).update(method_id=method.id)


@transaction.atomic
def _restore(method: SavedMethod, reference: str, provider_customer: str) -> None:
    lock_saved_methods([method.account_id])
    known = SavedMethod.objects.filter(id=method.id).first()
    if known and (known.updated_at >= method.updated_at or not known.is_active):
        return
    method.fingerprint = known.fingerprint if known and known.card_last4 == method.card_last4 else ""
    method.save()
    token = store.token_row(method.account_id, reference)
    token.provider_customer = provider_customer
    if method.customer:
        token.customer_reference = tags.customer_reference(method.merchant_id, method.customer)
    store.use_token(method, token)
    Setup.objects.filter(id=method.setup_id).update(method=method)
    if not method.is_active:
        # The shop was told, but the provider may not have been.
        store.retire(token)


def _token_facts(item: HistoryItem) -> Iterator[TokenFact]:
    for fact in item.facts:
        if fact.saved and item.trace:
            customer = fact.saved.customer or item.trace.rest.customer
            yield replace(fact.saved, tag=fact.saved.tag or fact.tag, customer=customer)
    yield from item.tokens


def _restore_consent(account_id: str, fact: TokenFact, trace: RequestTrace | None) -> None:
    """The provider has our tag and the customer's id only if we asked it to save the method."""
    tagged_id = tags.saving_id(fact.tag)
    if fact.state is not TokenState.SAVED or not (tagged_id and fact.customer):
        return
    merchant_id = accounts.get_gateway(account_id).row.merchant_id
    of_payment = {}
    if trace:
        of_payment = {"payment_id": trace.payment_id, "replaces": saving.replaced_method(trace.rest.checkout)}
    Consent.objects.get_or_create(
        id=Consent.id_for(tagged_id),
        defaults={
            "account_id": account_id,
            "customer": fact.customer,
            "customer_reference": tags.customer_reference(merchant_id, fact.customer),
            **of_payment,
            "given_at": made_at(tagged_id),
        },
    )
