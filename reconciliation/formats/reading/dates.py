"""Written dates and times. A date that can be read two ways is never guessed."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from reconciliation.formats.controls import Controls
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import DATE_ORDERS, Options

YEARS = range(1970, 2200)
LEAP_YEAR = 2024
# A few years of days. A file seldom has more, and then the rest are only read more slowly.
REMEMBERED_DAYS = 2000
# No more of a cell is searched for a date.
LONGEST = 200
# Hours east of UTC. CST, CDT, IST and AST are absent because each names several zones.
ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2,
    "EET": 2, "EEST": 3, "SAST": 2, "MSK": 3, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10,
    "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7,
    "PST": -8, "HST": -10,
}  # fmt: skip
# How month names start in English, German, French, Spanish, Italian, Dutch and Portuguese.
MONTHS = (
    "jan ene gen", "feb fev", "mar mrz mrt maa", "apr avr abr", "may mai mag mei maj", "jun juin giu",
    "jul juil lug", "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
)  # fmt: skip
# The same for weekdays, which may come before a date.
WEEKDAY = (
    r"(?:(?:mo|tu|we|th|fr|sa|su|di|mi|do|so|lu|ma|me|je|ve|ju|vi|wo|vr|za|zo|gi|se|te|qu)[a-z-]{0,11}\.?,? "
    r"(?=\d{1,4}(?:[-/.]|st|nd|rd|th|er| [a-z\d]{2})|[a-z]{3}))??"
)
_YEAR, _GAP, _ORDINAL = r"(?:\d{4}|\d\d(?!:))", r"(?: del? | of |[-/., ]*)", "(?:st|nd|rd|th|er|o)?"
# Each way to write a day. The groups' names differ only because a pattern cannot repeat one.
SPELLINGS = (
    r"(?P<first>\d{1,4})(?P<separator>[-/.]) ?(?P<second>\d{1,2})(?P=separator) ?(?P<third>\d{4}|\d{1,2})",
    rf"(?P<day1>\d\d?){_ORDINAL}{_GAP}(?P<month1>[a-z]{{3,10}}){_GAP}'?(?P<year1>{_YEAR})",
    rf"(?P<month2>[a-z]{{3,10}})[-/. ]+(?P<day2>\d\d?){_ORDINAL}[-/., ]+(?P<year2>{_YEAR})",
    r"(?P<year3>\d{4})[-/. ](?P<month3>[a-z]{3,10})[-/. ]+(?P<day3>\d\d?)",
    r"(?P<year4>\d{4})年 ?(?P<month4>\d\d?)月 ?(?P<day4>\d\d?)日",
    r"(?P<year5>20\d\d) ?(?P<month5>[01]\d) ?(?P<day5>[0-3]\d)(?=(?:\d{6})?(?![\d.,]))",
    r"(?P<one>[0-3]\d) ?(?P<two>[0-3]\d) ?(?P<year6>20\d\d)(?![.,]\d)",
)
DAY = re.compile(
    rf"""(?:'|=")?{WEEKDAY}(?:{"|".join(SPELLINGS)})(?!\d(?!\d{{5}}$))[.'"]?""", re.ASCII | re.IGNORECASE
)
# These are dates only in a column of dates: 160326, and 6032026 where a spreadsheet has dropped the zero.
DIGITS = re.compile(r"'?(\d\d)(\d\d)(\d\d)'?|'?([1-9]\d\d20\d\d)'?", re.ASCII)
# So is a spreadsheet's number for a day from April 2018 to November 2036, with any time as its fraction. Other
# numbers of five digits may be dates that have lost a zero, like 40326.
DAY_NUMBER = re.compile(r"4(?:3[2-9]|[4-9]\d)\d\d(?:[.,]\d{1,20})?", re.ASCII)
DAY_ZERO = datetime.combine(date(1899, 12, 30), time())
WITHOUT_YEAR = re.compile(
    r"\d\d?/\d\d?|\d\d[-.]\d\d\.|\d\d?[-/. ]*[a-z]{3,10}\.?|[a-z]{3,10}[-/. ]+\d\d?", re.ASCII | re.IGNORECASE
)
CLOCK = re.compile(
    r"[ T,:/-]*(?:(?:at|a las|um|om|a) )?(\d\d?)[:.h]?(\d\d)(?:[:.]?(\d\d)(?:[.,:]\d+)?)? ?(?:([ap])\.? ?m\.?)? ?"
    r"([-+\w:/]*)\.?",
    re.ASCII | re.IGNORECASE,
)
PLAIN_CLOCK = re.compile(r"(?:[01]\d|2[0-3])(?::[0-5]\d){1,2}", re.ASCII)
OFFSET = re.compile(r"(?:GMT|UTC)?([-+])([01]?\d)(?::?([0-5]\d))?")


