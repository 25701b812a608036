"""What the rest of the service needs to know about a restore."""

from datetime import datetime

from django.conf import settings

from core import db, operators
from core.recent import recent
from payments.models import Recovery
from payments.rules.requests import Refused

RECOVERING = "recovering"
_TRY_LATER = "A restored backup is being brought level. Try again when that has ended."


@recent
def _latest() -> Recovery | None:
    return Recovery.objects.order_by("id").last()


def is_recovering() -> bool:
    latest = _latest()
    return settings.HOLD or (latest is not None and latest.ended_at is None)


def refuse_while_recovering() -> None:
    """Until the lost keys and orders are back, a repeated request would pass for a new one."""
    if is_recovering():
        raise Refused(RECOVERING, "A restored backup is being brought level. Send the same request later.")


def refuse_operators_while_recovering() -> None:
    """Their previews would rest on payments that lack whatever happened after the backup."""
    if is_recovering():
        raise operators.Refused(_TRY_LATER)


def lock_unfinished() -> Recovery | None:
    """The recovery that is under way, read afresh. None can begin until the caller's transaction ends."""
    db.run("SELECT pg_advisory_xact_lock(hashtextextended('recovery', 0))")
    return Recovery.objects.filter(ended_at=None).first()


def keep_lanes_paused() -> None:
    """A lane that ran now would send again what only looks unsent, and take lost payments for strangers'."""
    if lock_unfinished():
        raise operators.Refused(_TRY_LATER)


def may_have_been_handled(asked_at: datetime) -> bool:
    """Whether a database that was lost may already have acted on something that was asked for then."""
    latest = _latest()
    return latest is not None and (latest.ended_at is None or asked_at <= latest.ended_at)
