from functools import cache
from zoneinfo import available_timezones

from django.core.exceptions import ValidationError
from django.db import transaction

from core import audit_log
from core.ids import new_id
from core.models import Merchant
from core.recent import forget, recent


@cache
def time_zones() -> tuple[str, ...]:
    """Finding them opens every zone's file."""
    return tuple(sorted(available_timezones()))


@transaction.atomic
def save_merchant(merchant: Merchant, *, actor: str) -> Merchant:
    """Create or change a merchant. Raises ValidationError."""
    action = "merchant.change" if merchant.id else "merchant.create"
    merchant.id = merchant.id or new_id("mer")
    if merchant.time_zone not in time_zones():
        raise ValidationError({"time_zone": f"{merchant.time_zone!r} is not a zone such as Europe/Madrid."})
    merchant.full_clean()
    merchant.save()
    audit_log.record(
        actor=actor,
        action=action,
        subject=merchant.id,
        merchant_id=merchant.id,
        time_zone=merchant.time_zone,
        sends_mail=merchant.sends_mail,
    )
    transaction.on_commit(forget)
    return merchant


@recent
def get_merchant(merchant_id: str) -> Merchant:
    return Merchant.objects.get(id=merchant_id)
