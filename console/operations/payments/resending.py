"""Sends a delivery again on an operator's word, outside any case."""

from django.db import transaction

from core.audit import audit_log
from core.cases.operators import Refused
from payments.events import effects
from payments.models import Effect


@transaction.atomic
def resend(effect: Effect, *, actor: str, reason: str) -> bool:
    """Says whether it was queued, which it is not while it is under way. Raises Refused."""
    # Mail is not idempotent. One that failed or is in doubt is sent again only through its case.
    if effect.target == Effect.MAIL and effects.lock([effect.id])[effect.id].status != Effect.Status.SKIPPED:
        raise Refused("Only a mail that was skipped can be sent from here.")
    if not effects.send_again(effect.id):
        return False
    audit_log.record(
        actor=actor,
        action="delivery.resend",
        subject=effect.id,
        merchant_id=effect.event.merchant_id,
        reason=reason,
    )
    return True
