"""Writes rows as an XLSX workbook, in bounded memory. The same rows always give the same bytes."""

import os
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from reconciliation.importing.files import CHUNK_BYTES, COMPRESSION

ROWS_PER_PIECE = 200
# Excel's limits: the rows of a sheet, the digits of a number, and the UTF-16 units of a text.
SHEET_ROWS = 1_048_576
NUMBER_DIGITS = 15
TEXT_UNITS = 32_767
_SHORT_TEXT = TEXT_UNITS // 2
# Excel stores a time as the days since this one. It counts those before March 1900 wrongly, or not at all.
_DAY_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001
_DAY = timedelta(days=1)
_FIRST_DAY = 61

_WRITER = Path(__file__).with_name("workbook_writer.py")
# What Python may need to start. The writer is given none of the service's secrets.
_INHERITED = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")
_FROZEN = b'<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
# The library has no setting for these two, so they are put into the start of each part that it wrote.
_EDITS = {
    # The time at which a workbook was made would make each download different.
    rb'(?<=W3CDTF">)[^<]+': b"2000-01-01T00:00:00Z",
    # The heading stays in view.
    rb"(<sheetView [^>]*)/>": rb"\1>%b</sheetView>" % _FROZEN,
}


def writing(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]], out: IO[bytes]
) -> Iterator[Sequence[Any]]:
    """Pass each row on as it is written. `out` has the workbook once the last row has been taken."""
    with TemporaryDirectory() as folder:
        draft, rows = Path(folder, "draft.xlsx"), iter(rows)
        with _writer(draft) as send:
            send((title, list(columns), SHEET_ROWS))
            while piece := list(islice(rows, ROWS_PER_PIECE)):
                send(list(map(_stored_row, piece)))
                yield from piece
            send([])
        _copy_with_edits(draft, out)


@contextmanager
def _writer(draft: Path) -> Iterator[Callable[[object], None]]:
    """Gives a function that sends to the writer's process. If its input ends early, it saves nothing and exits."""
    process = subprocess.Popen(
        [sys.executable, "-P", _WRITER, draft],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ}
        | {"TMPDIR": str(draft.parent)},
    )
    assert process.stdin
    try:
        with suppress(BrokenPipeError):
            yield partial(pickle.dump, file=process.stdin)
    finally:
        _, complaint = process.communicate()
    if process.returncode:
        raise OSError(f"the workbook's writer failed: {complaint.decode(errors='replace').strip()}")


def _stored_row(row: Sequence[Any]) -> tuple[list[Any], tuple[str, ...]]:
    """Plain texts and numbers, and the number format of each."""
    cells, patterns = list(row), [""] * len(row)
    for place, cell in enumerate(row):
        # Most cells are short texts, which need nothing.
        if type(cell) is str and len(cell) <= _SHORT_TEXT:
            continue
        if isinstance(cell, datetime):
            cells[place], patterns[place] = _stored_time(datetime.combine(cell, cell.time()))
        elif isinstance(cell, date):
            cells[place], patterns[place] = _stored_time(cell)
        elif isinstance(cell, Decimal):
            cells[place], patterns[place] = _stored_amount(cell)
        elif isinstance(cell, str):
            # This also makes a plain `str` of a subclass, such as a choice.
            cells[place] = cell.encode("utf-16-le")[: 2 * TEXT_UNITS].decode("utf-16-le", "ignore")
    return cells, tuple(patterns)


@lru_cache(maxsize=1024)
def _stored_time(cell: date) -> tuple[float | str, str]:
    """A date, or a time without its zone. Neighboring rows mostly have the same ones."""
    if isinstance(cell, datetime):
        days, pattern = (cell - _DAY_ZERO) / _DAY, "yyyy-mm-dd hh:mm:ss"
    else:
        days, pattern = (cell - _DAY_ZERO.date()).days, "yyyy-mm-dd"
    return (days, pattern) if days >= _FIRST_DAY else (str(cell), "")


def _stored_amount(cell: Decimal) -> tuple[float | str, str]:
    text = f"{cell:f}"
    whole, point, decimals = text.partition(".")
    if len((whole + decimals).lstrip("-0")) > NUMBER_DIGITS:
        # Excel would round it.
        return text, ""
    return float(text), f"#,##0{point}{'0' * len(decimals)}"


def _copy_with_edits(draft: Path, out: IO[bytes]) -> None:
    with (
        zipfile.ZipFile(draft) as source,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=COMPRESSION) as target,
    ):
        for part in source.infolist():
            is_huge = part.file_size + CHUNK_BYTES > zipfile.ZIP64_LIMIT
            with source.open(part) as old, target.open(part.filename, "w", force_zip64=is_huge) as new:
                start, tag, cells = old.read(CHUNK_BYTES).partition(b"<sheetData>")
                for pattern, replacement in _EDITS.items():
                    start = re.sub(pattern, replacement, start)
                new.write(start + tag + cells)
                shutil.copyfileobj(old, new, CHUNK_BYTES)
