import contextlib
import csv
import io
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
import xlsxwriter
from django.core.management import CommandError, call_command

from reconciliation import formats
from reconciliation.formats import Format, Unreadable, limits, open_report

SAMPLES = Path(__file__).with_name("samples")
FORMATS = {
    "stripe_itemized.csv": "stripe-itemized",
    "stripe_dashboard.csv": "stripe-dashboard",
    "stripe_payout.csv": "stripe-payout",
    "stripe_api.jsonl": "stripe-api",
    "adyen_settlement.csv": "adyen-settlement",
    "adyen_accounting.csv": "adyen-accounting",
    "paypal_stl.csv": "paypal-stl",
    "paypal_activity.csv": "paypal-activity",
    "paypal_api.json": "paypal-api",
    "camt053.xml": "camt053",
    "mt940.sta": "mt940",
    "bai2.txt": "bai2",
    "statement.ofx": "ofx",
    "norma43.n43": "norma43",
    "bank.csv": "bank-csv",
}
SAVED = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines after": lambda text: text + "\n \n",
}
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\n\"',;.-/:<>[]{}0 9\xff"),
    b"null",
    b"1e999",
    b"9" * 40,
    b"\\ud800",
]
MUTATIONS = int(os.environ.get("CUADRE_TEST_MUTATIONS", 150))


def inspect(*arguments):
    return json.loads(call_command("inspect_report", *map(str, arguments), "--json", stdout=io.StringIO()))


def mutated(content, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(content) + 1)
        end = start + chance.choice([0, 1, 1, 4, 40, 400])
        patch = chance.choice(
            [b"", content[start:end] * 2, chance.choice(SPLINTERS), chance.choice(SPLINTERS)]
        )
        content = content[:start] + patch + content[end:]
    return content


@pytest.mark.parametrize("name", FORMATS)
def test_the_format_is_recognised_from_the_content(name):
    assert open_report(io.BytesIO((SAMPLES / name).read_bytes())).format == FORMATS[name]


@pytest.mark.parametrize("name", FORMATS)
def test_no_row_holds_a_persons_name_or_address(read, sample, name):
    rows, _ = read(sample(name))
    assert rows
    assert "Ruiz" not in repr(rows)
    assert "@" not in repr(rows)


@pytest.mark.parametrize("name", FORMATS)
def test_how_a_file_was_saved_changes_nothing(read, sample, zipped, name):
    text = sample(name)
    for way, save in (
        SAVED | {"zipped": lambda text: zipped({"report": text, "__MACOSX/._report": "x"})}
    ).items():
        assert read(save(text)) == read(text), way


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_table_may_be_resaved_with_its_columns_reordered(read, sample, delimiter):
    text, file = sample("adyen_settlement.csv"), io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(row[::-1] for row in csv.reader(text.splitlines()))
    assert read(file.getvalue()) == read(text)


def test_a_short_utf8_file_is_not_taken_for_windows_text(read, sample):
    assert read(sample("bank.csv", "-800.00", "\u2212800.00"))[0][1].net == -80000


