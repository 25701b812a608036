"""Adyen's reasons for a failure, in our words. They choose the wording, and never the outcome."""

from typing import Any

from payments.providers.facts import Code

# A response and a webhook share the text of a reason. Only the response has its number.
_CODES = {
    "Acquirer Error": Code.PROCESSING_ERROR,
    "Issuer Unavailable": Code.PROCESSING_ERROR,
    "Expired Card": Code.EXPIRED_CARD,
    "Not enough balance": Code.INSUFFICIENT_FUNDS,
    "Invalid Card Number": Code.INCORRECT_DETAILS,
    "CVC Declined": Code.INCORRECT_DETAILS,
    "AVS Declined": Code.INCORRECT_DETAILS,
    "3D Not Authenticated": Code.AUTHENTICATION_FAILED,
    "3DS Authentication Error": Code.AUTHENTICATION_FAILED,
    "Authentication required": Code.AUTHENTICATION_REQUIRED,
    "Token Revoked": Code.INVALID_PAYMENT_METHOD,
    "Cancelled": Code.CANCELED,
    "Shopper Cancelled": Code.CANCELED,
    "Transaction is expired": Code.EXPIRED,
}
# Adyen's longest published reason is a fraction of this.
MAX_REASON_CHARS = 200


def failure_of(reason: object, usual: Code) -> dict[str, Any]:
    text = reason[:MAX_REASON_CHARS] if isinstance(reason, str) and reason.isprintable() else ""
    return {"code": _CODES.get(text, usual), "detail": text}
