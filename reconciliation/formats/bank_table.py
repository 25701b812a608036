"""A bank's own CSV or XLSX, read through a column mapping."""

import re
from collections.abc import Iterator
from contextlib import suppress

from reconciliation.formats.amounts import SYMBOLS, Amounts, currency_code
from reconciliation.formats.balances import RunningBalances
from reconciliation.formats.bank import bank_line, provider_named
from reconciliation.formats.columns import Header, folded
from reconciliation.formats.controls import Controls
from reconciliation.formats.dates import DAY, looks_like_date
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.mapping import CREDIT_WORDS, DEBIT_WORDS, UNIT, is_complete
from reconciliation.formats.options import Mapping, Options
from reconciliation.formats.rows import Row

# Folded labels of the balances that banks put above, below or among the rows, perhaps followed by a date.
_THEN_A_DATE = r"(asof|at|on|am|vom|au|al)?\d*"
OPENING = re.compile(
    "((opening|beginning|starting|previous)balance|balance(atstartofperiod|broughtforward)|anfangssaldo"
    f"|alterkontostand|beginsaldo|saldo(inicial|anterior|iniziale)|soldeinitial|anciensolde){_THEN_A_DATE}"
)
CLOSING = re.compile(
    "((closing|ending)balance|balance(atendofperiod|carriedforward)|endsaldo|schlusssaldo|neuerkontostand"
    f"|eindsaldo|saldofinale?|soldefinal|nouveausolde){_THEN_A_DATE}"
)
ACCOUNT = re.compile(
    r"\b(?i:account(?: number| no)?|iban|konto(?:nummer)?|cuenta|compte|rekening)\W{1,4}"
    r"([A-Z]{0,2}\d[\dA-Z -]{3,40}\d)"
)
NOT_BOOKED = re.compile(
    "pending|declined|reverted|failed|cancel|rejected|vorgemerkt|umsatzvorgemerkt|pendiente"
)
# Currency codes that a title such as "ALL TRANSACTIONS" may hold by chance.
WORDS_LIKE_CODES = re.compile(r"\b(ALL|AMD|BAM|BOB|CUP|GEL|MAD|MOP|PEN|PHP|SOS|TOP|TRY)\b")
ROLES = ("date", "value_date", "amount", "direction", "debit", "credit", "fee", "currency", "balance")
DESCRIBING_ROLES = ("reference", "account", "status", "counterparty")


