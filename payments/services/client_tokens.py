"""The token with which a buyer's browser may read one payment's status. It is signed, and never stored."""

import hmac
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings

from core import crypto
from payments import links
from payments.rules import render
from payments.rules.aggregate import PaymentAggregate

# From the start of the latest attempt, or from the expiry of a link.
LIFETIME = timedelta(hours=24)


def _sign(payment_id: str, expires: int, shop: str, secret: str) -> str:
    signed = f"client_token:{payment_id}:{expires}:{shop}"
    return f"ct_{expires:x}_{crypto.sign(secret.encode(), signed.encode())[:16].hex()}_{shop}"


def shop_of(token: str) -> str:
    """The same for all of a merchant's buyers, who wait in line as one caller. It is not checked here."""
    return token.rpartition("_")[2]


def show(aggregate: PaymentAggregate) -> dict[str, Any]:
    """The payment with its token, its link and its order's details, for the API. Events go without."""
    started = max(each.created_at for each in aggregate.attempts or aggregate.operations)
    payment = aggregate.payment
    expires = int((max(started, payment.expires_at or started) + LIFETIME).timestamp())
    shown = render.payment(
        aggregate,
        _sign(payment.id, expires, payment.merchant_id[-8:], settings.SECRET_KEY),
        links.checkout_url(payment.id) if payment.is_checkout else None,
    )
    shown.update(payment.details)
    if payment.customer:
        shown["customer"] = payment.customer
    return shown


def is_valid(token: str, payment_id: str, now: datetime) -> bool:
    try:
        expires = int(token[:100].split("_")[1], 16)
    except (IndexError, ValueError):
        return False
    secrets = (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    return now.timestamp() < expires and any(
        hmac.compare_digest(token.encode(), _sign(payment_id, expires, shop_of(token), secret).encode())
        for secret in secrets
    )
