"""Adyen's reasons for a failure, in our words. They choose the wording, and never the outcome."""

from typing import Any

from payments.providers.facts import FailureCode

# A response and a webhook share the text of a reason. Only the response has its number.
_CODES = {
    "Acquirer Error": FailureCode.PROCESSING_ERROR,
    "Issuer Unavailable": FailureCode.PROCESSING_ERROR,
    "Expired Card": FailureCode.EXPIRED_CARD,
    "Not enough balance": FailureCode.INSUFFICIENT_FUNDS,
    "Invalid Card Number": FailureCode.INCORRECT_DETAILS,
    "CVC Declined": FailureCode.INCORRECT_DETAILS,
    "AVS Declined": FailureCode.INCORRECT_DETAILS,
    "3D Not Authenticated": FailureCode.AUTHENTICATION_FAILED,
    "3DS Authentication Error": FailureCode.AUTHENTICATION_FAILED,
    "Authentication required": FailureCode.AUTHENTICATION_REQUIRED,
    "Token Revoked": FailureCode.INVALID_PAYMENT_METHOD,
    "Cancelled": FailureCode.CANCELED,
    "Shopper Cancelled": FailureCode.CANCELED,
    "Transaction is expired": FailureCode.EXPIRED,
}
# Adyen's longest published reason is a fraction of this.
MAX_REASON_CHARS = 200


def failure_of(reason: object, usual: FailureCode) -> dict[str, Any]:
    text = reason[:MAX_REASON_CHARS] if isinstance(reason, str) and reason.isprintable() else ""
    return {"code": _CODES.get(text, usual), "detail": text}
