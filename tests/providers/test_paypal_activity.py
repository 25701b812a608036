"""Transaction Search and the settlement report, as reconciliation reads them."""

import io
from datetime import UTC, datetime, timedelta

import pytest

from payments import accounts
from payments.providers.transport import NotRun
from reconciliation.formats import open_report
from tests.fixtures.paypal import ask


@pytest.fixture
def world(make_world):
    return make_world("paypal")


def fetch(world, start, end):
    gateway, pages, cursor = accounts.get_gateway(world.account.id), [], ""
    while cursor or not pages:
        page, cursor = ask(gateway.adapter.fetch_activity, gateway.account, start, end, cursor)
        pages.append(page)
    return b"".join(pages)


def rows(content):
    report = open_report(io.BytesIO(content))
    found = list(report.rows())
    assert report.controls.failed_checks == []
    return found


def ago(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def test_a_busy_window_is_read_in_parts_and_pages_with_each_row_once(world):
    for number in range(12):
        world.create(amount=1000 + number, capture="automatic")
        world.work()
        world.jump(seconds=1)
    world.sandbox.control("set_search_limits", rows=5, page_rows=2)
    start, middle, end = ago(minutes=1), ago(seconds=7), ago()
    halves = rows(fetch(world, start, middle)) + rows(fetch(world, middle, end))
    for found in (rows(fetch(world, start, end)), halves):
        assert [row.gross for row in found] == list(range(1000, 1012))
    assert 400 in {each["status"] for each in world.sandbox.requests("search")}


def test_a_quiet_window_is_an_empty_report(world):
    assert rows(fetch(world, ago(days=31), ago())) == []


def test_a_window_that_paypal_has_only_in_part_is_not_taken_for_whole(world):
    world.sandbox.control("set_search_lag", seconds=4 * 3600)
    with pytest.raises(NotRun):
        fetch(world, ago(days=1), ago(hours=3))


def test_search_report_and_bank_agree_on_forints_and_carry_our_tags(world):
    order = world.paid(amount=150000, currency="HUF")
    refund = order.refund(amount=20000)
    world.catch_up()
    world.sandbox.make_payouts()
    world.jump(seconds=2)
    searched, reported = rows(fetch(world, ago(hours=1), ago())), rows(world.sandbox.report().encode())
    for found in (searched, reported):
        assert [(row.kind, row.gross, row.fee) for row in found] == [
            ("capture", 150000, 7900),
            ("refund", -20000, 0),
            ("payout", -122100, 0),
        ]
        assert found[0].tag.endswith(order.operations("capture")[0]["id"]) and found[1].tag.endswith(
            refund["id"]
        )
    assert [row.key for row in searched] == [row.key for row in reported]
    assert [row.gross for row in rows(world.sandbox.bank_statement().encode())] == [122100]


def test_stripe_lists_a_window_through_the_same_call(make_world):
    world = make_world("stripe")
    world.paid()
    [payout] = world.sandbox.make_payouts()
    for _ in range(101):
        world.create(capture="automatic")
    world.work()
    world.jump(seconds=2)
    found = rows(fetch(world, ago(hours=1), ago()))
    captures = [row for row in found if row.kind == "capture"]
    assert len({row.key for row in captures}) == 102 and all(row.tag for row in captures)
    assert [row.payout for row in captures if row.payout] == [payout["id"]]
    [paid_out] = [row for row in found if row.kind == "payout"]
    assert (paid_out.gross, bool(paid_out.bank_reference)) == (-payout["amount"], True)
