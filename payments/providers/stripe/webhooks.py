"""Stripe's webhook signatures and events."""

import hashlib
import hmac
from collections.abc import Mapping
from datetime import datetime

import orjson

from core import crypto
from payments.providers.base import AccountConfig, BadSignature, ParsedWebhook, WebhookEvent
from payments.providers.facts import TokenFact, TokenState
from payments.providers.stripe import calls, sessions, tokens
from payments.providers.stripe.objects import (
    Json,
    Metadata,
    dispute_facts,
    failed_session_facts,
    fraud_warning_facts,
    intent_facts,
    metadata_of,
    refund_facts,
    saves_a_method,
    session_facts,
    time_of,
)
from payments.providers.transport import ProviderHttp

TOLERANCE_SECONDS = 300
_NOTHING_SAVED = ParsedWebhook(irrelevant="It is about a setup that has left no saved method.")

READERS = {
    "payment_intent.amount_capturable_updated": intent_facts,
    "payment_intent.requires_action": intent_facts,
    "payment_intent.processing": intent_facts,
    "payment_intent.payment_failed": intent_facts,
    "payment_intent.succeeded": intent_facts,
    "payment_intent.canceled": intent_facts,
    "checkout.session.completed": session_facts,
    "checkout.session.async_payment_succeeded": session_facts,
    "checkout.session.async_payment_failed": failed_session_facts,
    "checkout.session.expired": session_facts,
    "refund.created": refund_facts,
    "refund.updated": refund_facts,
    "refund.failed": refund_facts,
    "charge.dispute.created": dispute_facts,
    "charge.dispute.updated": dispute_facts,
    "charge.dispute.closed": dispute_facts,
    "radar.early_fraud_warning.created": fraud_warning_facts,
}
# Not worth subscribing to, but read if they come.
REPEATERS = {
    "charge.refund.updated": refund_facts,
    "charge.dispute.funds_withdrawn": dispute_facts,
    "charge.dispute.funds_reinstated": dispute_facts,
}

# The event types that Stripe publishes and Cuadre ignores, each with its reason. A name without a dot stands
# for every type that starts with it. Payments, charges and refunds are listed type by type, so that a new
# type about one of them goes to a person.
_BY_REASON = {
    "It moves no money.": """
        account apps balance_settings billing billing_portal capability coupon customer entitlements file
        financial_connections identity mandate payment_intent.created payment_intent.partially_funded
        payment_link payment_method person plan price product promotion_code quote recipient setup_intent sigma
        sku subscription_schedule tax tax_rate terminal test_helpers three_d_secure
    """,
    "It follows up a suspicion of fraud, and moves no money. Any refund or dispute has events of its own.": """
        radar review
    """,
    "The payment's own events carry the same information.": """
        charge.captured charge.expired charge.failed charge.pending charge.refunded charge.succeeded
        charge.updated credit_note invoice invoice_payment invoiceitem order source
    """,
    "Reconciliation reads this from the balance history.": """
        application_fee balance climate payout reporting reserve topup transfer
    """,
    "It is about a Stripe product whose money is kept apart from payments.": """
        cash_balance customer_cash_balance_transaction issuing_authorization issuing_card issuing_cardholder
        issuing_dispute issuing_personalization_design issuing_token issuing_transaction treasury
    """,
}
_IGNORED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}


def why_ignored(event_type: str) -> str:
    return _IGNORED.get(event_type) or _IGNORED.get(event_type.partition(".")[0], "")


def verify(
    account: AccountConfig, headers: Mapping[str, str], body: bytes, now: datetime
) -> list[WebhookEvent]:
    parts = [part.strip().partition("=") for part in headers.get("Stripe-Signature", "").split(",")]
    stamp = next((value for name, _, value in parts if name == "t"), "")
    if not (stamp.isascii() and stamp.isdigit() and len(stamp) < 12):
        raise BadSignature("Stripe-Signature is missing or has no timestamp.")
    given = [value.encode() for name, _, value in parts if name == "v1"]
    signed = stamp.encode() + b"." + body
    expected = [crypto.sign(secret.encode(), signed).hex().encode() for secret in account.webhook_secrets]
    if not any(hmac.compare_digest(ours, theirs) for ours in expected for theirs in given):
        raise BadSignature("The signature matches none of this account's secrets.")
    if abs(now.timestamp() - int(stamp)) > TOLERANCE_SECONDS:
        raise BadSignature(f"The timestamp is more than {TOLERANCE_SECONDS} seconds from now.")
    return [_webhook_event(body)]


