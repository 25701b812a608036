import csv
import io
import resource
import zipfile
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from django.core.management import CommandError, call_command

from ledger import seal
from ledger.drafts import Account
from ledger.models import Journal
from ledger.posting import post
from reconciliation import posting
from reconciliation.finance import closing, codes, outstanding, spreadsheets, tables, workbooks
from reconciliation.finance.months import Month
from reconciliation.finance.spreadsheets import Table
from reconciliation.finance.verification import verify
from tests.fixtures import books
from tests.fixtures.factories import MerchantFactory
from tests.fixtures.finance import download, move_to, sell, sheets, table, unpacked


def as_xlsx(*rows):
    out = io.BytesIO()
    spreadsheets.write_xlsx(Table("Sheet", ["only"], [[cell] for cell in rows]), out)
    return out.getvalue()


def test_journals_and_the_trial_balance_agree_and_carry_the_merchants_codes(settled):
    codes.save_codes(settled.merchant.id, {(settled.account.id, "bank"): "0572"}, actor="test")
    sums = Counter()
    for row in table(settled.march, "journals"):
        sums[row["code"], row["account"]] += Decimal(row["debit"] or 0) - Decimal(row["credit"] or 0)

    balances = {
        (row["code"], row["account"]): Decimal(row["closing"])
        for row in table(settled.march, "trial_balance")
    }
    assert balances == dict(sums)
    assert (balances["0572", "bank"], sum(balances.values())) == (Decimal("300.00"), 0)
    april = {row["account"]: row["opening"] for row in table(settled.march.next, "trial_balance")}
    assert april["merchant_payable"] == "-338.00"


def test_journals_keep_their_order_text_and_amounts_across_seals_in_both_formats(shop, monkeypatch):
    monkeypatch.setattr(seal, "SEALS_PER_READ", 2)
    codes.save_codes(shop.merchant.id, {(shop.account.id, "bank"): "=5,7"}, actor="test")
    memo, day = '+1;-2, "said"\r\nAna', date(2026, 3, 9)
    for number, (amount, currency) in enumerate([(5, "EUR"), (7, "KWD"), (900, "JPY")]):
        lines = posting.move(amount, currency, Account.TRANSFERS, Account.BANK)
        post([posting.draft(shop.account, f"@{number}", "transfer", lines, day, "-ana", memo=memo)])
        seal.catch_up()

    rows = table(shop.march, "journals")
    assert [(row["debit"], row["credit"], row["code"]) for row in rows] == [
        ("0.05", "", ""), ("", "0.05", "'=5,7"),
        ("0.007", "", ""), ("", "0.007", "'=5,7"),
        ("900", "", ""), ("", "900", "'=5,7"),
    ]  # fmt: skip
    last = rows[-1]
    assert (last["source_key"], last["actor"], last["memo"]) == ("'@2", "'-ana", "'+1;'-2, \"said\"\r\nAna")
    posted_at = Journal.objects.get(source_key="@2").posted_at.astimezone(shop.march.zone)
    assert last["posted_at"] == posted_at.isoformat(" ", "seconds")

    heading, *cells = sheets(download(shop.march, "journals", "xlsx"))["Journals"]
    exact = dict(zip(heading, cells[3], strict=True))
    wanted = {"effective_date": day, "code": "=5,7", "credit": 0.007, "source_key": "@1", "memo": memo}
    assert (len(cells), {name: exact[name] for name in wanted}) == (6, wanted)

    bundle = download(shop.march, "bundle", "zip")
    assert verify(io.BytesIO(bundle)).journals == 3
    assert unpacked(bundle)["journals.csv"] == download(shop.march, "journals")


def test_a_very_long_memo_does_not_stop_a_month_from_being_frozen_or_verified(shop, tmp_path, request):
    request.addfinalizer(partial(csv.field_size_limit, csv.field_size_limit()))
    memo, lines = "m" * 140_000, posting.move(5, "EUR", Account.TRANSFERS, Account.BANK)
    post([posting.draft(shop.account, "long", "transfer", lines, date(2026, 3, 9), "ana", memo=memo)])
    move_to(shop, 2026, 4, 3, 9)
    closing.close(shop.march, actor="ana", confirmed=outstanding.warnings(shop.march))

    assert memo in download(shop.march, "journals").decode()
    assert memo[: workbooks.TEXT_UNITS] in sheets(download(shop.march, "journals", "xlsx"))["Journals"][1]
    (tmp_path / "march.zip").write_bytes(download(shop.march, "bundle", "zip"))
    assert call_command("verify_bundle", str(tmp_path / "march.zip")).startswith("Intact")