def test_the_files_of_a_zip_are_one_report_and_a_fault_names_its_file(read, sample, zipped):
    part = sample("paypal_activity.csv")
    assert len(read(zipped({"1.csv": part, "2.csv": part}))[0]) == 6
    with pytest.raises(Unreadable, match=r"2\.csv, line 4: 'x' is not an amount"):
        read(zipped({"1.csv": part, "2.csv": part.replace("-964", "x")}))
    with pytest.raises(Unreadable, match="mixes mt940 and paypal-activity"):
        read(zipped({"1.csv": part, "2.sta": sample("mt940.sta")}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",net,", ",nett,", "line 1: the header has no column 'net'"),
        (",description,", ",net,", "line 2: 'net' names two columns, which hold"),
        ("Radar screening", "Radar, screening", "line 5: the row has 20 cells"),
        ("Order of", '"Order of', "line 2: a quote is misplaced"),
        ("2026-03-14 23:59:59", "2026-02-30", "line 3: '2026-02-30' is not a date"),
        ("txn_2", "t" * 900, "line 3: the row's references are longer"),
        ("Radar", "x" * limits.MAX_LINE_CHARS, "line 5: the line is longer"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_table_names_the_line_and_the_cause(read, sample, old, new, message):
    with pytest.raises(Unreadable, match=message):
        read(sample("stripe_itemized.csv", old, new))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"%PDF-1.7", "PDF"), (b"\xd0\xcf\x11\xe0", "old Excel"), (b"hello", "not a report")],
)
def test_other_files_are_refused_by_name(read, content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("MAX_ROWS", "bank.csv"),
        ("MAX_FILE_BYTES", "bank.csv"),
        ("MAX_COLUMNS", "bank.csv"),
        ("MAX_DOCUMENT_BYTES", "mt940.sta"),
    ],
)
def test_limits_are_enforced(read, sample, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(Unreadable, match="at most"):
        read(sample(name))


def test_a_zip_bomb_is_refused_unopened(read, zipped):
    with pytest.raises(Unreadable, match="times its size"):
        read(zipped({"report.csv": b"0" * 8 * limits.MIB}))


def test_a_workbook_with_one_far_cell_is_refused_before_it_is_laid_out(read, workbook):
    with pytest.raises(Unreadable, match="may span at most"):
        read(workbook([["Date", "Amount"]], top=1_000_000, left=16_000))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<Document", '<!DOCTYPE d [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><Document', "DTD"),
        ("<Document", '<!DOCTYPE d [<!ENTITY a SYSTEM "sibling.txt">]><Document', "DTD"),
        ("<Acct>", "<a>" * 100, "nests more than"),
        ("Rent", "x" * 2 * limits.MAX_LINE_CHARS, "longer than"),
    ],
    ids=lambda value: value[:12],
)
def test_xml_entities_and_runaway_elements_are_refused(read, sample, old, new, cause):
    with pytest.raises(Unreadable, match=cause):
        read(sample("camt053.xml", old, new))


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_gives_sound_rows_or_a_clear_error(read, zipped, name):
    chance, content = random.Random(name), (SAMPLES / name).read_bytes()
    for number in range(MUTATIONS):
        with contextlib.suppress(Unreadable):
            rows, _ = read(mutated(content if number % 10 else zipped({name: content}), chance))
            for row in rows:
                assert row.key
                assert row.net == row.gross - row.fee
                assert b"\0" not in "".join(field for field in row if isinstance(field, str)).encode()


def test_a_damaged_workbook_gives_rows_or_a_clear_error(read, sample, workbook, zipped):
    chance = random.Random(1)
    book = zipfile.ZipFile(io.BytesIO(workbook(csv.reader(sample("adyen_settlement.csv").splitlines()))))
    parts = {name: book.read(name) for name in book.namelist()}
    for _ in range(MUTATIONS):
        name = chance.choice(["xl/worksheets/sheet2.xml"] * len(parts) + sorted(parts))
        with contextlib.suppress(Unreadable):
            rows, _ = read(zipped(parts | {name: mutated(parts[name], chance)}))
            assert all(row.net == row.gross - row.fee for row in rows)


def test_inspect_report_needs_no_database_and_no_secrets():
    command = [Path(sys.executable).with_name("cuadre"), "inspect_report", SAMPLES / "adyen_settlement.csv"]
    lines = subprocess.run(command, env={}, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {"Format   adyen-settlement", "Credits  1247.50 EUR", "Checks   none failed"} <= set(lines)


def test_inspect_report_gives_totals_but_no_days_while_the_date_order_is_open(tmp_path):
    file = tmp_path / "export.csv"
    file.write_text("When,Sum\n01/02/2026,5.00\n")
    with pytest.raises(CommandError, match="--mapping"):
        inspect(file)
    options = ["--mapping", '{"date": "When", "amount": "Sum"}', "--currency", "eur"]
    figures = inspect(file, *options)
    assert (figures["credits"], figures["first_day"]) == ({"EUR": 500}, None)
    assert "--date-order" in figures["warnings"][0]
    assert inspect(file, *options, "--date-order", "mdy")["first_day"] == "2026-01-02"


@pytest.mark.skipif(not os.environ.get("CUADRE_TEST_SAMPLES"), reason="CUADRE_TEST_SAMPLES is not set")
def test_public_samples_give_their_expected_figures():
    folder = Path(os.environ["CUADRE_TEST_SAMPLES"])
    for name, expected in json.loads((folder / "expected.json").read_text())["files"].items():
        found = inspect(folder / name)
        for figure in {"format", "entries", "credits", "debits", "row_types"} & set(expected):
            assert found[figure] == expected[figure], name
        assert len(found["failed_checks"]) == len(expected["failed_checks"]), name
        for figure in ("currency", "entries", "opening", "closing") if "statements" in expected else ():
            stated, given = ([each[figure] for each in side["statements"]] for side in (expected, found))
            assert given == stated, name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["Café", "Rückzahlung 5 €", "“Rent”"])
