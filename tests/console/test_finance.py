"""The finance screens, used as finance would use them."""

import html
import re
from unittest.mock import patch

import psycopg
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile, TemporaryUploadedFile
from playwright.sync_api import expect

from console.finance import uploads
from core import ttl_cache
from core.models import Approval, AuditEntry
from ledger.models import Journal
from reconciliation.finance import closing, outstanding
from reconciliation.importing import imports
from reconciliation.models import BankAccount, Import, Payout, ReportRow
from tests.fixtures import books
from tests.fixtures.console import confirm, hidden_fields, submit, text_of, url
from tests.fixtures.finance import download, move_to, report_all_but_one_sale, sell, table

HOSTILE = "<img src=x onerror=alert(1)>"
ODD_BANK = "When;Plus;Minus;Note\n{day};71,00;;STRIPE PAYOUT\n{day};;900,00;Rent\n"


def upload(client, world, text, source=None, name="report.csv"):
    """The import's page, once its preview is confirmed and the workers have finished."""
    form = {"source": source or world.account.id, "file": SimpleUploadedFile(name, text.encode())}
    address = client.post(url("upload"), form).url
    confirm_preview(client, world, address)
    return address


def confirm_preview(client, world, address):
    world.work("imports")
    for file in Import.objects.filter(status="ready"):
        client.post(url("confirm_import", file.id), hidden_fields(client.get(address)))
        world.work("imports")


def links(response, containing):
    return [
        html.unescape(each)
        for each in re.findall(r'href="(/admin/[^"]*)"', response.text)
        if containing in each
    ]


def test_an_upload_waits_on_disk_runs_in_the_background_and_says_what_came_of_it(shop, staff):
    sell(shop)
    ana, report = staff("finance"), shop.sandbox.report()
    with patch.object(imports, "submit", side_effect=imports.submit) as submitted:
        sent = ana.post(
            url("upload"), {"source": shop.account.id, "file": SimpleUploadedFile("a.csv", report.encode())}
        )
    assert submitted.called and isinstance(sent.wsgi_request.FILES["file"], TemporaryUploadedFile)
    assert "<progress" in ana.get(sent.url).text and Journal.objects.count() == 1

    confirm_preview(ana, shop, sent.url)
    assert "It has 1 row. 1 journal was posted." in text_of(ana.get(sent.url))
    assert upload(ana, shop, report) == sent.url
    assert "imported before" in text_of(ana.get(sent.url))


def test_an_upload_needs_its_permission_and_has_a_limit(shop, staff, monkeypatch):
    def send(client, size):
        return client.post(
            url("upload"), {"source": "bank", "file": SimpleUploadedFile("a.csv", b"x" * size)}
        )

    refused = send(staff("auditor"), 10)
    assert refused.status_code == 403 and not refused.wsgi_request.FILES
    assert "empty" in text_of(send(staff("finance"), 0))
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 10)
    assert send(staff("finance"), 100_000).status_code == 400
    assert not Import.objects.exists()


def test_an_unreadable_file_names_its_line_and_a_failed_check_is_listed(shop, staff):
    ana = staff("finance")
    rows = [books.stripe_row("a"), books.stripe_row("b", HOSTILE)]
    response = ana.get(upload(ana, shop, books.write_rows(rows), name=HOSTILE))
    assert "Line 3" in text_of(response) and "Nothing from it has been booked" in text_of(response)
    assert "<img src=x" not in response.text + ana.get(url("imports")).text

    page = text_of(ana.get(upload(ana, shop, books.write_rows([books.stripe_row("a", net="9.00")]))))
    assert "Its own totals disagree" in page and "9.00 EUR" in page


def test_an_upload_must_be_what_it_was_said_to_be(shop, staff):
    ana, statement = staff("finance"), books.bank_csv(("2026-03-02", 7100, "STRIPE"))
    assert "This is not a report from Stripe" in text_of(ana.get(upload(ana, shop, statement)))
    assert "It has 1 row" in text_of(ana.get(upload(ana, shop, statement, "bank")))


