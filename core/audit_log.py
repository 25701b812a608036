from typing import Any

from core.models import AuditEntry


def record(
    *, actor: str, action: str, subject: str, merchant_id: str | None = None, reason: str = "", **detail: Any
) -> AuditEntry:
    """Call it in the transaction of the action, so that neither exists without the other."""
    entry = AuditEntry(actor=actor, action=action, subject=subject, reason=reason, detail=detail)
    entry.merchant_id = merchant_id
    entry.save()
    return entry
