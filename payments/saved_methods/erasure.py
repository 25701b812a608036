"""Erases who a saved method belonged to, and its card. What is still active is removed at the provider first."""

from collections.abc import Collection
from datetime import datetime

from django.db import transaction
from django.db.models import F, QuerySet

from core.locks import lock_saved_methods
from core.models import ProviderAccount
from payments import tags
from payments.models import Consent, Decline, Event, SavedMethod, Setup
from payments.saved_methods import store


def methods_of(merchant_id: str, customer: str) -> QuerySet[SavedMethod]:
    return SavedMethod.objects.exclude(customer="").filter(merchant_id=merchant_id, customer=customer)


@transaction.atomic
def erase_customer(merchant_id: str, customer: str) -> list[str]:
    """Returns the ids of their methods. Their setups end, and a token that is still on its way is removed."""
    lock_saved_methods(ProviderAccount.objects.filter(merchant_id=merchant_id).values_list("id", flat=True))
    # Setups come first: this waits for a buyer who is choosing on one, so their consent is erased too.
    _erase_setups(Setup.objects.exclude(customer="").filter(merchant_id=merchant_id, customer=customer))
    Consent.objects.filter(customer_reference=tags.customer_reference(merchant_id, customer)).update(
        customer="", ip_digest=""
    )
    return _erase(list(methods_of(merchant_id, customer)))


@transaction.atomic
def erase_saved_with(payment_ids: Collection[str]) -> None:
    """What a payment saved while its own erasure was waiting for it to end."""
    consents = Consent.objects.exclude(customer="").filter(payment_id__in=payment_ids)
    lock_saved_methods(consents.values_list("account_id", flat=True))
    _erase(list(SavedMethod.objects.filter(id__in=consents.values("method_id"))))
    consents.update(customer="")


@transaction.atomic
def erase_old(cutoff: datetime, limit: int) -> int:
    """A method that is still active is kept, however old it is. Returns how many rows it erased."""
    removed = SavedMethod.objects.exclude(customer="").filter(status=SavedMethod.Status.REMOVED)
    setups = Setup.objects.exclude(customer="").filter(expires_at__lt=cutoff)[:limit]
    consents = Consent.objects.exclude(customer="").filter(given_at__lt=cutoff)[:limit]
    return (
        len(_erase(list(removed.filter(updated_at__lt=cutoff)[:limit])))
        + Consent.objects.filter(id__in=consents.values("id")).update(customer="", ip_digest="")
        + _erase_setups(Setup.objects.filter(id__in=setups.values("id")))
    )


def _erase_setups(setups: QuerySet[Setup]) -> int:
    Decline.objects.filter(payment_id__in=setups.values("id")).update(ip=None)
    return setups.update(customer="", return_url="", version=F("version") + 1)


def _erase(methods: list[SavedMethod]) -> list[str]:
    for method in methods:
        store.remove(method)
    if ids := [method.id for method in methods]:
        SavedMethod.objects.filter(id__in=ids).update(
            customer="", card_brand="", card_last4="", exp_month=None, exp_year=None, fingerprint=""
        )
        for event in Event.objects.filter(saved_method_id__in=ids):
            content = event.content()
            content["payment_method"] |= {"customer": None, "card": None}
            event.set_content(content)
            event.save(update_fields=["body"])
    return ids