def test_matched_rows_lead_from_each_order_to_the_deposit_and_leave_out_the_rent(settled, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_PER_READ", 2)
    books.take(settled, books.bank_csv(("2026-03-02", -90000, "Rent")))
    rows = table(settled.march, "matched")

    assert sorted(row["kind"] for row in rows) == [
        "bank_line", "capture", "capture", "capture", "chargeback", "refund",
    ]  # fmt: skip
    assert len({row["payout"] for row in rows}) == 1
    assert [(row["state"], row["gross"], row["net"]) for row in rows if row["order"] == "'=HYPERLINK(1)"] == [
        ("matched", "280.00", "279.00")
    ]
    assert [row["net"] for row in rows if row["state"] == "deposit"] == ["300.00"]


def test_a_mismatch_found_in_april_is_listed_in_the_month_of_its_row(shop):
    row = books.stripe_row("stranger", "35.00")
    move_to(shop, 2026, 4, 3, 9)
    books.take(shop, books.write_rows([row, books.stripe_row("later")]))

    assert [(row["mismatch"], row["amount"]) for row in table(shop.march, "mismatches")] == [
        ("external_only", "35.00")
    ]
    assert len(table(shop.march.next, "mismatches")) == 2


def test_amounts_have_their_currencys_own_decimals(shop):
    """B15."""
    for amount, currency in ((500, "JPY"), (1250, "KWD"), (1999, "EUR")):
        sell(shop, amount, currency=currency)

    debits = {row["currency"]: row["debit"] for row in table(shop.march, "journals") if row["debit"]}
    assert debits == {"JPY": "500", "KWD": "1.250", "EUR": "19.99"}
    workbook = download(shop.march, "statement", "xlsx")
    assert {row[3]: row[6] for row in sheets(workbook)["Statement"] if row[5] == "Captures"} == {
        "JPY": 500, "KWD": 1.25, "EUR": 19.99,
    }  # fmt: skip
    assert b'"#,##0.000"' in zipfile.ZipFile(io.BytesIO(workbook)).read("xl/styles.xml")


@pytest.mark.parametrize("kind", tables.TABLES)
def test_even_an_empty_export_names_its_time_zone(shop, kind):
    assert "(Europe/Madrid)" in download(shop.march, kind).decode()
    [[heading]] = sheets(download(shop.march, kind, "xlsx")).values()
    assert "(Europe/Madrid)" in heading[0]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+34", "'+34"),
        ("-2", "'-2"),
        ("@x", "'@x"),
        (" =1", "' =1"),
        ("a;=1", "a;'=1"),
        ("a\n=1", '"a\n\'=1"'),
        ('a;"=1', '"a;\'""=1"'),
        ("{=1}", "{=1}"),
        ("\uff1d1", "'\uff1d1"),
        ("\tx", "'\tx"),
        ("\rx", '"\'\rx"'),
        ("a,=1", '"a,=1"'),
    ],
)
def test_text_never_becomes_a_formula(text, written):
    content = b"".join(spreadsheets.csv_pieces(Table("", ["a", "b"], [[text, Decimal("-2.50")]])))
    assert content.decode() == f"a,b\r\n{written},-2.50\r\n"
    workbook = as_xlsx(text)
    assert sheets(workbook)["Sheet"][1] == [text]
    assert b"<f" not in zipfile.ZipFile(io.BytesIO(workbook)).read("xl/worksheets/sheet1.xml")


def test_a_workbook_goes_on_in_another_sheet_and_rounds_nothing(monkeypatch):
    monkeypatch.setattr(workbooks, "SHEET_ROWS", 3)
    found = sheets(as_xlsx(1, Decimal("9999999999999.99"), Decimal("99999999999999.99")))
    assert found == {
        "Sheet": [["only"], [1], [9999999999999.99]],
        "Sheet (2)": [["only"], ["99999999999999.99"]],
    }


