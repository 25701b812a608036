"""Adyen's webhooks. Which payment, what happened and how much are read from signed fields only."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from payments.providers.adyen import reports, tokens
from payments.providers.adyen.amounts import from_adyen
from payments.providers.adyen.cards import TOKEN_FIELD, saved_with
from payments.providers.adyen.methods import METHOD_OF_TYPE
from payments.providers.adyen.order import Json
from payments.providers.adyen.refusals import failure_of
from payments.providers.adyen.signatures import Signed, check_body, check_item, check_sender, signed_fields
from payments.providers.base import AccountConfig, BadSignature, ParsedWebhook, WebhookEvent
from payments.providers.facts import About, Fact, FactOutcome, FailureCode, TokenFact, optional_time
from payments.providers.requests import SetupDecline

_MOVEMENTS = {"CAPTURE": About.CAPTURE, "REFUND": About.REFUND}
_REVERSALS = {
    "CAPTURE_FAILED": About.CAPTURE,
    "REFUND_FAILED": About.REFUND,
    "REFUNDED_REVERSED": About.REFUND,
}
_CANCELS = ("CANCELLATION", "TECHNICAL_CANCEL")
_EXPIRIES = ("EXPIRE", "OFFER_CLOSED")
_RECAPTURED = ("Transaction Recaptured", "Transaction Auto-recaptured")
_FRAUD_RANK, _INQUIRY_RANK = -1, 0
# Each with its rank: the stage of the dispute at which it can come.
_DISPUTES = {
    "NOTIFICATION_OF_FRAUD": (FactOutcome.PENDING, _FRAUD_RANK),
    "REQUEST_FOR_INFORMATION": (FactOutcome.PENDING, _INQUIRY_RANK),
    "INFORMATION_SUPPLIED": (FactOutcome.PENDING, _INQUIRY_RANK),
    "NOTIFICATION_OF_CHARGEBACK": (FactOutcome.PENDING, 1),
    "CHARGEBACK": (FactOutcome.PENDING, 1),
    # The money is back, but the issuer may still take it again.
    "CHARGEBACK_REVERSED": (FactOutcome.PENDING, 3),
    "PREARBITRATION_OPEN": (FactOutcome.PENDING, 3),
    "PREARBITRATION_ISSUER_WITHDRAWN": (FactOutcome.PENDING, 3),
    # It ends the time to answer a pre-arbitration, as well as a chargeback.
    "DISPUTE_DEFENSE_PERIOD_ENDED": (FactOutcome.LOST, 3),
    "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": (FactOutcome.WON, 4),
    "PREARBITRATION_WON": (FactOutcome.WON, 4),
    "SECOND_CHARGEBACK": (FactOutcome.LOST, 4),
    "PREARBITRATION_LOST": (FactOutcome.LOST, 4),
    "SCHEME_ARBITRATION_WON": (FactOutcome.WON, 5),
    "SCHEME_ARBITRATION_LOST": (FactOutcome.LOST, 5),
}
# After these, it is the issuer's turn.
_ANSWERED = ("INFORMATION_SUPPLIED", "CHARGEBACK_REVERSED", "PREARBITRATION_ISSUER_WITHDRAWN")
# Only their `disputeStatus` says that these answer a chargeback and not an inquiry, or end the dispute.
_DECIDED_BY_STATUS = {
    ("INFORMATION_SUPPLIED", "Pending"): (FactOutcome.PENDING, 1),
    ("CHARGEBACK", "Lost"): (FactOutcome.LOST, 2),
    ("CHARGEBACK", "Accepted"): (FactOutcome.LOST, 2),
    ("CHARGEBACK_REVERSED", "Won"): (FactOutcome.WON, 4),
    ("PREARBITRATION_ISSUER_WITHDRAWN", "Won"): (FactOutcome.WON, 4),
}
EVENTS = (
    "AUTHORISATION",
    *_MOVEMENTS,
    *_CANCELS,
    *_REVERSALS,
    *_EXPIRIES,
    "CANCEL_OR_REFUND",
    *_DISPUTES,
    "REPORT_AVAILABLE",
)
# The event codes that Adyen publishes and Cuadre ignores, each with its reason.
_BY_REASON = {
    "It moves no money.": """
        ACH_NOTIFICATION_OF_CHANGE AUTHENTICATION DIRECT_DEBIT_NOTICE_OF_CHANGE_NOTIFICATION RECURRING_CONTRACT
    """,
    "It is a step of a dispute that decides nothing.": """
        ISSUER_COMMENTS PREARBITRATION_ACCEPTED PREARBITRATION_DECLINED SCHEME_ARBITRATION
    """,
    "Any authorization, capture, cancel or refund that comes of it has an event of its own.": """
        AUTHORISATION_ADJUSTMENT AUTORESCUE CANCEL_AUTORESCUE MANUAL_REVIEW_ACCEPT MANUAL_REVIEW_REJECT
        ORDER_CLOSED ORDER_OPENED POSTPONED_REFUND
    """,
    "Cuadre never asks for this. Reconciliation reads any money that it moves from the settlement report.": """
        HANDLED_EXTERNALLY PAIDOUT_REVERSED PAYOUT_DECLINE PAYOUT_EXPIRE PAYOUT_THIRDPARTY REFUND_WITH_DATA
        VOID_PENDING_REFUND
    """,
}
IGNORED = {code: reason for reason, codes in _BY_REASON.items() for code in codes.split()}
_OF_ANOTHER_MERCHANT = ParsedWebhook(irrelevant="It belongs to another merchant account at Adyen.")


def verify(account: AccountConfig, headers: Mapping[str, str], body: bytes) -> list[WebhookEvent]:
    """One bad item refuses the delivery, since Adyen signs them all with one key."""
    check_sender(account, headers)
    try:
        envelope = orjson.loads(body)
    except orjson.JSONDecodeError:
        raise BadSignature("The body is not JSON, so it holds no signature.") from None
    match envelope:
        case {"notificationItems": [_, *_] as entries}:
            return [_webhook_event(account, envelope.get("live"), entry) for entry in entries]
    check_body(account, headers, body)
    return [_whole_event(envelope if isinstance(envelope, dict) else {}, body)]


def _whole_event(event: Json, body: bytes) -> WebhookEvent:
    """Its `eventId` names only what caused it, which can cause several, so the body tells duplicates apart."""
    kind, mode = event.get("type"), event.get("environment")
    live = mode == "live" if mode in ("live", "test") else None
    return WebhookEvent(
        hashlib.sha256(body).hexdigest(), kind if isinstance(kind, str) else "", "", live, body
    )


def _webhook_event(account: AccountConfig, mode: object, entry: object) -> WebhookEvent:
    item = entry.get("NotificationRequestItem") if isinstance(entry, dict) else None
    if not isinstance(item, dict):
        raise BadSignature("An entry has no NotificationRequestItem.")
    signed = check_item(account, item)
    live = mode == "true" if mode in ("true", "false") else None
    # There is no event id. Every unsigned field that we act on is part of this one, so a copy in which
    # such a field was altered cannot pass for the real item and have that dropped as its duplicate.
    parts = [signed.event, signed.reference, signed.original_reference, signed.success, str(live).lower()]
    if signed.event in _MOVEMENTS or signed.event in _REVERSALS:
        # These can alternate under one pspReference, and only their dates tell the rounds apart.
        claimed_at = optional_time(item.get("eventDate"))
        parts += [f"{claimed_at.timestamp():.0f}" if claimed_at else "", "again" * _is_recapture(item)]
    elif decision := _decision(signed, item):
        parts.append(decision[0])
    elif signed.event == "CANCEL_OR_REFUND":
        parts.append(_claimed_action(item))
    elif signed.event == "AUTHORISATION" and (token := item["additionalData"].get(TOKEN_FIELD)):
        shopper = item["additionalData"].get("tokenization.shopperReference")
        parts.append(hashlib.sha256(orjson.dumps([token, shopper])).hexdigest()[:32])
    elif signed.event == "REPORT_AVAILABLE":
        parts.append(reports.fingerprint(item.get("reason")))
    kept = orjson.dumps({"live": mode, "notificationItems": [entry]})
    return WebhookEvent(
        ":".join(parts), signed.event, signed.original_reference or signed.reference, live, kept
    )


def _is_recapture(item: Json) -> bool:
    return item.get("reason") in _RECAPTURED


def _claimed_action(item: Json) -> str:
    is_refund = item.get("additionalData", {}).get("modification.action") == "refund"
    return About.REFUND if is_refund else About.CANCEL


def _decision(signed: Signed, item: Json) -> tuple[FactOutcome, int] | None:
    """The status is unsigned, and Basic authentication vouches for it. It only decides what may be refunded."""
    return _DECIDED_BY_STATUS.get((signed.event, str(item.get("additionalData", {}).get("disputeStatus"))))


def _read_verification(signed: Signed, item: Json) -> ParsedWebhook:
    """An amount of zero only checks a card, as a setup's page does."""
    if signed.event == "AUTHORISATION" and signed.success == "false":
        code = failure_of(item.get("reason"), FailureCode.CARD_DECLINED)["code"]
        return ParsedWebhook(setup_decline=SetupDecline(signed.merchant_reference, code))
    saved = _saved(signed, item)
    return ParsedWebhook(tokens=[saved]) if saved else ParsedWebhook(irrelevant="It only verifies a card.")


