"""Tables as CSV and XLSX. The same rows always give the same bytes, and text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from reconciliation.finance import workbooks

# A time is in the merchant's zone, and an amount has exactly its currency's decimals.
Cell = str | int | Decimal | date | datetime | None

ROWS_PER_PIECE = 1000
BYTES_PER_PIECE = 1024 * 1024
# A spreadsheet that opens a CSV takes a cell that starts with one of these for a formula.
FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
# Spreadsheets in much of Europe split a CSV at semicolons. Our quotes then stand inside a cell and
# protect nothing, so what follows a semicolon or a line break starts a cell too.
_CELL = re.compile(r"[^;\r\n]+")
_PADDING = re.compile(r'[\s"]*')
_SPECIAL = re.compile(r'[,"\r\n]')
# Most text needs neither quotes nor an apostrophe.
_PLAIN = re.compile(r'(?:[0-9A-Za-z][^;,"\r\n]*)?')


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Iterable[Sequence[Cell]]
    # The same rows as CSV, from a table that can write them faster itself.
    csv: Iterable[bytes] | None = None


def csv_pieces(table: Table) -> Iterator[bytes]:
    yield _csv_line(table.columns).encode()
    if table.csv:
        yield from table.csv
        return
    rows = iter(table.rows)
    while piece := list(islice(rows, ROWS_PER_PIECE)):
        yield "".join(map(_csv_line, piece)).encode()


def _csv_line(row: Sequence[Cell]) -> str:
    cells = [
        csv_cell(cell)
        if isinstance(cell, str)
        else ""
        if cell is None
        else cell.isoformat(" ", "seconds")
        if isinstance(cell, datetime)
        else str(cell)
        for cell in row
    ]
    return ",".join(cells) + "\r\n"


def csv_cell(text: str) -> str:
    """Text as a cell that no spreadsheet takes for a formula."""
    if _PLAIN.fullmatch(text):
        return text
    return quoted(("'" if text.startswith("\r") else "") + _CELL.sub(_inert_cell, text))


def quoted(text: str) -> str:
    """Text as a cell that reads back exactly."""
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text


def _inert_cell(found: re.Match[str]) -> str:
    cell = found[0]
    is_live = cell[0] == "\t" or _PADDING.sub("", cell, count=1).startswith(FORMULA_STARTS)
    return f"'{cell}" if is_live else cell


def pieces_of(table: Table, extension: str) -> Iterator[bytes]:
    """As `csv`, which is sent while it is read, or as `xlsx`, which must be written whole first."""
    if extension == "csv":
        yield from csv_pieces(table)
        return
    with TemporaryFile() as file:
        write_xlsx(table, file)
        file.seek(0)
        yield from iter(partial(file.read, BYTES_PER_PIECE), b"")


def write_xlsx(table: Table, out: IO[bytes]) -> None:
    for _ in also_to_xlsx(table, out):
        pass


def also_to_xlsx(table: Table, out: IO[bytes]) -> Iterator[Sequence[Cell]]:
    """Pass each row on, so that one reading of the books can fill both formats."""
    return workbooks.writing(table.title, table.columns, table.rows, out)
