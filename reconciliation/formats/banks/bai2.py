"""BAI2 cash management files: groups of accounts, each with its balances, details and control totals."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

from core.money import exponent
from reconciliation.formats.banks.bank import bank_line, real_reference
from reconciliation.formats.controls import Controls, Statement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.reading.amounts import currency_code, rescale, whole_number
from reconciliation.formats.reading.dates import compact_day
from reconciliation.formats.reading.source import Source
from reconciliation.formats.rows import Row

RECORD_START = r"(?:0[123]|16|49|88|9[89]),"
# Some banks put several records on a line. A text such as "paid 12/16, thanks" must not start one.
RECORD_BREAK = re.compile(
    rf"(?<=/)[ \t]+(?={RECORD_START})|(?<=\D/)(?={RECORD_START})|(?<=/)(?=16,\d{{3}},|9[89],\S)"
)
CREDITS = frozenset([*range(100, 400), *range(720, 729), *range(920, 960)])
DEBITS = frozenset([*range(400, 700), 760, *range(960, 1000)])
INFORMATION = 890
OPENING_LEDGER, CLOSING_LEDGER = 10, 15
# A group's status, where it is not a plain update.
VOID_GROUPS = {"2": "deletes earlier data", "4": "is a test"}
CORRECTION = "3"
# How many of file, group and account are open where each record may stand.
DEPTHS = {"01": 0, "02": 1, "03": 2, "16": 3, "49": 3, "98": 2, "99": 1}


@dataclass
class _Record:
    line: int
    code: str
    # The record and its 88 continuations.
    pieces: list[str]

    def fields(self) -> deque[str]:
        return deque(",".join(piece.removesuffix("/") for piece in self.pieces).split(","))


@dataclass
class _Level:
    """An open file, group or account, with what its trailer must state."""

    total: int = 0
    records: int = 0
    members: int = 0
    statement: Statement = field(default_factory=Statement)


def _records(text: str) -> Iterator[_Record]:
    record = None
    for number, line in enumerate(text.split("\n"), 1):
        for piece in filter(None, map(str.strip, RECORD_BREAK.split(line.strip("\x1a")))):
            if re.match(RECORD_START, piece) and not piece.startswith("88"):
                if record:
                    yield record
                record = _Record(number, piece[:2], [piece[3:]])
            elif record and piece.startswith("88,"):
                record.pieces.append(piece[3:])
            elif record and record.code == "16" and not re.match(r"\d\d,\d{3},", piece):
                record.pieces[-1] = f"{record.pieces[-1][:2000]} {piece}"
            else:
                raise Unreadable("is not a BAI2 record", value=piece, line=number)
    if record:
        yield record


def _take(fields: deque[str]) -> str:
    return fields.popleft().strip() if fields else ""


def _funds(fields: deque[str]) -> date | None:
    """Consume a funds type with the fields that it brings, and give the value date if it has one."""
    kind = _take(fields).upper()
    if kind not in ("", "0", "1", "2", "Z", "V", "S", "D"):
        raise Unreadable("is not a funds type", value=kind)
    count = 2 * whole_number(_take(fields) or "0") if kind == "D" else {"V": 2, "S": 3}.get(kind, 0)
    extra = [_take(fields) for _ in range(min(count, len(fields)))]
    return compact_day(extra[0]) if kind == "V" and extra and extra[0] else None


def _minor(text: str, currency: str) -> int:
    return rescale(whole_number(text or "0"), exponent(currency), currency)


def _open_account(fields: deque[str], group: Statement) -> _Level:
    statement = Statement(_take(fields), currency_code(_take(fields) or group.currency), group.sequence)
    statement.first_day = statement.last_day = group.last_day
    account = _Level(statement=statement)
    while fields:
        # Some banks leave a stray empty field before a continuation.
        if code := _take(fields):
            written, _ = _take(fields), _take(fields)
            _funds(fields)
            amount = _minor(written, statement.currency)
            account.total += amount
            if written and whole_number(code) == OPENING_LEDGER:
                statement.opening = amount
            elif written and whole_number(code) == CLOSING_LEDGER:
                statement.closing = amount
    return account


def _detail(record: _Record, account: _Level) -> Row | None:
    fields, statement = record.fields(), account.statement
    word, written = _take(fields), _take(fields)
    code, amount = whole_number(word), _minor(written, statement.currency)
    account.total += amount
    if code == INFORMATION:
        return None
    if code not in CREDITS and code not in DEBITS:
        raise Unreadable("is a type code that is neither a credit nor a debit", value=word)
    if not written or amount < 0:
        raise Unreadable("is not the unsigned amount that a detail needs", value=written)
    valued, reference, ours = _funds(fields), _take(fields), _take(fields)
    amount = -amount if code in DEBITS else amount
    assert statement.last_day, "an account is opened only inside a dated group"
    days = statement.last_day, valued
    statement.add(statement.last_day, amount)
    texts = (",".join(fields), real_reference(ours))
    return bank_line(
        record.line, statement.account, word, days, statement.currency, amount, reference, *texts
    )


def _close(record: _Record, levels: list[_Level], controls: Controls) -> None:
    level, fields = levels.pop(), record.fields()
    label = f"line {record.line}: the {('file', 'group', 'account')[len(levels)]}'s"
    figures = [
        ("control total", level.total),
        ("number of members", level.members),
        ("record count", level.records),
    ]
    for name, found in figures[::2] if record.code == "49" else figures:
        if stated := _take(fields):
            controls.compare(f"{label} {name}", whole_number(stated), found)
    if levels:
        levels[-1].total += level.total
        levels[-1].members += 1


def read(source: Source, options: Options, controls: Controls) -> Iterator[Row]:
    levels: list[_Level] = []
    status = ""
    for record in _records(source.document()):
        try:
            if DEPTHS[record.code] != len(levels):
                raise Unreadable(f"a {record.code} record is out of place, so a header or trailer is missing")
            if record.code == "01":
                levels.append(_Level())
            elif record.code == "02":
                _, _, status, day, _, currency = [*map(str.strip, record.fields()), *[""] * 6][:6]
                levels.append(
                    _Level(statement=Statement(currency=currency or "USD", last_day=compact_day(day)))
                )
                if status in VOID_GROUPS:
                    controls.warn(f"line {record.line}: the group {VOID_GROUPS[status]}, and was left out")
                elif status == CORRECTION:
                    controls.warn(f"line {record.line}: the group corrects earlier data, whose rows stay")
            elif record.code == "03":
                levels.append(_open_account(record.fields(), levels[-1].statement))
            for level in levels:
                level.records += len(record.pieces)
            if record.code == "16":
                if (row := _detail(record, levels[-1])) and status not in VOID_GROUPS:
                    yield row
            elif record.code in ("49", "98", "99"):
                if record.code == "49" and status not in VOID_GROUPS:
                    controls.close(levels[-1].statement)
                _close(record, levels, controls)
        except Unreadable as fault:
            raise fault.at(record.line) from None
    if levels:
        raise Unreadable("the file ends before its 99 trailer")
