"""A merchant's own settings, with the logo and colour that the checkout page shows."""

import hashlib
import re
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.core.exceptions import ValidationError
from django.db import transaction
from django.forms import model_to_dict

from core import db
from core.audit import audit_log
from core.audit.changes import Settings
from core.ids import new_id
from core.models import Merchant, MerchantLogo
from core.ttl_cache import cached, forget

_MERCHANTS = db.Table(Merchant)

MAX_LOGO_BYTES = 200_000
# By how each file starts. SVG is left out, since it can hold a script.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
}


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


def load_merchant(merchant_id: str) -> Merchant:
    return _MERCHANTS.get(merchant_id)


get_merchant = cached(load_merchant)


def local_time(moment: datetime, merchant_id: str) -> datetime:
    return moment.astimezone(ZoneInfo(get_merchant(merchant_id).time_zone))


@transaction.atomic
def set_branding(merchant_id: str, *, color: str, logo: bytes | None, actor: str) -> None:
    """A `logo` of None keeps the present one, and an empty one removes it. Raises ValidationError."""
    merchant = Merchant.objects.select_for_update(no_key=True).get(id=merchant_id)
    merchant.brand_color = color
    if logo is not None:
        MerchantLogo.objects.filter(merchant=merchant).delete()
        merchant.logo_digest = ""
    if logo:
        MerchantLogo.objects.create(merchant=merchant, content_type=_content_type(logo), image=logo)
        merchant.logo_digest = hashlib.sha256(logo).hexdigest()[:16]
    save_merchant(merchant, actor=actor)


def _content_type(logo: bytes) -> str:
    if len(logo) > MAX_LOGO_BYTES:
        raise ValidationError({"logo": f"A logo may have at most {MAX_LOGO_BYTES // 1000} kB."})
    for content_type, start in _IMAGE_TYPES.items():
        if re.match(start, logo, re.DOTALL):
            return content_type
    raise ValidationError({"logo": "This is not a PNG, JPEG or WebP image."})
