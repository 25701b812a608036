"""Tables as numbered records of text, and CSV files as tables."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import islice

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.reading.source import Source

Record = tuple[int, list[str]]

DELIMITERS = ",;\t|"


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
        head, too_wide, chars = [], 0, 0
        try:
            for line, cells in islice(self.records(), limits.MAX_PREAMBLE_ROWS):
                if any(cells[limits.MAX_COLUMNS :]):
                    too_wide = line
                    break
                if any(cells := [cell.strip() for cell in cells[: limits.MAX_COLUMNS]]):
                    head.append((line, cells))
                if (chars := chars + sum(map(len, cells))) > limits.MAX_PREAMBLE_CHARS:
                    break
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
        line, chars, most = 1, 0, limits.MAX_LINE_CHARS

        def lines() -> Iterator[str]:
            """Quoted line breaks let one record span any number of lines, and the csv module holds it whole."""
            nonlocal chars
            for text in self.source.lines():
                if chars > most:
                    cause = f"the row spans many lines, and is longer than {most:,} characters"
                    raise Unreadable(cause, "Check its quotes", line=line)
                chars += len(text)
                yield text

        # Without `strict`, one stray quote silently swallows the rows after it.
        reader = csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield line, cells
                line, chars = reader.line_num + 1, 0
        except csv.Error as fault:
            raise Unreadable(f"a quote is misplaced or a field is too long ({fault})", line=line) from None

    def bookmark(self) -> AbstractContextManager[None]:
        return self.source.bookmark()

    def ends_midline(self) -> bool:
        return self.source.ends_midline()


def delimited_tables(source: Source) -> list[Table]:
    """The text split at each delimiter that it holds, the most regular reading first."""
    tables: list[Table] = [
        Delimited(source, delimiter) for delimiter in DELIMITERS if delimiter in source.head
    ]
    return sorted(tables, key=lambda t: -sum(len(c) - 1 for _, c in t.head if len(c) == t.usual_width))