def looks_like_date(text: str) -> bool:
    text = _plain(text.strip())
    if day := DAY.match(text):
        # A number is no date, and neither is text such as "Invoice 12 2026". An impossible date is one.
        return bool(day["separator"] or _readings(day[0]))
    return bool(WITHOUT_YEAR.fullmatch(text) and _readings(_with_year(text, LEAP_YEAR)))


def may_be_date(text: str) -> bool:
    """For a cell of a column that is known to hold dates."""
    return looks_like_date(text) or bool(DIGITS.fullmatch(text) or DAY_NUMBER.fullmatch(text))


def _with_year(text: str, year: int) -> str:
    separator = re.search("[-/.]", text)
    return f"{text.rstrip('.')}{separator[0] if separator else ' '}{year}"


def _plain(text: str) -> str:
    return text[:LONGEST] if text.isascii() else _unaccented(text)


def _separated(text: str) -> str:
    if not (digits := DIGITS.fullmatch(text)):
        return _plain(text)
    return f"0{digits[4]}" if digits[4] else "-".join(digits.groups()[:3])


def calendar_day(year: int, month: int, day: int, written: str) -> date:
    """A year of two digits is taken to lie between 1970 and 2069."""
    if year < 100:
        year += 2000 if year < 70 else 1900
    try:
        if year in YEARS:
            return date(year, month, day)
    except ValueError:
        pass
    raise Unreadable("is not a date", value=written)


def compact_day(text: str) -> date:
    """YYMMDD or YYYYMMDD."""
    if not re.fullmatch(r"\d{6}|\d{8}", text):
        raise Unreadable("is not a date", value=text)
    return calendar_day(int(text[:-4]), int(text[-4:-2]), int(text[-2:]), text)


@lru_cache(maxsize=256)
def zone_named(written: str) -> tzinfo | None:
    name = _unaccented(written).rstrip(".")
    if name.upper() in ZONE_HOURS:
        return timezone(timedelta(hours=ZONE_HOURS[name.upper()])) if ZONE_HOURS[name.upper()] else UTC
    if offset := OFFSET.fullmatch(name):
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-shift if offset[1] == "-" else shift)
    try:
        return ZoneInfo(name) if "/" in name else None
    except (KeyError, ValueError, OSError):
        return None


def _unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text[:LONGEST]) if not unicodedata.combining(c))


def _month_number(written: str) -> str:
    found = (n for n, starts in enumerate(MONTHS, 1) if written.lower().startswith((*starts.split(),)))
    return written if written.isdigit() else str(next(found, 0))


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, date]:
    """The day that this date means under each order that can read it. Empty if it is no date."""
    match = DAY.fullmatch(text)
    if not match:
        return {}
    first, second, third = match.group("first", "second", "third")
    named = {name[:-1]: value for name, value in match.groupdict().items() if value and name[-1].isdigit()}
    if match["one"]:
        first, second, third = match.group("one", "two", "year6")
    if not first:
        parts = dict.fromkeys(DATE_ORDERS, (named["year"], _month_number(named["month"]), named["day"]))
    elif len(first) > 2:
        parts = dict.fromkeys(DATE_ORDERS, (first, second, third))
    elif len(third) > 1:
        parts = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    else:
        return {}
    readings = {}
    for order, (year, month_number, day) in parts.items():
        try:
            readings[order] = calendar_day(int(year), int(month_number), int(day), text)
        except Unreadable:
            continue
    return readings


def instant(day: date, moment: datetime | None, zone: tzinfo) -> datetime:
    """The moment if it is known, and otherwise one that falls on the day in this zone."""
    return moment or datetime.combine(day, time(12), zone)


