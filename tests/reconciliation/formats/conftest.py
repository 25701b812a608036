import io
import zipfile
from pathlib import Path

import pytest
import xlsxwriter

from reconciliation.formats import Options, open_report

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def sample():
    """The text of a sample, with each pair of further arguments replaced."""

    def edited(name, *edits):
        text = (SAMPLES / name).read_text()
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return text

    return edited


@pytest.fixture
def read():
    """The rows and controls of a file's content."""

    def rows_and_controls(content, **options):
        content = content.encode() if isinstance(content, str) else content
        report = open_report(io.BytesIO(content), Options(**options))
        return list(report.rows()), report.controls

    return rows_and_controls


@pytest.fixture
def zipped():
    def archive(members):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as writer:
            for name, content in members.items():
                writer.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return file.getvalue()

    return archive


@pytest.fixture
def workbook():
    """An XLSX with a sheet of notes, then these rows starting at the given row and column."""

    def written(rows, top=0, left=0):
        file = io.BytesIO()
        with xlsxwriter.Workbook(file, {"in_memory": True, "default_date_format": "yyyy-mm-dd"}) as book:
            book.add_worksheet("Notes").write(0, 0, "Exported for the audit")
            sheet = book.add_worksheet("Data")
            for number, row in enumerate(rows):
                sheet.write_row(top + number, left, row)
        return file.getvalue()

    return written
