"""SWIFT MT940 statements, with or without their message envelopes."""

import re
from calendar import monthrange
from collections.abc import Iterator
from datetime import date

from reconciliation.formats.banks.bank import bank_line, provider_named, real_reference
from reconciliation.formats.controls import Controls, Statement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.reading.amounts import currency_code, parse_ungrouped
from reconciliation.formats.reading.dates import calendar_day
from reconciliation.formats.reading.source import Source
from reconciliation.formats.rows import Row

# Only the tags of the standard start a field: a wrapped description can begin with ":12:".
TAG = re.compile(
    r"(?:.*\{4:|-)?\s*:(20|21|25P?|28[CD]?|13D?|34F?|60[FM]?|61|62[FM]?|64|65|86|90[CD]|NS):", re.I
)
END_OF_MESSAGE = re.compile(r"-\s*$|-\}|\{[1-5]:")
CONTROL_CHARACTERS = re.compile("[\x01-\x08\x0b-\x1f]")
BALANCE = re.compile(r"([CD]) ?(\d{6}) ?([A-Z]{3})? ?(\d[\d,.]*)", re.ASCII)
ENTRY = re.compile(
    r"(?P<valued>\d{6})(?P<booked>\d{4}| {4})?(?P<mark>R?[CD])[A-Z]?[\n ]*(?P<amount>[\d,.]+)\n?"
    r"(?P<type>[A-Z][A-Z0-9 ]{0,3}|(?=//|$))(?P<ours>[^\n]*?)(?://(?P<theirs>[^\n]*))?(?:\n(?P<details>.*))?",
    re.ASCII | re.DOTALL,
)
# German and Polish banks cut :86: into numbered subfields, some of which identify the other party.
SUBFIELD = re.compile(r"[?~<>](\d\d)")
PARTY_SUBFIELDS = ("30", "31", "32", "33", "38")


def _fields(text: str) -> Iterator[tuple[int, str, str]]:
    """Each field's line, tag and content."""
    start, tag = 0, ""
    content: list[str] = []
    # Old German exports end lines with "@@".
    lines = text.replace("@@", "\n") if "@@:" in text else text
    for number, line in enumerate(CONTROL_CHARACTERS.sub("", lines).split("\n"), 1):
        match = TAG.match(line[:300])
        if match or END_OF_MESSAGE.match(line):
            if tag:
                yield start, tag, "\n".join(content).strip()
            start, tag, content = (number, match[1].upper(), [line[match.end() :]]) if match else (0, "", [])
        else:
            content.append(line)
        if content:
            content[-1] = content[-1].rstrip()
    if tag:
        yield start, tag, "\n".join(content).strip()


def _day(year: int, month: int, day: int, written: str) -> date:
    # Banks that count 30 days to every month date their interest 30 February, and some close on a 31st
    # that the month lacks. Both mean its last day.
    first = calendar_day(year, month, 1, written)
    last = monthrange(first.year, month)[1]
    return calendar_day(year, month, last if last < day <= 31 else day, written)


def _full_day(text: str) -> date:
    return _day(int(text[:2]), int(text[2:4]), int(text[4:]), text)


def _booking_day(text: str, valued: date) -> date:
    """It has no year, and can lie on the other side of New Year from the value date."""
    month, day = int(text[:2]), int(text[2:])
    year = valued.year + (valued.month - month > 6) - (month - valued.month > 6)
    return _day(year, month, day, text)


def _balance(content: str, statement: Statement) -> tuple[date, int]:
    match = BALANCE.fullmatch(content.partition("\n")[0].upper())
    if not match:
        raise Unreadable("is not a balance", value=content)
    currency = currency_code(match[3] or statement.currency)
    if statement.currency not in ("", currency):
        raise Unreadable(f"is a balance in another currency than {statement.currency}", value=content)
    statement.currency = currency
    return _full_day(match[2]), parse_ungrouped(match[4], currency) * (-1 if match[1] == "D" else 1)


def _remittance(content: str) -> str:
    # The field wraps at a fixed width, in the middle of words and references.
    text = content.replace("\n", "")
    if not (text[:3].isdigit() and SUBFIELD.match(text, 3)):
        return text
    _, *pieces = SUBFIELD.split(text)
    purpose, others = "", []
    for number, piece in zip(pieces[::2], pieces[1::2], strict=True):
        if number[0] in "26":
            purpose += piece
        elif number not in PARTY_SUBFIELDS or provider_named(piece):
            others.append(piece)
    return " ".join([purpose, *others])


def _entry(line: int, content: str, remittance: list[str], statement: Statement) -> Row:
    match = ENTRY.fullmatch(content)
    if not match:
        raise Unreadable("is not a statement line", value=content)
    if not statement.currency:
        raise Unreadable("an entry comes before the opening balance, which names the currency")
    valued = _full_day(match["valued"])
    booked = _booking_day(match["booked"], valued) if (match["booked"] or "").strip("0 ") else valued
    # RC undoes a credit, so it is a debit.
    amount = parse_ungrouped(match["amount"], statement.currency) * (
        -1 if match["mark"] in ("D", "RC") else 1
    )
    statement.add(booked, amount)
    texts = (_remittance("\n".join(remittance)), real_reference(match["ours"]), match["details"] or "")
    word, reference = match["type"].strip(), match["theirs"] or ""
    return bank_line(
        line, statement.account, word, (booked, valued), statement.currency, amount, reference, *texts
    )


def read(source: Source, options: Options, controls: Controls) -> Iterator[Row]:
    statement = Statement()
    # A :61: waits here for the :86: fields that describe it.
    waiting: tuple[int, str, list[str]] | None = None
    for line, tag, content in _fields(source.document()):
        try:
            if waiting and tag not in ("86", "NS"):
                try:
                    yield _entry(*waiting, statement)
                except Unreadable as fault:
                    raise fault.at(waiting[0]) from None
                waiting = None
            if tag == "61":
                waiting = (line, content, [])
            elif tag == "86" and waiting:
                waiting[2].append(content)
            elif tag.startswith("25"):
                statement.account = content.partition("\n")[0]
            elif tag.startswith("28"):
                statement.sequence = content.partition("\n")[0]
            elif tag.startswith("34"):
                raise Unreadable("this is an MT942 interim report", "Import the day's MT940 statement")
            elif tag == "20" or tag.startswith("60"):
                if statement.opening is not None:
                    raise Unreadable("a statement starts before the one above has its closing balance")
                if tag != "20":
                    statement.opening = _balance(content, statement)[1]
            elif tag.startswith("62"):
                day, statement.closing = _balance(content, statement)
                statement.cover(day)
                controls.close(statement)
                statement = Statement(statement.account)
        except Unreadable as fault:
            raise fault.at(line) from None
    if waiting or statement.opening is not None or not controls.statements:
        raise Unreadable("the file ends before the statement's closing balance")
