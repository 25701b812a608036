"""The calls about a PaymentIntent, and what each kind of reply proves."""

from urllib.parse import quote

from core.ids import new_id
from payments.providers.base import AccountConfig
from payments.providers.facts import About, Fact, FactOutcome, FailureCode
from payments.providers.requests import Params, ProviderRequest
from payments.providers.stripe import orders
from payments.providers.stripe.amounts import to_stripe
from payments.providers.stripe.client import get, is_final, post, proves_nothing, refusal_in, request_metadata
from payments.providers.stripe.customers import customer_of
from payments.providers.stripe.methods import DELAYED
from payments.providers.stripe.objects import (
    Json,
    Metadata,
    failure_of,
    intent_facts,
)
from payments.providers.stripe.refunds import find_refund, has_only_a_charge, refund
from payments.providers.transport import NoAnswer, ProviderHttp, Reply

_WITH_CHARGE = {"expand[]": "latest_charge"}


def attempt_metadata(request: ProviderRequest) -> Json:
    metadata = {Metadata.ORDER: request.order, Metadata.LINK: request.link, **request_metadata(request)}
    metadata[Metadata.IN_PARTS] = "true" if request.multiple_captures else None
    if reference := request.params.get("customer_reference"):
        return metadata | {Metadata.CUSTOMER_REFERENCE: reference, Metadata.CUSTOMER: request.customer}
    return metadata


def future_usage(request: ProviderRequest) -> Json:
    """It makes Stripe authenticate the buyer now, so that later charges need not."""
    return {"setup_future_usage": "off_session"} if request.params.get("save") else {}


def is_off_session(params: Params) -> bool:
    return bool(params.get("off_session") or params.get("provider_options", {}).get("off_session"))


def multicapture_field(request: ProviderRequest) -> Json:
    """Asks for multicapture on an intent or a session. Only the charge says whether Stripe has granted it."""
    wish = "if_available" if request.multiple_captures else None
    return {"payment_method_options[card][request_multicapture]": wish}


def _intent_path(intent_id: str) -> str:
    return f"payment_intents/{quote(intent_id, safe='')}"


async def get_intent(http: ProviderHttp, account: AccountConfig, intent_id: str) -> Json:
    return await get(http, account, _intent_path(intent_id), _WITH_CHARGE)


