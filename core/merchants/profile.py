from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.core.exceptions import ValidationError
from django.db import transaction
from django.forms import model_to_dict

from core.audit import audit_log
from core.audit.changes import Settings
from core.ids import new_id
from core.models import Merchant
from core.ttl_cache import cached, forget


@cache
def time_zones() -> tuple[str, ...]:
    """Finding them opens every zone's file."""
    return tuple(sorted(available_timezones()))


def settings_of(merchant: Merchant) -> Settings:
    return model_to_dict(merchant)


@transaction.atomic
def save_merchant(merchant: Merchant, *, actor: str) -> Merchant:
    """Create or change a merchant. Raises ValidationError."""
    stored = Merchant.objects.select_for_update(no_key=True).filter(id=merchant.id).first()
    merchant.id = merchant.id or new_id("mer")
    if merchant.time_zone not in time_zones():
        raise ValidationError({"time_zone": f"{merchant.time_zone!r} is not a zone such as Europe/Madrid."})
    merchant.full_clean()
    merchant.save()
    audit_log.record_change(
        settings_of(stored) if stored else {},
        settings_of(merchant),
        actor=actor,
        action="merchant.change" if stored else "merchant.create",
        subject=merchant.id,
        merchant_id=merchant.id,
    )
    transaction.on_commit(forget)
    return merchant


@cached
def get_merchant(merchant_id: str) -> Merchant:
    return Merchant.objects.get(id=merchant_id)


def local_time(moment: datetime, merchant_id: str) -> datetime:
    return moment.astimezone(ZoneInfo(get_merchant(merchant_id).time_zone))
