"""Report downloads. Their address comes in an unsigned field, and our credentials go wherever it points."""

import hashlib
import re

from payments.providers.base import AccountConfig, ParsedWebhook
from payments.providers.transport import NoAnswer, ProviderHttp

# Room for a batch of about a million rows. The file is held in memory while it downloads.
MAX_REPORT_BYTES = 400 * 1024 * 1024
# No segment starts with a dot, so the path cannot climb out.
_PATH = r"/reports/download(?:/\w[\w.-]*)+"
_RECONCILED = ("settlement_detail", "payments_accounting")


def fingerprint(url: object) -> str:
    return hashlib.sha256(ascii(url).encode()).hexdigest()[:16]


def _check(account: AccountConfig, url: str) -> None:
    """By the text alone: two URL parsers can disagree on a host, and a fixed prefix leaves no room for it."""
    bases = ["https://ca-live.adyen.com"] if account.live else ["https://ca-test.adyen.com", account.api_base]
    if not any(re.fullmatch(re.escape(base) + _PATH, url, re.ASCII) for base in bases):
        raise ValueError(f"a report's address is not under {bases[0]}/reports/download/")


def offered(account: AccountConfig, url: str) -> ParsedWebhook:
    _check(account, url)
    if not url.rpartition("/")[2].startswith(_RECONCILED):
        return ParsedWebhook(
            irrelevant="Only settlement details and payment accounting reports are reconciled."
        )
    return ParsedWebhook(report_url=url)


async def download(http: ProviderHttp, account: AccountConfig, url: str) -> bytes:
    _check(account, url)
    headers = {"X-API-Key": account.credentials["report_api_key"]}
    reply = await http.request("GET", url, headers, max_bytes=MAX_REPORT_BYTES)
    if reply.status != 200:
        raise NoAnswer(f"HTTP {reply.status} to a report download", status=reply.status)
    return reply.body
