"""Adyen's Checkout API calls, and what each kind of reply proves."""

from typing import Any
from urllib.parse import quote

import orjson

from payments.providers.adyen import pages
from payments.providers.adyen.amounts import from_adyen, to_adyen
from payments.providers.adyen.attempts import payment_body
from payments.providers.adyen.cards import saved_with
from payments.providers.adyen.order import Json, line_items
from payments.providers.adyen.refusals import failure_of
from payments.providers.base import AccountConfig
from payments.providers.facts import About, Fact, FactOutcome, FailureCode
from payments.providers.requests import HostedPage, ProviderRequest
from payments.providers.transport import Forbidden, NoAnswer, ProviderHttp, Reply

API_VERSION = "v72"
# The key belongs to a request that is in progress or already done, whose outcome stands.
_KEY_IN_USE = "704"
# The shopper or the stored payment method is unknown, or disabled.
_NO_SUCH_TOKEN = ("800", "803", "803_3")
# Adyen neither accepts nor stores such a request, even when it says so with a 500, as it does for a card
# brand or a currency that the merchant account does not take.
_NOT_ACCEPTED = ("configuration", "validation")
_DETAILS = ("redirectResult", "threeDSResult")
_REFUND_REASONS = {
    "duplicate": "DUPLICATE",
    "fraudulent": "FRAUD",
    "requested_by_customer": "CUSTOMER REQUEST",
}


def headers_of(account: AccountConfig) -> dict[str, str]:
    return {"X-API-Key": account.credentials["api_key"], "Content-Type": "application/json"}


async def post(http: ProviderHttp, account: AccountConfig, path: str, body: Json, key: str = "") -> Reply:
    """Only a call that moves no money may go without a key."""
    headers = headers_of(account)
    if key:
        headers["Idempotency-Key"] = key
    url = f"{account.api_base}/{API_VERSION}/{path}"
    return await http.request("POST", url, headers, orjson.dumps(body), harmless=not key, with_500=True)


def _refusal(reply: Reply, about: About) -> list[Fact]:
    """The failure that a reply proves, if it refuses the request for good."""
    error = reply.json()
    number = error.get("errorCode")
    refused = reply.status in (400, 422) or (reply.status == 500 and error.get("errorType") in _NOT_ACCEPTED)
    if (
        not refused
        or not isinstance(number, str)
        or number == _KEY_IN_USE
        or reply.headers.get("transient-error") == "true"
    ):
        raise NoAnswer(f"HTTP {reply.status} that proves nothing", status=reply.status)
    usual = FailureCode.INVALID_PAYMENT_METHOD if number in _NO_SUCH_TOKEN else FailureCode.PROVIDER_REFUSED
    # Nothing in a reply shows whether it replays the first answer under its key.
    return [Fact(about, FactOutcome.FAILED, only_this_try=True, **failure_of(number, usual))]


def _reference(result: Json) -> str:
    reference = result.get("pspReference")
    if not (isinstance(reference, str) and reference):
        raise NoAnswer("a reply without a pspReference")
    return reference


def _authorization(result: Json) -> Fact:
    known: dict[str, Any] = {"attempt_reference": _reference(result) if "pspReference" in result else ""}
    known["card_brand"] = brand = result.get("paymentMethod", {}).get("brand", "")
    known["card_last4"] = result.get("additionalData", {}).get("cardSummary") or ""
    match result.get("resultCode"):
        case "Authorised" | "PartiallyAuthorised" as word:
            known["attempt_reference"] = _reference(result)
            known["saved"] = saved_with(result.get("additionalData", {}), brand)
            if "amount" in result or word == "PartiallyAuthorised":
                known.update(from_adyen(result["amount"]["value"], result["amount"]["currency"]))
            return Fact(About.AUTHORIZE, FactOutcome.SUCCEEDED, **known)
        case "Refused" | "Cancelled" | "Error" as word:
            usual = FailureCode.PROCESSING_ERROR if word == "Error" else FailureCode.CARD_DECLINED
            failure = failure_of(result.get("refusalReason", word), usual)
            return Fact(About.AUTHORIZE, FactOutcome.FAILED, **failure, **known)
        case "RedirectShopper" | "IdentifyShopper" | "ChallengeShopper" | "PresentToShopper":
            # Adyen promises the payment's pspReference only with the result. One given here may be just this
            # request's, and if it were kept, the authorization would pass for a second charge.
            known["attempt_reference"] = ""
            action = _next_action(result["action"])
            return Fact(About.AUTHORIZE, FactOutcome.ACTION_REQUIRED, next_action=action, **known)
        case "Pending" | "Received":
            return Fact(About.AUTHORIZE, FactOutcome.PENDING, **known)
    raise NoAnswer("a resultCode that proves nothing")


def _next_action(action: Json) -> Json:
    if action["type"] == "redirect":
        method = action.get("method", "GET")
        return {"type": "redirect", "url": action["url"], "method": method, "data": action.get("data")}
    # Adyen's browser library takes it whole: `checkout.createFromAction(data)`.
    return {"type": "component", "url": None, "method": None, "data": action}


