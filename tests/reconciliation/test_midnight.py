"""A provider dates its files in UTC, and the books are kept in the merchant's zone."""

from datetime import date

import pytest

from core.models import Merchant, ProviderAccount
from reconciliation import coverage
from reconciliation.opening import set_opening_balance
from tests.fixtures import books
from tests.fixtures.finance import move_to, sell

MARCH, APRIL = date(2026, 3, 1), date(2026, 4, 1)


def open_books(world, zone, first_day):
    Merchant.objects.update(time_zone=zone)
    ProviderAccount.objects.update(books_from=first_day)
    world.merchant.refresh_from_db()
    world.account = ProviderAccount.objects.get()


@pytest.mark.parametrize(
    ("zone", "hour", "day"),
    [("Pacific/Auckland", 12, APRIL), ("America/Los_Angeles", 2, date(2026, 3, 30))],
)
def test_a_sale_and_its_payout_are_of_the_merchants_day(shop, zone, hour, day):
    move_to(shop, 2026, 3, 31, hour, 30)
    open_books(shop, zone, day)
    sell(shop)

    books.pay_out(shop)

    assert shop.balances() == {"merchant_payable": 7200, "provider_fees": 100, "bank": 7100}
    assert coverage.covered(coverage.reports(shop.account)) == [(day, day)]
    assert coverage.missing_for_month(shop.merchant, day) == []


def test_the_first_sale_of_april_does_not_vouch_for_the_last_day_of_march(shop):
    for hour in (10, 22):
        move_to(shop, 2026, 3, 31, hour, 30)
        sell(shop)
    _, after_midnight = books.read_rows(shop.sandbox.report())

    books.take(shop, books.write_rows([after_midnight]))

    missing = [coverage.missing_for_month(shop.merchant, month) for month in (MARCH, APRIL)]
    assert missing == [[f"No report of {shop.account} covers 2026-03-31."], []]


@pytest.mark.parametrize("opening", ["never", "first", "between"])
@pytest.mark.parametrize("later", ["member", "row"])
def test_a_payout_that_began_before_the_books_comes_into_them_with_a_later_file(shop, later, opening):
    open_books(shop, "Europe/Madrid", date(2026, 3, 12))
    early = books.stripe_row("early", "25.00", automatic_payout_id="po_1")
    move_to(shop, 2026, 3, 12, 10)
    if later == "member":
        ours = {"payment_intent_id": sell(shop).reference, "source_id": "", "automatic_payout_id": "po_1"}
        paid, row = 9700, books.stripe_row("late", "72.00", **ours)
    else:
        paid, row = 2500, books.stripe_row("out", "-25.00", category="payout", source_id="po_1")

    for moment, file in (("first", early), ("between", row)):
        if moment == opening:
            set_opening_balance(shop.account, "EUR", 2500, actor="test", reason="The dashboard.")
        books.take(shop, books.write_rows([file]))
    assert books.unsettled(shop) == (0, paid)
    books.take(shop, books.bank_csv((date(2026, 3, 13), paid, "Stripe")))

    assert (books.unsettled(shop), books.open_mismatches()) == ((0, 0), [])
    assert (shop.balances()["bank"], shop.balances()["outside_activity"]) == (paid, 2500)


def test_another_accounts_report_is_refused_in_the_first_hour_of_the_books(shop):
    move_to(shop, 2026, 3, 31, 22, 30)
    sell(shop)
    other, _ = shop.add_account("stripe")

    file = books.refused(shop, shop.sandbox.report(), account=other)

    assert (other.books_from, file.needs) == (APRIL, "insisted")
