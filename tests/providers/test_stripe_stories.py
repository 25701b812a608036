"""What is particular to Stripe, from the shop's request to the books."""

from datetime import UTC, datetime, timedelta

import pytest

from payments import accounts
from payments.providers.transport import ProviderError
from tests.fixtures import books
from tests.fixtures.paypal import ask
from tests.fixtures.stripe import dashboard, variant
from tests.fixtures.world import captured, refunded


@pytest.fixture
def world(stripe_world):
    return stripe_world


def test_shillings_are_whole_in_our_books_and_hundredths_at_stripe(world):
    order = world.paid(amount=8300, currency="UGX")
    order.refund(amount=300)
    world.catch_up()
    assert (order.journals(), world.at_provider()) == ([captured(8300), refunded(300)], (1, 830000, 30000))


@pytest.mark.parametrize(
    ("unreadable", "permission"),
    [
        ("balance_transactions", "Balance"),
        ("balance_transaction_sources", "Balance Transaction Sources"),
        ("charges", "Charges and Refunds"),
        ("events", "Events"),
        ("payouts", "Payouts"),
        ("refunds", "Charges and Refunds"),
    ],
)
def test_check_account_names_the_permission_that_a_restricted_key_lacks(world, unreadable, permission):
    world.sandbox.configure_webhooks(accounts.webhook_url(world.account.id))
    assert accounts.check_account(world.account.id) == []
    world.sandbox.control("restrict_key", unreadable=[unreadable])
    assert f"may not read “{permission}”" in accounts.check_account(world.account.id)[0]


def test_a_report_that_the_key_may_not_read_fails_with_the_permissions_name(world):
    world.sandbox.control("restrict_key", unreadable=["balance_transaction_sources"])
    gateway, now = accounts.get_gateway(world.account.id), datetime.now(UTC)
    with pytest.raises(ProviderError, match="may not read “Balance Transaction Sources”"):
        ask(gateway.adapter.fetch_activity, gateway.account, now - timedelta(days=1), now, "window::")


@pytest.mark.parametrize("arrival", [list, reversed])
def test_the_uncaptured_rest_of_a_hold_is_no_refund(world, arrival):
    world.sandbox.control("refund_released_holds")
    order = world.authorized()
    dashboard(world, f"payment_intents/{order.reference}/capture", amount_to_capture=4500)
    *_, release = deliveries = world.webhooks()
    world.deliver(arrival(deliveries))
    world.wait(hours=2)
    world.deliver(
        [
            variant(
                world,
                release,
                event={"type": "refund.updated"},
                balance_transaction="txn_1",
                destination_details=None,
            )
        ]
    )
    assert (order["refunded_amount"], order["released_amount"], order.journals()) == (
        0,
        2700,
        [captured(4500)],
    )


@pytest.mark.parametrize("arrival", [list, reversed])
def test_a_canceled_hold_is_no_refund(world, arrival):
    world.sandbox.control("refund_released_holds")
    order = world.authorized()
    dashboard(world, f"payment_intents/{order.reference}/cancel")
    world.deliver(arrival(world.webhooks()))
    world.wait(hours=2)
    assert (order.status, order.journals(), world.cases()) == ("canceled", [], [])


@pytest.mark.parametrize("unlike", ["a second one", "a later one", "one from the balance"])
def test_a_real_refund_as_large_as_the_uncaptured_rest_is_booked(world, unlike):
    if unlike == "a second one":
        world.sandbox.control("refund_released_holds")
    order = world.authorized()
    order.capture(amount=4500)
    world.catch_up()
    if unlike == "a later one":
        world.jump(minutes=10)
    dashboard(world, "refunds", payment_intent=order.reference, amount=2700)
    [refund] = world.webhooks()
    # Soon after a capture, Stripe may carry out a real refund as a reversal too.
    as_reversal = variant(world, refund, destination_details={"type": "card", "card": {"type": "reversal"}})
    world.deliver([refund if unlike == "one from the balance" else as_reversal])
    assert order.journals() == [captured(4500), refunded(2700)]


def test_a_real_refund_that_passed_for_a_release_can_be_imported_from_the_report(world, desk):
    order = world.authorized()
    order.capture(amount=4500)
    world.catch_up()
    dashboard(world, "refunds", payment_intent=order.reference, amount=2700)
    [refund] = world.webhooks()
    world.deliver(
        [variant(world, refund, destination_details={"type": "card", "card": {"type": "reversal"}})]
    )
    books.take_report(world)

    desk.use_approved("import_operation")
    world.deliver([refund])
    assert (order.journals(), world.cases()) == ([captured(4500), refunded(2700)], [])
