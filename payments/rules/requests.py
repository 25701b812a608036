"""Commands: each checks that the payment allows it, and adds one pending operation."""

from collections.abc import Mapping
from typing import Any

from core.money import format_money
from payments.models import Kind, Operation, Origin, Payment
from payments.providers.base import Unsupported
from payments.rules import money, permitted
from payments.rules.aggregate import Dossier

# Every step loads all of a payment's operations, and every event lists them. Of each kind, so that a buyer
# who keeps returning from a challenge cannot block a refund. Operators are not held to it.
MAX_REFUNDS = 250
MAX_OF_ANOTHER_KIND = 50


class Refused(Exception):
    """The payment's state does not allow the request. Nothing was stored."""

    def __init__(self, code: str, message: str, **extra: Any) -> None:
        super().__init__(message)
        self.code = code
        self.extra = extra


def _require(objection: str) -> None:
    if objection:
        raise Refused("invalid_state", objection)


def _within(amount: int | None, available: int, currency: str) -> int:
    if available <= 0 or (amount or 0) > available:
        message = f"Only {format_money(max(available, 0), currency)} is available."
        raise Refused("amount_exceeds_available", message, available=max(available, 0))
    return amount or available


def check_count(dossier: Dossier, asked: Operation) -> None:
    limit = MAX_REFUNDS if asked.kind == Kind.REFUND else MAX_OF_ANOTHER_KIND
    alike = sum(each.kind == asked.kind and each.origin == Origin.API for each in dossier.operations)
    if asked.origin == Origin.API and alike > limit:
        raise Refused("too_many_operations", f"A payment takes at most {limit} requests to {asked.kind}.")


def attempt(dossier: Dossier, origin: Origin, *, account_id: str, given: Mapping[str, Any]) -> Operation:
    _require(permitted.why_not_attempt(dossier))
    last = dossier.attempt
    if dossier.payment.status == Payment.Status.REQUIRES_ACTION:
        if account_id != last.account_id:
            _require("Another account may be tried only after the last attempt has failed for good.")
        dossier.add(Kind.CANCEL, Origin.SYSTEM, last)
    return dossier.add(Kind.AUTHORIZE, origin, None, account_id=account_id, given=dict(given), queued=True)


def authenticate(dossier: Dossier, origin: Origin, *, details: Mapping[str, Any]) -> Operation:
    """Always accepted, since the browser's return may lose the race with a webhook."""
    attempt = dossier.attempt
    # The details are kept only if there is a challenge for them to answer.
    given = {"details": dict(details) if attempt.is_open else {}}
    return dossier.add(Kind.AUTHENTICATE, origin, attempt, given=given)


def capture(dossier: Dossier, origin: Origin, *, amount: int | None) -> Operation:
    _require(permitted.why_not_capture(dossier))
    attempt = dossier.attempt
    amount = _within(amount, attempt.amount, attempt.currency)
    method = attempt.given["payment_method_type"]
    if amount < attempt.amount and not dossier.capabilities(attempt).methods[method].partial_capture:
        raise Unsupported("amount", f"A payment by {method} can only be captured in full.")
    return dossier.add(Kind.CAPTURE, origin, attempt, amount=amount)


def cancel(dossier: Dossier, origin: Origin) -> Operation:
    _require(permitted.why_not_cancel(dossier))
    if own := dossier.open_on(dossier.attempt, Kind.CANCEL):
        # Our own cancel of the challenge is on its way, and becomes the caller's.
        own.origin, own.actor = origin, dossier.actor
        return own
    return dossier.add(Kind.CANCEL, origin, dossier.attempt)


def refund(dossier: Dossier, origin: Origin, *, amount: int | None, reason: str) -> Operation:
    _require(permitted.why_not_refund(dossier))
    capture = dossier.capture
    assert capture
    amount = _within(amount, money.refundable(dossier), capture.currency)
    return dossier.add(
        Kind.REFUND, origin, dossier.attempt, parent_id=capture.id, amount=amount, given={"reason": reason}
    )


def repay(dossier: Dossier, origin: Origin, *, amount: int, reversal_id: str) -> Operation:
    """A refund in place of one that failed."""
    repayment = refund(dossier, origin, amount=amount, reason="")
    repayment.note(repays=reversal_id)
    return repayment


def refund_stray(
    dossier: Dossier, origin: Origin, *, capture_id: str, currency: str, reason: str
) -> Operation:
    capture = dossier.get(capture_id)
    if money.disputed(dossier, capture.attempt_id, "open"):
        _require("The charge is disputed. Refunds wait until the dispute is won.")
    amount = _within(None, money.stray_refundable(dossier, capture, currency), currency)
    return dossier.add(
        Kind.REFUND,
        origin,
        dossier.get(capture.attempt_id),
        parent_id=capture.id,
        amount=amount,
        currency=currency,
        given={"reason": reason},
        notes={"of_stray": True},
    )
