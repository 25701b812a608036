from typing import Any

import psutil

from core.audit import changes
from core.audit.changes import Change, Settings
from core.ids import ID_PATTERN
from core.models import AuditEntry

# The actors that are not staff, besides API keys: workers, `cuadre` commands, and a buyer on the checkout page.
_OWN_ACTORS = ("system", "setup", "recovery", "shell", "cuadre", "buyer")


def record(
    *, actor: str, action: str, subject: str, merchant_id: str | None = None, reason: str = "", **detail: Any
) -> AuditEntry:
    """Call it in the transaction of the action, so that neither exists without the other."""
    about = {"merchant_id": merchant_id, "subject": subject}
    return AuditEntry.objects.create(actor=actor, action=action, reason=reason, detail=detail, **about)


def record_change(before: Settings, after: Settings, **entry: Any) -> dict[str, Change]:
    """`record`, with each setting that differs. Read `before` under the row's lock. A new row has none."""
    changed = changes.between(before, after)
    record(changes=changed, **entry)
    return changed


def passes_for_own_actor(name: str) -> bool:
    """Whether a person of this name would look like a command or an API key in the log."""
    return name.casefold() in _OWN_ACTORS or bool(ID_PATTERN.fullmatch(name.casefold()))


def shell_actor() -> str:
    """The actor of what a `cuadre` command does. A user without a name, as in a container, goes by its number."""
    return f"shell:{psutil.Process().username()}"
