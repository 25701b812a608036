"""Erases what a payment holds about its buyer. Amounts, references and idempotency keys stay."""

from collections.abc import Collection

from django.db import transaction

from core import db
from payments import repository
from payments.events.feed import EVENTS

# Each of these may still need the token, the address or the metadata, or bring card details back.
_FINISHED = """
SELECT id FROM payments_payment payment
WHERE id = ANY($1) AND status NOT IN ('created', 'requires_action', 'authorized', 'partially_captured')
    AND waiting = '[]'
    AND (SELECT true FROM payments_operation WHERE payment_id = payment.id AND resolved_at IS NULL LIMIT 1) IS NULL
    AND (SELECT true FROM core_case WHERE payment_id = payment.id AND resolved_at IS NULL LIMIT 1) IS NULL
    AND (
        SELECT true FROM payments_event event JOIN payments_effect effect ON effect.event_id = event.id
        WHERE event.payment_id = payment.id AND effect.status IN ('pending', 'sending') LIMIT 1
    ) IS NULL
"""

_CARD_DETAILS = "'{card_brand,card_last4,next_action}'::text[]"
_ERASE = (
    # The language stays, for the mail about a later refund.
    """
    UPDATE payments_payment SET customer = '', customer_email = '', metadata = '{}', card_brand = '', card_last4 = '',
        earlier_tries = NULL, next_action = NULL, checkout = checkout - 'return_url',
        details = CASE WHEN details ? 'locale' THEN jsonb_build_object('locale', details -> 'locale') END
    WHERE id = ANY($1)
    """,
    f"""
    UPDATE payments_operation SET card_brand = '', card_last4 = '', next_action = NULL, erased = true,
        params = jsonb_strip_nulls(jsonb_build_object('routing_rule', params -> 'routing_rule')),
        latest_webhook = latest_webhook - {_CARD_DETAILS}
    WHERE payment_id = ANY($1)
    """,
    """
    UPDATE payments_effect SET recipient = ''
    WHERE recipient <> '' AND event_id IN (SELECT id FROM payments_event WHERE payment_id = ANY($1))
    """,
    "UPDATE payments_decline SET ip = NULL, buyer = NULL WHERE payment_id = ANY($1)",
    f"UPDATE core_case SET theirs = theirs - {_CARD_DETAILS} WHERE payment_id = ANY($1)",
)


@transaction.atomic
def erase(payment_ids: Collection[str]) -> list[str]:
    """Returns those that it erased. The others are still under way. It may be repeated."""
    # Under the payments' locks, so no worker holds a copy that it will write back.
    locked = repository.PAYMENTS.select("WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE", list(payment_ids))
    finished = [key for (key,) in db.run(_FINISHED, [payment.id for payment in locked])]
    for statement in _ERASE if finished else ():
        db.run(statement, finished)
    _erase_events(finished)
    return finished


def _erase_events(payment_ids: list[str]) -> None:
    changes = []
    for event in EVENTS.select("WHERE payment_id = ANY($1)", payment_ids):
        before, content = dict(vars(event)), event.content()
        content["payment"] |= {"metadata": {}, "card": None, "next_action": None}
        event.set_content(content)
        changes.append((event, before))
    EVENTS.update_changed(changes)