def read(account: AccountConfig, body: bytes) -> ParsedWebhook:
    envelope = orjson.loads(body)
    if "notificationItems" not in envelope:
        is_ours = envelope["data"]["merchantAccount"] == account.options["merchant_account"]
        return tokens.read(envelope) if is_ours else _OF_ANOTHER_MERCHANT
    [entry] = envelope["notificationItems"]
    item = entry["NotificationRequestItem"]
    signed = signed_fields(item)
    if not (signed.merchant_account and signed.reference and signed.success in ("true", "false")):
        raise ValueError("an item lacks its merchant account, its pspReference or its `success`")
    if signed.merchant_account != account.options["merchant_account"]:
        return _OF_ANOTHER_MERCHANT
    if signed.event == "REPORT_AVAILABLE":
        return reports.offered(account, item["reason"])
    if signed.event in ("AUTHORISATION", "OFFER_CLOSED") and signed.value == "0":
        return _read_verification(signed, item)
    if signed.event == "CANCEL_OR_REFUND" and signed.success == "false":
        return ParsedWebhook(irrelevant="It refuses a request that Cuadre never makes, and changes nothing.")
    if fact := _fact(signed, item):
        return ParsedWebhook([replace(fact, tag=signed.merchant_reference)])
    return ParsedWebhook(irrelevant=IGNORED.get(signed.event, ""))


