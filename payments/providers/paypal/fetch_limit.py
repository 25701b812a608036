"""Which deliveries may make us fetch a certificate that we do not have.

Anyone can name a URL, so an account gets only one such fetch every few seconds. Made-up URLs could take every
one of those turns. So a delivery also gets a fetch if PayPal lists its event, whose id a stranger cannot guess.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from payments.providers.base import AccountConfig
from payments.providers.paypal.client import EVENTS, content_of, request
from payments.providers.paypal.shared_fetch import shared_fetch
from payments.providers.transport import ProviderHttp

# Between the fetches that nothing vouches for. It is longer than a fetch, so they do not pile up.
PAUSE_SECONDS = 6.0
# Between two reads of an account's latest events.
LISTING_PAUSE_SECONDS = 2.0
LISTING_SECONDS = 5.0
LISTED_EVENTS = 100


@dataclass
class _Limit:
    next_fetch_at: float = 0.0
    next_listing_at: float = 0.0
    event_ids: set[str] = field(default_factory=set)


# By account. Only the outbound loop's thread touches this.
_limits: defaultdict[str, _Limit] = defaultdict(_Limit)


async def allows(account: AccountConfig, event_id: str) -> bool:
    limit, now = _limits[account.id], time.monotonic()
    if now >= limit.next_fetch_at:
        limit.next_fetch_at = now + PAUSE_SECONDS
        return True
    if event_id not in limit.event_ids and now >= limit.next_listing_at:
        limit.next_listing_at = now + LISTING_PAUSE_SECONDS
        limit.event_ids = await shared_fetch((account.id, EVENTS), partial(_latest_event_ids, account))
    is_listed = event_id in limit.event_ids
    # One fetch for each listing, so that whoever has seen a real delivery cannot use its id for a flood.
    limit.event_ids.discard(event_id)
    return is_listed


async def _latest_event_ids(account: AccountConfig) -> set[str]:
    reply = await request(
        ProviderHttp(LISTING_SECONDS), account, "GET", f"{EVENTS}?page_size={LISTED_EVENTS}", {}
    )
    return {event["id"] for event in content_of(reply).get("events", ())}
