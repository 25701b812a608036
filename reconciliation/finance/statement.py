"""A month's waterfalls: from what the provider owed at its start to what reached the bank."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from core.models import ProviderAccount
from ledger.balances import turnover
from reconciliation.finance import ageing
from reconciliation.finance.ageing import Band
from reconciliation.finance.figures import Figures, StatementLine, figures
from reconciliation.finance.months import Month

_LINES = list(StatementLine)
AT_PROVIDER = _LINES[: _LINES.index(StatementLine.SENT)]
IN_TRANSIT = _LINES[_LINES.index(StatementLine.SENT) : _LINES.index(StatementLine.RECEIVABLE)]
# The others appear only in a month that has them.
ALWAYS_SHOWN = {
    StatementLine.CAPTURES,
    StatementLine.REFUNDS,
    StatementLine.FEES,
    StatementLine.CHARGEBACKS,
    StatementLine.PAYOUTS,
    StatementLine.SENT,
    StatementLine.DEPOSITED,
}

# The sections of the statement's export, by the field of Statement that each shows.
AGED = {
    "awaiting_payout": "Awaiting payout, by age",
    "unreported": "Not confirmed by a report, by age",
    "on_the_way": "In transit, by age",
}


class Waterfall(NamedTuple):
    opening: int
    # Each is signed, so that opening + movements = closing.
    movements: dict[StatementLine, int]
    closing: int


@dataclass(frozen=True)
class Statement:
    """One provider account in one currency."""

    account: ProviderAccount
    currency: str
    provider: Waterfall
    transit: Waterfall
    # These two add up to the closing balance at the provider.
    awaiting_payout: Counter[Band]
    unreported: Counter[Band]
    on_the_way: Counter[Band]

    @property
    def transit_without_payout(self) -> int:
        """What journals made by hand left in transit, and so has no age."""
        return self.transit.closing - self.on_the_way.total()


def statements(month: Month) -> list[Statement]:
    merchant_id = month.merchant.id
    before = figures(turnover(merchant_id, first=date.min, last=month.first - timedelta(days=1)))
    during = figures(turnover(merchant_id, first=month.first, last=month.last))
    owing = {
        book
        for book, sums in before.items()
        if sums[StatementLine.RECEIVABLE].amount or sums[StatementLine.TRANSIT].amount
    }
    books = sorted(owing | set(during))
    provider = {
        book: _waterfall(before[book], during[book], StatementLine.RECEIVABLE, AT_PROVIDER) for book in books
    }
    unreported = ageing.by_age(ageing.unreported(merchant_id, month.last), month.as_of)
    closing = {book: provider[book].closing for book in books}
    awaiting = ageing.awaiting_payout(merchant_id, closing, unreported, month.as_of)
    on_the_way = ageing.by_age(ageing.in_transit(merchant_id, month.last), month.as_of)
    accounts = month.merchant.accounts.defer("credentials").in_bulk()
    return [
        Statement(
            accounts[book.account_id],
            book.currency,
            provider[book],
            _waterfall(before[book], during[book], StatementLine.TRANSIT, IN_TRANSIT),
            awaiting[book],
            unreported[book],
            on_the_way[book],
        )
        for book in books
    ]


def _waterfall(
    before: Figures, during: Figures, balance: StatementLine, lines: list[StatementLine]
) -> Waterfall:
    opening = before[balance].amount
    movements = {line: during[line].amount for line in lines if line in during or line in ALWAYS_SHOWN}
    return Waterfall(opening, movements, opening + during[balance].amount)
