"""The token with which a buyer's browser may read one payment's status. It is signed, and never stored."""

import hmac
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings

from payments.models import Kind
from payments.rules import render
from payments.rules.dossier import Dossier

# From the start of the latest attempt.
LIFETIME = timedelta(hours=24)


def _sign(payment_id: str, expires: int, secret: str) -> str:
    signature = hmac.digest(secret.encode(), f"client_token:{payment_id}:{expires}".encode(), "sha256")
    return f"ct_{expires:x}_{signature[:16].hex()}"


def show(dossier: Dossier) -> dict[str, Any]:
    """The payment with its token, for the API. Events go without."""
    started = max(each.created_at for each in dossier.operations if each.kind == Kind.AUTHORIZE)
    expires = int((started + LIFETIME).timestamp())
    return render.payment(dossier, _sign(dossier.payment.id, expires, settings.SECRET_KEY))


def is_valid(token: str, payment_id: str, now: datetime) -> bool:
    try:
        expires = int(token[:100].split("_")[1], 16)
    except (IndexError, ValueError):
        return False
    secrets = (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    return now.timestamp() < expires and any(
        hmac.compare_digest(token.encode(), _sign(payment_id, expires, secret).encode()) for secret in secrets
    )
