"""API keys. Only a digest is stored, and 192 random bits need no slow hash."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from core import db
from core.audit import audit_log
from core.audit.changes import Settings
from core.ids import new_id
from core.models import ApiKey, Merchant
from core.ttl_cache import STALE_SECONDS, cached_if_found, forget


@dataclass(frozen=True, slots=True)
class VerifiedKey:
    key_id: str
    merchant_id: str
    scopes: frozenset[str]


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@transaction.atomic
def issue_key(
    merchant: Merchant, *, name: str, scopes: Sequence[str], actor: str, reason: str = ""
) -> tuple[ApiKey, str]:
    """Returns the key's row and its token, which cannot be shown again."""
    token = f"ck_{merchant.mode}_{secrets.token_hex(24)}"
    key = ApiKey.objects.create(
        id=new_id("key"), merchant=merchant, name=name, digest=_digest(token), hint=token[-4:], scopes=scopes
    )
    _audit(key, "key.issue", {}, {"name": str(key), "scopes": scopes}, actor, reason)
    return key, token


@transaction.atomic
def revoke_key(key: ApiKey, *, actor: str, reason: str = "") -> None:
    """Once this has returned, no process honours the key: it waits until they have all forgotten it."""
    if ApiKey.objects.filter(id=key.id, revoked_at=None).update(revoked_at=timezone.now()):
        _audit(key, "key.revoke", {"revoked": False}, {"revoked": True}, actor, reason)
        transaction.on_commit(forget)
        transaction.on_commit(lambda: time.sleep(STALE_SECONDS))


def _audit(key: ApiKey, action: str, before: Settings, after: Settings, actor: str, reason: str) -> None:
    about = {"subject": key.id, "merchant_id": key.merchant_id, "key": str(key)}
    audit_log.record_change(before, after, actor=actor, action=action, reason=reason, **about)


def authenticate(token: str) -> VerifiedKey | None:
    return _caller(_digest(token))


@cached_if_found
def _caller(digest: str) -> VerifiedKey | None:
    rows = db.run(
        "SELECT id, merchant_id, scopes FROM core_apikey WHERE digest = $1 AND revoked_at IS NULL", digest
    )
    return next(
        (VerifiedKey(key_id, merchant_id, frozenset(scopes)) for key_id, merchant_id, scopes in rows), None
    )
