"""The calls that make and find a refund."""

from urllib.parse import quote

from payments.providers.base import AccountConfig
from payments.providers.facts import About, Fact, FactOutcome
from payments.providers.requests import ProviderRequest
from payments.providers.stripe.amounts import to_stripe
from payments.providers.stripe.client import get, is_final, post, proves_nothing, refusal_in, request_metadata
from payments.providers.stripe.objects import (
    Json,
    Metadata,
    failure_of,
    metadata_of,
    refund_facts,
)
from payments.providers.transport import ProviderHttp

_REFUND_REASONS = ("duplicate", "fraudulent", "requested_by_customer")


def has_only_a_charge(request: ProviderRequest) -> bool:
    """An imported payment may have no intent, or have come from a file that did not name it."""
    return request.attempt_reference.startswith(("ch_", "py_"))


def _refunded_payment(request: ProviderRequest) -> Json:
    return {"charge" if has_only_a_charge(request) else "payment_intent": request.attempt_reference}


async def refund(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    reason = request.params.get("reason")
    form = {
        **_refunded_payment(request),
        "amount": to_stripe(request.amount, request.currency),
        "reason": reason if reason in _REFUND_REASONS else None,
        "metadata": request_metadata(request),
        f"metadata[{Metadata.REFUNDED_PART}]": request.capture_id if request.multiple_captures else None,
    }
    reply = await post(http, account, "refunds", form, request.key)
    if reply.status == 200:
        return refund_facts(reply.json())
    failure = failure_of(refusal_in(reply))
    failed = [Fact(About.REFUND, FactOutcome.FAILED, only_this_try=proves_nothing(reply, failure), **failure)]
    return failed if is_final(reply) else await find_refund(http, account, request) or failed


async def find_refund(http: ProviderHttp, account: AccountConfig, request: ProviderRequest) -> list[Fact]:
    if request.reference:
        return refund_facts(await get(http, account, f"refunds/{quote(request.reference, safe='')}"))
    query = {**_refunded_payment(request), "limit": 100}
    while True:
        page = await get(http, account, "refunds", query)
        if ours := [found for found in page["data"] if metadata_of(found).get(Metadata.TAG) == request.tag]:
            return [fact for found in ours for fact in refund_facts(found)]
        if not page["has_more"]:
            return []
        query["starting_after"] = page["data"][-1]["id"]
