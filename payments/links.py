"""The URLs of a payment's or a setup's page. They are signed, so they cannot be guessed and need no storing."""

import hmac

from django.conf import settings

from core import crypto


def _sign(payment_id: str, secret: str) -> str:
    return crypto.sign(secret.encode(), f"checkout:{payment_id}".encode())[:16].hex()


def checkout_path(payment_id: str) -> str:
    return f"/pay/{payment_id}/{_sign(payment_id, settings.SECRET_KEY)}"


def checkout_url(payment_id: str) -> str:
    return settings.PUBLIC_URL + checkout_path(payment_id)


def logo_path(merchant_id: str, digest: str) -> str:
    """It changes with the image, so browsers may keep it for good."""
    return f"/pay/logos/{merchant_id}/{digest}"


def return_url(payment_id: str) -> str:
    """Where the provider's page sends the buyer once they have finished."""
    return f"{checkout_url(payment_id)}/return"


def shop_url(given: str, own_id: str, name: str = "payment") -> str:
    """The shop's `return_url`, with the id of the payment or the setup in its query."""
    address, hash_sign, fragment = given.partition("#")
    return f"{address}{'&' if '?' in address else '?'}{name}={own_id}{hash_sign}{fragment}"


def is_valid(payment_id: str, signature: str) -> bool:
    secrets = (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    return any(hmac.compare_digest(signature.encode(), _sign(payment_id, each).encode()) for each in secrets)