class _Reader:
    def __init__(self, header: Header, mapping: Mapping, options: Options, controls: Controls) -> None:
        self.header, self.mapping, self.controls = header, mapping, controls
        self.money = [folded(name) for name in (mapping.amount, mapping.debit, mapping.credit) if name]
        self.notation = header.notation(options, *self.money, folded(mapping.balance))
        self.calendar = header.calendar(options, controls, folded(mapping.date), folded(mapping.value_date))
        self.preamble = [(line, cells) for line, cells in header.table.head if line < header.line]
        above = "\n".join(";".join(cells) for _, cells in self.preamble)
        self.account = match[1].strip() if (match := ACCOUNT.search(above)) else ""
        self.currency = self._currency(options.currency, WORDS_LIKE_CODES.sub("", above))
        self.debits_are_signed = self._debits_are_signed()
        self.balances = RunningBalances()
        # The line and text of the opening and closing balances.
        self.stated: dict[re.Pattern[str], tuple[int, str]] = {}

    def _currency(self, option: str, above: str) -> str:
        """For rows that name none: the one that the amount columns show, the option, or the preamble's."""
        mapping = self.mapping
        units = [UNIT.search(name) for name in (mapping.amount, mapping.debit, mapping.credit)]
        places = [self.header.index(column) for column in self.money]
        rows = [cells for line, cells in self.header.table.head if line > self.header.line]
        amounts = [cells[place] for cells in rows for place in places if place < len(cells)]
        for text in (
            " ".join(unit[0].upper() for unit in units if unit),
            option.upper(),
            " ".join(amounts),
            above,
        ):
            codes = set()
            for word in re.findall(r"(?<![A-Za-z])[A-Z]{3}(?![A-Za-z])|[€£]", text):
                with suppress(Unreadable):
                    codes.add(currency_code(SYMBOLS.get(word, word)))
            if len(codes) == 1:
                return codes.pop()
        return option

    def _debits_are_signed(self) -> bool:
        """Whether the debit column usually has a minus. A debit with the other sign undoes one."""
        if not self.mapping.debit:
            return False
        debits = (
            text for text in self.header.values([folded(self.mapping.debit)]) if re.search("[1-9]", text)
        )
        return sum(1 if re.search("[-(\u2212\u2013]|D", text) else -1 for text in debits) > 0

    def rows(self) -> Iterator[Row]:
        for line, cells in self.preamble:
            self._note_balance(line, cells)
        names = [getattr(self.mapping, role) for role in (*ROLES, *DESCRIBING_ROLES)] + list(
            self.mapping.text
        )
        yield from self.header.rows(
            [folded(name) for name in names], self._convert, self.controls, self._aside
        )
        currencies = {currency for _, currency in self.balances.runs}
        stated: dict[re.Pattern[str], int] = {}
        for label, (line, text) in self.stated.items() if len(currencies) == 1 else ():
            try:
                stated[label] = self.notation[min(currencies)][text]
            except Unreadable:
                self.controls.warn(
                    f"line {line}: the balance {text[:40]!r} could not be read, and was not checked"
                )
        self.balances.close(self.controls, stated.get(OPENING), stated.get(CLOSING))

    def _cell(self, cells: list[str], column: str) -> str:
        place = self.header.index(column)
        return cells[place].strip() if 0 <= place < len(cells) else ""

    def _note_balance(self, line: int, cells: list[str]) -> bool:
        for label in (OPENING, CLOSING):
            if any(label.fullmatch(folded(cell)) for cell in cells):
                figures = [
                    c.strip()
                    for c in cells
                    if re.fullmatch(r"\D{0,6}\d[\d.,'\s]*\D{0,6}", c) and not DAY.match(c)
                ]
                # Where every page repeats them, the first opening and the last closing count.
                if figures and (label is CLOSING or label not in self.stated):
                    self.stated[label] = (line, figures[-1])
                return True
        return False

    def _aside(self, line: int, cells: list[str]) -> bool:
        has_amount = any(self._cell(cells, column) for column in self.money)
        is_dated = looks_like_date(self._cell(cells, folded(self.mapping.date)))
        # A dated amount beside a running balance is a movement, whatever its text says.
        is_movement = has_amount and is_dated and self._cell(cells, folded(self.mapping.balance))
        if not is_movement and self._note_balance(line, cells):
            if has_amount and is_dated:
                self.controls.warn(f"line {line} was read as a balance, not as a movement")
            return True
        is_note = not has_amount and not any(map(looks_like_date, cells)) and any(map(str.strip, cells))
        if is_note:
            self.controls.warn(f"line {line} has neither a date nor an amount, and was left out")
        return is_note

    def _net(self, amounts: Amounts, amount: str, direction: str, debit: str, credit: str) -> int:
        if not self.mapping.amount:
            amounts.required(debit.strip("-") or credit)
            return amounts[credit] + (amounts[debit] if self.debits_are_signed else -amounts[debit])
        net = amounts.required(amount)
        if not self.mapping.direction:
            return net
        if direction == "-" or folded(direction) in DEBIT_WORDS:
            return -abs(net)
        if (direction == "+" or folded(direction) in CREDIT_WORDS) and net >= 0:
            return net
        raise Unreadable(
            f"does not say whether {amount!r} is a debit or a credit", "Correct the cell", value=direction
        )

    def _convert(
        self, line: int, booked: str, valued: str, amount: str, direction: str, debit: str, credit: str,
        fee: str, currency: str, balance: str, reference: str, account: str, status: str, party: str,
        *texts: str,
    ) -> Row | None:  # fmt: skip
        if NOT_BOOKED.match(folded(status)):
            self.controls.warn(f"line {line}: the entry is not booked, and was left out")
            return None
        days = self.calendar.day(booked), self.calendar.day(valued) if valued.strip("-") else None
        if not (currency or self.currency):
            raise Unreadable("the file names no currency", "Set it (--currency EUR)", option="currency")
        amounts = self.notation[currency or self.currency]
        net = self._net(amounts, amount, direction, debit, credit) - abs(amounts[fee])
        account = account or self.account
        row = bank_line(
            line, account, "", days, amounts.currency, net, reference, provider_named(party), *texts
        )
        self.balances.add(row, amounts[balance] if balance.strip("-") else None)
        return row


def read(header: Header, mapping: Mapping, options: Options, controls: Controls) -> Iterator[Row]:
    if not is_complete(mapping):
        fix = "Name a date, and either an amount or both a debit and a credit"
        raise Unreadable("the column mapping is incomplete", fix, option="mapping")
    return _Reader(header, mapping, options, controls).rows()
