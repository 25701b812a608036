"""What each of PayPal's refusals proves."""

from payments.providers.facts import About, Fact, FactOutcome
from payments.providers.paypal.resources import failure_of
from payments.providers.transport import NoAnswer, Reply

DONE = (200, 201)
_REFUSALS = {400: "INVALID_REQUEST", 404: "RESOURCE_NOT_FOUND", 422: "UNPROCESSABLE_ENTITY"}
# Refusals that an earlier try of this very operation may have caused. They fail it only when a read shows
# who else did.
PERHAPS_OURS = frozenset(
    {
        *("ORDER_ALREADY_AUTHORIZED", "ORDER_ALREADY_CAPTURED", "ORDER_COMPLETED_OR_VOIDED"),
        *("MAX_AUTHORIZATION_COUNT_EXCEEDED", "AUTHORIZATION_AMOUNT_EXCEEDED"),
        *("AUTHORIZATION_ALREADY_CAPTURED", "PREVIOUSLY_CAPTURED"),
        *("MAX_CAPTURE_AMOUNT_EXCEEDED", "MAX_CAPTURE_COUNT_EXCEEDED"),
        *("CAPTURE_FULLY_REFUNDED", "REFUND_AMOUNT_EXCEEDED", "DUPLICATE_INVOICE_ID"),
    }
)
# Refusals of the payment itself, which any other try would have met too.
_DECLINES = frozenset(
    {
        *("INSTRUMENT_DECLINED", "TRANSACTION_REFUSED", "PAYMENT_SOURCE_DECLINED_BY_PROCESSOR"),
        *("PAYER_CANNOT_PAY", "PAYMENT_SOURCE_INFO_CANNOT_BE_VERIFIED", "CARD_EXPIRED"),
        *("ORDER_EXPIRED", "AUTHORIZATION_EXPIRED", "AUTHORIZATION_VOIDED", "AUTHORIZATION_DENIED"),
    }
)


def issue_in(reply: Reply) -> str:
    """Why PayPal refused this try. Any other reply proves nothing."""
    error = reply.json()
    if reply.status not in _REFUSALS or error.get("name") != _REFUSALS[reply.status]:
        raise NoAnswer(f"HTTP {reply.status} that proves nothing", status=reply.status)
    issues = [detail["issue"] for detail in error.get("details", ())]
    if any(issue.endswith("_IN_PROGRESS") for issue in issues) or (reply.status == 422 and not issues):
        raise NoAnswer(f"HTTP {reply.status} that proves nothing", status=reply.status)
    return next((issue for issue in issues if issue in PERHAPS_OURS), issues[0] if issues else error["name"])


def refused(about: About, issue: str) -> Fact:
    """PayPal may refuse a resend because the first try is still running, and a read would not show that yet.

    An issue in `PERHAPS_OURS` comes here only once a read has shown who else caused it.
    """
    final = issue in _DECLINES or issue in PERHAPS_OURS
    return Fact(about, FactOutcome.FAILED, only_this_try=not final, **failure_of(issue))


def unexplained(issue: str) -> NoAnswer:
    return NoAnswer(f"{issue}, which may be this operation's own success", status=422)
