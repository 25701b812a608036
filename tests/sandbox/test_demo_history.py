import csv
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from core import ttl_cache
from reconciliation.finance import checklist
from reconciliation.finance.figures import StatementLine
from reconciliation.finance.months import Month, today
from reconciliation.finance.statement import statements
from reconciliation.models import Closing
from sandbox.demo.history import make_history
from tests.fixtures import books
from tests.fixtures.console import url
from tests.fixtures.finance import table


@pytest.fixture
def demo(make_world, clock):
    """Gives a shop with an account at each provider its history. Returns it, and the month that is left open."""

    def make(*moment):
        clock.move_to(datetime(*moment, tzinfo=UTC))
        world = make_world("stripe")
        for provider in ("adyen", "paypal"):
            world.add_account(provider)
        make_history(world.merchant, world.sandboxes)
        ttl_cache.forget()
        return world, Month(world.merchant, today(world.merchant).replace(day=1)).previous

    return make


def test_just_after_a_short_month_one_month_is_closed_and_the_next_lacks_nothing(demo):
    # It is already 1 March in Madrid.
    world, february = demo(2027, 2, 28, 23, 1)
    world.work()
    books.look_again(world)

    assert (str(february), february.closed(), world.cases()) == ("2027-02", None, [])
    assert (Closing.objects.get().month, Closing.objects.get().warnings) == (february.previous.first, [])
    assert checklist.sentences(checklist.blockers(february) + checklist.reconciliation_checks(february)) == []
    assert checklist.accounts_without_code(february) == []
    for month, chargebacks in ((february.previous, 0), (february, 1)):
        moved = [each.provider.movements for each in statements(month)]
        assert [sum(map(bool, each.values())) >= 4 for each in moved] == [True] * 3
        assert sum(each[StatementLine.CHARGEBACKS] < 0 for each in moved) == chargebacks
        assert {(each.provider.closing, each.transit.closing) for each in statements(month)} == {(0, 0)}


def test_finance_explains_closes_and_exports_the_open_month(demo, staff, browse):
    world, december = demo(2027, 1, 31, 12)
    page = browse(staff("finance"))

    page.goto(url("payouts"))
    page.get_by_role("link", name="Adyen").first.click()
    page.get_by_role("link", name="Chargebacks").click()
    expect(page.locator("#rows tbody tr")).to_have_count(1)
    expect(page.locator("#rows")).to_contain_text("H-")

    page.get_by_role("link", name="Month end").click()
    expect(page.get_by_role("heading", name="It is ready to close")).to_be_visible()
    page.get_by_role("link", name="Close December 2026").click()
    page.get_by_label("Reason").fill("Agreed with the bank.")
    page.get_by_role("button", name="Close December 2026").click()
    expect(page.get_by_text("December 2026 is closed.")).to_be_visible()
    world.work("imports")
    expect(page.get_by_text("Keep both outside Cuadre")).to_be_visible()

    page.get_by_label("Xero's tax rate").select_option("No VAT")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download for Xero").click()
    in_xero, in_books = Counter(), Counter()
    for row in csv.DictReader(download.value.path().read_text().splitlines()):
        in_xero[row["*AccountCode"], row["*TaxRate"]] += Decimal(row["*Amount"])
    for row in table(december, "trial_balance"):
        in_books[row["code"], "No VAT"] += Decimal(row["closing"]) - Decimal(row["opening"])
    assert in_xero == in_books and in_xero["1000", "No VAT"] > 0
