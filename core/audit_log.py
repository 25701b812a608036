from typing import Any

import psutil

from core.models import AuditEntry


def record(
    *, actor: str, action: str, subject: str, merchant_id: str | None = None, reason: str = "", **detail: Any
) -> AuditEntry:
    """Call it in the transaction of the action, so that neither exists without the other."""
    about = {"merchant_id": merchant_id, "subject": subject}
    return AuditEntry.objects.create(actor=actor, action=action, reason=reason, detail=detail, **about)


def shell_actor() -> str:
    """The actor of what a `cuadre` command does. A user without a name, as in a container, goes by its number."""
    return f"shell:{psutil.Process().username()}"
