"""Translates Stripe's objects into facts, the same way for a response, a webhook and a look-up."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from payments.providers.facts import About, Fact, FactOutcome, FailureCode, TokenFact, TokenState
from payments.providers.stripe.amounts import from_stripe

Json = dict[str, Any]


class Metadata:
    """The keys of our metadata."""

    # A capture's metadata lands on its intent, so it has a key of its own.
    TAG = "cuadre"
    CAPTURE_TAG = "cuadre_capture"
    # On a session and its intent: the methods that the page offers, with spaces between them.
    METHODS_OFFERED = "cuadre_methods"
    # On a Customer, and on whatever saves a method for them.
    CUSTOMER_REFERENCE = "cuadre_customer_reference"
    # Only a recovery reads these. A value may have 500 characters, which is more than any of them needs.
    PAYMENT = "cuadre_payment"
    ORDER = "cuadre_order"
    ASKED = "cuadre_asked"
    LINK = "cuadre_link"
    LOCALE = "cuadre_locale"
    CUSTOMER = "cuadre_customer"
    # Events do not show an intent's lines, and its capture must know that it has some.
    HAS_LINES = "cuadre_has_lines"
    # Before the name of each of a checkout's options. A return URL can be too long to go there.
    CHECKOUT_PREFIX = "cuadre_checkout_"
    CAPTURE_METHOD = "cuadre_capture_method"
    CAPTURE_ASKED = "cuadre_capture_asked"
    # On an intent that is captured in parts. Its `amount_received` is then their sum.
    IN_PARTS = "cuadre_in_parts"
    # The amounts of our parts so far, with spaces between them. A report in another currency needs them.
    PART_AMOUNTS = "cuadre_part_amounts"
    # Of the latest part: `final` or `more`, a colon, and the shop's name for it.
    PART = "cuadre_part"
    # On a part's refund: that part's operation id.
    REFUNDED_PART = "cuadre_refunded_part"
    # Of a value.
    MAX_CHARS = 500


# By the decline code, or else the error's code.
_CODES = {
    name: code
    for code, names in {
        FailureCode.INSUFFICIENT_FUNDS: "insufficient_funds",
        FailureCode.EXPIRED_CARD: "expired_card expired_payment_method",
        FailureCode.INCORRECT_DETAILS: "incorrect_address incorrect_cvc incorrect_number incorrect_postal_code "
        "incorrect_zip invalid_cvc invalid_expiry_month invalid_expiry_year invalid_number",
        FailureCode.AUTHENTICATION_REQUIRED: "authentication_required",
        FailureCode.AUTHENTICATION_FAILED: "authentication_failure payment_intent_authentication_failure",
        FailureCode.PROCESSING_ERROR: "issuer_not_available processing_error try_again_later",
        FailureCode.EXPIRED: "capture_charge_authorization_expired charge_expired_for_capture",
        FailureCode.NOT_REFUNDABLE: "charge_already_refunded charge_disputed charge_not_refundable "
        "refund_disputed_payment",
    }.items()
    for name in names.split()
}

# The kinds of next action that name a page for the buyer, each with the field that holds it.
_PAGES = {
    "redirect_to_url": "url",
    "alipay_handle_redirect": "url",
    "cashapp_handle_redirect_or_display_qr_code": "hosted_instructions_url",
    "oxxo_display_details": "hosted_voucher_url",
}

_REFUND_OUTCOMES = {
    "pending": FactOutcome.PENDING,
    "requires_action": FactOutcome.PENDING,
    "succeeded": FactOutcome.SUCCEEDED,
    # The bank can return a refund that had succeeded, and the object does not say whether it had.
    "failed": FactOutcome.REVERSED,
    "canceled": FactOutcome.REVERSED,
}

# A win outranks a loss, since an issuer can give back a dispute that it had won.
_DISPUTE_OUTCOMES = {
    "warning_needs_response": (FactOutcome.PENDING, 1),
    "warning_under_review": (FactOutcome.PENDING, 1),
    "warning_closed": (FactOutcome.WON, 2),
    # How API versions before 2023-08-16 close an inquiry that a refund has ended.
    "charge_refunded": (FactOutcome.WON, 2),
    "needs_response": (FactOutcome.PENDING, 3),
    "under_review": (FactOutcome.PENDING, 3),
    "lost": (FactOutcome.LOST, 4),
    "appeal_needs_response": (FactOutcome.LOST, 4),
    "appeal_under_review": (FactOutcome.LOST, 4),
    "won": (FactOutcome.WON, 5),
    "prevented": (FactOutcome.LOST, 4),
}
_LAST_INQUIRY_RANK = 2


def failure_of(error: Json) -> dict[str, Any]:
    detail = error.get("decline_code") or error.get("code") or error.get("type") or ""
    if error.get("param") in ("payment_method", "confirmation_token", "customer"):
        usual = FailureCode.INVALID_PAYMENT_METHOD
    else:
        usual = (
            FailureCode.CARD_DECLINED if error.get("type") == "card_error" else FailureCode.PROVIDER_REFUSED
        )
    return {"code": _CODES.get(detail) or _CODES.get(error.get("code") or "", usual), "detail": str(detail)}


def metadata_of(thing: Json) -> Json:
    return thing.get("metadata") or {}


def time_of(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def _id_of(expandable: Json | str | None) -> str:
    return expandable["id"] if isinstance(expandable, dict) else expandable or ""


def card_details(card: Json) -> dict[str, Any]:
    """A PaymentMethod and a charge describe a card in the same words."""
    return {
        "card_brand": card.get("brand") or "",
        "card_last4": card.get("last4") or "",
        "exp_month": card.get("exp_month"),
        "exp_year": card.get("exp_year"),
        "fingerprint": card.get("fingerprint") or "",
    }


def saves_a_method(intent: Json) -> bool:
    return bool(intent.get("setup_future_usage")) and Metadata.CUSTOMER_REFERENCE in metadata_of(intent)


def saved_by(intent: Json, card: Json, at: datetime | None, *, entered_at: datetime | None) -> TokenFact:
    """The card that a PaymentIntent or a SetupIntent has stored by succeeding."""
    metadata = metadata_of(intent)
    return TokenFact(
        TokenState.SAVED,
        _id_of(intent["payment_method"]),
        tag=metadata.get(Metadata.TAG, ""),
        customer_reference=metadata.get(Metadata.CUSTOMER_REFERENCE, ""),
        customer=metadata.get(Metadata.CUSTOMER, ""),
        provider_customer=_id_of(intent["customer"]),
        method="card",
        as_of=at,
        entered_at=entered_at,
        **card_details(card),
    )


def intent_facts(intent: Json, at: datetime | None = None) -> list[Fact]:
    """`at` is the time of the event, where the intent came in one."""
    status, currency, metadata = intent["status"], intent["currency"].upper(), metadata_of(intent)
    charge = intent.get("latest_charge")
    details = (charge.get("payment_method_details") if isinstance(charge, dict) else None) or {}
    if (intent.get("next_action") or {}).get("type") == "oxxo_display_details":
        # A voucher has no charge until it is paid, so the latest one is from an earlier try.
        details = {"type": "oxxo"}
    # An event does not expand the charge, but it shows the payment method that was declined.
    declined = (intent.get("last_payment_error") or {}).get("payment_method") or {}
    card = details.get("card") or declined.get("card") or {}
    known: dict[str, Any] = {
        "tag": metadata.get(Metadata.TAG, ""),
        "attempt_reference": intent["id"],
        "method": details.get("type") or "",
        "card_brand": card.get("brand") or "",
        "card_last4": card.get("last4") or "",
    }
    if status in ("requires_capture", "succeeded") and saves_a_method(intent):
        # The intent is as old as the buyer's first try, which may have been with another card.
        charged_at = time_of(charge.get("created")) if isinstance(charge, dict) else None
        # A charge shows the card as it was then, whatever Stripe has updated since.
        known["saved"] = saved_by(intent, card, time_of(intent["created"]), entered_at=charged_at)
    in_parts, deadline = Metadata.IN_PARTS in metadata, time_of(card.get("capture_before"))
    match status:
        case "requires_capture" if not (in_parts and intent["amount_received"]):
            known.update(amount=from_stripe(intent["amount_capturable"], currency), currency=currency)
            if in_parts and details:
                known.update(single_capture=(card.get("multicapture") or {}).get("status") != "available")
            return [Fact(About.AUTHORIZE, FactOutcome.SUCCEEDED, capture_before=deadline, **known)]
        case "succeeded" | "requires_capture":
            if in_parts:
                known.update(is_total=True, ends_hold=status == "succeeded", capture_before=deadline)
            known.update(amount=from_stripe(intent["amount_received"], currency), currency=currency)
            known.update(
                tag=metadata.get(Metadata.CAPTURE_TAG) or known["tag"], alias=_id_of(charge), occurred_at=at
            )
            return [Fact(About.CAPTURE, FactOutcome.SUCCEEDED, reference=intent["id"], **known)]
        case "requires_action":
            return [
                Fact(About.AUTHORIZE, FactOutcome.ACTION_REQUIRED, next_action=_next_action(intent), **known)
            ]
        case "requires_payment_method" if error := intent.get("last_payment_error"):
            return [Fact(About.AUTHORIZE, FactOutcome.FAILED, **failure_of(error), **known)]
        case "canceled" if intent.get("cancellation_reason") in ("expired", "automatic"):
            return [Fact(About.AUTHORIZE, FactOutcome.EXPIRED, **known)]
        case "canceled":
            return [Fact(About.CANCEL, FactOutcome.SUCCEEDED, reference=intent["id"], **known)]
        case "processing" | "requires_confirmation" | "requires_payment_method":
            return [Fact(About.AUTHORIZE, FactOutcome.PENDING, **known)]
    raise ValueError("a PaymentIntent has a status that is not known")


def session_facts(session: Json, at: datetime | None = None) -> list[Fact]:
    """`payment_status` cannot tell a hold from a debit on its way, so only an expanded intent tells of money."""
    status, intent = session["status"], session.get("payment_intent")
    page: dict[str, Any] = {
        "page_reference": session["id"],
        "page_expires_at": time_of(session["expires_at"]),
        "page_closed": status != "open",
    }
    known = {"tag": metadata_of(session).get(Metadata.TAG, ""), **page}
    [state] = intent_facts(intent, at) if isinstance(intent, dict) else [None]
    # Money counts whatever the session says, since the session may lag behind its intent.
    if state and state.outcome is FactOutcome.SUCCEEDED and state.about is not About.CANCEL:
        return [replace(state, page_reference=session["id"], page_closed=True)]
    if status == "open":
        action = _redirect(session["url"])
        return [Fact(About.AUTHORIZE, FactOutcome.ACTION_REQUIRED, next_action=action, **known)]
    if status == "expired" and not (isinstance(intent, dict) and intent["status"] == "processing"):
        return [Fact(About.AUTHORIZE, FactOutcome.EXPIRED, **known)]
    if state is None:
        return [Fact(About.AUTHORIZE, FactOutcome.PENDING, attempt_reference=_id_of(intent), **known)]
    if state.outcome is FactOutcome.ACTION_REQUIRED:
        # Stripe's page has given the buyer a voucher.
        state = replace(state, outcome=FactOutcome.PENDING, next_action=None)
    return [replace(state, **page)]


def failed_session_facts(session: Json, at: datetime | None = None) -> list[Fact]:
    """Only the event's type says that a delayed payment has failed."""
    return [replace(fact, outcome=FactOutcome.FAILED) for fact in session_facts(session, at)]


