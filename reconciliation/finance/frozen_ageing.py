"""The ages of a closed month, as its download gives them.

A closed month's journals never change. Its ages would, since later reports confirm its movements.
"""

import csv
import io
from collections import Counter, defaultdict
from dataclasses import replace
from decimal import Decimal

from core.money import to_minor
from reconciliation.finance import exports
from reconciliation.finance.ageing import BANDS, Band
from reconciliation.finance.months import Month
from reconciliation.finance.statement import AGED, Statement, statements

_BANDS = {band.label: band for band in BANDS}


def published_statements(month: Month) -> list[Statement]:
    """The statements to show a person. Once the month is closed, they equal its download."""
    found = statements(month)
    if not month.closed():
        return found
    ages: defaultdict[tuple[str, str, str], Counter[Band]] = defaultdict(Counter)
    text = b"".join(exports.export(month, "statement", "csv")).decode()
    for row in csv.DictReader(io.StringIO(text, newline="")):
        if band := _BANDS.get(row["line"]):
            minor = to_minor(Decimal(row["amount"]), row["currency"])
            ages[row["provider_account_id"], row["currency"], row["section"]][band] = minor
    return [
        replace(
            each,
            awaiting_payout=ages[each.account.id, each.currency, AGED["awaiting_payout"]],
            unreported=ages[each.account.id, each.currency, AGED["unreported"]],
            on_the_way=ages[each.account.id, each.currency, AGED["on_the_way"]],
        )
        for each in found
    ]
