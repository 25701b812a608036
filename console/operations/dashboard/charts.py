"""The stages of a payment, day by day and side by side. Days are the merchants' own, as in their books."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import Sum
from django.utils import timezone

from console.models import DailyCount
from core.models import Merchant
from ledger.drafts import Account
from ledger.models import Tail, Total

DAYS = 14
STAGES = {
    "accepted": "asked for by the shop",
    "authorized": "held at the buyer's bank",
    "captured": "charged to the buyer",
    "refunded": "returned to the buyer",
    "settled": "paid out by the provider",
}
# The stage that each one's rate is a share of.
_SHARE_OF = {
    "authorized": "accepted",
    "captured": "authorized",
    "refunded": "captured",
    "settled": "captured",
}
# By journal kind: the stage, the account that shows it, and the side on which it grows. A payout and its
# deposit are the same money, so the deposit is shown beside it and never added to it. A reversal is booked on the other
# side, so it lowers its stage on the day that it happens.
_BOOKED = {
    "capture": ("captured", Account.MERCHANT_PAYABLE, -1),
    "capture_reversal": ("captured", Account.MERCHANT_PAYABLE, -1),
    "capture_recovery": ("captured", Account.MERCHANT_PAYABLE, -1),
    "refund": ("refunded", Account.MERCHANT_PAYABLE, 1),
    "refund_reversal": ("refunded", Account.MERCHANT_PAYABLE, 1),
    "refund_recovery": ("refunded", Account.MERCHANT_PAYABLE, 1),
    "payout": ("settled", Account.PAYOUTS_IN_TRANSIT, 1),
    "deposit": ("deposited", Account.BANK, 1),
}


class Bar(NamedTuple):
    day: date
    amount: int
    number: int
    percent: int


@dataclass(frozen=True)
class Chart:
    stage: str
    meaning: str
    bars: list[Bar]
    share_of: str
    # In percent, of what the bars show. None where there is nothing to take a share of.
    rate: float | None

    @property
    def amount(self) -> int:
        return sum(bar.amount for bar in self.bars)

    @property
    def number(self) -> int:
        return sum(bar.number for bar in self.bars)


class Charts(NamedTuple):
    currency: str
    currencies: list[str]
    stages: list[Chart]
    deposited: int


def today_of(merchants: list[Merchant]) -> date:
    now = timezone.now()
    return max((now.astimezone(ZoneInfo(each.time_zone)).date() for each in merchants), default=now.date())


def charts(merchants: list[Merchant], currency: str, *, by_money: bool) -> Charts:
    """In `currency`, or else in the busiest one. All the stages share one scale."""
    last, ids = today_of(merchants), [each.id for each in merchants]
    days = [last - timedelta(days=back) for back in reversed(range(DAYS))]
    amounts: defaultdict[str, Counter[tuple[str, date]]] = defaultdict(Counter)
    counts: defaultdict[str, Counter[tuple[str, date]]] = defaultdict(Counter)

    daily_counts = DailyCount.objects.filter(merchant_id__in=ids, day__gte=days[0], measure__in=STAGES)
    for code, stage, day, count, amount in daily_counts.values_list("currency", "measure", "day").annotate(
        Sum("count"), Sum("amount")
    ):
        counts[code][stage, day] += count
        amounts[code][stage, day] += int(amount)
    if by_money:
        projected, recent = (
            rows.filter(merchant_id__in=ids, book_date__gte=days[0], kind__in=_BOOKED)
            .values_list("currency", "kind", "account", "book_date")
            .annotate(net=Sum("debit") - Sum("credit"))
            for rows in (Total.objects.filter(grain="day"), Tail.objects.all())
        )
        for code, kind, account, day, net in projected.union(recent, all=True):
            stage, shown_by, sign = _BOOKED[kind]
            if account == shown_by:
                amounts[code][stage, day] += sign * int(net)

    currencies = sorted(amounts, key=lambda code: (-counts[code].total(), code))
    currency = currency if currency in currencies else next(iter(currencies), "")
    money, number = amounts[currency], counts[currency]
    drawn = money if by_money else number
    top = max([1, *(value for (stage, _), value in drawn.items() if stage in STAGES)])
    totals = {stage: sum(drawn[stage, day] for day in days) for stage in STAGES}
    rates = {stage: 100 * totals[stage] / totals[base] for stage, base in _SHARE_OF.items() if totals[base]}
    stages = [
        Chart(
            stage,
            meaning,
            [
                Bar(day, money[stage, day], number[stage, day], _percent(drawn[stage, day], top))
                for day in days
            ],
            _SHARE_OF.get(stage, ""),
            rates.get(stage),
        )
        for stage, meaning in STAGES.items()
        if by_money or stage != "settled"
    ]
    return Charts(currency, currencies, stages, sum(money["deposited", day] for day in days))


def _percent(value: int, top: int) -> int:
    # Rounded up, so that a small day is not drawn as an empty one.
    return max(0, -(-100 * value // top))
