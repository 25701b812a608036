"""Sends requests to Stripe's API, and tells which refusals are final."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, urlencode

from payments.providers.base import AccountConfig
from payments.providers.facts import FailureCode
from payments.providers.requests import ProviderRequest
from payments.providers.stripe.objects import (
    Json,
    Metadata,
)
from payments.providers.transport import NoAnswer, ProviderHttp, Reply, unless_forbidden

API_VERSION = "2026-12-16.endive"
# As the value of a field, it clears what Stripe has stored there.
CLEAR = b""
# Refusals for the state of the payment, which an earlier try would have met too.
_NO_ROOM = ("amount_too_large", "payment_intent_unexpected_state")
# Most names have brackets, which are slow to quote.
_quoted_name = lru_cache(maxsize=1024)(quote_plus)


def _headers(account: AccountConfig) -> dict[str, str]:
    return {"Authorization": f"Bearer {account.credentials['secret_key']}", "Stripe-Version": API_VERSION}


async def get(
    http: ProviderHttp, account: AccountConfig, path: str, query: Mapping[str, Any] | None = None
) -> Json:
    url = f"{account.api_base}/v1/{path}?{urlencode(query or {}, doseq=True)}"
    reply = await http.request("GET", url, _headers(account))
    if reply.status != 200:
        raise NoAnswer(f"HTTP {reply.status} to a read", status=reply.status)
    return reply.json()


async def may_read(http: ProviderHttp, account: AccountConfig, collection: str) -> bool:
    """It asks for an id that does not exist, so a key with the permission gets a 404."""
    url = f"{account.api_base}/v1/{collection}/none"
    return await unless_forbidden(http.request("GET", url, _headers(account))) is not None


async def delete(http: ProviderHttp, account: AccountConfig, path: str) -> Reply:
    return await http.request("DELETE", f"{account.api_base}/v1/{path}", _headers(account))


def _pairs(form: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Stripe's encoding of nested values, as in `a[b][0]=c`. It refuses an empty value, so those are left out."""
    for key, value in form.items():
        name = f"{prefix}[{key}]" if prefix else key
        if isinstance(value, dict | list):
            yield from _pairs(value if isinstance(value, dict) else dict(enumerate(value)), name)
        elif value not in (None, ""):
            yield name, "" if value == CLEAR else str(value)


async def post(
    http: ProviderHttp,
    account: AccountConfig,
    path: str,
    form: Json,
    key: str = "",
    *,
    harmless: bool = False,
) -> Reply:
    """Only a call that cannot move money may go without a key. Of the 500s, only a replayed one is returned."""
    headers = _headers(account) | {"Content-Type": "application/x-www-form-urlencoded"}
    if key:
        headers["Idempotency-Key"] = key
    body = "&".join([f"{_quoted_name(name)}={quote_plus(value)}" for name, value in _pairs(form)]).encode()
    reply = await http.request(
        "POST", f"{account.api_base}/v1/{path}", headers, body, harmless=harmless, with_500=True
    )
    if reply.status == 500 and not _is_replay(reply):
        raise NoAnswer("HTTP 500", status=500)
    return reply


def _is_replay(reply: Reply) -> bool:
    return reply.headers.get("Idempotent-Replayed") == "true"


def is_final(reply: Reply) -> bool:
    """Whether a refusal holds for every try. Stripe checks some parameters before it looks at the key."""
    return reply.status == 402 or _is_replay(reply)


def proves_nothing(reply: Reply, failure: Json) -> bool:
    """Whether an earlier try that no read shows yet may still take effect, although this one was refused.

    If Stripe ran this try, the next resend replays its refusal, which is then final.
    """
    is_unlisted = failure["code"] is FailureCode.PROVIDER_REFUSED and failure["detail"] not in _NO_ROOM
    return is_unlisted and not is_final(reply)


def refusal_in(reply: Reply) -> Json:
    """The error of a reply that refuses this try."""
    error = reply.json().get("error")
    if reply.status not in (400, 402, 404) or not isinstance(error, dict):
        raise NoAnswer(f"HTTP {reply.status}", status=reply.status)
    retry_advised = reply.headers.get("Stripe-Should-Retry") == "true"
    if retry_advised or error.get("type") not in ("card_error", "invalid_request_error"):
        # Above all `idempotency_error`: the outcome of the first request under this key stands.
        raise NoAnswer(f"HTTP {reply.status} that proves nothing", status=reply.status)
    if error.get("code") in ("rate_limit", "lock_timeout", "idempotency_key_in_use"):
        raise NoAnswer(f"HTTP {reply.status} {error['code']}", status=reply.status)
    return error


def request_metadata(request: ProviderRequest) -> Json:
    return {Metadata.TAG: request.tag, Metadata.PAYMENT: request.payment_id, Metadata.ASKED: request.asked_as}
