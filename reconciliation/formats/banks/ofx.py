"""OFX and QFX statements. Version 1 omits end tags, so both versions are read as a flat run of tags."""

import html
import re
from collections.abc import Iterator
from datetime import date

from reconciliation.formats.banks.bank import bank_line, note_pending, note_summary, real_reference
from reconciliation.formats.banks.bank_words import Label, label_of
from reconciliation.formats.controls import Controls, Statement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.reading.amounts import currency_code, parse_ungrouped
from reconciliation.formats.reading.dates import compact_day
from reconciliation.formats.reading.source import Source
from reconciliation.formats.rows import Row

# A comment or CDATA section that never ends takes the rest of the file, which keeps the scan linear.
TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(/?[A-Za-z][\w.]*+)[^<>]*+>((?:[^<]++|<!\[CDATA\[.*?(?:\]\]>|\Z)|<(?![A-Za-z/!]))*+)",
    re.DOTALL,
)
CDATA = re.compile(r"<!\[CDATA\[|\]\]>")
ENTITY = re.compile(r"&#?\w{1,8};")
STATEMENTS = ("STMTRS", "CCSTMTRS", "INVSTMTRS")
ENDS_OF_ENTRY = ("STMTTRN", "/STMTTRN", "/BANKTRANLIST", "LEDGERBAL", "/OFX")
NEGATIVE_AMOUNT = re.compile(r"<TRNAMT>\s*[-\u2212]", re.IGNORECASE)
DEBIT_ENTRY = re.compile(r"<TRNTYPE>\s*DEBIT\b", re.IGNORECASE)
# The entry types that say by themselves which way the money moves.
SIGNS = dict.fromkeys(("DEBIT", "FEE", "SRVCHG", "CHECK", "PAYMENT", "CASH", "DIRECTDEBIT", "REPEATPMT"), -1)
SIGNS |= dict.fromkeys(("CREDIT", "DEP", "DIRECTDEP", "DIV"), 1)


def _tags(text: str) -> Iterator[tuple[int, str, str]]:
    """Each tag's line, name and the text after it."""
    line, position = 1, 0
    for match in TOKEN.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        if match[1]:
            value = ENTITY.sub(lambda entity: html.unescape(entity[0]), CDATA.sub("", match[2]))
            yield line, match[1].upper(), value.strip()


def _day(text: str) -> date:
    # The day stays the bank's own. Applying the offset that may follow could move it.
    return compact_day(text.replace("-", "", 2)[:8] if text[4:5] == "-" else text[:8])


def _entry(
    line: int, entry: dict[str, str], statement: Statement, controls: Controls, *, unsigned: bool
) -> Iterator[Row]:
    word = entry.get("TRNTYPE", "").upper()
    # Some banks list balances among the entries. Beside a payer's name, the memo is the payer's own text.
    label = label_of(entry.get("NAME") or entry.get("MEMO", ""))
    if word == "HOLD" or label is Label.PENDING:
        note_pending(line, controls)
        return
    if label and (label is not Label.LIKELY_SUMMARY or not real_reference(entry.get("FITID", ""))):
        note_summary(line, controls)
        return
    try:
        if corrected := entry.get("CORRECTFITID"):
            deletes = entry.get("CORRECTACTION", "").upper() == "DELETE"
            controls.warn(
                f"line {line}: the bank {'deletes' if deletes else 'replaces'} its entry {corrected[:40]!r}; "
                "if that was imported before, it stays"
            )
            if deletes:
                return
        # Under CURRENCY the amount is in that currency. Under ORIGCURRENCY it has been converted already.
        currency = currency_code(("CURRENCY" in entry and entry.get("CURSYM")) or statement.currency)
        amount = parse_ungrouped(entry.get("TRNAMT", ""), currency)
        days = _day(entry.get("DTPOSTED", "")), _day(entry["DTAVAIL"]) if entry.get("DTAVAIL") else None
    except Unreadable as fault:
        raise fault.at(line) from None
    if unsigned and amount > 0:
        if word not in SIGNS:
            cause = "does not say which way the money moves, and this file's debits have no sign"
            raise Unreadable(cause, "Download the statement in another format", value=word, line=line)
        amount *= SIGNS[word]
    if amount > 0 and word == "DEBIT":
        controls.warn("a DEBIT entry has a positive amount, and was read as money coming in")
    statement.add(days[0], amount)
    texts = (entry.get(name, "") for name in ("NAME", "EXTDNAME", "MEMO", "REFNUM"))
    yield bank_line(line, statement.account, word, days, currency, amount, entry.get("FITID", ""), *texts)


def read(source: Source, options: Options, controls: Controls) -> Iterator[Row]:
    statements: list[Statement] = []
    entry: dict[str, str] | None = None
    entry_line, section, ended = 0, "", False
    text = source.document()
    # The standard signs every debit. Some banks sign none, and leave it to the entry's type.
    unsigned = bool(DEBIT_ENTRY.search(text)) and not NEGATIVE_AMOUNT.search(text)
    for line, name, value in _tags(text):
        ended = name == "/OFX" or (ended and name != "OFX")
        try:
            if entry is not None and (name in ENDS_OF_ENTRY or name in STATEMENTS):
                yield from _entry(entry_line, entry, statements[-1], controls, unsigned=unsigned)
                entry = None
            if entry is not None:
                if name == "TRNAMT" and name in entry:
                    raise Unreadable("an entry has two amounts")
                entry.setdefault(name, value)
            elif name in STATEMENTS:
                statements.append(Statement(currency=options.currency.upper()))
                section = ""
            elif (name == "TRNAMT" and section != "STMTTRNP") or (name == "STMTTRN" and not statements):
                raise Unreadable("an amount stands outside any statement's entries")
            elif name == "STMTTRN":
                entry, entry_line = {}, line
            elif name in ("LEDGERBAL", "AVAILBAL", "STMTTRNP"):
                section = name
            elif statements and value:
                _note(statements[-1], name, value, section)
        except Unreadable as fault:
            raise fault.at(line) from None
    if not ended:
        raise Unreadable("the file ends before </OFX>")
    if not statements:
        raise Unreadable("the OFX file holds no statement")
    for statement in statements:
        controls.close(statement)


def _note(statement: Statement, name: str, value: str, section: str) -> None:
    if name == "CURDEF":
        statement.currency = currency_code(value)
    elif name == "ACCTID":
        statement.account = statement.account or value
    elif name in ("DTSTART", "DTEND") and value.strip("0"):
        statement.cover(_day(value))
    elif name == "BALAMT" and section == "LEDGERBAL":
        statement.closing = parse_ungrouped(value, currency_code(statement.currency))
