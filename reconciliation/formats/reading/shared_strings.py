"""Bounding the text of a workbook before it is opened.

A workbook stores each text once, and cells refer to it by number. Calamine gives every cell a copy, so a tiny
file can ask for gigabytes, and the process is aborted when they are not there.
"""

import zipfile
from array import array
from xml.parsers import expat

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable


def check_shared_strings(archive: zipfile.ZipFile, cells_by_part: dict[str, int]) -> None:
    strings = _Strings()
    for name in archive.namelist():
        if name.lower().endswith("sharedstrings.xml"):
            strings.parse(archive, name)
    # Most workbooks would pass even if every cell held their longest text, and so need no second reading.
    if max(strings.lengths, default=0) * sum(cells_by_part.values()) > limits.MAX_WORKBOOK_SHARED_CHARS:
        copies = _Copies(strings.lengths)
        for name, cells in cells_by_part.items():
            if cells and name.endswith(".xml"):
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
        if self.chars > limits.MAX_WORKBOOK_SHARED_CHARS:
            cause = (
                f"a workbook's cells may hold at most {limits.MAX_WORKBOOK_SHARED_CHARS:,} characters of text"
            )
            raise Unreadable(cause, "Download the report as CSV")
