"""Stops card testing, in which a script tries stolen cards at a shop to learn which of them work.

Declines are limited for each payment or setup, each IP address, and each e-mail address at one IP address.
An e-mail address alone is never limited, because anyone could then lock its owner out.
"""

import hmac
import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

import orjson
from django.conf import settings
from django.db import transaction
from django.db.models import Count

from core import db
from core.db import batching
from core.ids import first_id_at, new_id
from core.merchants.profile import get_merchant
from core.monitoring import metrics
from payments import accounts
from payments.models import Attempt, Consent, Decline, Kind, Operation, Origin, Setup
from payments.providers.facts import FailureCode
from payments.rules.aggregate import PaymentAggregate
from payments.rules.recompute import recomputing
from payments.rules.requests import RequestRefused
from payments.tags import is_trial

# A decline counts against the limits for this long.
WINDOW = timedelta(hours=1)
KEPT = timedelta(days=1)
# An account's declines have jumped when, in the last ten minutes, there are this many of them, they are this
# share of its attempts, and they come this many times as fast as over the day before.
RECENT = timedelta(minutes=10)
JUMP_DECLINES, JUMP_SHARE, JUMP_FACTOR = 15, 0.3, 3

# These say nothing about the card, and a provider's trouble must not lock buyers out.
_PROVIDERS_OWN = (FailureCode.PROCESSING_ERROR, FailureCode.PROVIDER_REFUSED)
_NOT_DECLINES = (FailureCode.EXPIRED, FailureCode.CANCELED)
_DECLINES = db.Table(Decline)


class TooManyDeclines(RequestRefused):
    def __init__(self, retry_after: int) -> None:
        message = "Too many cards were declined for this payment or this buyer. Try again later."
        super().__init__("too_many_declines", message)
        self.retry_after = retry_after


def check(aggregate: PaymentAggregate, attempt: Attempt | None = None, ip: str = "") -> None:
    """Raises TooManyDeclines if the buyer may not try now. `ip` is that of the checkout page's client."""
    if attempt and _is_off_session(attempt):
        return
    if seconds := _seconds_blocked(aggregate, ip):
        raise TooManyDeclines(seconds)


def record(aggregate: PaymentAggregate) -> None:
    """Store the declines that a change has seen, and close a provider's page that has had too many."""
    for attempt, reason in aggregate.declines:
        if attempt.failure_code in _NOT_DECLINES or is_trial(aggregate.payment.order):
            continue
        provider = aggregate.provider_of(attempt.account_id).name
        transaction.on_commit(partial(metrics.DECLINES.add, provider, attempt.account_id))
        if attempt.is_unopened_page or attempt.failure_code in _PROVIDERS_OWN:
            # It counts against the account alone, so that one which refuses everything raises the alert.
            _store(attempt, reason, aggregate.now, _Keys(payment_id=""))
            continue
        if _is_off_session(attempt):
            continue
        page_ip = attempt.params.get("buyer_ip", "")
        _store(attempt, reason, aggregate.now, _keys(aggregate, page_ip))
        can_take_cards = attempt.is_open and not attempt.page_closed and not aggregate.is_given_up(attempt)
        if can_take_cards and _seconds_blocked(aggregate, page_ip):
            with recomputing(aggregate):
                aggregate.add(Kind.CANCEL, Origin.SYSTEM, attempt)


def record_on_setup(consent: Consent, code: FailureCode, now: datetime) -> None:
    if consent.setup_id and code not in (*_NOT_DECLINES, *_PROVIDERS_OWN):
        keys = _Keys(consent.setup_id, consent.ip_digest or None)._asdict()
        Decline.objects.create(id=new_id("dec"), account_id=consent.account_id, reason=code, at=now, **keys)


def _is_off_session(attempt: Attempt) -> bool:
    adapter = accounts.get_gateway(attempt.account_id).adapter
    return "off_session" in attempt.params or adapter.is_off_session(attempt.params)


class _Keys(NamedTuple):
    payment_id: str
    ip: str | None = None
    buyer: str | None = None


