"""What the rest of the service needs to know about a restore."""

from datetime import datetime

from django.conf import settings

from core.recent import recent
from payments.models import Recovery
from payments.rules.requests import Refused

RECOVERING = "recovering"


@recent
def _latest() -> Recovery | None:
    return Recovery.objects.order_by("id").last()


def refuse_while_recovering() -> None:
    """Until the lost keys and orders are back, a repeated request would pass for a new one."""
    latest = _latest()
    if settings.HOLD or (latest and latest.ended_at is None):
        raise Refused(RECOVERING, "A restored backup is being brought level. Send the same request later.")


def may_have_been_handled(asked_at: datetime) -> bool:
    """Whether a database that was lost may already have acted on something that was asked for then."""
    latest = _latest()
    return latest is not None and (latest.ended_at is None or asked_at <= latest.ended_at)
