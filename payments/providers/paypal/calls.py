"""PayPal's API calls, and what each kind of reply proves."""

from dataclasses import replace

from payments.providers.base import AccountConfig, ProviderRequest
from payments.providers.facts import About, Fact, FactOutcome, FailureCode
from payments.providers.paypal.amounts import from_paypal, to_paypal, unsigned
from payments.providers.paypal.client import (
    AUTHORIZATIONS,
    CAPTURES,
    ORDERS,
    REFUNDS,
    Json,
    find,
    get,
    path_of,
    post,
)
from payments.providers.paypal.resources import (
    authorization_fact,
    capture_fact,
    failure_of,
    order_facts,
    payments_in,
    refund_fact,
)
from payments.providers.transport import Forbidden, NoAnswer, NotRun, ProviderHttp, Reply

_DONE = (200, 201)
_REFUSALS = {400: "INVALID_REQUEST", 404: "RESOURCE_NOT_FOUND", 422: "UNPROCESSABLE_ENTITY"}
# Refusals that an earlier try of this very operation may have caused. They fail it only when a read shows
# who else did.
_PERHAPS_OURS = frozenset(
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
_AWAITS_PAYER = ("PAYER_ACTION_REQUIRED", "ORDER_NOT_APPROVED")
_AUTHENTICATED = Fact(About.AUTHENTICATE, FactOutcome.SUCCEEDED)


def _issue(reply: Reply) -> str:
    """Why PayPal refused this try. Any other reply proves nothing."""
    error = reply.json()
    if reply.status not in _REFUSALS or error.get("name") != _REFUSALS[reply.status]:
        raise NoAnswer(f"HTTP {reply.status} that proves nothing", status=reply.status)
    issues = [detail["issue"] for detail in error.get("details", ())]
    if any(issue.endswith("_IN_PROGRESS") for issue in issues) or (reply.status == 422 and not issues):
        raise NoAnswer(f"HTTP {reply.status} that proves nothing", status=reply.status)
    return next((issue for issue in issues if issue in _PERHAPS_OURS), issues[0] if issues else error["name"])


def _refused(about: About, issue: str) -> Fact:
    """PayPal may refuse a resend because the first try is still running, and a read would not show that yet.

    An issue in `_PERHAPS_OURS` comes here only once a read has shown who else caused it.
    """
    final = issue in _DECLINES or issue in _PERHAPS_OURS
    return Fact(about, FactOutcome.FAILED, only_this_try=not final, **failure_of(issue))


def _unexplained(issue: str) -> NoAnswer:
    return NoAnswer(f"{issue}, which may be this operation's own success", status=422)


def _of_attempt(request: ProviderRequest) -> Json:
    return {"tag": request.attempt_tag, "attempt_reference": request.attempt_reference}


async def _read_attempt(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Empty when PayPal has forgotten the order, as it does with one that is not paid in time."""
    if order := await find(http, account, ORDERS, request.attempt_reference):
        return order_facts(order)
    if not request.attempt_alias:
        return []
    authorization = await get(http, account, AUTHORIZATIONS, request.attempt_alias)
    return [authorization_fact(authorization, **_of_attempt(request))]


def _stored_credential(payment_type: str) -> Json:
    """Where strong customer authentication applies, issuers may decline a stored card that comes without it."""
    initiator = "CUSTOMER" if payment_type == "ONE_TIME" else "MERCHANT"
    return {"payment_initiator": initiator, "payment_type": payment_type, "usage": "SUBSEQUENT"}


async def authorize(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    params = request.params
    options = params.get("provider_options", {})
    source: Json = {options.get("token_type", "vault_id"): params["payment_method"]}
    if url := params.get("return_url"):
        # The browser's return proves nothing, so giving up can lead to the same page.
        source["experience_context"] = {"return_url": url, "cancel_url": url}
    if request.revision >= 2 and params["payment_method_type"] == "card" and "vault_id" in source:
        source["stored_credential"] = _stored_credential(options.get("payment_type", "ONE_TIME"))
    if method := options.get("verification"):
        source["attributes"] = {"verification": {"method": method}}
    body = {
        "intent": "CAPTURE" if request.automatic_capture else "AUTHORIZE",
        "purchase_units": [{"amount": to_paypal(request.amount, request.currency), "custom_id": request.tag}],
        "payment_source": {params["payment_method_type"]: source},
    }
    reply = await post(http, account, ORDERS, request.key, body)
    if reply.status in _DONE:
        return order_facts(reply.json())
    if (issue := _issue(reply)) in _PERHAPS_OURS:
        raise _unexplained(issue)
    refusal = _refused(About.AUTHORIZE, issue)
    # The token is the only id in this request. In any other, it is an order, an authorization or a capture.
    return [
        replace(refusal, code=FailureCode.INVALID_PAYMENT_METHOD)
        if issue == "INVALID_RESOURCE_ID"
        else refusal
    ]


def _is_approved(facts: list[Fact]) -> bool:
    return any(fact.outcome is FactOutcome.APPROVED for fact in facts)


def _authenticated(facts: list[Fact], request: ProviderRequest) -> list[Fact]:
    # Under this operation's tag, a fact about the challenge counts as newer than what the buyer was shown.
    own = [replace(fact, tag=request.tag) if fact.about is About.AUTHORIZE else fact for fact in facts]
    return [*(own or [Fact(About.AUTHORIZE, FactOutcome.EXPIRED)]), _AUTHENTICATED]


async def authenticate(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Pay an order that the payer has approved. Only PayPal's record of 3-D Secure is believed."""
    facts = await _read_attempt(http, account, request)
    if not _is_approved(facts):
        return _authenticated(facts, request)
    verb = "capture" if request.automatic_capture else "authorize"
    reply = await post(http, account, f"{path_of(ORDERS, request.attempt_reference)}/{verb}", request.key, {})
    if reply.status in _DONE:
        return _authenticated(order_facts(reply.json()), request)
    issue = _issue(reply)
    facts = await _read_attempt(http, account, request)
    if not _is_approved(facts):
        return _authenticated(facts, request)
    if issue in _PERHAPS_OURS:
        raise _unexplained(issue)
    if issue in _AWAITS_PAYER:
        return [
            Fact(
                About.AUTHENTICATE, FactOutcome.FAILED, code=FailureCode.AUTHENTICATION_REQUIRED, detail=issue
            )
        ]
    if issue == "ORDER_EXPIRED":
        return [Fact(About.AUTHORIZE, FactOutcome.EXPIRED, **failure_of(issue))]
    return [_refused(About.AUTHORIZE, issue)]


async def _authorization_id(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> str:
    """A report or an operator can resolve an attempt without naming its authorization."""
    if request.attempt_alias:
        return request.attempt_alias
    return payments_in(await get(http, account, ORDERS, request.attempt_reference), "authorizations")[0]["id"]


async def capture(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    body = {
        "amount": to_paypal(request.amount, request.currency),
        "final_capture": True,
        "invoice_id": request.tag,
    }
    path = path_of(AUTHORIZATIONS, await _authorization_id(http, account, request))
    reply = await post(http, account, f"{path}/capture", request.key, body)
    if reply.status in _DONE:
        # The reply is this operation's, whatever text it echoes.
        return [replace(capture_fact(reply.json()), tag=request.tag)]
    issue = _issue(reply)
    facts = [] if reply.status == 404 else await _read_attempt(http, account, request)
    captures = [fact for fact in facts if fact.about is About.CAPTURE]
    if any(fact.tag == request.tag for fact in captures):
        return facts
    by_another = any(fact.outcome is not FactOutcome.FAILED for fact in captures)
    if issue == "DUPLICATE_INVOICE_ID" or (issue in _PERHAPS_OURS and not by_another):
        raise _unexplained(issue)
    if issue == "AUTHORIZATION_EXPIRED":
        facts.append(Fact(About.AUTHORIZE, FactOutcome.EXPIRED))
    return [*facts, _refused(About.CAPTURE, issue)]


async def cancel(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    authorization_id = request.attempt_alias
    if not authorization_id:
        facts = await _read_attempt(http, account, request)
        authorization_id = next((fact.alias for fact in facts if fact.alias), "")
        if not authorization_id:
            return _abandon(facts, request)
    path = path_of(AUTHORIZATIONS, authorization_id)
    reply = await post(http, account, f"{path}/void", request.key)
    if reply.status == 200:
        return [authorization_fact(reply.json(), **_of_attempt(request))]
    if reply.status == 204:
        return [Fact(About.CANCEL, FactOutcome.SUCCEEDED, reference=authorization_id)]
    issue = _issue(reply)
    facts = [] if reply.status == 404 else await _read_attempt(http, account, request)
    if any(fact.about is About.CANCEL or fact.outcome is FactOutcome.EXPIRED for fact in facts):
        return facts
    if issue == "PREVIOUSLY_VOIDED":
        raise _unexplained(issue)
    hold = next((fact.outcome for fact in facts if fact.about is About.AUTHORIZE), None)
    if hold is FactOutcome.PENDING:
        raise NoAnswer("the authorization is still under review")
    if hold is FactOutcome.FAILED:
        return [*facts, Fact(About.CANCEL, FactOutcome.SUCCEEDED)]
    return [*facts, _refused(About.CANCEL, issue)]


def _abandon(facts: list[Fact], request: ProviderRequest) -> list[Fact]:
    """An order with no authorization cannot be voided, but it takes no money unless we ask."""
    outcomes = {fact.outcome for fact in facts}
    if FactOutcome.SUCCEEDED in outcomes:
        return [*facts, Fact(About.CANCEL, FactOutcome.FAILED, code=FailureCode.ALREADY_CAPTURED)]
    if FactOutcome.PENDING in outcomes:
        raise NotRun("the payment is still pending, and cannot be stopped")
    if request.authenticating and outcomes & {FactOutcome.APPROVED, FactOutcome.ACTION_REQUIRED}:
        # We have asked, so wait until that call has its answer or the order is gone.
        raise NotRun("the order may still be paid by a call that has no answer yet")
    return [Fact(About.CANCEL, FactOutcome.SUCCEEDED)]


async def refund(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    body = {"amount": to_paypal(request.amount, request.currency), "custom_id": request.tag}
    path = path_of(CAPTURES, request.capture_reference)
    reply = await post(http, account, f"{path}/refund", request.key, body)
    if reply.status in _DONE:
        # PayPal need not repeat the amount in this reply.
        return [replace(refund_fact({"amount": body["amount"]} | reply.json()), tag=request.tag)]
    if (issue := _issue(reply)) in _PERHAPS_OURS:
        order = await get(http, account, ORDERS, request.attempt_reference)
        if ours := await _own_refunds(http, account, request, order):
            return ours
        if request.amount <= _total(order, "captures") - _total(order, "refunds"):
            raise _unexplained(issue)
    return [_refused(About.REFUND, issue)]


def _size(resource: Json) -> int:
    return from_paypal(unsigned(resource["amount"]))[0]


def _total(order: Json, kind: str) -> int:
    failed = ("DECLINED", "FAILED", "CANCELLED")
    return sum(_size(each) for each in payments_in(order, kind) if each["status"] not in failed)


async def _own_refunds(
    http: ProviderHttp, account: AccountConfig, request: ProviderRequest, order: Json
) -> list[Fact]:
    """The order only names the candidates. Whose each one is, its own resource says."""
    candidates = [each["id"] for each in payments_in(order, "refunds") if _size(each) == request.amount]
    for refund_id in reversed(candidates):
        found = await get(http, account, REFUNDS, refund_id)
        if found.get("custom_id") == request.tag:
            return [refund_fact(found, **_of_attempt(request))]
    return []


async def look_up(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.about is About.REFUND and request.reference:
        return [refund_fact(await get(http, account, REFUNDS, request.reference), **_of_attempt(request))]
    if request.about is About.CAPTURE and request.reference:
        return [capture_fact(await get(http, account, CAPTURES, request.reference), **_of_attempt(request))]
    if not request.attempt_reference:
        # PayPal finds nothing by our tag or key. A resend, a webhook or a report must name the order.
        return []
    if request.about is About.REFUND:
        order = await get(http, account, ORDERS, request.attempt_reference)
        return await _own_refunds(http, account, request, order)
    facts = await _read_attempt(http, account, request)
    if request.about is About.AUTHENTICATE and not _is_approved(facts):
        return _authenticated(facts, request)
    return facts


SENDERS = {
    About.AUTHORIZE: authorize,
    About.AUTHENTICATE: authenticate,
    About.CAPTURE: capture,
    About.CANCEL: cancel,
    About.REFUND: refund,
}


async def send(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    try:
        return await SENDERS[request.about](http, account, request)
    except Forbidden as error:
        match error.body():
            case {"name": "NOT_AUTHORIZED", "details": [{"issue": str(issue)}, *_]}:
                pass
            case {"name": "NOT_AUTHORIZED"}:
                issue = "NOT_AUTHORIZED"
            case _:
                raise
        # This is how PayPal answers a vault id that does not exist.
        bad_token = request.about is About.AUTHORIZE and issue == "PERMISSION_DENIED"
        code = FailureCode.INVALID_PAYMENT_METHOD if bad_token else FailureCode.PROVIDER_REFUSED
        return [Fact(request.about, FactOutcome.FAILED, code=code, detail=issue, only_this_try=True)]
