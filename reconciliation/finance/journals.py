"""The export of journals, and their chain. A month can have millions, so they are written straight as text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from typing import IO, Any

import orjson

from core.db.read_ahead import read_ahead
from core.money import exponent
from ledger import canonical, seal
from reconciliation.finance.codes import account_names, ledger_codes
from reconciliation.finance.months import Month
from reconciliation.finance.spreadsheets import Cell, Table, csv_cell, quoted
from reconciliation.finance.workbooks import TEXT_UNITS

# Each column, with how a workbook reads it back from a line if it is not text.
_COLUMNS: dict[str, Callable[[str], Cell] | None] = {
    **dict.fromkeys(["book_date", "effective_date"], date.fromisoformat),
    **dict.fromkeys(["journal", "kind", "provider_account", "provider_account_id", "code", "account"]),
    **dict.fromkeys(["debit", "credit"], Decimal),
    **dict.fromkeys(["currency", "order", "payment", "source_key", "compensates", "memo", "actor"]),
    "posted_at": datetime.fromisoformat,
}
_PARSERS = [(place, parse) for place, parse in enumerate(_COLUMNS.values()) if parse]
_ORDER = seal.Join(
    columns="coalesce(p.\"order\", ''), coalesce(p.id, '')",
    tables="""LEFT JOIN LATERAL (
        SELECT p.id, p."order" FROM payments_operation o JOIN payments_payment p ON p.id = o.payment_id
        WHERE o.id = j.operation_id OFFSET 0) p ON true""",
)


def read(month: Month) -> Iterator[list[seal.Link]]:
    """The month's sealed journals, a batch at a time. Each has its order and its payment's id too."""
    return seal.batches(month.merchant.id, month.first, _ORDER, mapper=read_ahead)


class Chain:
    """Writes a month's chain as verification.py reads it."""

    def __init__(self, month: Month, out: IO[bytes]) -> None:
        self._out, self._seals = out, 0
        self.head = canonical.first_head(month.merchant.id, month.first)

    def add(self, batch: list[seal.Link]) -> list[seal.Link]:
        """Returns the batch, so that one reading can also fill the table."""
        for head, journals in batch:
            self.head, self._seals = head, self._seals + 1
            heading = {"seal": self._seals, "journals": len(journals), "head": head}
            self._out.write(orjson.dumps(heading, option=orjson.OPT_APPEND_NEWLINE))
            self._out.writelines(map(canonical.line, journals))
        return batch


def table(month: Month, batches: Iterable[list[seal.Link]] | None = None) -> Table:
    """One row for each entry. Give `batches` to take the CSV from a reading that has another use too."""
    lines = partial(_lines, month, account_names(month.merchant.id), ledger_codes(month.merchant.id))

    def rows() -> Iterator[list[Cell]]:
        for text in map(lines(_for_workbook), read(month)):
            read_back: Iterator[list[Any]] = csv.reader(io.StringIO(text, newline=""))
            for row in read_back:
                for place, parse in _PARSERS:
                    row[place] = parse(row[place]) if row[place] else None
                yield row

    pieces = map(str.encode, map(lines(csv_cell), batches or read(month)))
    first, *others = _COLUMNS
    return Table("Journals", [f"{first} ({month.zone})", *others], rows(), pieces)


def _for_workbook(text: str) -> str:
    """A cell holds no more than this, and the csv module would refuse to read a much longer text."""
    return quoted(text[:TEXT_UNITS])


def _lines(
    month: Month, names: dict[str, str], codes: dict[tuple[str, str], str], cell: Callable[[str], str]
) -> Callable[[list[seal.Link]], str]:
    """A function that writes a batch as CSV. `cell` writes each text that is not an id of ours."""
    common = lru_cache(maxsize=1024)(cell)

    @lru_cache(maxsize=1024)
    def local_time(utc: str) -> str:
        return datetime.fromisoformat(f"{utc}Z").astimezone(month.zone).isoformat(" ")

    @lru_cache(maxsize=1024)
    def layout(account_id: str, *words: str) -> list[tuple[int, int, str, str]]:
        """For each entry in turn: the place of its amount, its decimals, and the cells on either side of it.

        `words` are the account, direction and currency of each entry. Most journals have one of a few such layouts.
        """
        entries = zip(words[::3], words[1::3], words[2::3], strict=True)
        ordered = sorted(
            (currency, direction != "debit", account, place)
            for place, (account, direction, currency) in enumerate(entries)
        )
        owner = f"{cell(names[account_id])},{account_id}"
        return [
            (
                place,
                exponent(currency),
                f"{owner},{cell(codes.get((account_id, account), ''))},{account},{',' * is_credit}",
                f"{',' * (not is_credit)},{currency}",
            )
            for currency, is_credit, account, place in ordered
        ]

    def write(batch: list[seal.Link]) -> str:
        lines = []
        for _, journals in batch:
            for (
                journal, source_key, kind, _, account_id, operation_id, actor, posted_at, effective_date,
                book_date, compensates, memo, entries, order, payment, _,
            ) in journals:  # fmt: skip
                first = f"{book_date},{effective_date},{journal},{common(kind)},"
                last = (
                    f",{cell(order)},{payment},{source_key if source_key == operation_id else cell(source_key)},"
                    f"{compensates and cell(compensates)},{memo and cell(memo)},{common(actor)},"
                    f"{local_time(posted_at[:19])}\r\n"
                )
                words = " ".join(sorted(entries.split(","))).split()
                amounts = words[2::4]
                del words[2::4]
                for place, decimals, before, after in layout(account_id, *words):
                    amount = amounts[place]
                    if decimals:
                        amount = f"{amount[:-decimals] or 0}.{amount[-decimals:].zfill(decimals)}"
                    lines.append(f"{first}{before}{amount}{after}{last}")
        return "".join(lines)

    return write
