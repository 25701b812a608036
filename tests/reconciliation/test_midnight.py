"""A provider dates its files in UTC, and the books are kept in the merchant's zone."""

from datetime import UTC, date, datetime

import pytest

from ledger.balances import balances
from ledger.models import Hold
from reconciliation.matching import coverage
from tests.fixtures import books
from tests.fixtures.finance import move_to, open_books, sell

MARCH, APRIL = date(2026, 3, 1), date(2026, 4, 1)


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


def test_another_accounts_report_is_refused_in_the_first_hour_of_the_books(shop):
    move_to(shop, 2026, 3, 31, 22, 30)
    sell(shop)
    other, _ = shop.add_account("stripe")

    file = books.refused(shop, shop.sandbox.report(), account=other)

    assert (other.books_from, file.needs) == (APRIL, "insisted")


def test_a_report_that_ends_within_a_day_does_not_vouch_for_it(shop):
    open_books(shop, "America/Los_Angeles", MARCH)
    for moment in ((3, 31, 20), (4, 1, 3)):
        move_to(shop, 2026, *moment)
        sell(shop)
    afternoon, evening = books.read_rows(shop.sandbox.report())

    books.take(shop, books.write_rows([afternoon]))
    assert coverage.missing_for_month(shop.merchant, MARCH) == [
        f"No report of {shop.account} covers 2026-03-31."
    ]
    books.take(shop, books.write_rows([evening]))
    assert [each for each in coverage.missing_for_month(shop.merchant, MARCH) if "report" in each] == []


def test_the_hour_that_comes_twice_at_midnight_belongs_to_its_day(shop):
    open_books(shop, "America/Santiago", MARCH)
    owner = {"merchant": shop.merchant, "provider_account": shop.account}
    again = datetime(2026, 4, 5, 3, 30, tzinfo=UTC)
    Hold.objects.create(key="late", currency="EUR", amount=500, reason="test", placed_at=again, **owner)

    assert sum(each.held for each in balances(shop.merchant.id, as_of=date(2026, 4, 4))) == 500