def test_an_upload_can_name_its_bank_account(shop, staff):
    ana, statement = staff("finance"), books.bank_csv(("2026-03-02", 7100, "STRIPE")).encode()
    form = {"source": "bank", "bank_account": "Savings", "file": SimpleUploadedFile("a.csv", statement)}
    address = ana.post(url("upload"), form).url
    confirm_preview(ana, shop, address)
    assert "SAVINGS" in text_of(ana.get(address))
    assert "one of: SAVINGS" in text_of(ana.get(url("imports")))


def test_a_closed_months_ages_stay_those_of_its_download(shop, staff):
    report_all_but_one_sale(shop)
    move_to(shop, 2026, 4, 3, 9)
    closing.close(shop.march, actor="test", confirmed=outstanding.warnings(shop.march))
    shop.work("imports")
    books.take_report(shop)

    ana = staff("finance")
    [card] = ana.get(url("statement"), {"month": "2026-03"}).context["cards"]
    shown = {label: total for label, total, _ in card["ages"]}
    assert shown == {"Awaiting payout": 2000, "Not confirmed by a report": 1100}
    aged = [row["amount"] for row in table(shop.march, "statement") if row["line"] == "8 to 30 days"]
    assert aged == ["20.00", "11.00", "0.00"]
    items = ana.get(next(link for _, amount, link in card["ages"][1][2] if amount))
    assert (items.context["total"], "after the month was closed" in text_of(items)) == (1100, True)


def test_the_date_order_is_asked_once(shop, staff):
    ana = staff("finance")
    address = upload(ana, shop, books.bank_csv(("02/03/2026", 100, "One")), "bank")
    asked = text_of(ana.get(address))
    assert "How are its dates written?" in asked and "--date-order" not in asked
    ana.post(url("import_answer", Import.objects.get().id), {"date_order": "dmy"})
    confirm_preview(ana, shop, address)
    upload(ana, shop, books.bank_csv(("01/03/2026", 200, "Two")), "bank")

    days = [(file.status, str(file.first_day)) for file in Import.objects.order_by("id")]
    assert days == [("done", "2026-03-02"), ("done", "2026-03-01")]


def test_the_source_is_downloaded_only_with_its_permission_and_a_reason(settled, staff):
    file = Import.objects.get(name="report.csv")
    address, operator = url("import_source", file.id), staff("operator")
    assert staff("finance").post(address, {"reason": "Audit."}).status_code == 403
    assert not operator.post(address).streaming
    assert operator.post(address, {"reason": "Audit."}).getvalue().decode() == settled.sandbox.report()
    assert AuditEntry.objects.get(action="report.read_source").actor == operator.user.username


def test_fetch_now_imports_the_providers_activity(shop, staff):
    sell(shop)
    shop.jump(hours=5)
    ana = staff("finance")
    assert "Fetching…" in text_of(ana.post(url("fetch_now", shop.account.id), follow=True))
    shop.work("imports", "imports")
    assert [(file.status, file.rows_added) for file in Import.objects.all()] == [("done", 1)]


def test_each_figure_opens_rows_that_add_up_to_it_and_only_for_its_merchant(settled, make_world, staff):
    sell(settled, 4100)
    settled.sandbox.make_payouts()
    books.take_report(settled)
    sell(settled, 900)
    ana, stranger = (
        staff("auditor"),
        staff("finance", merchants=[make_world("stripe", name="Other").merchant]),
    )
    statement = ana.get(url("statement"), {"merchant": settled.merchant.id})
    [card] = statement.context["cards"]
    shown = {step.link: step.amount for _, steps in card["waterfalls"] for step in steps}
    shown |= {link: amount for *_, cells in card["ages"] for _, amount, link in cells if amount}

    assert "Europe/Madrid" in text_of(statement) and set(links(statement, "/EUR/")) == set(shown)
    assert {40000, -1900, -34000, 4000, 900} <= set(shown.values())
    for link, amount in shown.items():
        rows = ana.get(link).context["rows"]
        assert sum(row[0].amount if "/items/" in link else row[1] for row in rows) == amount, link
    fees = links(ana.get(next(link for link in shown if "/fees/" in link)), "/rows/")
    assert "=HYPERLINK(1)" in text_of(ana.get(fees[0]))
    ours = [
        url("payout", Payout.objects.first().id),
        url("import", Import.objects.first().id),
        fees[0],
        *shown,
    ]
    ours.append(url("export", settled.merchant.id, "2026-03", "journals", "csv"))
    assert {stranger.get(address).status_code for address in ours} == {404}


