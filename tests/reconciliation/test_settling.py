"""From the provider's own report to the bank's statement, at every provider."""

from datetime import timedelta

import pytest
from django.utils import timezone

from core.models import ProviderAccount
from ledger.models import Journal
from reconciliation import posting
from reconciliation.finance.opening_balance import set_opening_balance
from reconciliation.models import Match, Payout, ReportRow
from tests.fixtures import books
from tests.fixtures.cases import charged_in_one_call
from tests.fixtures.stripe import dashboard


def sell(world, amount=7200):
    order = world.create(amount=amount, capture="automatic")
    world.catch_up()
    assert order.status == "captured"
    return order


def test_a_fully_settled_period_leaves_nothing_receivable_or_in_transit(world):
    world.sandbox.control("set_fees", percent=0, fixed=100, dispute=1500)
    sell(world, 30000)
    world.paid(amount=5000).refund(amount=1200)
    world.authorized(amount=9000).capture(amount=4000)
    disputed, won = sell(world, 2000), sell(world, 3000)
    for order in (disputed, won):
        world.sandbox.open_dispute(order.reference)
    world.sandbox.close_dispute(won.reference, won=True)
    world.catch_up()

    [payout] = world.sandbox.make_payouts()
    books.take_report(world)
    assert books.unsettled(world) == (0, payout["amount"])
    books.take_statement(world)

    assert world.balances() == {
        "merchant_payable": 42800,
        "provider_fees": 5 * 100 + 2 * 1500,
        "chargebacks": 2000,
        "bank": 42800 - 3500 - 2000,
    }
    assert books.open_mismatches() == []
    fees = Journal.objects.filter(kind="fee")
    behind = {row.id: row for journal in fees for row in posting.rows_behind(journal)}
    assert sum(row.fee or -row.gross for row in behind.values()) == 3500


def test_overlapping_reports_and_statements_add_nothing_twice(world):
    sell(world)
    [first] = books.pay_out(world)
    sell(world)
    [second] = world.sandbox.make_payouts()
    books.take_report(world, second["id"])
    rows, journals = ReportRow.objects.count(), books.journal_count()

    assert books.take_report(world).rows_added == 0
    assert (ReportRow.objects.count(), books.journal_count()) == (rows, journals)
    assert books.take_statement(world).rows_added == 1
    assert world.balances()["bank"] == first["amount"] + second["amount"]
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])


@pytest.mark.parametrize("seen_before_it_returned", [True, False])
def test_a_returned_payout_goes_back_to_the_receivable_and_out_with_the_next(world, seen_before_it_returned):
    sell(world)
    [first] = books.pay_out(world) if seen_before_it_returned else world.sandbox.make_payouts()
    world.jump(days=1)
    world.sandbox.fail_payout(first["id"])
    sell(world, 1000)
    [second] = books.pay_out(world)

    assert second["amount"] > first["amount"]
    assert world.balances()["bank"] == second["amount"]
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])
    assert Payout.objects.get(amount__lt=0).returns.amount == first["amount"]
    assert Journal.objects.filter(kind="payout_return").count() == 1


def test_the_bank_statement_may_come_before_the_report(world):
    sell(world)
    world.sandbox.make_payouts()
    books.take_statement(world)
    assert "bank" not in world.balances()
    books.take_report(world)
    assert books.unsettled(world) == (0, 0)


@pytest.mark.parametrize("step", ["automatic", "capture", "refund"])
def test_a_report_resolves_an_operation_whose_response_and_webhook_were_lost(world, step):
    order = {"automatic": lambda: None, "capture": world.authorized, "refund": world.paid}[step]()
    world.sandbox.add_fault("response_lost", "authorize" if step == "automatic" else step)
    if step == "automatic":
        order = charged_in_one_call(world)
    else:
        order.capture() if step == "capture" else order.refund(amount=1200)
    world.work()
    world.webhooks()
    assert order.operations()[-1].endswith(":unknown")
    assert order["pending_refund_amount"] == (1200 if step == "refund" else 0)

    books.take_report(world)
    world.work()

    assert order.status == ("partially_refunded" if step == "refund" else "captured")
    assert (order.shipments, order["pending_refund_amount"], world.cases()) == (1, 0, [])
    assert set(Match.objects.exclude(state="noted").values_list("state", flat=True)) == {"matched"}