async def _read_intent(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Empty if it was never confirmed."""
    intent = await get_intent(http, account, request.attempt_reference)
    untouched = intent["status"] == "requires_payment_method" and not intent.get("last_payment_error")
    return [] if untouched else intent_facts(intent)


def capture_method(request: ProviderRequest) -> str:
    return "automatic" if request.automatic_capture else "manual"


def _token_fields(request: ProviderRequest) -> Json:
    token = request.params["payment_method"]
    is_from_element = token.startswith("ctoken_") and request.revision > 1
    return {
        "confirmation_token" if is_from_element else "payment_method": token,
        "off_session": "true" if is_off_session(request.params) else None,
    }


def _intent_form(request: ProviderRequest, customer: str, *, confirmed: bool) -> Json:
    """Left unconfirmed, an intent has no payment method, so nobody can charge it by mistake."""
    params = request.params
    form = {
        "amount": to_stripe(request.amount, request.currency),
        "currency": request.currency.lower(),
        **(_token_fields(request) if confirmed else {}),
        "allowed_payment_method_types[]": params["payment_method_type"],
        "capture_method": capture_method(request),
        "confirm": "true" if confirmed else None,
        "return_url": params.get("return_url") if confirmed else None,
        "customer": customer,
        **future_usage(request),
        "metadata": attempt_metadata(request),
        **multicapture_field(request),
        **_WITH_CHARGE,
    }
    if request.revision == 1:
        return form
    # Not `receipt_email`, which would make Stripe send a receipt of its own, whatever the account's settings.
    form["metadata[customer_email]"] = request.customer_email
    return (
        form
        | orders.intent_fields(request.details, [params["payment_method_type"]])
        | orders.intent_lines(request)
    )


async def prepare(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> str:
    if request.about is not About.AUTHORIZE or request.prepared:
        await _read_intent(http, account, request)
        return request.attempt_reference if request.prepared else ""
    form = _intent_form(request, await customer_of(http, account, request), confirmed=False)
    reply = await post(http, account, "payment_intents", form, new_id("try"))
    if reply.status == 200:
        return reply.json()["id"]
    # Stripe works. The send will be refused likewise, and that fails the attempt.
    refusal_in(reply)
    return ""


async def authorize(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.prepared:
        return await _confirm(http, account, request)
    form = _intent_form(request, await customer_of(http, account, request), confirmed=True)
    reply = await post(http, account, "payment_intents", form, request.key)
    return intent_facts(reply.json()) if reply.status == 200 else [decline_of(reply)]


def decline_of(reply: Reply) -> Fact:
    error = refusal_in(reply)
    reference = (error.get("payment_intent") or {}).get("id", "")
    known = {"attempt_reference": reference, "only_this_try": not is_final(reply), **failure_of(error)}
    return Fact(About.AUTHORIZE, FactOutcome.FAILED, **known)


async def _confirm(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    form = {**_token_fields(request), "return_url": request.params.get("return_url"), **_WITH_CHARGE}
    reply = await post(http, account, f"{_intent_path(request.attempt_reference)}/confirm", form, request.key)
    if reply.status == 200:
        return intent_facts(reply.json())
    declined = [] if reply.status == 500 else [decline_of(reply)]
    if declined and not declined[0].only_this_try:
        return declined
    return await _read_intent(http, account, request) or [*declined, Fact(About.AUTHORIZE, FactOutcome.STUCK)]


async def authenticate(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Stripe finishes 3DS by itself, so the browser's return only prompts a read."""
    return [*await _read_intent(http, account, request), Fact(About.AUTHENTICATE, FactOutcome.SUCCEEDED)]


async def capture(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    form = {
        "amount_to_capture": to_stripe(request.amount, request.currency),
        f"metadata[{Metadata.CAPTURE_TAG}]": request.tag,
        f"metadata[{Metadata.CAPTURE_ASKED}]": request.asked_as,
        **orders.capture_fields(request),
        **(_part_fields(request) if request.multiple_captures else {}),
    }
    return await _change_intent(http, account, request, "capture", form)


def _part_fields(request: ProviderRequest) -> Json:
    amounts = " ".join(str(to_stripe(amount, request.currency)) for amount in request.part_amounts)
    name = request.params.get("reference", "")
    return {
        # It is true by default, and Stripe takes it only where multicapture is available.
        "final_capture": None if request.final else "false",
        f"metadata[{Metadata.PART_AMOUNTS}]": amounts[-Metadata.MAX_CHARS :],
        f"metadata[{Metadata.PART}]": f"{'final' if request.final else 'more'}:{name}",
    }


async def cancel(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.releases_rest:
        form = {"amount_to_capture": 0, "final_capture": "true", **orders.capture_fields(request)}
        return await _change_intent(http, account, request, "capture", form)
    return await _change_intent(http, account, request, "cancel", {})


async def _change_intent(
    http: ProviderHttp, account: AccountConfig, request: ProviderRequest, verb: str, form: Json
) -> list[Fact]:
    path, form = f"{_intent_path(request.attempt_reference)}/{verb}", {**form, **_WITH_CHARGE}
    reply = await post(http, account, path, form, request.key)
    if reply.status == 500 and request.about is About.CANCEL:
        # Its key only replays the error from now on. An intent can be canceled once at most, so it needs none.
        reply = await post(http, account, path, form)
    if reply.status == 200:
        intent = reply.json()
        processing = intent["status"] == "processing"
        return [Fact(request.about, FactOutcome.PENDING)] if processing else intent_facts(intent)
    error = refusal_in(reply)
    failure = failure_of(error)
    if reply.status == 404:
        return [Fact(request.about, FactOutcome.FAILED, only_this_try=not is_final(reply), **failure)]
    # The intent may be captured, canceled or expired already, perhaps by this very operation.
    facts = await _read_intent(http, account, request)
    if not facts:
        raise NoAnswer("the intent is still unconfirmed")
    [state] = facts
    if request.about is About.CANCEL and (
        state.about is About.CANCEL or state.outcome is FactOutcome.EXPIRED or state.ends_hold
    ):
        return facts
    if state.about is About.CAPTURE:
        if state.tag == request.tag:
            return facts
        if not state.is_total:
            failure["code"] = FailureCode.ALREADY_CAPTURED
    elif state.outcome is FactOutcome.PENDING and state.method not in DELAYED:
        raise NoAnswer("the intent is still processing")
    may_yet_capture = request.about is About.CAPTURE and proves_nothing(reply, failure)
    return [*facts, Fact(request.about, FactOutcome.FAILED, only_this_try=may_yet_capture, **failure)]


async def look_up(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.about is About.REFUND:
        return await find_refund(http, account, request)
    if request.about is About.AUTHENTICATE:
        return await authenticate(http, account, request)
    if has_only_a_charge(request):
        return []
    if request.attempt_reference:
        return await _read_intent(http, account, request)
    query = {"query": f'metadata["{Metadata.TAG}"]:"{request.attempt_tag}"'}
    found = await get(http, account, "payment_intents/search", query)
    # The search index lags, so it only names the intents. Their state is read afresh.
    facts = []
    for intent in found["data"]:
        facts += await _read_intent(http, account, request._replace(attempt_reference=intent["id"]))
    return facts


SENDERS = {
    About.AUTHORIZE: authorize,
    About.AUTHENTICATE: authenticate,
    About.CAPTURE: capture,
    About.CANCEL: cancel,
    About.REFUND: refund,
}
