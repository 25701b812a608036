"""Stripe's open sessions and its events, which bear our metadata. A recovery rebuilds lost payments from them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import cast
from urllib.parse import quote

from payments.providers.base import AccountConfig
from payments.providers.facts import About, Fact
from payments.providers.order import OrderDetails
from payments.providers.stripe import tokens
from payments.providers.stripe.amounts import from_stripe
from payments.providers.stripe.client import get
from payments.providers.stripe.objects import (
    Json,
    Metadata,
    card_details,
    metadata_of,
    session_facts,
    time_of,
)
from payments.providers.stripe.webhooks import READERS, is_foreign_session
from payments.providers.traces import HistoryItem, OrderTrace, PageTrace, RequestTrace
from payments.providers.transport import ProviderHttp, unless_forbidden

PAGE_SIZE = 100
_SESSIONS, _EVENTS = "checkout/sessions", "events"


async def fetch(
    http: ProviderHttp, account: AccountConfig, since: datetime, cursor: str
) -> tuple[list[HistoryItem], str]:
    """A cursor is the list's name and the last id seen. A session that closes meanwhile has an event."""
    name, _, last = (cursor or _SESSIONS).partition(":")
    query: Json = {"created[gte]": int(since.timestamp()), "limit": PAGE_SIZE}
    query |= {"starting_after": last} if last else {}
    if name == _SESSIONS:
        # No event tells of a session until it closes. A key that may not read sessions has opened none.
        listed = await unless_forbidden(get(http, account, _SESSIONS, query | {"status": "open"}))
        page, following = listed or {"data": [], "has_more": False}, _EVENTS
        payments = [session for session in page["data"] if not tokens.is_setup(session)]
        items = [
            item for session in payments for item in _history_of(account, session, session_facts(session))
        ]
    else:
        page, following = (
            await get(http, account, _EVENTS, query | {"types[]": [*READERS, *tokens.EVENTS]}),
            "",
        )
        items = [item for event in page["data"] for item in await _read(http, account, event)]
    return items, f"{name}:{page['data'][-1]['id']}" if page["has_more"] else following


async def _read(http: ProviderHttp, account: AccountConfig, event: Json) -> list[HistoryItem]:
    thing = event["data"]["object"]
    if event["type"] in tokens.EVENTS:
        return [HistoryItem(account.id, [], tokens=[tokens.token_in_event(event)])]
    if not tokens.is_setup(thing):
        facts = READERS[event["type"]](thing, time_of(event["created"]))
        return list(
            _history_of(account, thing, [await _with_saved_card(http, account, each) for each in facts])
        )
    if is_foreign_session(thing) or thing["status"] != "complete":
        return []
    saved = (await tokens.read_setup(http, account, thing["id"])).saved
    return [HistoryItem(account.id, [], tokens=[saved])] if saved else []


async def _with_saved_card(http: ProviderHttp, account: AccountConfig, fact: Fact) -> Fact:
    """An intent's event names only the token, and it takes the card to recognise one that was saved before."""
    if not fact.saved or fact.saved.card_last4:
        return fact
    method = await get(http, account, f"payment_methods/{quote(fact.saved.token, safe='')}")
    card = card_details(method.get("card") or {})
    return replace(fact, saved=replace(fact.saved, entered_at=time_of(method.get("created")), **card))


def _page_trace(metadata: Json, fact: Fact) -> PageTrace | None:
    if Metadata.METHODS_OFFERED not in metadata:
        return None
    url = fact.next_action["url"] if fact.page_reference and fact.next_action else ""
    return PageTrace(
        metadata[Metadata.METHODS_OFFERED].split(), fact.page_reference, fact.page_expires_at, url
    )


def _filled(fields: Json) -> Json:
    """Without the nulls that Stripe shows for what it was not told."""
    return {
        name: _filled(value) if isinstance(value, dict) else value for name, value in fields.items() if value
    }


def _order_trace(thing: Json, metadata: Json) -> OrderTrace:
    shipping = {name: (thing.get("shipping") or {}).get(name) for name in ("name", "phone", "address")}
    details = {
        "description": thing.get("description"),
        "shipping": _filled(shipping),
        "locale": metadata.get(Metadata.LOCALE),
    }
    lost_items: Json = {"items": []} if Metadata.HAS_LINES in metadata else {}
    return OrderTrace(
        customer_email=thing.get("customer_email") or metadata.get("customer_email", ""),
        customer=metadata.get(Metadata.CUSTOMER, ""),
        details=cast(OrderDetails, _filled(details) | lost_items),
        checkout={
            name.removeprefix(Metadata.CHECKOUT_PREFIX): value
            for name, value in metadata.items()
            if name.startswith(Metadata.CHECKOUT_PREFIX)
        },
    )


def _history_of(account: AccountConfig, thing: Json, facts: list[Fact]) -> Iterator[HistoryItem]:
    metadata = metadata_of(thing)
    if is_foreign_session(thing):
        return
    if not {Metadata.TAG, Metadata.PAYMENT, Metadata.ASKED} <= metadata.keys():
        yield HistoryItem(account.id, facts)
        return
    currency, is_refund = thing["currency"].upper(), thing["object"] == "refund"
    trace = RequestTrace(
        tag=metadata[Metadata.TAG],
        about=About.REFUND if is_refund else About.AUTHORIZE,
        account_id=account.id,
        payment_id=metadata[Metadata.PAYMENT],
        asked_as=metadata[Metadata.ASKED],
        amount=from_stripe(thing.get("amount_total") or thing["amount"], currency),
        currency=currency,
        attempt_reference=facts[0].attempt_reference,
        order=metadata.get(Metadata.ORDER, ""),
        automatic_capture=thing.get("capture_method", metadata.get(Metadata.CAPTURE_METHOD)) != "manual",
        link=metadata.get(Metadata.LINK, ""),
        page=_page_trace(metadata, facts[0]),
        rest=_order_trace(thing, metadata),
        multiple_captures=Metadata.IN_PARTS in metadata,
        capture_id=metadata.get(Metadata.REFUNDED_PART, ""),
    )
    if {Metadata.CAPTURE_TAG, Metadata.CAPTURE_ASKED} <= metadata.keys() and facts[0].about is About.CAPTURE:
        amount = metadata.get(Metadata.PART_AMOUNTS, "").rpartition(" ")[2] or thing["amount_received"]
        place, _, reference = metadata.get(Metadata.PART, "").partition(":")
        yield HistoryItem(account.id, [], trace)
        trace = trace._replace(
            tag=metadata[Metadata.CAPTURE_TAG],
            about=About.CAPTURE,
            asked_as=metadata[Metadata.CAPTURE_ASKED],
            amount=from_stripe(int(amount), currency),
            final=place == "final",
            reference=reference,
        )
    yield HistoryItem(account.id, facts, trace)