def _fact(signed: Signed, item: Json) -> Fact | None:
    event, payment = signed.event, signed.original_reference or signed.reference
    if signed.success == "false":
        return _failure(signed, item)
    if event == "AUTHORISATION":
        paid = {"attempt_reference": signed.reference, **_money(signed), **_chosen_on_page(item)}
        return Fact(About.AUTHORIZE, FactOutcome.SUCCEEDED, saved=_saved(signed, item), **paid)
    if event in _EXPIRIES:
        return Fact(About.AUTHORIZE, FactOutcome.EXPIRED, attempt_reference=payment, **_money(signed))
    if event in _DISPUTES:
        outcome, rank = _decision(signed, item) or _DISPUTES[event]
        known = {"reference": signed.reference, "attempt_reference": payment, **_money(signed)}
        detail = failure_of(item.get("reason"), FailureCode.PROVIDER_REFUSED)["detail"]
        # These two are unsigned, and Basic authentication vouches for them. Neither moves money.
        more = item.get("additionalData", {})
        known["respond_by"] = optional_time(more.get("defensePeriodEndsAt"))
        known["capture_reference"] = more.get("capturePspReference") or ""
        known["fraud_warning"], known["inquiry"] = rank == _FRAUD_RANK, rank == _INQUIRY_RANK
        known["answered"] = event in _ANSWERED
        return Fact(About.DISPUTE, outcome, rank=rank, detail=detail, **known)
    known = {"reference": signed.reference, "attempt_reference": signed.original_reference}
    if event == "CANCEL_OR_REFUND":
        known |= {"detail": _claimed_action(item), **_money(signed)}
        return Fact(About.CANCEL_OR_REFUND, FactOutcome.SUCCEEDED, **known)
    if event in _CANCELS:
        if not signed.original_reference:
            # The authorization may still be on its way, and this would hide its hold.
            raise ValueError("a cancel succeeded without naming a payment")
        return Fact(About.CANCEL, FactOutcome.SUCCEEDED, **known)
    if event in _MOVEMENTS:
        # The reason is unsigned, and Basic authentication vouches for it. All that it can do is restore,
        # once, the very amount that a signed failure took back.
        outcome = FactOutcome.RESTORED if _is_recapture(item) else FactOutcome.SUCCEEDED
        return Fact(
            _MOVEMENTS[event],
            outcome,
            claimed_at=optional_time(item.get("eventDate")),
            **known,
            **_money(signed),
        )
    if event in _REVERSALS:
        # It may bear the payment's merchantReference, and not the modification's.
        known |= {"anonymous": True, "claimed_at": optional_time(item.get("eventDate")), **_money(signed)}
        return Fact(_REVERSALS[event], FactOutcome.REVERSED, **known)
    return None