def _redirect(url: str) -> Json:
    return {"type": "redirect", "url": url, "method": "GET", "data": None}


def _next_action(intent: Json) -> Json:
    for kind, field in _PAGES.items():
        if url := (intent["next_action"].get(kind) or {}).get(field):
            return _redirect(url)
    # Without a return URL, Stripe.js runs the challenge: `handleNextAction({clientSecret})`.
    return {
        "type": "component",
        "url": None,
        "method": None,
        "data": {"client_secret": intent["client_secret"]},
    }


def _money_of(thing: Json) -> dict[str, Any]:
    currency = thing["currency"].upper()
    return {
        "reference": thing["id"],
        "attempt_reference": _id_of(thing.get("payment_intent")),
        "capture_reference": _id_of(thing.get("charge")),
        "amount": from_stripe(thing["amount"], currency),
        "currency": currency,
    }


def refund_facts(refund: Json, at: datetime | None = None) -> list[Fact]:
    outcome = _REFUND_OUTCOMES[refund["status"]]
    return [
        Fact(
            About.REFUND,
            outcome,
            tag=metadata_of(refund).get(Metadata.TAG, ""),
            detail=refund.get("failure_reason") or "",
            # Stripe takes a refund from the balance when it is created, whenever it succeeds.
            occurred_at=at if outcome is FactOutcome.REVERSED else time_of(refund.get("created")),
            may_be_release=_may_be_release(refund),
            **_money_of(refund),
        )
    ]


