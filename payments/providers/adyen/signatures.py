"""Who sent a webhook: Basic authentication for the delivery, and an HMAC for its body or each of its items."""

import hmac
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from core import crypto
from payments.providers.base import AccountConfig, BadSignature

HMAC_KEY = re.compile(r"(?:[0-9A-Fa-f]{2})+")


class Signed(NamedTuple):
    """All that an item's signature covers, as the text that was signed and in its order."""

    reference: str
    original_reference: str
    merchant_account: str
    merchant_reference: str
    value: str
    currency: str
    event: str
    success: str


def signed_fields(item: Mapping[str, Any]) -> Signed:
    amount = item.get("amount") or {}
    if not isinstance(amount, dict):
        raise BadSignature("An item's amount is not an object.")
    values = (
        item.get("pspReference"),
        item.get("originalReference"),
        item.get("merchantAccountCode"),
        item.get("merchantReference"),
        amount.get("value"),
        amount.get("currency"),
        item.get("eventCode"),
        item.get("success"),
    )
    signed = Signed(*map(_text, values))
    # Adyen joins them with colons and escapes nothing. While only one field may hold a colon, the text
    # splits in one way only, so the signature of a reference such as "x:1:EUR" fits no other item.
    if ":" in "".join(signed._replace(merchant_reference="")):
        raise BadSignature("A signed field other than merchantReference holds a colon.")
    return signed


def _text(value: object) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case int():
            return str(value).lower()
    raise BadSignature("A signed field is neither text nor a whole number.")


def check_sender(account: AccountConfig, headers: Mapping[str, str]) -> None:
    scheme, _, given = headers.get("Authorization", "").partition(" ")
    login = f"{account.credentials['webhook_username']}:{account.credentials['webhook_password']}"
    if scheme.lower() != "basic" or not _same(b64encode(login.encode()), given.strip()):
        raise BadSignature("The Basic authentication is missing, or is not this account's.")


def check_item(account: AccountConfig, item: Mapping[str, Any]) -> Signed:
    extra = item.get("additionalData")
    given = extra.get("hmacSignature") if isinstance(extra, dict) else None
    if not isinstance(given, str):
        raise BadSignature("An item has no hmacSignature.")
    signed = signed_fields(item)
    if not _is_signature(account, ":".join(signed).encode(), given):
        raise BadSignature("An item's signature matches none of this account's HMAC keys.")
    return signed


def check_body(account: AccountConfig, headers: Mapping[str, str], body: bytes) -> None:
    """Any webhook but the Standard one is signed as a whole, in a header."""
    if "HmacSignature" not in headers:
        raise BadSignature("The body has no notificationItems, and no HmacSignature header signs it.")
    if not _is_signature(account, body, headers["HmacSignature"]):
        raise BadSignature("The HmacSignature header matches none of this account's HMAC keys.")


def _is_signature(account: AccountConfig, text: bytes, given: str) -> bool:
    keys = (bytes.fromhex(secret) for secret in account.webhook_secrets if HMAC_KEY.fullmatch(secret))
    return any(_same(b64encode(crypto.sign(key, text)), given) for key in keys)


def _same(ours: bytes, given: str) -> bool:
    return given.isascii() and hmac.compare_digest(ours, given.encode())
