"""The first half of an import, which changes nothing: read the file, stage its rows, and check it."""

import io
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from typing import IO, NamedTuple
from zoneinfo import ZoneInfo

import orjson
from django.db import connection
from psycopg.copy import Copy, FileWriter

from core import db
from core.db.second_connection import meanwhile
from core.locks import merchant_lock
from payments.providers import get_adapter
from reconciliation import bank_accounts, left_out
from reconciliation.formats import BANK_CSV, Format, Options, Row, Unreadable, open_report
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.importing import files, saved_options
from reconciliation.matching import bulk
from reconciliation.models import Import, StagedRow

Status = Import.Status

# Each takes well under a second, or a few seconds for what only reads.
ROWS_PER_STEP = 20_000
SKIPPED_PER_STEP = 200_000
NUMBERED_PER_STEP = 1_000_000
# A reader holds a few megabytes, or a whole workbook.
MAX_READERS = 8

# The last field says why a row is not stored.
_STORED = Row._fields[:-1]
_COLUMNS = ["file_id", *("named_account" if name == "account" else name for name in _STORED)]
_TYPES = {"line": "int4", "day": "date", "value_day": "date", "time": "timestamptz"}
_TYPES |= dict.fromkeys(("gross", "fee", "net", "payment_amount"), "int8")
_COPY = f"COPY reconciliation_stagedrow ({', '.join(_COLUMNS)}) FROM STDIN (FORMAT BINARY)"


class Slice(NamedTuple):
    """The next rows of a file, ready to be staged."""

    rows: int
    # In the binary format of COPY, without the rows that contradict themselves.
    data: bytes
    contradictory: list[Row]
    bytes_read: int


class Reader:
    """Reads a stored file a slice at a time. It reads each slice while the one before is being staged."""

    def __init__(self, file: Import, options: Options) -> None:
        self._import_id, self._content = file.id, files.open_stored(file)
        self.report = open_report(self._content, options)
        self._rows: Iterator[Row] = self.report.rows(ZoneInfo(file.account.merchant.time_zone))
        self._started: Callable[[], Slice] | None = None
        # How many rows were taken or skipped.
        self.position = 0

    def take(self) -> Slice:
        """Only the last slice has fewer than ROWS_PER_STEP rows. Raises Unreadable."""
        taken = (self._started or self._read)()
        self._started = meanwhile(self._read) if taken.rows == ROWS_PER_STEP else None
        self.position += taken.rows
        return taken

    def skip(self, most: int) -> None:
        """A slice that has been started is skipped whole."""
        started, self._started = self._started, None
        self.position += started().rows if started else sum(1 for _ in islice(self._rows, most))

    def _read(self) -> Slice:
        data, contradictory, count = io.BytesIO(), [], 0
        with (
            connection.cursor() as cursor,
            Copy(cursor.cursor, binary=True, writer=FileWriter(data)) as stream,
        ):
            stream.set_types([_TYPES.get(name, "text") for name in _COLUMNS])
            for row in islice(self._rows, ROWS_PER_STEP):
                count += 1
                if row.contradiction:
                    contradictory.append(row)
                else:
                    stream.write_row((self._import_id, *row[:-1]))
        return Slice(count, data.getvalue(), contradictory, self._content.tell())


# A stream cannot start in the middle, so each process keeps its place between steps. One that has none, or
# is behind, reads up to the staged rows again: the same bytes and options always give the same rows.
_readers: dict[tuple[str, bytes], Reader] = {}


def read(file: Import) -> None:
    """One step. Raises Unreadable."""
    if not file.format:
        _recognise(file)
        return
    key = file.id, orjson.dumps(file.options)
    reader = _readers.pop(key, None)
    if reader is None or reader.position > file.rows_read:
        reader = Reader(file, Options.from_json(file.options))
    if behind := file.rows_read - reader.position:
        reader.skip(min(behind, SKIPPED_PER_STEP))
    elif _stage(file, reader):
        return
    _readers[key] = reader
    for oldest in list(_readers)[:-MAX_READERS]:
        _readers.pop(oldest, None)


def _recognise(file: Import) -> None:
    content = files.open_stored(file)
    found = _format_of(content, Options.from_json(file.options))
    _refuse_wrong_source(file, found)
    options, bank_account = saved_options.recall(file, content, found)
    format = open_report(content, options).format
    is_said = file.declared or file.bank_account or options.mapping
    if format == BANK_CSV and file.origin == Import.Origin.COMMAND and not is_said:
        # A sheet of orders or a forecast has dates and amounts too.
        fix = "If it is one, import it as a bank statement"
        raise Unreadable("nothing shows that this table is a bank statement", fix, option="declared")
    Import.objects.filter(id=file.id, status=Status.READING, format="", options=file.options).update(
        format=format, options=options.to_json(), bank_account=bank_account
    )


