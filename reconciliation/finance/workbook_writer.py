"""The program that workbooks.py starts. It reads pickles from standard input, and saves a workbook as its argument.

It is a process of its own because the library aborts its process when the disk is full, which in the web server or
a worker would interrupt payments. It imports nothing of ours, so that it starts at once.
"""

import pickle
import sys
from functools import cache
from typing import IO

from fastxlsxio import XIOFormat, XIOWOptions, XIOWWorkbook, XIOWWorksheet


def write(given: IO[bytes], path: str) -> None:
    """First come the title, the columns and the rows of a sheet, then lists of rows, and last an empty list."""
    title, columns, sheet_rows = pickle.load(given)
    # These caches take a column to have one type and one format, but decimals differ by currency.
    options = XIOWOptions(
        constant_memory=True, cache_col_formats=False, cache_typehints_write_optimization=False
    )
    book = XIOWWorkbook(path, options)

    @cache
    def formats(patterns: tuple[str, ...]) -> list[XIOFormat | None]:
        return [book.add_format({"num_format": pattern}) if pattern else None for pattern in patterns]

    def next_sheet() -> XIOWWorksheet:
        number = len(book.sheetnames) + 1
        sheet = book.add_worksheet(title + (f" ({number})" if number > 1 else ""))
        for place, name in enumerate(columns):
            sheet.set_column_width(place, max(18, len(name) + 3))
        sheet.write_row(0, 0, columns, [book.add_format({"bold": True})] * len(columns))
        return sheet

    sheet, line = next_sheet(), 1
    while rows := pickle.load(given):
        for cells, patterns in rows:
            if line == sheet_rows:
                sheet, line = next_sheet(), 1
            sheet.write_row(line, 0, cells, formats(patterns))
            line += 1
    book.save()


if __name__ == "__main__":
    write(sys.stdin.buffer, sys.argv[1])