def _webhook_event(body: bytes) -> WebhookEvent:
    try:
        event = orjson.loads(body)
    except orjson.JSONDecodeError:
        event = None
    match event:
        case {"id": str(event_id), "type": str(kind), "data": {"object": {"id": str(reference)}}}:
            pass
        case {"id": str(event_id), "type": str(kind)}:
            reference = ""
        case _:
            # Authentic, so it is kept for a parser that can read it.
            return WebhookEvent(hashlib.sha256(body).hexdigest(), "", "", None, body)
    live = event.get("livemode")
    return WebhookEvent(event_id, kind, reference, live if isinstance(live, bool) else None, body)


def read(body: bytes) -> ParsedWebhook:
    event = orjson.loads(body)
    kind = event["type"]
    if event.get("account"):
        return ParsedWebhook(irrelevant="It belongs to a connected account.")
    if kind in tokens.EVENTS:
        return ParsedWebhook(tokens=[tokens.token_in_event(event)])
    if kind == tokens.CUSTOMER_DELETED:
        customer = event["data"]["object"]["id"]
        return ParsedWebhook(tokens=[TokenFact(TokenState.REMOVED, "", provider_customer=customer)])
    if kind == tokens.SETUP_FAILED:
        return ParsedWebhook(setup_decline=tokens.decline_in(event["data"]["object"]))
    if not (reader := READERS.get(kind) or REPEATERS.get(kind)):
        return ParsedWebhook(irrelevant=why_ignored(kind))
    thing = event["data"]["object"]
    if is_foreign_session(thing):
        return ParsedWebhook(
            irrelevant="Cuadre did not open this session. Its payment has events of its own."
        )
    if _needs_a_read(thing):
        return ParsedWebhook(unconfirmed=True)
    if tokens.is_setup(thing):
        return _NOTHING_SAVED
    return ParsedWebhook(reader(thing, time_of(event.get("created"))))


def is_foreign_session(thing: Json) -> bool:
    return thing.get("object") == "checkout.session" and Metadata.TAG not in metadata_of(thing)


def _needs_a_read(thing: Json) -> bool:
    """A completed session does not show its payment.

    An intent shows neither which method was chosen or saved, nor whether its card allows several captures.
    """
    if thing.get("object") == "checkout.session":
        return bool(thing["status"] == "complete")
    metadata = metadata_of(thing)
    needs_method = (
        " " in metadata.get(Metadata.METHODS_OFFERED, "")
        or saves_a_method(thing)
        or Metadata.IN_PARTS in metadata
    )
    return (
        needs_method
        and Metadata.CAPTURE_TAG not in metadata
        and thing["status"] in ("requires_capture", "succeeded")
    )


async def confirm(http: ProviderHttp, account: AccountConfig, body: bytes) -> ParsedWebhook:
    event = orjson.loads(body)
    thing, at = event["data"]["object"], time_of(event.get("created"))
    if tokens.is_setup(thing):
        saved = (await tokens.read_setup(http, account, thing["id"])).saved
        return ParsedWebhook(tokens=[saved]) if saved else _NOTHING_SAVED
    # The read may show money that moved long after this event, whose time must then not date it.
    at = at if event["type"].endswith("succeeded") or thing.get("payment_status") == "paid" else None
    if thing["object"] == "checkout.session":
        return ParsedWebhook(session_facts(await sessions.read(http, account, thing["id"]), at))
    return ParsedWebhook(intent_facts(await calls.get_intent(http, account, thing["id"]), at))
