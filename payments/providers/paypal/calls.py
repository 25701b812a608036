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
    get,
    path_of,
    post,
)
from payments.providers.paypal.order_body import capture_details
from payments.providers.paypal.orders import (
    authenticate,
    authenticated,
    authorize,
    ending_page,
    is_approved,
    of_attempt,
    read_attempt,
)
from payments.providers.paypal.refusals import DONE, PERHAPS_OURS, issue_in, refused, unexplained
from payments.providers.paypal.resources import (
    authorization_fact,
    capture_fact,
    payments_in,
    refund_fact,
)
from payments.providers.transport import Forbidden, NoAnswer, NotRun, ProviderHttp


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
        **capture_details(request),
    }
    path = path_of(AUTHORIZATIONS, await _authorization_id(http, account, request))
    reply = await post(http, account, f"{path}/capture", request.key, body)
    if reply.status in DONE:
        # The reply is this operation's, whatever text it echoes.
        return [replace(capture_fact(reply.json()), tag=request.tag)]
    issue = issue_in(reply)
    facts = [] if reply.status == 404 else await read_attempt(http, account, request)
    captures = [fact for fact in facts if fact.about is About.CAPTURE]
    if any(fact.tag == request.tag for fact in captures):
        return facts
    by_another = any(fact.outcome is not FactOutcome.FAILED for fact in captures)
    if issue == "DUPLICATE_INVOICE_ID" or (issue in PERHAPS_OURS and not by_another):
        raise unexplained(issue)
    if issue == "AUTHORIZATION_EXPIRED":
        facts.append(Fact(About.AUTHORIZE, FactOutcome.EXPIRED))
    return [*facts, refused(About.CAPTURE, issue)]


async def cancel(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    facts = await _void(http, account, request)
    return [ending_page(fact, request) if fact.outcome is not FactOutcome.FAILED else fact for fact in facts]


async def _void(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    authorization_id = request.attempt_alias
    if not authorization_id:
        facts = await read_attempt(http, account, request)
        authorization_id = next((fact.alias for fact in facts if fact.alias), "")
        if not authorization_id:
            return _abandon(facts, request)
    path = path_of(AUTHORIZATIONS, authorization_id)
    reply = await post(http, account, f"{path}/void", request.key)
    if reply.status == 200:
        return [authorization_fact(reply.json(), **of_attempt(request))]
    if reply.status == 204:
        return [Fact(About.CANCEL, FactOutcome.SUCCEEDED, reference=authorization_id)]
    issue = issue_in(reply)
    facts = [] if reply.status == 404 else await read_attempt(http, account, request)
    if any(fact.about is About.CANCEL or fact.outcome is FactOutcome.EXPIRED for fact in facts):
        return facts
    if issue == "PREVIOUSLY_VOIDED":
        raise unexplained(issue)
    hold = next((fact.outcome for fact in facts if fact.about is About.AUTHORIZE), None)
    if hold is FactOutcome.PENDING:
        raise NoAnswer("the authorization is still under review")
    if hold is FactOutcome.FAILED:
        return [*facts, Fact(About.CANCEL, FactOutcome.SUCCEEDED)]
    return [*facts, refused(About.CANCEL, issue)]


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
    if reply.status in DONE:
        # PayPal need not repeat the amount in this reply.
        return [replace(refund_fact({"amount": body["amount"]} | reply.json()), tag=request.tag)]
    if (issue := issue_in(reply)) in PERHAPS_OURS:
        order = await get(http, account, ORDERS, request.attempt_reference)
        if ours := await _own_refunds(http, account, request, order):
            return ours
        if request.amount <= _total(order, "captures") - _total(order, "refunds"):
            raise unexplained(issue)
    return [refused(About.REFUND, issue)]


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
            return [refund_fact(found, **of_attempt(request))]
    return []


async def look_up(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.about is About.REFUND and request.reference:
        return [refund_fact(await get(http, account, REFUNDS, request.reference), **of_attempt(request))]
    if request.about is About.CAPTURE and request.reference:
        return [capture_fact(await get(http, account, CAPTURES, request.reference), **of_attempt(request))]
    if not request.attempt_reference:
        # PayPal finds nothing by our tag or key. A resend, a webhook or a report must name the order.
        return []
    if request.about is About.REFUND:
        order = await get(http, account, ORDERS, request.attempt_reference)
        return await _own_refunds(http, account, request, order)
    facts = await read_attempt(http, account, request)
    if request.about is About.AUTHENTICATE and not is_approved(facts):
        return authenticated(facts, request)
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
