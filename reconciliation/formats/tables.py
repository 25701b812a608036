"""CSV files and workbook sheets as numbered records of text."""

import csv
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.source import Source, open_archive

Record = tuple[int, list[str]]

DELIMITERS = ",;\t|"
CELL_ADDRESS = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]+)(\d+)["']""")
STRING_COUNT = re.compile(rb"""uniqueCount\s*=\s*["'](\d+)""")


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
        head = []
        try:
            for line, cells in islice(self.records(), 2 * limits.MAX_PREAMBLE_ROWS):
                if any(cells := [cell.strip() for cell in cells]):
                    head.append((line, cells))
        except Unreadable:
            pass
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
            for line, cells in enumerate(self.sheet.iter_rows(preserve_errors=True), 1):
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
        width = height = strings = 0
        with archive.open(member) as part:
            tail = b""
            while chunk := part.read(limits.MIB):
                chunk = tail + chunk
                tail = chunk[-64:]
                if addresses := CELL_ADDRESS.findall(chunk):
                    columns, rows = zip(*addresses, strict=True)
                    width = max(width, *map(_column_number, set(columns)))
                    height = max(height, *(int(row[:12]) for row in set(rows)))
                strings = max([strings, *(int(count[:12]) for count in STRING_COUNT.findall(chunk))])
        cells += width * height
        if max(cells, strings) > limits.MAX_WORKBOOK_CELLS:
            cause = f"a workbook may span at most {limits.MAX_WORKBOOK_CELLS:,} cells"
            raise Unreadable(cause, "Download the report as CSV")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:8].upper())))
