"""Creates an order, reads it, and pays it once the payer has approved."""

from dataclasses import replace
from datetime import timedelta

from payments.providers.base import AccountConfig, HostedPage, ProviderRequest
from payments.providers.facts import About, Fact, FactOutcome, FailureCode
from payments.providers.paypal.client import (
    AUTHORIZATIONS,
    ORDERS,
    Json,
    find,
    get,
    path_of,
    post,
)
from payments.providers.paypal.order_body import order_body, without_addresses
from payments.providers.paypal.refusals import DONE, PERHAPS_OURS, issue_in, refused, unexplained
from payments.providers.paypal.resources import (
    authorization_fact,
    failure_of,
    order_facts,
    payer_action,
)
from payments.providers.transport import NoAnswer, ProviderHttp

# PayPal waits at least this long for the payer, and has no call that closes its page.
PAGE_LIFETIME = timedelta(hours=3)
_BAD_ADDRESS = frozenset(
    {
        *("CITY_REQUIRED", "POSTAL_CODE_REQUIRED", "INVALID_COUNTRY_CODE"),
        *("SHIPPING_ADDRESS_INVALID", "BILLING_ADDRESS_INVALID"),
    }
)
_BAD_FUNDING = ("INSTRUMENT_DECLINED", "REDIRECT_PAYER_FOR_ALTERNATE_FUNDING")
_AWAITS_PAYER = ("PAYER_ACTION_REQUIRED", "ORDER_NOT_APPROVED")
_AUTHENTICATED = Fact(About.AUTHENTICATE, FactOutcome.SUCCEEDED)


def of_attempt(request: ProviderRequest) -> Json:
    return {"tag": request.attempt_tag, "attempt_reference": request.attempt_reference}


async def read_attempt(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Empty when PayPal has forgotten the order, as it does with one that is not paid in time."""
    if order := await find(http, account, ORDERS, request.attempt_reference):
        return order_facts(order)
    if not request.attempt_alias:
        return []
    authorization = await get(http, account, AUTHORIZATIONS, request.attempt_alias)
    return [authorization_fact(authorization, **of_attempt(request))]


async def authorize(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    reply = await post(http, account, ORDERS, request.key, order_body(request))
    if reply.status not in DONE and issue_in(reply) in _BAD_ADDRESS:
        # PayPal's rules for addresses differ by country, and they must not cost the sale. A resend meets the
        # same refusal, and so comes to the same second key.
        reply = await post(http, account, ORDERS, f"{request.key}-2", order_body(without_addresses(request)))
    if reply.status in DONE:
        return [_opened(reply.json(), request, request.page)] if request.page else order_facts(reply.json())
    if (issue := issue_in(reply)) in PERHAPS_OURS:
        raise unexplained(issue)
    refusal = refused(About.AUTHORIZE, issue)
    # The token is the only id in this request. In any other, it is an order, an authorization or a capture.
    return [
        replace(refusal, code=FailureCode.INVALID_PAYMENT_METHOD)
        if issue == "INVALID_RESOURCE_ID"
        else refusal
    ]


def _opened(order: Json, request: ProviderRequest, page: HostedPage) -> Fact:
    if not (action := payer_action(order)):
        raise NoAnswer("the order has no link for the payer")
    return Fact(
        About.AUTHORIZE,
        FactOutcome.ACTION_REQUIRED,
        attempt_reference=order["id"],
        next_action=action,
        page_reference=order["id"],
        page_expires_at=min(page.expires_at, request.created_at + PAGE_LIFETIME),
    )


def ending_page(fact: Fact, request: ProviderRequest) -> Fact:
    """Only our call can pay an order, so its page takes no more money once we have ended the attempt."""
    if request.page is None:
        return fact
    order_id = request.page.reference
    return replace(fact, attempt_reference=order_id, page_reference=order_id, page_closed=True)


def is_approved(facts: list[Fact]) -> bool:
    return any(fact.outcome is FactOutcome.APPROVED for fact in facts)


def authenticated(facts: list[Fact], request: ProviderRequest) -> list[Fact]:
    # Under this operation's tag, a fact about the challenge counts as newer than what the buyer was shown.
    own = [replace(fact, tag=request.tag) if fact.about is About.AUTHORIZE else fact for fact in facts]
    return [*(own or [ending_page(Fact(About.AUTHORIZE, FactOutcome.EXPIRED), request)]), _AUTHENTICATED]


async def authenticate(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    """Pay an order that the payer has approved. Only PayPal's record of 3-D Secure is believed."""
    facts = await read_attempt(http, account, request)
    if not is_approved(facts):
        return authenticated(facts, request)
    verb = "capture" if request.automatic_capture else "authorize"
    reply = await post(http, account, f"{path_of(ORDERS, request.attempt_reference)}/{verb}", request.key, {})
    if reply.status in DONE:
        return authenticated(order_facts(reply.json()), request)
    issue = issue_in(reply)
    facts = await read_attempt(http, account, request)
    if (
        request.page
        and issue in _BAD_FUNDING
        and any(fact.page_reference and not fact.page_closed for fact in facts)
    ):
        return _send_payer_back(facts, request, issue)
    if not is_approved(facts):
        return authenticated(facts, request)
    if issue in PERHAPS_OURS:
        raise unexplained(issue)
    if issue in _AWAITS_PAYER:
        return [
            Fact(
                About.AUTHENTICATE, FactOutcome.FAILED, code=FailureCode.AUTHENTICATION_REQUIRED, detail=issue
            )
        ]
    if issue == "ORDER_EXPIRED":
        return [ending_page(Fact(About.AUTHORIZE, FactOutcome.EXPIRED, **failure_of(issue)), request)]
    return [ending_page(refused(About.AUTHORIZE, issue), request)]


def _send_payer_back(facts: list[Fact], request: ProviderRequest, issue: str) -> list[Fact]:
    """The page stays open, for the payer to choose other funding.

    If the order still reads as approved, this operation fails, which tells the core that the approval is spent.
    """
    decline = Fact(About.AUTHORIZE, FactOutcome.FAILED, code=FailureCode.CARD_DECLINED, detail=issue)
    if is_approved(facts):
        return [decline, replace(decline, about=About.AUTHENTICATE)]
    return [decline, *authenticated(facts, request)]
