"""PayPal's movements in a window, from Transaction Search."""

import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import orjson

from payments.providers.base import AccountConfig
from payments.providers.paypal.client import content_of, request
from payments.providers.transport import NotRun, ProviderHttp, Reply

PAGE_SIZE = 500


async def fetch(
    http: ProviderHttp, account: AccountConfig, start: datetime, end: datetime, cursor: str
) -> tuple[bytes, str]:
    """A search holds at most 10,000 rows, so a busier window is read in parts.

    A cursor is the part's first and last second, both included, and the page's number.
    """
    final, asked_at = int(end.timestamp()) - 1, int(time.time())
    first, last, number = map(int, cursor.split(":")) if cursor else (int(start.timestamp()), final, 1)
    reply = await request(http, account, "GET", search_path(first, last, number), {})
    while _is_too_large(reply) and number == 1 and last > first:
        last = (first + last) // 2
        reply = await request(http, account, "GET", search_path(first, last, number), {})
    page = content_of(reply)
    # PayPal answers for as much of a window as it has, and the rest would never be asked for again.
    refreshed = page.get("last_refreshed_datetime")
    if refreshed and datetime.fromisoformat(refreshed).timestamp() < min(last, asked_at):
        raise NotRun("PayPal's search has not reached the end of the window yet")
    if number < page["total_pages"]:
        following = f"{first}:{last}:{number + 1}"
    else:
        # The next part tries twice this length, so that one busy hour does not slow the whole window.
        following = f"{last + 1}:{min(final, last + 2 * (last + 1 - first))}:1" if last < final else ""
    return orjson.dumps({"transaction_details": []} | page, option=orjson.OPT_APPEND_NEWLINE), following


def search_path(first: int, last: int, number: int) -> str:
    query = {
        "start_date": _stamp(first),
        "end_date": _stamp(last),
        "fields": "transaction_info",
        "balance_affecting_records_only": "Y",
        "page_size": PAGE_SIZE,
        "page": number,
    }
    return f"/v1/reporting/transactions?{urlencode(query)}"


def _is_too_large(reply: Reply) -> bool:
    return reply.status == 400 and reply.json().get("name") == "RESULTSET_TOO_LARGE"


def _stamp(second: int) -> str:
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%SZ}"