async def authorize(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.page:
        return await _open_page(http, account, request, request.page)
    reply = await post(http, account, "payments", payment_body(account, request), request.key)
    return [_authorization(reply.json())] if reply.status == 200 else _refusal(reply, About.AUTHORIZE)


async def _open_page(
    http: ProviderHttp, account: AccountConfig, request: ProviderRequest, page: HostedPage
) -> list[Fact]:
    path = "paymentLinks" if pages.is_link(request) else "sessions"
    reply = await post(http, account, path, pages.page_body(account, request, page), request.key)
    return [pages.open_page(reply.json(), page)] if reply.status == 201 else _refusal(reply, About.AUTHORIZE)


def _link_url(account: AccountConfig, page: HostedPage) -> str:
    return f"{account.api_base}/{API_VERSION}/paymentLinks/{quote(page.reference, safe='')}"


async def _read_link(http: ProviderHttp, account: AccountConfig, page: HostedPage) -> Fact:
    reply = await http.request("GET", _link_url(account, page), headers_of(account), None)
    if reply.status != 200:
        raise NoAnswer(f"HTTP {reply.status} for the payment link", status=reply.status)
    return pages.link_state(reply.json(), page)


async def look_up(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """A payment link is all that Adyen lets us read."""
    if request.page and request.page.reference and pages.is_link(request):
        return [await _read_link(http, account, request.page)]
    return []


async def _expire_link(http: ProviderHttp, account: AccountConfig, page: HostedPage) -> list[Fact]:
    # It is read first, because expiring a link might hide a payment that is under way and not stop it.
    state = await _read_link(http, account, page)
    if not state.page_closed:
        change = orjson.dumps({"status": "expired"})
        await http.request("PATCH", _link_url(account, page), headers_of(account), change, harmless=True)
        state = await _read_link(http, account, page)
    if not state.page_closed:
        raise NoAnswer("the payment link is still active")
    if state.outcome is FactOutcome.EXPIRED:
        return [pages.closed(page)]
    return [state, Fact(About.CANCEL, FactOutcome.FAILED, detail="the payment link was used first")]


async def authenticate(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Whatever is wrong with the details fails only this operation. The challenge stays open."""
    brought = request.params["details"]
    details = {
        name: brought[name] for name in _DETAILS if isinstance(brought.get(name), str) and brought[name]
    }
    if not details:
        return [Fact(About.AUTHENTICATE, FactOutcome.FAILED, detail=f"no {' or '.join(_DETAILS)}")]
    reply = await post(http, account, "payments/details", {"details": details}, request.key)
    if reply.status != 200:
        return _refusal(reply, About.AUTHENTICATE)
    result = reply.json()
    fact, done = _authorization(result), Fact(About.AUTHENTICATE, FactOutcome.SUCCEEDED)
    # The details alone pick the payment, and the buyer could bring those of another one.
    if "merchantReference" in result:
        is_ours = result["merchantReference"] == request.attempt_tag
    elif fact.attempt_reference and request.attempt_reference:
        is_ours = fact.attempt_reference == request.attempt_reference
    elif fact.next_action:
        return [Fact(About.AUTHORIZE, FactOutcome.ACTION_REQUIRED, next_action=fact.next_action), done]
    else:
        # Nothing says whose result this is. Its webhook will.
        return [done]
    return (
        [fact, done]
        if is_ours
        else [Fact(About.AUTHENTICATE, FactOutcome.FAILED, detail="another payment's")]
    )


async def capture(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    return await _modify(http, account, request, _payment_path(request, "captures"), _amount_fields(request))


async def cancel(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.attempt_reference:
        return await _modify(http, account, request, _payment_path(request, "cancels"), {})
    if request.page and pages.is_link(request):
        return await _expire_link(http, account, request.page)
    if request.page:
        # A session cannot be closed. It can only place a hold, and the core cancels any that comes later.
        return [pages.closed(request.page)]
    return await _modify(http, account, request, "cancels", {"paymentReference": request.attempt_tag})


async def refund(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    body = _amount_fields(request)
    if reason := _REFUND_REASONS.get(request.params.get("reason", "")):
        body["merchantRefundReason"] = reason
    return await _modify(http, account, request, _payment_path(request, "refunds"), body)


def _amount_fields(request: ProviderRequest) -> Json:
    fields: Json = {"amount": to_adyen(request.amount, request.currency)}
    # Klarna needs lines for a part of the amount. Only an unsigned field says whether the buyer chose it.
    if request.page and "klarna" in request.page.methods:
        fields["lineItems"] = line_items(request)
    return fields


def _payment_path(request: ProviderRequest, modification: str) -> str:
    return f"payments/{quote(request.attempt_reference, safe='')}/{modification}"


async def _modify(
    http: ProviderHttp, account: AccountConfig, request: ProviderRequest, path: str, body: Json
) -> list[Fact]:
    """Adyen only acknowledges a modification, even an impossible one. Its result comes by webhook."""
    body = body | {"merchantAccount": account.options["merchant_account"], "reference": request.tag}
    reply = await post(http, account, path, body, request.key)
    if reply.status != 201:
        return _refusal(reply, request.about)
    result = reply.json()
    if result.get("status") != "received":
        raise NoAnswer("a status that proves nothing")
    return [Fact(request.about, FactOutcome.PENDING, reference=_reference(result))]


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
        # Adyen says not to repeat a request that it has answered 403.
        if not isinstance(number := error.body().get("errorCode"), str):
            raise
        return [
            Fact(
                request.about,
                FactOutcome.FAILED,
                code=FailureCode.PROVIDER_REFUSED,
                detail=number,
                only_this_try=True,
            )
        ]
