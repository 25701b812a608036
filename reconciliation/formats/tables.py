"""CSV files and workbook sheets as numbered records of text."""

import csv
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.source import Source, open_archive

Record = tuple[int, list[str]]

DELIMITERS = ",;\t|"
ROW_OR_CELL = re.compile(rb"""<(?:\w+:)?(row|c)\b(?:[^<>]*?\sr\s*=\s*["']([A-Za-z]*)0*(\d{1,12}))?""")
STRING_COUNT = re.compile(rb"""uniqueCount\s*=\s*["']0*(\d{1,12})""")


class Table:
    name = ""

    def records(self) -> Iterator[Record]:
        raise NotImplementedError

    def bookmark(self) -> AbstractContextManager[None]:
        return nullcontext()

    def ends_midline(self) -> bool:
        return False

    @cached_property
    def head(self) -> list[Record]:
        """The first records that hold anything. A fault among them is reported when the rows are read."""
        head, too_wide = [], 0
        try:
            for line, cells in islice(self.records(), limits.MAX_PREAMBLE_ROWS):
                if any(cells[limits.MAX_COLUMNS :]):
                    too_wide = line
                    break
                if any(cells := [cell.strip() for cell in cells[: limits.MAX_COLUMNS]]):
                    head.append((line, cells))
        except Unreadable:
            pass
        if too_wide:
            cause = f"a table may have at most {limits.MAX_COLUMNS:,} columns"
            raise Unreadable(cause, "Export fewer columns", line=too_wide)
        return head

    @cached_property
    def usual_width(self) -> int:
        widths = Counter(len(cells) for _, cells in self.head)
        return max(widths, key=lambda width: (widths[width] * (width - 1), width), default=0)


class Delimited(Table):
    def __init__(self, source: Source, delimiter: str) -> None:
        self.source = source
        self.delimiter = delimiter

    def records(self) -> Iterator[Record]:
        # Without `strict`, one stray quote silently swallows the rows after it.
        reader = csv.reader(self.source.lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as fault:
            raise Unreadable(f"a quote is misplaced or a field is too long ({fault})", line=line) from None

    def bookmark(self) -> AbstractContextManager[None]:
        return self.source.bookmark()

    def ends_midline(self) -> bool:
        return self.source.ends_midline()


class Sheet(Table):
    def __init__(self, sheet: CalamineSheet, decimal_mark: str) -> None:
        self.sheet = sheet
        self.name = sheet.name
        self.decimal_mark = decimal_mark or "."

    def records(self) -> Iterator[Record]:
        if self.sheet.start:
            rows: Iterator[Sequence[object]] = self.sheet.iter_rows(preserve_errors=True)
            for line, cells in enumerate(rows, 1):
                yield line, [self._text(cell) for cell in cells]

    def _text(self, cell: object) -> str:
        if isinstance(cell, float):
            if cell.is_integer():
                return str(int(cell))
            # A spreadsheet shows 15 digits; the rest is binary noise.
            digits = format(Decimal(format(cell, ".15g")), "f")
            # A fourth decimal keeps 1.234 from looking like a grouped thousand.
            return (digits + "0" * (digits[-4:-3] == ".")).replace(".", self.decimal_mark)
        if isinstance(cell, datetime):
            return str((min(cell, cell.max - timedelta(1)) + timedelta(seconds=0.5)).replace(microsecond=0))
        return str(getattr(cell, "value", cell)).replace("\0", "")


def delimited_tables(source: Source) -> list[Table]:
    """The text split at each delimiter that it holds, the most regular reading first."""
    tables: list[Table] = [
        Delimited(source, delimiter) for delimiter in DELIMITERS if delimiter in source.head
    ]
    return sorted(tables, key=lambda t: -sum(len(c) - 1 for _, c in t.head if len(c) == t.usual_width))


def workbook_tables(source: Source, decimal_mark: str) -> list[Table]:
    _check_extent(open_archive(source.file, limits.MAX_WORKBOOK_BYTES))
    source.file.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(source.file)
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        return [
            Sheet(workbook.get_sheet_by_name(name, load_merged_cells=False), decimal_mark) for name in names
        ]
    except CalamineError as fault:
        raise Unreadable(f"the workbook cannot be opened ({fault})", "Save it as XLSX or CSV") from None


def _check_extent(archive: zipfile.ZipFile) -> None:
    """Calamine allocates the whole rectangle that a sheet spans, and aborts the process when it cannot."""
    cells = 0
    for member in archive.infolist():
        with archive.open(member) as part:
            cells += _cells_spanned(part)
        if cells > limits.MAX_WORKBOOK_CELLS:
            cause = f"a workbook may span at most {limits.MAX_WORKBOOK_CELLS:,} cells"
            raise Unreadable(cause, "Download the report as CSV")


def _cells_spanned(part: IO[bytes]) -> int:
    width = height = row = column = 0
    rest = b""
    while chunk := part.read(limits.MIB):
        whole, _, rest = (rest + chunk).rpartition(b">")
        if len(rest) > limits.MIB and b"<" in rest[:1]:
            raise Unreadable("the workbook holds a tag too long to be a cell")
        rest = rest[rest.rfind(b"<") :]
        # Room for the shared strings is reserved from their stated number.
        if any(int(count) > limits.MAX_WORKBOOK_CELLS for count in STRING_COUNT.findall(whole)):
            return limits.MAX_WORKBOOK_CELLS + 1
        # A row or cell without an address follows the one before it.
        for tag, letters, number in ROW_OR_CELL.findall(whole):
            if tag == b"row":
                row, column = int(number or row + 1), 0
            else:
                column = _column_number(letters) if letters else column + 1
                width, height = max(width, column), max(height, int(number or row))
    return width * height


@lru_cache(maxsize=1024)
def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:8].upper())))