def test_accents_and_signs_come_out_right(read, sample, encoding, text):
    assert read(sample("bank.csv", "Rent", text).encode(encoding))[0][1].text.startswith(text)


def test_a_settlement_report_whose_row_types_were_moved_is_refused_by_name(read, sample):
    file = io.StringIO()
    csv.writer(file).writerows(row[::-1] for row in csv.reader(sample("paypal_stl.csv").splitlines()))
    with pytest.raises(Unreadable, match="its first column is not the row type"):
        read(file.getvalue())


@pytest.mark.parametrize(
    ("name", "member", "value", "cause"),
    [
        (
            "stripe_api.jsonl",
            "created",
            "1772442900000",
            "is not a time in Unix seconds, which 'created' must be",
        ),
        ("stripe_api.jsonl", "exchange_rate", '"n/a"', "is not a number, which 'exchange_rate' must be"),
        ("paypal_api.json", "currency_code", "null", "'currency_code' is missing or empty"),
        ("paypal_api.json", "value", "5", "is not text, which 'value' must be"),
    ],
)
def test_a_json_member_of_another_type_is_named(read, sample, name, member, value, cause):
    with pytest.raises(Unreadable, match=cause):
        read(re.sub(rf'"{member}":[^,}}]+', f'"{member}": {value}', sample(name)))


@pytest.mark.parametrize("zone", ["CET.", "\uff23\uff25\uff34"])
def test_a_time_zone_may_be_typed_loosely(read, sample, zone):
    assert read(sample("adyen_settlement.csv", "CET", zone)) == read(sample("adyen_settlement.csv"))


def shared_text_workbook():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet, text = book.add_worksheet(), "x" * 32_000
        for row in range(400):
            sheet.write_row(row, 0, [text] * 100)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (shared_text_workbook, "characters of text"),
        (
            lambda: b"Date,Amount EUR\n2026-03-02,-1.00\n" + b'"ab\n",' * 15_000_000,
            "line 3: the row spans many",
        ),
        (lambda: b'{"object": "list", "data": [' + b"[]," * 10_500_000 + b"[]]}", "3,000,000 values"),
    ],
    ids=["workbook", "csv", "json"],
)
def test_a_file_that_would_swell_in_memory_is_refused_within_a_gigabyte(tmp_path, content, cause):
    (file := tmp_path / "file").write_bytes(content())
    command = [Path(sys.executable).with_name("cuadre"), "inspect_report", file]
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (1024**3, 1024**3))
    ended = subprocess.run(command, env={}, capture_output=True, text=True, preexec_fn=limit)
    assert (ended.returncode, cause in ended.stderr, "Traceback" in ended.stderr) == (1, True, False)


def parts_of(workbook):
    archive = zipfile.ZipFile(io.BytesIO(workbook))
    return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    "parts",
    [
        {"[Content_Types].xml": b"<Types/>", "xl/workbook.bin": b"\x83\x01\x00"},
        {"mimetype": b"application/vnd.oasis.opendocument.spreadsheet", "content.xml": b"<content/>"},
        {"[Content_Types].xml": b"<Types/>", "mimetype": b"application/vnd.oasis.opendocument.spreadsheet"},
    ],
    ids=["xlsb", "ods", "ods as xlsx"],
)
def test_a_workbook_whose_size_cannot_be_checked_is_refused_by_name(read, zipped, parts):
    with pytest.raises(Unreadable, match="XLSB or OpenDocument"):
        read(zipped(parts))


NOTED_ROWS = [["Date", "Amount EUR", "Memo"], *[["2026-03-02", -1, "x" * 100]] * 10]


