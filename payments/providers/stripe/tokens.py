"""Saved cards apart from any payment: setups, removals, and the events about a PaymentMethod."""

from datetime import UTC, datetime
from urllib.parse import quote

from payments.providers.base import AccountConfig
from payments.providers.facts import TokenFact, TokenState
from payments.providers.requests import SetupDecline, SetupRequest, SetupResult, StoredToken
from payments.providers.stripe import client, customers, orders, sessions
from payments.providers.stripe.objects import (
    Json,
    Metadata,
    card_details,
    failure_of,
    metadata_of,
    saved_by,
    time_of,
)
from payments.providers.transport import NoAnswer, ProviderHttp

EVENTS = {
    "payment_method.updated": TokenState.UPDATED,
    "payment_method.automatically_updated": TokenState.UPDATED,
    "payment_method.detached": TokenState.REMOVED,
}
# A deleted Customer's cards can no longer be charged, and Stripe need not announce them as detached.
CUSTOMER_DELETED = "customer.deleted"
SETUP_FAILED = "setup_intent.setup_failed"
# Each collection, with the name of its permission in Stripe's dashboard.
_PERMISSIONS = {
    "customers": "Customers",
    "payment_methods": "PaymentMethods",
    "setup_intents": "SetupIntents",
}


async def check_saving(http: ProviderHttp, account: AccountConfig) -> list[str]:
    return [
        f"The key may not read “{permission}”, which saved payment methods need."
        for collection, permission in _PERMISSIONS.items()
        if not await client.may_read(http, account, collection)
    ]


def decline_in(setup: Json) -> SetupDecline:
    code = failure_of(setup.get("last_setup_error") or {})["code"]
    return SetupDecline(metadata_of(setup).get(Metadata.TAG, ""), code)


def token_in_event(event: Json) -> TokenFact:
    method = event["data"]["object"]
    known = {"method": method["type"], **card_details(method.get("card") or {})}
    return TokenFact(EVENTS[event["type"]], method["id"], as_of=time_of(event.get("created")), **known)


def is_setup(thing: Json) -> bool:
    return thing.get("object") == "checkout.session" and thing.get("mode") == "setup"


async def open_setup(http: ProviderHttp, account: AccountConfig, request: SetupRequest) -> SetupResult:
    reference = request.customer_reference
    metadata = {
        Metadata.TAG: request.tag,
        Metadata.CUSTOMER_REFERENCE: reference,
        Metadata.CUSTOMER: request.customer,
    }
    form = {
        "mode": "setup",
        "customer": request.provider_customer
        or await customers.create_customer(http, account, request.key, reference),
        **sessions.page_fields(request.page),
        "locale": orders.locale({"locale": request.locale}),
        "metadata": metadata,
        "setup_intent_data": {"metadata": metadata},
    }
    reply = await sessions.create(http, account, form, request.key)
    if reply.status != 200:
        raise NoAnswer(f"HTTP {reply.status} when opening the page", status=reply.status)
    session = reply.json()
    return SetupResult(reference=session["id"], url=session["url"])


async def read_setup(http: ProviderHttp, account: AccountConfig, session_id: str) -> SetupResult:
    session = await client.get(
        http, account, sessions.path_of(session_id), {"expand[]": "setup_intent.payment_method"}
    )
    setup = session.get("setup_intent") or {}
    method = setup.get("payment_method") or {}
    # A method that has no Customer was detached again.
    is_saved = setup.get("status") == "succeeded" and method.get("customer")
    card, entered_at = method.get("card") or {}, time_of(method.get("created"))
    saved = saved_by(setup, card, datetime.now(UTC), entered_at=entered_at) if is_saved else None
    return SetupResult(saved=saved, closed=session["status"] != "open")


async def finish_setup(http: ProviderHttp, account: AccountConfig, request: SetupRequest) -> SetupResult:
    if request.close:
        # Stripe refuses this once the session is over, and the read then shows how it ended.
        await client.post(
            http, account, f"{sessions.path_of(request.page.reference)}/expire", {}, harmless=True
        )
    return await read_setup(http, account, request.page.reference)


async def remove_token(http: ProviderHttp, account: AccountConfig, stored: StoredToken) -> None:
    """A method can be detached once at most, so the call needs no key, and no stored 500 can block it."""
    path = f"payment_methods/{quote(stored.token, safe='')}"
    reply = await client.post(http, account, f"{path}/detach", {})
    if reply.json().get("error", {}).get("code") == "resource_missing":
        return
    if reply.status != 200 and (await client.get(http, account, path))["customer"]:
        raise NoAnswer(f"HTTP {reply.status}, and the method is still attached", status=reply.status)
    if stored.is_last:
        await customers.forget_email(http, account, stored)
