"""A mapping belongs to one bank account, and what a file states comes before it."""

from contextlib import contextmanager

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from config.management.commands.migrate import rebuilding_fewer_models
from reconciliation import bank_accounts
from reconciliation.formats import Mapping, Options
from reconciliation.importing import imports
from reconciliation.models import BankAccount, Import, ReportRow
from tests.fixtures import books

MAPPING = Mapping(date="Wann", amount="Wieviel", text=("Wozu",))
IN_EUROS = Options(MAPPING, currency="EUR")


def export(titles="", day="2026-03-20"):
    return f"{titles}\nWann,Wieviel,Wozu\n{day},-3.50,Coffee\n"


def stored():
    rows = ReportRow.objects.order_by("id")
    return [(row.scope.partition(":")[2], row.currency) for row in rows]


def test_another_accounts_file_of_the_same_layout_is_asked_about_and_keeps_its_currency(stripe_world):
    world, euros, dollars = stripe_world, "Konto 1000001\nWährung: EUR", "Konto 1000002\nWährung: USD"
    books.take(world, export(euros), options=IN_EUROS)

    file = books.refused(world, export(dollars))
    assert file.needs == "mapping"
    imports.run(imports.retry(file, options=IN_EUROS))
    for titles in (euros, dollars):
        books.take(world, export(titles, "2026-03-21"))

    assert stored() == [("1000001", "EUR"), ("1000002", "USD")] * 2


def test_a_file_that_names_only_another_currency_is_asked_for_its_account(stripe_world):
    world = stripe_world
    books.take(world, export("Currency: EUR"), options=IN_EUROS)

    file = books.refused(world, export("Currency: USD"))
    assert file.needs == "bank_account"
    assert imports.run(imports.retry(file, bank_account="Dollars")).needs == "mapping"
    imports.run(imports.retry(file, options=Options(MAPPING)))
    for currency in ("EUR", "USD"):
        books.take(world, export(f"Currency: {currency}", "2026-03-21"))

    assert stored() == [("MAIN", "EUR"), ("DOLLARS", "USD")] * 2


def test_dates_that_show_another_order_come_before_the_saved_one(stripe_world):
    first = books.take(
        stripe_world, export(day="02/03/2026"), options=Options(MAPPING, "dmy", currency="EUR")
    )
    second = books.take(stripe_world, export(day="03/21/2026"))
    assert [str(file.first_day) for file in (first, second)] == ["2026-03-02", "2026-03-21"]


def test_one_option_that_comes_with_a_file_keeps_the_saved_mapping(stripe_world):
    books.take(stripe_world, export(), options=IN_EUROS)
    books.take(stripe_world, export(day="02/03/2026"), options=Options(date_order="dmy"))
    assert bank_accounts.saved_mappings(stripe_world.merchant.id) == {
        "MAIN": Options(MAPPING, "dmy", currency="EUR")
    }


@contextmanager
def as_first_released():
    """Takes this app's tables back to the first release, gives its models, and upgrades afterwards."""
    with rebuilding_fewer_models():
        try:
            yield MigrationExecutor(connection).migrate([("reconciliation", "0001_initial")]).apps
        finally:
            executor = MigrationExecutor(connection)
            executor.migrate(executor.loader.graph.leaf_nodes())


def test_a_mapping_that_the_first_release_saved_reads_the_next_file(make_world):
    shops = [
        (make_world("stripe"), "", "MAIN"),
        (make_world("stripe", name="Laden"), "Konto 1000001", "1000001"),
    ]
    saved = {"mapping": {"date": "Wann", "amount": "Wieviel", "text": ["Wozu"]}, "currency": "EUR"}
    with as_first_released() as then:
        for world, _, number in shops:
            # That release saved a mapping under the name that was typed, and under the number in the file.
            for name in {"MAIN", number}:
                then.get_model("reconciliation", "BankAccount").objects.create(
                    merchant_id=world.merchant.id, number=name, options=saved
                )
        then.get_model("reconciliation", "Import").objects.create(
            id="imp_old",
            merchant_id=world.merchant.id,
            account_id=world.account.id,
            status="refused",
            error="line 2: the file names no currency. Set it (--currency EUR).",
            warnings=["only the day of each row is used; set --time-zone to keep times"],
        )

    for world, titles, number in shops:
        books.take(world, export(titles))
        assert BankAccount.objects.get(merchant=world.merchant, number=number).options == saved

    assert stored() == [("MAIN", "EUR"), ("1000001", "EUR")]
    old = Import.objects.get(id="imp_old")
    assert (old.error, old.warnings, old.left_out) == (
        "line 2: the file names no currency. Set it.",
        ["only the day of each row is used"],
        [],
    )


def test_the_sign_of_one_statements_oldest_line_is_not_remembered_for_the_next(shop):
    february = "Date,Amount EUR,Balance\n2026-02-16,9.00,29.00\n2026-02-17,4.00,25.00\n"
    books.take(shop, february, options=Options(oldest_sign="in"))
    march = "Date,Amount EUR,Balance\n2026-03-01,5.00,20.00\n2026-03-02,4.00,16.00\n"
    assert books.refused(shop, march).needs == "oldest_sign"
