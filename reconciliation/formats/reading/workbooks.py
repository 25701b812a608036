"""The sheets of an XLSX workbook as tables."""

import re
import zipfile
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import IO, TYPE_CHECKING
from xml.parsers import expat

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.reading.archives import open_archive
from reconciliation.formats.reading.source import Source
from reconciliation.formats.reading.tables import Record, Table

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

ROW_OR_CELL = re.compile(rb"""<(?:\w+:)?(row|c)\b(?:[^<>]*?\sr\s*=\s*["']([A-Za-z]*)0*(\d{1,12}))?""")
STRING_COUNT = re.compile(rb"""uniqueCount\s*=\s*["']0*(\d{1,12})""")


def _check_size(*, cells: int = 0, chars: int = 0) -> None:
    if cells > limits.MAX_WORKBOOK_CELLS:
        cause = f"a workbook may span at most {limits.MAX_WORKBOOK_CELLS:,} cells"
    elif chars > limits.MAX_WORKBOOK_SHARED_CHARS:
        cause = f"a workbook's cells may hold at most {limits.MAX_WORKBOOK_SHARED_CHARS:,} characters of text"
    else:
        return
    raise Unreadable(cause, "Download the report as CSV")


def check_shared_strings(archive: zipfile.ZipFile, cells_by_part: dict[str, int]) -> None:
    """A workbook stores each text once, but Calamine gives every cell a copy. A tiny file could ask for
    gigabytes, which would abort the process, so the total is checked before the workbook is opened.
    """
    strings = _Strings()
    for name in archive.namelist():
        if name.lower().endswith("sharedstrings.xml"):
            strings.parse(archive, name)
    # Most workbooks would pass even if every cell held their longest text, and so need no second reading.
    if max(strings.lengths, default=0) * sum(cells_by_part.values()) > limits.MAX_WORKBOOK_SHARED_CHARS:
        copies = _Copies(strings.lengths)
        for name, cells in cells_by_part.items():
            if cells:
                copies.parse(archive, name)


class _Parser:
    def start(self, tag: str, attributes: dict[str, str]) -> None:
        raise NotImplementedError

    def text(self, text: str) -> None:
        raise NotImplementedError

    def parse(self, archive: zipfile.ZipFile, name: str) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = self.start, self.text
        parser.StartDoctypeDeclHandler = _refuse_doctype
        try:
            with archive.open(name) as part:
                parser.ParseFile(part)
        except (expat.ExpatError, LookupError, ValueError) as fault:
            raise Unreadable(f"the workbook cannot be opened ({fault})", "Save it as XLSX or CSV") from None


def _refuse_doctype(*_: object) -> None:
    raise ValueError("it declares a DTD")


class _Strings(_Parser):
    """The length of each shared text, by its number."""

    def __init__(self) -> None:
        self.lengths = array("L")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "si":
            self.lengths.append(0)

    def text(self, text: str) -> None:
        if self.lengths:
            self.lengths[-1] += len(text)


class _Copies(_Parser):
    """Adds up the shared texts of the cells, and stops at the limit."""

    def __init__(self, lengths: "array[int]") -> None:
        self.lengths, self.longest = lengths, max(lengths)
        self.chars = 0
        self.in_shared_cell = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "c":
            self.in_shared_cell = attributes.get("t") == "s"

    def text(self, text: str) -> None:
        if not self.in_shared_cell or text.isspace():
            return
        is_known = text.isdecimal() and int(text) < len(self.lengths)
        self.chars += self.lengths[int(text)] if is_known else self.longest
        _check_size(chars=self.chars)


class Sheet(Table):
    def __init__(self, sheet: "CalamineSheet", decimal_mark: str) -> None:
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


def workbook_tables(source: Source, decimal_mark: str) -> list[Table]:
    # Only a process that reads a workbook needs its 4 MB.
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    _check_extent(open_archive(source.file, limits.MAX_WORKBOOK_BYTES))
    source.file.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(source.file)
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        return [Sheet(sheet, decimal_mark) for sheet in _load(workbook, names)]
    except CalamineError as fault:
        raise Unreadable(f"the workbook cannot be opened ({fault})", "Save it as XLSX or CSV") from None


def _load(workbook: "CalamineWorkbook", names: Sequence[str]) -> Iterator["CalamineSheet"]:
    """A workbook can list one part as many sheets, and each is loaded anew. So they are added up as they come."""
    cells = chars = 0
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start and name != names[-1]:
            cells += sheet.height * sheet.width
            chars += sum(len(cell) for row in sheet.iter_rows() for cell in row if isinstance(cell, str))
            _check_size(cells=cells, chars=chars)
        yield sheet


def _check_extent(archive: zipfile.ZipFile) -> None:
    """Calamine allocates the whole rectangle that a sheet spans, and aborts the process when it cannot."""
    cells: Counter[str] = Counter()
    for member in archive.infolist():
        with archive.open(member) as part:
            cells[member.filename] += _cells_spanned(part)
        _check_size(cells=cells.total())
    check_shared_strings(archive, cells)


def _cells_spanned(part: IO[bytes]) -> int:
    """Zero for a part that is no sheet. Its name does not tell, since a sheet may have any."""
    width = height = row = column = 0
    rest, is_sheet = b"", False
    while chunk := part.read(limits.MIB):
        whole, _, rest = (rest + chunk).rpartition(b">")
        if len(rest) > limits.MIB and b"<" in rest[:1]:
            raise Unreadable("the workbook holds a tag too long to be a cell")
        rest = rest[rest.rfind(b"<") :]
        # Room for the shared strings is reserved from their stated number.
        if any(int(count) > limits.MAX_WORKBOOK_CELLS for count in STRING_COUNT.findall(whole)):
            return limits.MAX_WORKBOOK_CELLS + 1
        is_sheet = is_sheet or b"sheetData" in whole
        # A row or cell without an address follows the one before it.
        for tag, letters, number in ROW_OR_CELL.findall(whole):
            if tag == b"row":
                row, column = int(number or row + 1), 0
            else:
                column = _column_number(letters) if letters else column + 1
                width, height = max(width, column), max(height, int(number or row))
    return width * height if is_sheet else 0


@lru_cache(maxsize=1024)
def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:8].upper())))