def _store(attempt: Attempt, reason: str, now: datetime, keys: _Keys) -> None:
    decline = Decline(
        id=new_id("dec"), account_id=attempt.account_id, reason=reason, at=now, **keys._asdict()
    )
    db.write(_DECLINES.inserting([decline]))


def _keys(aggregate: PaymentAggregate, page_ip: str) -> _Keys:
    payment = aggregate.payment
    ip = page_ip or payment.details.get("buyer", {}).get("ip")
    if not ip:
        return _Keys(payment.id)
    email = payment.customer_email.lower()
    buyer = digest_ip(payment.merchant_id, ip, email) if email else None
    return _Keys(payment.id, digest_ip(payment.merchant_id, ip), buyer)


def _subscriber(ip: str) -> str:
    """One IPv6 subscriber has a whole /64 of addresses to choose from."""
    address = ip_address(ip)
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or ip_network((address.packed, 64), strict=False))
    return str(address)


def digest_ip(merchant_id: str, ip: str, *more: str) -> str:
    text = " ".join([merchant_id, _subscriber(ip), *more])
    return hmac.digest(settings.SECRET_KEY.encode(), f"decline:{text}".encode(), "sha256")[:16].hex()


def _seconds_blocked(aggregate: PaymentAggregate, page_ip: str) -> int:
    return _seconds_left(aggregate.payment.merchant_id, _keys(aggregate, page_ip), aggregate.now)


def seconds_setup_is_blocked(setup: Setup, ip_digest: str, now: datetime) -> int:
    return _seconds_left(setup.merchant_id, _Keys(setup.id, ip_digest or None), now)


def _seconds_left(merchant_id: str, keys: _Keys, now: datetime) -> int:
    merchant = get_merchant(merchant_id)
    limits = (merchant.declines_per_payment, merchant.declines_per_ip, merchant.declines_per_buyer)
    reached_at = _limit_reached_at((*keys, *limits))
    return max(0, math.ceil((reached_at + WINDOW - now).total_seconds())) if reached_at else 0


# With a limit of N, a buyer is blocked for as long as the Nth latest decline is within the window.
_NTH_LATEST = """
SELECT greatest(
    (SELECT at FROM payments_decline WHERE payment_id = asked->>0
     ORDER BY at DESC OFFSET (asked->>3)::int - 1 LIMIT 1),
    (SELECT at FROM payments_decline WHERE ip = asked->>1
     ORDER BY at DESC OFFSET (asked->>4)::int - 1 LIMIT 1),
    (SELECT at FROM payments_decline WHERE buyer = asked->>2
     ORDER BY at DESC OFFSET (asked->>5)::int - 1 LIMIT 1))
FROM json_array_elements($1::json) WITH ORDINALITY given(asked, place) ORDER BY place
"""


@batching.shared
def _limit_reached_at(keys_and_limits: Sequence[tuple[str | int | None, ...]]) -> list[datetime | None]:
    return [at for (at,) in db.run(_NTH_LATEST, orjson.dumps(keys_and_limits).decode())]


def jumps(now: datetime) -> Iterator[tuple[str, int]]:
    """Each account whose declines have jumped, with their number. No count reads more rows than decide it."""
    since = first_id_at("dec", now - RECENT)
    recent = Decline.objects.filter(id__gte=since).values_list("account_id").annotate(number=Count("*"))
    for account_id, number in recent.filter(number__gte=JUMP_DECLINES):
        attempts = Operation.objects.filter(
            id__gte=first_id_at("op", now - RECENT), account_id=account_id, kind=Kind.AUTHORIZE
        )
        earlier = Decline.objects.filter(id__lt=since, account_id=account_id)
        most_attempts, most_earlier = int(number / JUMP_SHARE), int(number * (KEPT / RECENT) / JUMP_FACTOR)
        if not attempts[most_attempts:].exists() and not earlier[most_earlier:].exists():
            yield account_id, number


def forget_old(now: datetime, limit: int) -> int:
    old = Decline.objects.filter(id__lt=first_id_at("dec", now - KEPT)).order_by("id")
    deleted, _ = Decline.objects.filter(id__in=old.values("id")[:limit]).delete()
    return deleted