def _format_of(content: IO[bytes], options: Options) -> Format:
    try:
        return open_report(content, options).format
    except Unreadable as fault:
        if fault.option != "mapping":
            raise
        return BANK_CSV


def _refuse_wrong_source(file: Import, format: Format) -> None:
    ours = get_adapter(file.account.provider).label
    if format.source == "bank":
        if file.declared == Import.Declared.REPORT:
            fix = f"Download the report from {ours} again or, if this is a bank's statement, import it as one"
            raise Unreadable(f"this is not a report from {ours}", fix)
        return
    theirs = get_adapter(format.source).label
    if file.declared == Import.Declared.STATEMENT:
        raise Unreadable(f"this is a report from {theirs}, and no bank statement", "Import it as a report")
    if format.source != file.account.provider:
        cause = f"this report is from {theirs}, and the account is at {ours}"
        raise Unreadable(cause, "Choose its own account")


def _stage(file: Import, reader: Reader) -> bool:
    """Says whether the file has ended."""
    staged, taken, controls = reader.position, reader.take(), reader.report.controls
    if not controls.names_payments:
        fix = "Export it again with payment_intent_id and source_id"
        raise Unreadable("no column says which payment a row belongs to", fix)
    ended = taken.rows < ROWS_PER_STEP
    changes: dict[str, object] = {"rows_read": reader.position, "bytes_read": taken.bytes_read}
    changes["left_out"] = left_out.noted(file, taken.contradictory)
    if ended:
        changes |= {
            "status": Status.NUMBERING,
            "failed_checks": controls.failed_checks,
            "warnings": controls.warnings,
            "batches": sorted(controls.batches),
            "statements": orjson.loads(orjson.dumps([asdict(each) for each in controls.statements])),
        }
        if file.origin != Import.Origin.FETCH:
            # A fetched file covers its window, whatever older rows a payout brings along.
            changes |= {"first_day": controls.first_day, "last_day": controls.last_day}
    with merchant_lock(file.merchant_id):
        unchanged = Import.objects.filter(
            id=file.id, status=Status.READING, error="", rows_read=staged, options=file.options
        )
        # Otherwise another process has staged these rows.
        if unchanged.update(**changes):
            copy(taken)
    return ended


def copy(taken: Slice) -> None:
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(_COPY) as stream:
        stream.write(taken.data)


_NUMBER = """
UPDATE reconciliation_stagedrow staged SET occurrence = numbered.occurrence FROM (
    SELECT id, row_number() OVER (PARTITION BY key, named_account ORDER BY id) AS occurrence
    FROM reconciliation_stagedrow WHERE file_id = %s AND (hashtext(key) & 2147483647) %% %s = %s
) numbered WHERE numbered.occurrence > 1 AND staged.id = numbered.id
"""


def slices_to_number(file: Import) -> int:
    traits = TRAITS.get(Format(file.format).source)
    return 0 if traits and traits.has_row_ids else -(-file.rows_read // NUMBERED_PER_STEP)


def number_slice(file: Import, number: int) -> None:
    """Number one slice of the keys, so that two real identical lines both stay."""
    with db.scanning(), connection.cursor() as cursor:
        cursor.execute(_NUMBER, [file.id, slices_to_number(file), number])


def check(file: Import) -> bool:
    """One step. Says whether the file has passed, after which nothing can refuse it. Raises Unreadable."""
    if file.slices_numbered < slices_to_number(file):
        number_slice(file, file.slices_numbered)
        file.slices_numbered += 1
        return False
    if file.is_statement:
        bank_accounts.name_account(file)
    elif not file.insisted and (doubt := bulk.why_foreign(file)):
        fix = "Choose the right account, or insist if this is the one"
        raise Unreadable(f"this looks like another account's report: {doubt}", fix, option="insisted")
    return True


def discard(file: Import) -> bool:
    """Remove some of what a file had staged. Says whether nothing is left."""
    some = StagedRow.objects.filter(file=file).order_by("id").values("id")[:SKIPPED_PER_STEP]
    return StagedRow.objects.filter(id__in=some).delete()[0] < SKIPPED_PER_STEP


def discard_all(file: Import) -> None:
    StagedRow.objects.filter(file=file).delete()