def test_a_workbook_keeps_each_kind_of_cell():
    noon = datetime(2026, 7, 1, 12, 0, 5, tzinfo=ZoneInfo("Europe/Madrid"))
    cells = [
        (Account.BANK, "bank"),
        (" 007 ", " 007 "),
        ("\x01 _x0041_ <r>&</r>", "\x01 _x0041_ <r>&</r>"),
        ('<sheetView a="b"/>', '<sheetView a="b"/>'),
        ("😀" * 20_000, "😀" * 16_383),
        (noon, noon.replace(tzinfo=None)),
        (noon.date(), noon.date()),
        (date(1899, 1, 1), "1899-01-01"),
    ]
    given, read = zip(*cells, strict=True)
    assert tuple(cell for [cell] in sheets(as_xlsx(*given))["Sheet"][1:]) == read


def test_a_workbook_keeps_its_heading_in_view_and_does_not_say_when_it_was_made():
    parts = unpacked(as_xlsx("a"))
    assert b'state="frozen"/></sheetView>' in parts["xl/worksheets/sheet1.xml"]
    assert parts["docProps/core.xml"].count(b">2000-01-01T00:00:00Z<") == 2


def test_a_full_disk_fails_the_workbook_and_not_the_process():
    # A limit on the size of a file fails a write as a full disk does.
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))
    try:
        with pytest.raises(OSError, match="writer failed"):
            as_xlsx(*range(20_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_the_command_writes_to_standard_output_or_a_file(settled, capfdbinary, tmp_path):
    call_command("export", "statement", "--period", "2026-03")
    assert capfdbinary.readouterr().out == download(settled.march, "statement")
    call_command("export", "statement", "--period", "2026-03", "--output", str(tmp_path / "march.XLSX"))
    assert (tmp_path / "march.XLSX").read_bytes() == download(settled.march, "statement", "xlsx")
    with pytest.raises(CommandError, match="Write it like 2026-03"):
        call_command("export", "statement", "--period", "2026-13")


def test_among_several_merchants_only_the_demo_chooses(settled, settings, capfdbinary):
    MerchantFactory(name="Another")
    with pytest.raises(CommandError, match=settled.merchant.id):
        call_command("export", "journals", "--period", "2026-03")
    call_command("export", "journals", "--period", "2026-03", "--merchant", "Another")
    assert capfdbinary.readouterr().out.count(b"\n") == 1
    settings.DEMO = True
    call_command("export", "journals", "--period", "2026-03")
    assert capfdbinary.readouterr().out == download(settled.march, "journals")


def test_no_export_holds_anything_of_another_merchant(settled, make_world):
    other = make_world("stripe", name="Another")
    theirs = Month(other.merchant, settled.march.first)
    sell(other, order="their-order")
    books.pay_out(other)
    file = books.take(other, books.write_rows([books.stripe_row("stranger")]))
    codes.save_codes(other.merchant.id, {(other.account.id, "bank"): "their-code"}, actor="their-clerk")
    move_to(settled, 2026, 4, 3, 9)
    closing.close(theirs, actor="their-clerk", confirmed=outstanding.warnings(theirs))
    traces = [other.merchant.id, other.account.id, file.id, "their-", "stranger"]

    def found(month):
        content = b"".join(unpacked(download(month, "bundle", "zip")).values()).decode()
        return [trace for trace in traces if trace in content]

    assert found(theirs) == traces
    assert (found(settled.march), settled.march.closed()) == ([], None)
    closing.close(settled.march, actor="ana")
    assert found(settled.march) == []
    assert verify(io.BytesIO(download(settled.march, "bundle", "zip"))).manifest["warnings"] == []


def test_a_matched_row_has_the_buyers_amount_that_a_later_file_supplied(shop):
    shop.sandbox.control("set_settlement", currency="GBP", rate=0.8)
    sell(shop, 5000, currency="USD")
    [row] = books.read_rows(shop.sandbox.report())
    books.take(shop, books.write_rows([{name: row[name] for name in row if "customer_facing" not in name}]))
    books.take_report(shop)

    [row] = table(shop.march, "matched")
    assert (row["gross"], row["payment_amount"], row["payment_currency"]) == ("40.00", "50.00", "USD")
