"""SWIFT MT940 statements, with or without their message envelopes. The mt-940 library reads the fields."""

import logging
import re
from calendar import monthrange
from collections.abc import Iterator
from typing import Any

import mt940
from mt940 import tags

from reconciliation.formats.amounts import currency_code, parse_ungrouped
from reconciliation.formats.bank import bank_line, provider_named, real_reference
from reconciliation.formats.controls import Controls, Statement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.rows import Row
from reconciliation.formats.source import Source

# It would log each field that it cannot read, and a statement's content does not belong in a log.
logging.getLogger("mt940").setLevel(logging.CRITICAL)

# The library sees a tag only at the start of a line.
BEFORE_TAG = re.compile(r"(?m)^(?:.{0,300}\{4:|-)?[ \t]*(?=:\d\d[A-Z]?:)|[\x01-\x08\x0b-\x1f]")
# It keeps one set of balances at a time, so it is given one page at a time.
AFTER_CLOSING = re.compile(r"(?m)^(:62[FM]?:.*)")
# German and Polish banks cut :86: into numbered subfields, some of which identify the other party.
SUBFIELD = re.compile(r"[?~<>](\d\d)")
PARTY_SUBFIELDS = ("30", "31", "32", "33", "38")


class Entry(tags.Statement):
    """The library's own cuts references short, and at a decimal point runs two entries into one."""

    pattern = (
        tags.Statement.pattern.replace(r"[\d,]{1,15}", r"[\d,.]+")
        .replace("{0,16}", "*+")
        .replace("{0,23}", "*+")
        .replace("details>.*", r"details>[\s\S]*")
    )

    def __call__(self, transactions: Any, value: dict[str, Any]) -> dict[str, object]:
        # An entry without a type would be overwritten by the next.
        return super().__call__(
            transactions, _real_days(transactions, self, value) | {"id": value["id"] or " "}
        )


class Sequence(tags.StatementNumber):
    pattern = "(?P<sequence>.*)"


def _real_days(transactions: Any, tag: Any, found: dict[str, Any]) -> dict[str, Any]:
    """Banks that count 30 days to every month date their interest 30 February. They mean its last day."""
    for day, month in (("day", "month"), ("entry_day", "entry_month")):
        if not (found.get(day) or "").strip("0 "):
            found[day] = None
        elif int(found[day]) <= 31:
            found[day] = str(min(int(found[day]), monthrange(int(found["year"]), int(found[month]))[1]))
    return found


class Opening(tags.BalanceBase):
    pattern = tags.BalanceBase.pattern.replace("[0-9,]{0,16}", r"[\d,.]+").replace(".{3}", "(?:[A-Z]{3})?")

    def __call__(self, transactions: Any, value: dict[str, Any]) -> dict[str, object]:
        return super().__call__(transactions, _real_days(transactions, self, value))


class Closing(Opening):
    pass


class Unused(tags.Tag):
    pattern = ""


TAGS: dict[int | str, Any] = {28: Sequence(), 61: Entry()} | dict.fromkeys(
    (13, 64, 65, 90, "90C", "90D"), Unused()
)
TAGS |= dict.fromkeys((60, "60F", "60M"), Opening()) | dict.fromkeys((62, "62F", "62M"), Closing())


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


def _page(text: str, first_line: int, statement: Statement) -> Iterator[Row]:
    page = mt940.models.Transactions({"post_transaction_details": []}, TAGS, options=mt940.Options.all())
    try:
        page.parse(text)
    except RuntimeError as fault:
        raise Unreadable("is not a valid field", value=fault.args[-1]) from None
    except (ValueError, ArithmeticError, TypeError):
        raise Unreadable("the statement that starts here has a date or amount that cannot be") from None
    if len(re.findall("(?m)^:60[FM]?:", text)) != 1:
        raise Unreadable("the statement that starts here lacks its opening or closing balance")
    opening, closing = page.data["opening"], page.data["closing"]
    currency = statement.currency = currency_code(opening.amount.currency)
    if currency_code(closing.amount.currency or currency) != currency:
        raise Unreadable(f"the statement that starts here closes in another currency than {currency}")
    statement.opening, statement.closing = (
        parse_ungrouped(f"{each.amount.amount:f}", currency) for each in (opening, closing)
    )
    statement.account = page.data.get("account_identification", statement.account)
    statement.sequence = page.data.get("sequence", "")
    statement.cover(closing.date)
    lines = [number for number, line in enumerate(text.split("\n"), first_line) if line.startswith(":61:")]
    for line, entry in zip(lines, (each.data for each in page), strict=True):
        try:
            amount = parse_ungrouped(f"{entry['amount'].amount:f}", currency)
        except Unreadable as fault:
            raise fault.at(line) from None
        days = entry.get("entry_date", entry["date"]), entry["date"]
        statement.add(days[0], amount)
        remittance = _remittance(entry.get("transaction_details", ""))
        texts = remittance, real_reference(entry["customer_reference"]), entry["extra_details"] or ""
        word, reference = entry["id"].strip(), entry["bank_reference"] or ""
        yield bank_line(line, statement.account, word, days, currency, amount, reference, *texts)


def read(source: Source, options: Options, controls: Controls) -> Iterator[Row]:
    text = source.document()
    # Old German exports end lines with "@@".
    text = BEFORE_TAG.sub("", text.replace("@@", "\n") if "@@:" in text else text)
    if re.search("(?m)^:34F?:", text):
        raise Unreadable("this is an MT942 interim report", "Import the day's MT940 statement")
    *pieces, rest = AFTER_CLOSING.split(text)
    if not pieces or re.search("(?m)^:6[01]", rest):
        raise Unreadable("the file ends before the statement's closing balance")
    line, statement = 1, Statement()
    for body, closing in zip(pieces[::2], pieces[1::2], strict=True):
        statement = Statement(statement.account)
        try:
            yield from _page(body + closing, line, statement)
        except Unreadable as fault:
            raise fault.at(line) from None
        controls.close(statement)
        line += body.count("\n")
