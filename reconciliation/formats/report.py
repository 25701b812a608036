"""The way in: recognise a file by its content and stream its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from itertools import islice
from typing import IO

from reconciliation.formats import limits
from reconciliation.formats.banks import mapping
from reconciliation.formats.banks.mapping import Proposal
from reconciliation.formats.controls import Controls
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Options
from reconciliation.formats.reading.archives import sources, unzipping
from reconciliation.formats.recognition import Part, recognise, tables
from reconciliation.formats.rows import Row


class Report:
    def __init__(self, parts: list[Part], options: Options) -> None:
        self.format = parts[0].format
        self.controls = Controls()
        self._parts = parts
        self._options = options

    def rows(self, zone: tzinfo | None = None) -> Iterator[Row]:
        """Read the file from its start. `controls` is complete when the stream ends.

        Given a zone, a row with a time covers its day there, and not the day as written.
        """
        controls = self.controls = Controls()
        since = until = datetime.now(UTC)
        covered, today = None, since.date()
        last_day, last_value_day = today + limits.MAX_DAYS_AHEAD, today + limits.MAX_VALUE_DAYS_AHEAD
        for part in self._parts:
            with _inside(part.name):
                for row in part.read(self._options, controls):
                    controls.rows += 1
                    if controls.rows > limits.MAX_ROWS:
                        cause = f"a file may hold at most {limits.MAX_ROWS:,} rows"
                        raise Unreadable(cause, "Export a shorter period", line=row.line)
                    if len(row.key + row.type + "".join(row[12:20])) > limits.MAX_REFERENCE_CHARS:
                        cause = (
                            f"the row's references are longer than {limits.MAX_REFERENCE_CHARS:,} characters"
                        )
                        raise Unreadable(cause, line=row.line)
                    # Changing a time's zone is slow, and most rows are of the same day as the one before.
                    if not (row.time and since <= row.time < until):
                        day = row.time.astimezone(zone).date() if zone and row.time else row.day
                        if day != covered:
                            if day > last_day:
                                raise _in_the_future(day, row.line)
                            controls.cover(covered := day)
                            if zone:
                                since, until = (
                                    start_of_day(day, zone),
                                    start_of_day(day + timedelta(days=1), zone),
                                )
                    if row.value_day and row.value_day > last_value_day:
                        raise _in_the_future(row.value_day, row.line)
                    if row.contradiction:
                        controls.fail(left_out_check(row))
                    yield row


def start_of_day(day: date, zone: tzinfo) -> datetime:
    """As UTC."""
    return datetime.combine(day, datetime.min.time(), zone).astimezone(UTC)


def left_out_check(row: Row) -> str:
    """The failed check of a row that contradicts itself."""
    return f"line {row.line}: {row.contradiction}, so the row is left out"


def _in_the_future(day: date, line: int) -> Unreadable:
    fix = "Correct the date, or download the file again"
    return Unreadable("is a date in the future", fix, value=str(day), line=line)


@contextmanager
def _inside(member: str) -> Iterator[None]:
    try:
        with unzipping():
            yield
    except Unreadable as fault:
        fault.member = fault.member or member
        raise


def open_report(file: IO[bytes], options: Options | None = None) -> Report:
    """Recognise a seekable binary file, which must stay open while its rows are read."""
    options = options or Options()
    parts: list[Part] = []
    with unzipping():
        for source in sources(file, options.encoding):
            with _inside(source.member):
                parts += [
                    replace(part, name=source.member or part.name) for part in recognise(source, options)
                ]
    if not parts:
        raise Unreadable("the ZIP is empty")
    if len(formats := sorted({part.format for part in parts})) > 1:
        raise Unreadable(f"the file mixes {' and '.join(formats)}", "Import each report by itself")
    return Report(parts, options)


def propose_mapping(file: IO[bytes], options: Options | None = None) -> Proposal:
    """The columns of a bank's CSV or XLSX, with the mapping in `options` if it fits, or else a likely one."""
    options = options or Options()
    with unzipping():
        sheets = [
            sheet for source in sources(file, options.encoding)[:1] for sheet in tables(source, options)
        ]
        readings = [table for sheet in sheets for table in sheet]
        if found := mapping.locate(readings, options.mapping) or mapping.locate(readings, None):
            return mapping.proposal_for(*found)
        header = mapping.likeliest_header(readings)
    if not header:
        raise Unreadable("this is not a table with dated rows")
    return mapping.proposal_for(header, mapping.propose(header))


def preview(file: IO[bytes], options: Options | None = None, count: int = 10) -> list[Row]:
    """The first rows, as an import with these options would read them."""
    return list(islice(open_report(file, options).rows(), count))
