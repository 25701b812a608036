"""Stripe's list of events, whose objects bear our metadata. A recovery rebuilds lost payments from it."""

from collections.abc import Iterator
from datetime import datetime

from payments.providers.base import AccountConfig, HistoryItem, RequestTrace
from payments.providers.facts import About
from payments.providers.stripe.amounts import from_stripe
from payments.providers.stripe.calls import get
from payments.providers.stripe.objects import (
    ASKED,
    CAPTURE_ASKED,
    CAPTURE_TAG,
    ORDER,
    PAYMENT,
    TAG,
    Json,
    time_of,
)
from payments.providers.stripe.webhooks import READERS
from payments.providers.transport import ProviderHttp

PAGE_SIZE = 100


async def fetch(
    http: ProviderHttp, account: AccountConfig, since: datetime, cursor: str
) -> tuple[list[HistoryItem], str]:
    query: Json = {"created[gte]": int(since.timestamp()), "types[]": list(READERS), "limit": PAGE_SIZE}
    page = await get(http, account, "events", query | ({"starting_after": cursor} if cursor else {}))
    findings = [finding for event in page["data"] for finding in _findings(account, event)]
    return findings, page["data"][-1]["id"] if page["has_more"] else ""


def _findings(account: AccountConfig, event: Json) -> Iterator[HistoryItem]:
    thing = event["data"]["object"]
    facts = READERS[event["type"]](thing, time_of(event["created"]))
    metadata = thing.get("metadata") or {}
    if thing["object"] == "checkout.session" or not {TAG, PAYMENT, ASKED} <= metadata.keys():
        yield HistoryItem(account.id, facts)
        return
    currency, is_refund = thing["currency"].upper(), thing["object"] == "refund"
    trace = RequestTrace(
        tag=metadata[TAG],
        about=About.REFUND if is_refund else About.AUTHORIZE,
        account_id=account.id,
        payment_id=metadata[PAYMENT],
        asked_as=metadata[ASKED],
        amount=from_stripe(thing["amount"], currency),
        currency=currency,
        attempt_reference=facts[0].attempt_reference,
        order=metadata.get(ORDER, ""),
        automatic_capture=thing.get("capture_method") != "manual",
    )
    if {CAPTURE_TAG, CAPTURE_ASKED} <= metadata.keys() and thing["status"] == "succeeded":
        yield HistoryItem(account.id, [], trace)
        trace = trace._replace(
            tag=metadata[CAPTURE_TAG],
            about=About.CAPTURE,
            asked_as=metadata[CAPTURE_ASKED],
            amount=from_stripe(thing["amount_received"], currency),
        )
    yield HistoryItem(account.id, facts, trace)