def test_a_refund_that_timed_out_and_was_then_announced_matches_its_row(world):
    order = world.paid()
    world.sandbox.add_fault("response_lost", "refund")
    order.refund(amount=1200)
    world.catch_up()
    [refund] = order.operations("refund")

    books.pay_out(world)

    match = Match.objects.get(row__kind="refund")
    assert (match.operation_id, match.row.reference) == (refund["id"], refund["provider_reference"])
    assert (books.unsettled(world), world.cases()) == ((0, 0), [])


def test_a_refund_that_fails_after_it_succeeded_settles(world):
    order = world.paid()
    order.refund(amount=1200)
    world.catch_up()
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()
    books.pay_out(world)
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])


@pytest.mark.parametrize(
    ("provider", "controls"),
    [("paypal", ["reverse_capture"]), ("adyen", ["fail_capture"]), ("adyen", ["fail_capture", "recapture"])],
)
def test_a_capture_that_is_taken_back_is_booked_once(make_world, provider, controls):
    world = make_world(provider)
    sell(world, 30000)
    order = world.paid()
    for control in controls:
        world.jump(minutes=1)
        world.sandbox.control(control, reference=order.reference)
        world.catch_up()
    books.pay_out(world)
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])
    assert "chargebacks" not in world.balances()


def test_a_refund_that_failed_while_pending_is_two_rows_and_no_journal(stripe_world):
    world, order = stripe_world, stripe_world.paid()
    world.sandbox.add_fault("pending", "refund")
    order.refund(amount=1200)
    world.catch_up()
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()
    # Stripe takes a pending refund from the balance, which the sandbox does not.
    names = {
        "source_id": order.operations("refund")[0]["provider_reference"],
        "payment_intent_id": order.reference,
    }
    taken = books.stripe_row("taken", "-12.00", category="refund", **names)
    returned = books.stripe_row("returned", "12.00", category="refund_failure", **names)

    books.take(world, books.write_rows([taken]))
    assert books.open_mismatches() == ["stale_state"]
    books.take(world, books.write_rows([returned]))
    books.pay_out(world)

    assert Match.objects.filter(row__kind__startswith="refund", state="matched").count() == 2
    assert (order.operations()[-1], len(order.journals())) == ("refund:failed", 1)
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), [])


@pytest.mark.parametrize("newest_first", [False, True])
def test_an_old_style_partial_capture_is_the_sum_of_its_two_rows(stripe_world, newest_first):
    world = stripe_world
    world.authorized(amount=9000).capture(amount=4000)
    world.catch_up()
    [row] = books.read_rows(world.sandbox.report())
    whole = row | {"gross": "90.00", "fee": "0.00", "net": "90.00", "customer_facing_amount": "90.00"}
    rest = whole | {"balance_transaction_id": "txn_rest", "reporting_category": "partial_capture_reversal"}
    rest |= {"gross": "-50.00", "net": "-50.00", "customer_facing_amount": "-50.00", "source_id": "re_rest"}

    books.take(world, books.write_rows([rest if newest_first else whole]))
    assert len(books.open_mismatches()) == 1
    books.take(world, books.write_rows([rest, whole]))

    assert (books.open_mismatches(), books.held(), books.unsettled(world)) == ([], 0, (4000, 0))


