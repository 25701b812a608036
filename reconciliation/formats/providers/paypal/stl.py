"""PayPal's settlement report: sections of body rows between typed headers and footers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from core.money import format_money
from reconciliation.formats.controls import Controls, Statement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.providers.paypal import rows as paypal
from reconciliation.formats.reading.amounts import currency_code, rescale, whole_number
from reconciliation.formats.reading.columns import Header, folded, headers, skip_note
from reconciliation.formats.reading.dates import Calendar
from reconciliation.formats.reading.tables import Table
from reconciliation.formats.rows import Row, RowKind

# In PayPal's own order, which the later files of a split report keep without repeating the header.
COLUMNS = (
    *("Transaction ID", "Invoice ID", "PayPal Reference ID", "PayPal Reference ID Type"),
    *("Transaction Event Code", "Transaction Initiation Date", "Transaction Completion Date"),
    *("Transaction Debit or Credit", "Gross Transaction Amount", "Gross Transaction Currency"),
    *("Fee Debit or Credit", "Fee Amount", "Fee Currency", "Custom Field", "Consumer ID"),
    *("Payment Tracking ID", "Store ID", "Bank Reference ID"),
)
REQUIRED = (COLUMNS[0], COLUMNS[4], *COLUMNS[6:12])
# A footer's type, currency, four totals, and its first four balances with their signs.
FOOTER_CELLS = 14


def recognise(table: Table) -> bool:
    types = [folded(cells[0]).upper() for _, cells in table.head]
    if ("CH" in types[:20] and "SH" in types[:20]) or {"SB"} < set(types) & {"SB", "CH", "FH", "SH", "RH"}:
        return True
    for header in headers(table):
        if header.has(*map(folded, REQUIRED)) and header.names[0] != "ch":
            cause = "this is PayPal's settlement report, but its first column is not the row type (CH, SB)"
            raise Unreadable(cause, line=header.line)
    return False


@dataclass
class _Totals:
    """What the body rows of a section or a report add up to, per currency."""

    rows: int = 0
    entries: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    # Gross credits, gross debits, fee credits and fee debits, as a footer lists them.
    totals: dict[str, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0, 0]))

    def add(self, currency: str, gross: int, fee_currency: str, fee: int) -> None:
        self.rows += 1
        self.entries[currency] += 1
        self.totals[currency][gross < 0] += abs(gross)
        self.totals[fee_currency][2 + (fee < 0)] += abs(fee)


def _hundredths(text: str, currency: str) -> int:
    """The report writes every currency in hundredths, the yen too."""
    return rescale(whole_number(text), 2, currency, text)


def _footer_figure(text: str) -> str:
    """A footer may have decimals, which the body never has."""
    return text.replace(".", "") if re.fullmatch(r"\d+\.\d\d", text) else text


def _signed(direction: str, text: str, currency: str) -> int:
    amount = _hundredths(text, currency)
    if amount < 0:
        raise Unreadable("has a sign, which this report gives as CR or DR", value=text)
    if amount and folded(direction) not in ("cr", "dr"):
        raise Unreadable("is neither CR nor DR", value=direction)
    return -amount if folded(direction) == "dr" else amount


class _Reader:
    def __init__(self, table: Table, options: Options, controls: Controls) -> None:
        self.table, self.controls = table, controls
        self.calendar = Calendar(options, controls, self._dates)
        self.indexes = list(range(1, len(COLUMNS) + 1))
        self.width = 0
        self.check_repeats: Callable[[list[str]], None] = lambda cells: None
        self.period = Statement()
        self.section, self.report = _Totals(), _Totals()
        self.file_rows = 0
        # False in the later files of a split report, whose footers also count the files before them.
        self.from_start = True
        self.has_footer = False
        self.section_footers: list[list[str]] = []

    def _dates(self) -> Iterator[str]:
        with self.table.bookmark():
            for _, cells in self.table.records():
                yield from cells

    def rows(self) -> Iterator[Row]:
        first_line = next(
            line
            for line, cells in self.table.head
            if folded(cells[0]).upper() in ("RH", "FH", "SH", "CH", "SB")
        )
        for line, cells in self.table.records():
            cells = [cell.strip() for cell in cells]
            try:
                if line < first_line or not any(cells):
                    continue
                if folded(cells[0]).upper() == "SB":
                    yield from self._body(line, cells)
                else:
                    self._frame(line, cells + [""] * FOOTER_CELLS)
            except Unreadable as fault:
                raise fault.at(line) from None
        if not self.has_footer:
            self.controls.warn("the file has no footers, so nothing shows that it is complete")

    def _body(self, line: int, cells: list[str]) -> Iterator[Row]:
        if self.width and any(cells[self.width :]):
            raise Unreadable(f"the row has {len(cells)} cells, but the header has {self.width}")
        self.check_repeats(cells)
        own, invoice, parent, _, code, begun, done, direction, amount, currency, *rest = (
            cells[index] if 0 <= index < len(cells) else "" for index in self.indexes
        )
        fee_direction, fee_amount, fee_currency, custom, _, _, _, bank = rest
        currency = currency_code(currency)
        fee_currency = currency_code(fee_currency or currency)
        if len(cells) <= max(self.indexes[7:12]):
            raise Unreadable("the row ends before its fee")
        gross, fee = (
            _signed(direction, amount, currency),
            _signed(fee_direction, fee_amount or "0", fee_currency),
        )
        for running in (self.section, self.report):
            running.add(currency, gross, fee_currency, fee)
        self.file_rows += 1
        moment = self.calendar.moment(done or begun)
        references = paypal.References(own, parent, invoice, custom, bank, self.period.account)
        apart = fee if fee_currency != currency else 0
        yield paypal.row(
            line, paypal.kind_of(code), code, moment, currency, gross, gross + fee - apart, references
        )
        if apart:
            yield paypal.row(line, RowKind.FEE, code, moment, fee_currency, apart, apart, references)

    def _frame(self, line: int, cells: list[str]) -> None:
        record = folded(cells[0]).upper()
        if record in ("SF", "RF"):
            cells = [_footer_figure(cell) for cell in cells]
        match record:
            case "RH":
                self.report = _Totals()
            case "FH":
                self.file_rows = 0
                self.from_start = whole_number(cells[1] or "1") <= 1
                if not self.from_start:
                    self.controls.warn(
                        "this file continues a split report, so only its own row count is checked"
                    )
            case "SH":
                self.section, self.period = _Totals(), Statement(cells[3])
                for bound in filter(None, cells[1:3]):
                    self.period.cover(self.calendar.day(bound))
                    self.controls.cover(self.calendar.day(bound))
            case "CH":
                header = Header(self.table, line, cells)
                header.require({name: folded(name) for name in REQUIRED})
                if header.has("transactionalstatus"):
                    raise Unreadable(
                        "this is PayPal's transaction detail report", "Import the settlement report"
                    )
                self.indexes = [header.index(folded(name)) for name in COLUMNS]
                self.width = len(cells) - FOOTER_CELLS
                self.check_repeats = partial(
                    header.check_repeats, repeats=header.repeats(map(folded, COLUMNS))
                )
            case "SF" if self.from_start:
                self.section_footers.append(cells[1:FOOTER_CELLS])
                self._check_balances(self._check_totals(cells, self.section), cells)
            case "RF" if self.from_start:
                # With one section it repeats SF, which has been checked.
                if cells[1:FOOTER_CELLS] not in self.section_footers or self.report.rows != self.section.rows:
                    statement = self._check_totals(cells, self.report)
                    if not self.section_footers:
                        self._check_balances(statement, cells)
            case "SC" | "RC" | "FF" if self.from_start or record == "FF":
                found = {"SC": self.section.rows, "RC": self.report.rows, "FF": self.file_rows}[record]
                self.has_footer = True
                self.controls.compare(f"the {record} row count", whole_number(cells[1]), found)
            case "SF" | "RF" | "SC" | "RC":
                pass
            case _ if not skip_note(line, cells, self.controls):
                raise Unreadable("is not a row type of the settlement report", value=cells[0])

    def _check_totals(self, cells: list[str], running: _Totals) -> Statement:
        self.has_footer = True
        currency = currency_code(cells[1])
        stated, found = [_hundredths(cell or "0", currency) for cell in cells[2:6]], running.totals[currency]
        if stated != found:
            said, given = (
                ", ".join(format_money(total, currency) for total in each) for each in (stated, found)
            )
            self.controls.fail(f"the {cells[0]} gross and fee totals are {said}, but add up to {given}")
        net = found[0] - found[1] + found[2] - found[3]
        return replace(self.period, currency=currency, entries=running.entries[currency], net=net)

    def _check_balances(self, statement: Statement, cells: list[str]) -> None:
        # The available and the total balance differ by what is held, and the rows explain one of the two.
        pairs = [
            [_signed(cells[at], cells[at + 1], statement.currency) for at in (start, start + 2)]
            for start in (6, 10)
            if cells[start + 1] and cells[start + 3]
        ]
        if pairs:
            explained = (pair for pair in pairs if pair[0] + statement.net == pair[1])
            statement.opening, statement.closing = next(explained, pairs[0])
        self.controls.close(statement)


def read(table: Table, options: Options, controls: Controls) -> Iterator[Row]:
    return _Reader(table, options, controls).rows()