def test_pages_make_as_many_queries_for_much_as_for_little(settled, staff):
    ana = staff("finance")
    addresses = [url(name) for name in ("statement", "payouts", "imports", "bookkeeping")]
    addresses.append(url("figure", settled.account.id, "2026-03", "EUR", "captures"))

    def counts():
        for address in addresses:
            ttl_cache.forget()
            with patch.object(
                psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute
            ) as run:
                assert ana.get(address).status_code == 200
            yield run.call_count

    few = list(counts())
    for currency in ("EUR", "USD"):
        sell(settled, currency=currency)
        books.pay_out(settled)
    assert list(counts()) == few


def test_payouts_show_their_deposits(settled, staff):
    sell(settled, 4100)
    settled.sandbox.make_payouts()
    books.take_report(settled)
    ana = staff("finance")

    page = text_of(ana.get(url("payouts")))
    assert "300.00 EUR Deposited" in page and "40.00 EUR In transit" in page
    assert "300.00" not in text_of(ana.get(url("payouts"), {"show": "waiting"}))
    members = ana.get(url("payout", Payout.objects.get(amount=30000).id)).context["rows"]
    assert (len(members), sum(row.net for row, *_ in members)) == (5, 30000)


def test_closing_needs_the_warnings_that_stand_to_be_confirmed(shop, staff):
    sell(shop)
    move_to(shop, 2026, 4, 3, 9)
    ana, address = staff("finance"), url("close_month", shop.merchant.id, "2026-03")
    assert "covers 2026-03-02" in text_of(ana.get(url("month_end")))

    def tick():
        return re.search(r'name="confirm" value="(\w+)"', ana.get(address).text)[1]

    stale = tick()
    books.take(shop, books.write_rows([books.stripe_row("stranger", at=shop.march.start.replace(day=9))]))
    for given in ({}, {"confirm": stale}):
        assert "tick the box" in text_of(ana.post(address, given)) and not shop.march.closed()
    assert ana.post(address, {"confirm": tick()}).context["form"].errors.keys() == {"reason"}
    closed = ana.post(address, {"confirm": tick(), "reason": "March is agreed."}, follow=True)
    assert AuditEntry.objects.get(action="month.close").reason == "March is agreed."
    assert shop.march.closed().head in text_of(closed)
    for link in links(closed, "/2026-03/"):
        assert ana.get(link).getvalue() == download(shop.march, *link.rpartition("/")[2].split("."))
    assert len(links(closed, "/2026-03/")) == 11


def test_an_opening_balance_needs_a_second_person_and_codes_reach_the_exports(shop, staff):
    ana = staff("finance")
    confirm(ana, url("opening_balance", shop.account.id), currency="KWD", amount="1.250", reason="Dashboard.")
    assert not Journal.objects.exists()
    staff("finance").post(url("approve_request", Approval.objects.get().id), {"note": "Seen."})
    submit(ana, url("bookkeeping"), **{f"{shop.account.id}-processor_receivable": "4400"})

    assert "1.250 KWD" in text_of(ana.get(url("bookkeeping")))
    assert ("4400", "1.250") in [(row["code"], row["closing"]) for row in table(shop.march, "trial_balance")]
    assert "Balance brought in +1.250 KWD" in text_of(ana.get(url("statement")))


@pytest.mark.parametrize("junk", ["2026-13", "0000-01", "2099-12", "1900-01", "ñ" * 300])
def test_junk_in_an_address_is_no_server_error(shop, staff, junk):
    ana = staff("finance")
    for name in ("statement", "month_end", "payouts", "imports"):
        assert ana.get(url(name), {"month": junk, "after": junk, "show": junk}).status_code in (200, 400, 404)
    assert ana.get(url("figure", shop.account.id, "2026-03", junk, junk), {"span": junk}).status_code == 404