class Calendar:
    """How one file writes dates. Each date narrows the orders that can read them all.

    `survey` gives every date in the file, and is called only when one like 01/02/2026 comes before any proof.
    `titles` are the cells above a table, whose latest date gives the year to dates that have none.
    """

    def __init__(
        self,
        options: Options,
        controls: Controls,
        survey: Callable[[], Iterable[str]] = tuple,
        titles: Sequence[str] = (),
    ) -> None:
        self.stated_order = options.date_order
        self.orders = {options.date_order} if options.date_order else set(DATE_ORDERS)
        self.zone = ZoneInfo(options.time_zone) if options.time_zone else None
        self.controls = controls
        self.survey = survey
        self.titles = titles
        self.unplaced = False
        # What each written day has been taken to mean. Later dates can narrow the orders, but not change that.
        self.days: dict[str, date] = {}

    def moment(self, text: str, zone: str = "") -> tuple[date, datetime | None]:
        """The day as written, and the instant if there is a time of day and its zone is known."""
        written, has_clock = self._parse(text)
        day = written.date()
        if not has_clock or written.tzinfo:
            return day, written if has_clock else None
        if found := (zone and zone_named(zone)) or self.zone:
            return day, datetime.combine(day, written.time(), found)
        if not self.unplaced:
            self.unplaced = True
            cause = f"{zone[:40]!r} does not name one time zone" if zone else "the file names no time zone"
            self.controls.warn(f"{cause}, so only the day of each row is used")
        return day, None

    def day(self, text: str) -> date:
        return self._parse(text)[0].date()

    def minute(self, text: str) -> int:
        return self._parse(text)[0].minute

    def _parse(self, text: str) -> tuple[datetime, bool]:
        try:
            written = datetime.fromisoformat(text)
            if 1970 <= written.year < 2200:
                return written, len(text) > 10
        except ValueError:
            pass
        day, _, rest = text.partition(" ")
        # A day that was read before, with a plain time of day, needs none of the patterns below.
        if day in self.days and PLAIN_CLOCK.fullmatch(rest):
            return datetime.combine(self.days[day], time.fromisoformat(rest)), True
        if not text:
            raise Unreadable("the date is missing")
        if DAY_NUMBER.fullmatch(text):
            elapsed = round(float(text.replace(",", ".")) * 86_400)
            return DAY_ZERO + timedelta(seconds=elapsed), not text.isdigit()
        plain = _separated(text)
        day = plain.partition(" ")[0]
        if day not in self.days:
            if WITHOUT_YEAR.fullmatch(plain) and looks_like_date(plain):
                return datetime.combine(self._in_stated_period(plain), time()), False
            day = found[0] if (found := DAY.match(plain)) else ""
        rest = plain[len(day) :]
        clock = CLOCK.fullmatch(rest)
        if not day or (rest and not clock):
            fix = "Write dates like 2026-01-31; in a spreadsheet, format the column as a date"
            raise Unreadable("is not a date", fix, value=text)
        if not clock:
            return datetime.combine(self._choose(day), time()), False
        hours, minutes, seconds, half, zone = clock.groups()
        hour, minute, second = int(hours), int(minutes), int(seconds or 0)
        if half and hour <= 12:
            hour = hour % 12 + (12 if half in "pP" else 0)
        if hour > 23 or minute > 59 or second > 59:
            raise Unreadable("has no valid time of day", value=text)
        return datetime.combine(self._choose(day), time(hour, minute, second), zone_named(zone)), True

    def _in_stated_period(self, text: str) -> date:
        """The last such day up to the latest date in the titles."""
        day = self._choose(_with_year(text, LEAP_YEAR))
        stated = [
            found[0]
            for found in DAY.finditer("\n".join(map(_plain, self.titles)))
            if looks_like_date(found[0])
        ]
        if days := [self._choose(each) for each in stated if not each.isdigit()]:
            year = max(days).year - ((day.month, day.day) > (max(days).month, max(days).day))
            day = calendar_day(year, day.month, day.day, text)
            # A day that is long before every title's is more likely to come after them.
            if day >= min(days) - timedelta(days=183):
                return day
        fix = "Write the year in each date, or the statement's first and last day above the header"
        raise Unreadable("has no year, and no title gives its period", fix, value=text)

    def _orders_for(self, text: str) -> set[str]:
        orders = self.orders & set(_readings(text))
        # Unless a person says so, 01.02.26 is never month first, and only 26-02-01 may be year first.
        if not self.stated_order and len(set(_readings(text).values())) > 1:
            orders &= {"dmy"} if "." in text else {"dmy", "mdy"} if "/" in text else orders
        return orders

    def _choose(self, text: str) -> date:
        if known := self.days.get(text):
            return known
        readings = _readings(text)
        if not readings:
            raise Unreadable("is not a date", "Correct the cell", value=text)
        orders = self._orders_for(text)
        if not orders:
            cause = f"is not a date in the order {' or '.join(sorted(self.orders))}"
            raise Unreadable(cause, "Write every date the same way", value=text)
        self.orders = orders
        if len({readings[order] for order in self.orders}) > 1:
            self._narrow()
        if len(days := {readings[order] for order in self.orders}) > 1:
            cause = f"may be {' or '.join(map(str, sorted(days)))}, and no other date shows which"
            fix = f"Say whether the date order is {' or '.join(sorted(self.orders))}"
            raise Unreadable(cause, fix, value=text, option="date_order")
        day = days.pop()
        if len(self.days) < REMEMBERED_DAYS:
            self.days[text] = day
        return day

    def _narrow(self) -> None:
        for text in self.survey():
            text = _separated(text)
            if day := DAY.match(_with_year(text, LEAP_YEAR) if WITHOUT_YEAR.fullmatch(text) else text):
                self.orders = self._orders_for(day[0]) or self.orders
                if len(self.orders) == 1:
                    return
