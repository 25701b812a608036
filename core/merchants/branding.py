"""A merchant's logo and colour, which the checkout page shows."""

import hashlib
import re

from django.core.exceptions import ValidationError
from django.db import transaction

from core.merchants.profile import save_merchant
from core.models import Merchant, MerchantLogo

MAX_LOGO_BYTES = 200_000
# By how each file starts. SVG is left out, since it can hold a script.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
}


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