def _may_be_release(refund: Json) -> bool:
    """Before API version 2025-03-31, the uncaptured part of a hold is released by a refund that nobody asked for."""
    card = (refund.get("destination_details") or {}).get("card") or {}
    took_nothing = refund["status"] == "succeeded" and not refund.get("balance_transaction")
    return not refund.get("metadata") and (card.get("type") == "reversal" or took_nothing)


def dispute_facts(dispute: Json, at: datetime | None = None) -> list[Fact]:
    outcome, rank = _DISPUTE_OUTCOMES[dispute["status"]]
    known = {
        "detail": dispute.get("reason") or "",
        "inquiry": rank <= _LAST_INQUIRY_RANK,
        "answered": dispute["status"].endswith("under_review"),
        "respond_by": time_of((dispute.get("evidence_details") or {}).get("due_by")),
        **_money_of(dispute),
    }
    return [Fact(About.DISPUTE, outcome, rank=rank, occurred_at=at, **known)]


def fraud_warning_facts(warning: Json, at: datetime | None = None) -> list[Fact]:
    known: dict[str, Any] = {
        "reference": warning["id"],
        "attempt_reference": _id_of(warning.get("payment_intent")),
        "capture_reference": _id_of(warning["charge"]),
        "detail": warning.get("fraud_type") or "",
    }
    return [Fact(About.DISPUTE, FactOutcome.PENDING, fraud_warning=True, occurred_at=at, **known)]
