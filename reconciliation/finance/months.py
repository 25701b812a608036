"""A calendar month of one merchant's books."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from django.utils import timezone

from core.models import Merchant
from ledger.models import ClosedMonth


def first_day(written: str) -> date:
    if not re.fullmatch(r"(19|20)[0-9]{2}-(0[1-9]|1[0-2])", written):
        raise ValueError(f"{written[:20]!r} is not a month. Write it like 2026-03.")
    return date.fromisoformat(f"{written}-01")


def today(merchant: Merchant) -> date:
    return timezone.localdate(timezone=ZoneInfo(merchant.time_zone))


@dataclass(frozen=True)
class Month:
    merchant: Merchant
    first: date

    def __str__(self) -> str:
        return f"{self.first:%Y-%m}"

    @property
    def name(self) -> str:
        return f"{self.first:%B %Y}"

    @property
    def last(self) -> date:
        return self.first.replace(day=monthrange(self.first.year, self.first.month)[1])

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.merchant.time_zone)

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first, time(), self.zone)

    @property
    def previous(self) -> "Month":
        return Month(self.merchant, (self.first - timedelta(days=1)).replace(day=1))

    @property
    def next(self) -> "Month":
        return Month(self.merchant, self.last + timedelta(days=1))

    @property
    def has_ended(self) -> bool:
        return self.last < today(self.merchant)

    @property
    def as_of(self) -> date:
        """The day from which ages count."""
        return min(self.last, max(self.first, today(self.merchant)))

    def closed(self) -> ClosedMonth | None:
        return ClosedMonth.objects.filter(merchant=self.merchant, month=self.first).first()