def _saved(signed: Signed, item: Json) -> TokenFact | None:
    """The token is unsigned, and Basic authentication vouches for it. The signed tag says whose it is."""
    if (signed.event, signed.success) != ("AUTHORISATION", "true"):
        return None
    known = {"tag": signed.merchant_reference, "as_of": optional_time(item.get("eventDate"))}
    return saved_with(item.get("additionalData", {}), item.get("paymentMethod", ""), **known)


def _chosen_on_page(item: Json) -> dict[str, Any]:
    """What the buyer paid with. It is unsigned, and only picks among a page's methods, which all hold or all pay."""
    variant = str(item.get("paymentMethod"))
    return {"method": METHOD_OF_TYPE[variant]} if variant in METHOD_OF_TYPE else _card_of(item)


def _card_of(item: Json) -> dict[str, Any]:
    variant, more = str(item.get("paymentMethod")), item.get("additionalData", {})
    # A card goes by its brand, with its wallet if it has one: `visa_applepay`.
    brand, last4 = re.match(r"[a-z]{1,20}", variant), str(more.get("cardSummary"))
    if not brand:
        return {}
    shows_digits = "checkoutSessionId" in more and re.fullmatch(r"[0-9]{4}", last4)
    return {"card_brand": brand[0], "card_last4": last4 if shows_digits else ""}


def _failure(signed: Signed, item: Json) -> Fact | None:
    reason = item.get("reason")
    if signed.event == "AUTHORISATION":
        failure = failure_of(reason, FailureCode.CARD_DECLINED) | _card_of(item)
        return Fact(About.AUTHORIZE, FactOutcome.FAILED, attempt_reference=signed.reference, **failure)
    known = {"reference": signed.reference, **failure_of(reason, FailureCode.PROVIDER_REFUSED)}
    if signed.event != "TECHNICAL_CANCEL":
        # One that found no payment cannot be relied on to name one.
        known["attempt_reference"] = signed.original_reference
    if signed.event in _CANCELS:
        return Fact(About.CANCEL, FactOutcome.FAILED, **known)
    if signed.event in _MOVEMENTS:
        return Fact(_MOVEMENTS[signed.event], FactOutcome.FAILED, **known, **_money(signed))
    return None


def _money(signed: Signed) -> dict[str, Any]:
    return from_adyen(int(signed.value), signed.currency)