@pytest.mark.parametrize("provider", ["stripe", "adyen"])
def test_a_payment_that_settles_in_another_currency_balances_in_both(make_world, provider):
    world = make_world(provider)
    world.sandbox.control("set_settlement", currency="GBP", rate=0.8)
    world.sandbox.control("set_fees", percent=0, fixed=120)
    world.paid(amount=5000, currency="USD")

    books.pay_out(world)

    assert books.unsettled(world, "USD") == books.unsettled(world, "GBP") == (0, 0)
    assert (world.balances("GBP")["bank"], world.balances("GBP")["provider_fees"]) == (3880, 120)
    assert abs(world.balances("USD")["currency_conversion"]) == 5000
    assert books.open_mismatches() == []


def test_a_later_export_supplies_the_buyers_amount_and_the_payout(stripe_world):
    world = stripe_world
    world.sandbox.control("set_settlement", currency="GBP", rate=0.8)
    world.paid(amount=5000, currency="USD")
    [row] = books.read_rows(world.sandbox.report())
    books.take(world, books.write_rows([{name: row[name] for name in row if "customer_facing" not in name}]))
    assert books.open_mismatches() == ["wrong_amount"]

    books.pay_out(world)

    assert books.unsettled(world, "USD") == books.unsettled(world, "GBP") == (0, 0)
    assert (books.open_mismatches(), books.held()) == ([], 0)


def begin_the_books_today(world):
    ProviderAccount.objects.filter(id=world.account.id).update(books_from=posting.today(world.account))
    world.account.refresh_from_db()


def sell_elsewhere(world, amount=2500):
    form = {"amount": amount, "currency": "eur", "payment_method": "pm_card_visa", "confirm": "true"}
    return dashboard(world, "payment_intents", **form)["id"]


def test_a_payout_that_straddles_the_first_day_raises_nothing_and_matches_its_deposit(stripe_world):
    world = stripe_world
    earlier = sell_elsewhere(world)
    world.jump(days=3)
    begin_the_books_today(world)
    dashboard(world, "refunds", payment_intent=earlier, amount=500)
    world.webhooks()
    sell(world)

    [payout] = books.pay_out(world)

    assert (world.cases(), books.unsettled(world)) == ([], (0, 0))
    assert (world.balances()["bank"], world.balances()["merchant_payable"]) == (payout["amount"], 7200)
    assert abs(world.balances()["outside_activity"]) == 2500 - 63 - 500


@pytest.mark.parametrize("stated_first", [True, False])
def test_an_opening_balance_stands_for_earlier_rows_whether_they_are_imported_or_not(
    stripe_world, stated_first
):
    world = stripe_world
    sell_elsewhere(world)
    world.webhooks()
    world.jump(days=3)
    begin_the_books_today(world)
    sell(world)
    [payout] = world.sandbox.make_payouts()
    steps = [
        lambda: set_opening_balance(world.account, "EUR", 2500 - 63, actor="test", reason="The dashboard."),
        lambda: books.take_report(world),
    ]
    for step in steps if stated_first else steps[::-1]:
        step()
    assert (books.unsettled(world), world.cases()) == ((0, payout["amount"]), [])


def test_another_checkouts_sales_on_a_shared_account_are_outside_activity(stripe_world):
    world = stripe_world
    ProviderAccount.objects.filter(id=world.account.id).update(shared=True)
    world.sandbox.open_dispute(sell_elsewhere(world))
    world.webhooks()
    sell(world, 30000)

    books.pay_out(world)

    assert (world.cases(), books.unsettled(world)) == ([], (0, 0))
    assert (world.balances()["merchant_payable"], "chargebacks" in world.balances()) == (30000, False)


def test_a_row_is_booked_on_its_day_in_the_merchants_time_zone(stripe_world):
    late = timezone.now().replace(hour=23, minute=30) + timedelta(days=1)
    stripe_world.jump(days=3)
    rows = [books.stripe_row("a", "-1.00", category="fee", source_id="", at=late - timedelta(hours=5))]
    rows.append(books.stripe_row("b", "-2.00", category="fee", source_id="", at=late))
    books.take(stripe_world, books.write_rows(rows))
    days = Journal.objects.order_by("effective_date").values_list("effective_date", flat=True)
    assert list(days) == [late.date(), late.date() + timedelta(days=1)]
