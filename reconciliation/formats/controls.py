"""What a file says about itself: whether it adds up, and which days, batches and statements it covers."""

from dataclasses import dataclass, field
from datetime import date

from core.money import format_money
from reconciliation.formats.limits import MAX_NOTES


def disagreement(what: str, stated: int, found: int, currency: str = "") -> str:
    """Empty if the figure that the file states is the one that was found."""
    if stated == found:
        return ""
    said, given = (format_money(each, currency) if currency else each for each in (stated, found))
    return f"{what} is {said}, but adds up to {given}"


@dataclass(kw_only=True)
class Period:
    """The days that a file or a statement says it covers, widened to those of its rows."""

    first_day: date | None = None
    last_day: date | None = None

    def cover(self, day: date) -> None:
        if not self.first_day or day < self.first_day:
            self.first_day = day
        if not self.last_day or day > self.last_day:
            self.last_day = day


@dataclass
class Statement(Period):
    """A run of entries on one account, in minor units. One's closing should be the next one's opening."""

    account: str = ""
    currency: str = ""
    # The bank's statement number as written, such as "998/1". Banks restart and repeat these.
    sequence: str = ""
    opening: int | None = None
    closing: int | None = None
    entries: int = 0
    net: int = 0

    def add(self, day: date, net: int) -> None:
        self.entries += 1
        self.net += net
        self.cover(day)


@dataclass
class Controls(Period):
    """Complete only once the rows have been read to their end."""

    # Totals, counts and balances that disagree. The file was still read. At most MAX_NOTES, then a count.
    failed_checks: list[str] = field(default_factory=list)
    # What a person should know though nothing disagrees, such as lines left out because they are not booked.
    warnings: list[str] = field(default_factory=list)
    rows: int = 0
    # Adyen's (merchant account, batch number).
    batches: set[tuple[str, int]] = field(default_factory=set)
    statements: list[Statement] = field(default_factory=list)
    # False for a Stripe export without any column that names the payment: its rows cannot be matched.
    names_payments: bool = True
    failures: int = 0

    def fail(self, check: str) -> None:
        self.failures += 1
        if self.failures <= MAX_NOTES:
            self.failed_checks.append(check)
        else:
            self.failed_checks[MAX_NOTES:] = [f"and {self.failures - MAX_NOTES} more"]

    def warn(self, warning: str) -> None:
        if len(self.warnings) < MAX_NOTES and warning not in self.warnings:
            self.warnings.append(warning)

    def compare(self, what: str, stated: int, found: int, currency: str = "") -> None:
        """Fail unless a figure that the file states is the one its rows give. Counts have no currency."""
        if stated != found:
            self.fail(disagreement(what, stated, found, currency))

    def close(self, statement: Statement) -> None:
        """Record a finished statement, and check that its entries lead from its opening to its closing."""
        self.statements.append(statement)
        for day in (statement.first_day, statement.last_day):
            if day:
                self.cover(day)
        if statement.opening is not None and statement.closing is not None:
            what = f"statement {len(self.statements)}: the closing balance"
            self.compare(what, statement.closing, statement.opening + statement.net, statement.currency)