def test_a_sheets_text_is_counted_whatever_its_part_is_called(read, workbook, zipped, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_SHARED_CHARS", 1000)
    renamed = {
        name.replace("sheet2.xml", "sheet2.XML"): content.replace(b"sheet2.xml", b"sheet2.XML")
        for name, content in parts_of(workbook(NOTED_ROWS)).items()
    }
    with pytest.raises(Unreadable, match="characters of text"):
        read(zipped(renamed))


@pytest.mark.parametrize(
    ("limit", "most", "cause"),
    [
        ("MAX_WORKBOOK_CELLS", 100, "may span at most"),
        ("MAX_WORKBOOK_SHARED_CHARS", 3000, "characters of text"),
    ],
)
def test_a_sheet_that_a_workbook_lists_many_times_counts_each_time(
    read, workbook, zipped, monkeypatch, limit, most, cause
):
    monkeypatch.setattr(limits, limit, most)
    parts = parts_of(workbook(NOTED_ROWS))
    assert len(read(zipped(parts))[0]) == 10
    copies = b"".join(b'<sheet name="Copy %d" sheetId="%d" r:id="rId2"/>' % (n, n) for n in range(3, 9))
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b"</sheets>", copies + b"</sheets>")
    with pytest.raises(Unreadable, match=cause):
        read(zipped(parts))


def test_a_workbook_with_one_long_note_among_many_cells_is_read(read, workbook, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_SHARED_CHARS", 2000)
    rows = [["Date", "Amount EUR", "Memo"], ["2026-03-02", -1, "x" * 900], *[["2026-03-03", -2, "Fee"]] * 20]
    assert len(read(workbook(rows))[0]) == 21


@pytest.mark.parametrize("name", ["stripe_itemized.csv", "adyen_settlement.csv", "camt053.xml", "bank.csv"])
def test_a_date_in_the_future_is_refused_with_its_line(read, sample, name):
    with pytest.raises(Unreadable, match=r"line \d+: '2062-03-\d\d' is a date in the future"):
        read(sample(name, "2026-03-1", "2062-03-1"))


@pytest.mark.parametrize(
    "content",
    [
        "When,Sum\n2026-03-02,-5.00\n",
        "Date,Amount\n2026-03-02,-5.00\n",
        "Date,Amount EUR\n01/02/2026,-5.00\n",
        "Date,Amount EUR\n13/02/2026,-5.00\n02/13/2026,-5.00\n",
        "Date,Amount EUR\n2026-03-02,-5.000\n",
    ],
)
def test_a_refusal_names_no_command_line_flag(read, content):
    with pytest.raises(Unreadable) as raised:
        read(content)
    assert "--" not in str(raised.value)


def test_only_the_listed_statements_come_from_a_bank():
    assert Format("mollie-settlement").source == "mollie"
    assert {Format(name).source for name in ("camt053", "mt940", "bai2", "ofx", "bank-csv")} == {"bank"}


MOLLIE = """
from reconciliation.formats.providers.base import ReportReader, Traits
from reconciliation.formats.rows import Format

reader = ReportReader(
    traits=Traits(names_attempts=True, has_batches=True, implies_payouts=False),
    own_columns="mollieid",
    tables={Format("mollie-settlement"): lambda header, options, controls: iter([])},
    recognise=lambda header: Format("mollie-settlement") if header.has("settlementid") else None,
)
"""
READ_WITH_MOLLIE = """
import io, sys
import payments.providers
payments.providers.__path__.append(sys.argv[1] + "/adapters")
from reconciliation.formats import Unreadable, open_report
from reconciliation.formats.providers.traits import SETTLING, TRAITS

rows = b",Date,Amount,Currency\\nx1,2026-03-14,-12.50,EUR\\n"
format = open_report(io.BytesIO(b"Settlement ID" + rows)).format
print(format.source, format in SETTLING, TRAITS[format.source].has_batches)
try:
    open_report(io.BytesIO(b"Mollie ID" + rows))
except Unreadable as refusal:
    print(refusal.cause)
"""


def test_a_new_providers_reader_is_found_by_its_name_alone(tmp_path):
    shutil.copytree(Path(formats.__file__).parents[1], tmp_path / "reconciliation")
    (tmp_path / "reconciliation/formats/providers/mollie.py").write_text(MOLLIE)
    (tmp_path / "adapters/mollie").mkdir(parents=True)
    (tmp_path / "adapters/mollie/__init__.py").write_text("class adapter: label = 'Mollie'")
    done = subprocess.run(
        [sys.executable, "-c", READ_WITH_MOLLIE, tmp_path], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [
        "mollie True True",
        "this looks like a report from Mollie, and is not one that Cuadre reads",
    ], done.stderr
