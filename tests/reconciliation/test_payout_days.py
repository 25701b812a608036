"""A payout is booked on one day, in the books or before them, whichever of its files comes first."""

from datetime import UTC, date, datetime

import pytest

from ledger.balances import balances
from reconciliation.finance.opening_balance import set_opening_balance
from reconciliation.matching import coverage
from tests.fixtures import books
from tests.fixtures.finance import move_to, open_books, sell

MARCH, TWELFTH = date(2026, 3, 1), date(2026, 3, 12)


def utc(*moment):
    return datetime(2026, *moment, tzinfo=UTC)


def due(day):
    return {"automatic_payout_effective_at_utc": f"2026-{day} 00:00:00"}


def take(shop, *rows):
    books.take(shop, books.write_rows(rows))


def earlier_member(**more):
    return books.stripe_row("early", "25.00", at=utc(3, 9, 10), automatic_payout_id="po_1", **more)


def our_member(shop, **more):
    ours = {"payment_intent_id": sell(shop).reference, "source_id": "", "automatic_payout_id": "po_1"}
    return books.stripe_row("ours", "72.00", **ours, **more)


def payout_row(amount, at, **more):
    return books.stripe_row("out", f"-{amount}", category="payout", source_id="po_1", at=at, **more)


def return_row(amount, at):
    return books.stripe_row("back", amount, category="payout_reversal", source_id="po_1", at=at)


def state_opening(shop, amount):
    set_opening_balance(shop.account, "EUR", amount, actor="test", reason="The dashboard.")


def quiet_bank(shop, first, last):
    books.take(shop, books.bank_csv((first, -100, "Rent"), (last, -200, "Rent")))


@pytest.mark.parametrize(
    ("later", "opening"), [("member", "never"), ("member", "first"), ("row", "between"), ("row", "never")]
)
def test_one_that_began_before_the_books_comes_into_them_with_a_later_file(shop, later, opening):
    open_books(shop, "Europe/Madrid", TWELFTH)
    move_to(shop, 2026, 3, 12, 10)
    paid, row = (9700, our_member(shop)) if later == "member" else (2500, payout_row("25.00", utc(3, 12, 10)))

    for moment, each in (("first", earlier_member()), ("between", row)):
        if moment == opening:
            state_opening(shop, 2500)
        take(shop, each)
    assert books.unsettled(shop) == (0, paid)
    books.take(shop, books.bank_csv((date(2026, 3, 13), paid, "Stripe")))

    assert (books.unsettled(shop), books.open_mismatches()) == ((0, 0), [])
    assert (shop.balances()["bank"], shop.balances()["outside_activity"]) == (paid, 2500)


@pytest.mark.parametrize("deposited", [0, 2500])
def test_one_whose_row_predates_the_books_takes_nothing_from_their_opening_balance(shop, deposited):
    open_books(shop, "America/Los_Angeles", TWELFTH)
    move_to(shop, 2026, 3, 14, 10)
    state_opening(shop, 0)
    take(shop, earlier_member(**due("03-12")))
    if deposited:
        books.take(shop, books.bank_csv((TWELFTH, deposited, "Stripe")))

    take(shop, payout_row("25.00", utc(3, 12, 0, 30)))

    assert (books.unsettled(shop), shop.balances().get("bank", 0)) == ((0, 0), deposited)


def test_one_comes_into_books_that_were_moved_back(shop):
    open_books(shop, "Europe/Madrid", TWELFTH)
    move_to(shop, 2026, 3, 12, 10)
    take(shop, earlier_member())
    open_books(shop, "Europe/Madrid", MARCH)

    take(shop, our_member(shop))

    assert books.unsettled(shop) == (0, 9700)


@pytest.mark.parametrize("members_taken", [(3, 30, 18), (4, 3, 10)])
def test_its_row_decides_its_month(shop, members_taken):
    open_books(shop, "America/Los_Angeles", MARCH)
    move_to(shop, 2026, 3, 29, 18)
    member = our_member(shop, **due("04-01"))
    move_to(shop, 2026, *members_taken)
    take(shop, member)
    move_to(shop, 2026, 4, 3, 11)

    take(shop, payout_row("72.00", utc(4, 1, 0, 30)))

    march = {each.account: each.balance for each in balances(shop.merchant.id, as_of=date(2026, 3, 31))}
    assert (march["processor_receivable"], march["payouts_in_transit"]) == books.unsettled(shop) == (0, 7200)


def test_it_is_not_due_at_the_bank_before_it_was_sent(shop):
    open_books(shop, "Pacific/Auckland", MARCH)
    move_to(shop, 2026, 3, 31, 12, 30)
    take(shop, our_member(shop, **due("03-31")), payout_row("72.00", utc(3, 31, 13), **due("03-31")))
    move_to(shop, 2026, 4, 21, 10)

    quiet_bank(shop, date(2026, 4, 1), date(2026, 4, 20))

    assert books.open_mismatches() == ["missing_settlement_item"]
    assert coverage.missing_for_month(shop.merchant, MARCH) == []


def test_its_return_follows_it_into_the_books(shop):
    open_books(shop, "Europe/Madrid", TWELFTH)
    move_to(shop, 2026, 3, 30, 10)

    for row in (earlier_member(), return_row("25.00", utc(3, 14, 10)), payout_row("25.00", utc(3, 12, 10))):
        take(shop, row)
    quiet_bank(shop, TWELFTH, date(2026, 3, 29))

    assert (books.unsettled(shop), books.open_mismatches()) == ((2500, 0), [])


def test_a_return_before_it_was_due_cancels_it(shop):
    member = our_member(shop, **due("03-05"))
    move_to(shop, 2026, 3, 20, 10)

    take(shop, member, return_row("72.00", utc(3, 4, 10)))
    quiet_bank(shop, MARCH, date(2026, 3, 19))

    assert (books.open_mismatches(), books.held()) == ([], 0)


def test_a_return_has_its_own_day_and_not_that_of_the_failed_payout(shop):
    open_books(shop, "Europe/Madrid", TWELFTH)
    move_to(shop, 2026, 3, 20, 10)
    state_opening(shop, 0)
    listed = {"id": "po_1", "Amount": "25.00", "Currency": "eur", "Status": "failed"}
    listed |= {"Created (UTC)": "2026-03-11 10:00:00", "Arrival Date (UTC)": "2026-03-12 00:00:00"}

    take(shop, listed | {"Balance Transaction": "txn_out", "Failure Balance Transaction": "txn_back"})
    take(shop, return_row("25.00", utc(3, 14, 10)))

    assert books.unsettled(shop) == (2500, 0)
