"""Pages of PayPal's Transaction Search."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from reconciliation.formats.controls import Controls
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.providers.pages import currency_at, documents, expecting, integer_at, text_at
from reconciliation.formats.providers.paypal import rows as paypal
from reconciliation.formats.reading.amounts import parse_amount
from reconciliation.formats.reading.dates import Calendar
from reconciliation.formats.reading.source import Source
from reconciliation.formats.rows import Row, RowKind

REFERENCES = ("transaction_id", "paypal_reference_id", "invoice_id", "custom_field", "bank_reference_id")
DENIED = "D"


def read(source: Source, options: Options, controls: Controls) -> Iterator[Row]:
    calendar = Calendar(options, controls)
    # Per search, which its account and start name.
    pages_seen: dict[tuple[str, str], set[int]] = defaultdict(set)
    pages_stated: dict[tuple[str, str], int] = {}
    for line, page in documents(source):
        with expecting("a PayPal transaction", line):
            account = text_at(page, "account_number")
            if page.get("total_pages") and "page" in page:
                search, number = (account, text_at(page, "start_date")), integer_at(page, "page")
                # Rows have no unique id, so a page saved twice would count twice.
                if number in pages_seen[search]:
                    controls.warn(f"line {line} repeats page {number}, and was left out")
                    continue
                pages_seen[search].add(number)
                pages_stated[search] = integer_at(page, "total_pages")
            for bound in filter(None, (text_at(page, "start_date"), text_at(page, "end_date"))):
                controls.cover(calendar.day(bound))
            for detail in [page] if "transaction_info" in page else page["transaction_details"]:
                info = detail["transaction_info"]
                if paypal.kind_of(text_at(info, "transaction_event_code")) is not RowKind.LIFECYCLE:
                    yield _row(line, info, account, calendar)
    for search, stated in pages_stated.items():
        controls.compare("the number of pages", stated, len(pages_seen[search]))


def _row(line: int, info: dict[str, Any], account: str, calendar: Calendar) -> Row:
    amount = info["transaction_amount"]
    currency = currency_at(amount, "currency_code")
    gross = net = parse_amount(text_at(amount, "value"), currency, ".")
    if fee := info.get("fee_amount"):
        if currency_at(fee, "currency_code") != currency:
            raise Unreadable(
                f"is the currency of a fee on an amount in {currency}", value=fee["currency_code"]
            )
        net += parse_amount(text_at(fee, "value"), currency, ".")
    code = text_at(info, "transaction_event_code")
    kind = RowKind.UNKNOWN if info.get("transaction_status") == DENIED else paypal.kind_of(code)
    moment = calendar.moment(text_at(info, "transaction_initiation_date"))
    references = paypal.References(*(text_at(info, name) for name in REFERENCES))
    references.account = account
    return paypal.row(line, kind, code, moment, currency, gross, net, references)