def test_a_banks_own_columns_are_mapped_previewed_and_remembered(shop, staff, browse, tmp_path):
    sell(shop)
    shop.sandbox.make_payouts()
    books.take_report(shop)
    (tmp_path / "bank.csv").write_text(ODD_BANK.format(day="2026-03-02"))
    ana = staff("finance")
    page = browse(ana)
    page.goto(url("imports"))
    page.get_by_label("What is it?").select_option("bank")
    page.get_by_label("File").set_input_files(tmp_path / "bank.csv")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    shop.work("imports")
    page.get_by_role("link", name="Map the columns").click()

    for label, choice in (
        ("Booking date", "When"),
        ("Money in", "Plus"),
        ("Money out", "Minus"),
        ("Which currency", "EUR"),
    ):
        page.get_by_label(label).select_option(choice)
    page.get_by_label("Note", exact=True).check()
    expect(page.get_by_role("row", name="Rent")).to_contain_text("-900.00 EUR")
    assert not Payout.objects.get().deposits.exists()
    page.get_by_role("button", name="Save and continue").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    shop.work("imports")
    expect(page.get_by_role("link", name="1 Matched to a payout")).to_be_visible()
    confirm_preview(ana, shop, page.url)
    assert books.unsettled(shop) == (0, 0)
    assert "It has 2 rows" in text_of(ana.get(upload(ana, shop, ODD_BANK.format(day="2026-03-03"), "bank")))


def test_unsigned_amounts_are_asked_about_and_each_account_confirms_its_own_mapping(shop, staff, browse):
    def export(number, currency):
        rows = "2026-03-02;71,00;Hyvitys;STRIPE\n2026-03-02;900,00;Veloitus;Rent\n"
        return f"Account {number}\nCurrency: {currency}\nDate;Amount;Laji;Memo\n{rows}"

    def save_and_import():
        page.get_by_role("button", name="Save and continue").click()
        expect(page.get_by_role("progressbar")).to_be_visible()
        confirm_preview(ana, shop, page.url)

    ana = staff("finance")
    page = browse(ana)
    page.goto(upload(ana, shop, export("1000001", "EUR"), "bank"))
    expect(page.get_by_text("No amount has a sign")).to_be_visible()
    page.get_by_role("link", name="Map the columns").click()
    page.get_by_label("Debit or credit mark").select_option("Laji")
    expect(page.get_by_role("alert")).to_contain_text("'Hyvitys' does not say")
    page.get_by_label("Marks of a debit").fill("Veloitus")
    page.get_by_label("Marks of a credit").fill("Hyvitys")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("row", name="Rent")).to_contain_text("-900.00 EUR")
    save_and_import()

    page.goto(upload(ana, shop, export("1000002", "USD"), "bank"))
    page.get_by_role("link", name="Map the columns").click()
    expect(page.get_by_label("Which bank account")).to_have_value("1000002")
    expect(page.get_by_role("row", name="Rent")).to_contain_text("-900.00 USD")
    save_and_import()

    lines = ReportRow.objects.order_by("id").values_list("currency", "net")
    assert list(lines) == [("EUR", 7100), ("EUR", -90000), ("USD", 7100), ("USD", -90000)]


def test_a_mapping_form_that_was_opened_earlier_does_not_overwrite_a_colleagues(shop, staff, browse):
    ana, pages = staff("finance"), []
    for day, money_in, money_out in (("2026-03-02", "Plus", "Minus"), ("2026-03-03", "Minus", "Plus")):
        pages.append(page := browse(ana))
        page.goto(upload(ana, shop, ODD_BANK.format(day=day), "bank"))
        page.get_by_role("link", name="Map the columns").click()
        choices = {"Booking date": "When", "Money in": money_in, "Money out": money_out}
        for label, choice in (choices | {"Which currency": "EUR"}).items():
            page.get_by_label(label).select_option(choice)
        expect(page.get_by_role("button", name="Save and continue")).to_be_visible()
    first, second = pages

    first.get_by_role("button", name="Save and continue").click()
    expect(first.get_by_role("progressbar")).to_be_visible()
    second.get_by_role("button", name="Save and continue").click()

    expect(second.get_by_role("alert")).to_contain_text("Nothing was saved")
    assert BankAccount.objects.get().options["mapping"]["credit"] == "Plus"
    second.get_by_role("link", name="Open the form again").click()
    expect(second.get_by_label("Money in")).to_have_value("Plus")
