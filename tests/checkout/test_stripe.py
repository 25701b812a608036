"""Checkout at Stripe: each method, debits that take days, and the Payment Element's token."""

import pytest

from core import ttl_cache
from core.models import ProviderAccount
from payments import accounts
from payments.models import Operation, Payment
from payments.providers.base import Unsupported
from payments.providers.stripe.methods import METHODS
from payments.rules.requests import RequestRefused
from payments.services import offers
from tests.checkout.test_hosted_attempts import CHALLENGED, DECLINED, held, taken
from tests.fixtures import books
from tests.fixtures.disaster import Disaster
from tests.fixtures.stripe import dashboard, variant
from tests.fixtures.world import captured

DELAYED = "pm_sandbox_delayed"
HOSTED = [name for name, policy in METHODS.items() if policy.hosted]
WALLETS = ["apple_pay", "google_pay"]
CURRENCIES = {"oxxo": "MXN", "affirm": "USD", "afterpay_clearpay": "USD", "cashapp": "USD"}


@pytest.fixture
def world(stripe_world):
    ProviderAccount.objects.update(checkout_methods=HOSTED)
    ttl_cache.forget()
    return stripe_world


def finish(order, approved=True):
    order.world.sandbox.control("finish_processing", reference=order.reference, approved=approved)
    order.world.catch_up()


def method_of(order):
    return Operation.objects.get(id=Payment.objects.get(id=order.id).attempt_id).method


def offered(order):
    return [each.method for each in offers.offered(Payment.objects.get(id=order.id))]


def debited(world, **fields):
    order = world.checkout(**fields)
    assert order.pay_on(order.open_page(), DELAYED).status == 303
    world.catch_up()
    return order


def test_every_method_of_the_page_is_paid_and_reconciles(world):
    for method in HOSTED + WALLETS:
        order = world.checkout(currency=CURRENCIES.get(method, "EUR"))
        order.pay_on(order.open_page(), method=method)
        world.catch_up()
        if method in ("sepa_debit", "oxxo"):
            assert (order.status, order["processing"], order.shipments) == ("created", True, 0)
            finish(order)
        assert (order.journals(), order.shipments) == ([captured(7200)], 1), method
        assert method_of(order) == ("card" if method in WALLETS else method)
        assert order["allowed_actions"] == ([] if method == "oxxo" else ["refund"])
        if method != "oxxo":
            order.refund(amount=200)
            world.catch_up()
            assert order["refunded_amount"] == 200
    books.pay_out(world)
    assert (books.unsettled(world), world.cases()) == ((0, 0), [])


def test_every_method_is_paid_with_a_token(world):
    for name in [*METHODS, *WALLETS]:
        method = "card" if name in WALLETS else name
        can_hold = METHODS[method].delayed_capture
        order = world.create(
            "pm_card_visa" if name == "card" else f"pm_sandbox_{name}",
            payment_method_type=method,
            currency=CURRENCIES.get(method, "EUR"),
            capture="manual" if can_hold else "automatic",
        )
        world.catch_up()
        if method == "sepa_debit":
            finish(order)
        elif method != "card":
            order.post_form(order["next_action"]["url"], result="pass")
            world.catch_up()
        if can_hold:
            order.capture()
            world.catch_up()
        assert (order.journals(), order.shipments) == ([captured(7200)], 1), name
    assert world.cases() == []


def test_a_hold_is_as_long_as_that_of_the_method_that_the_buyer_chose(world):
    order = world.checkout(capture="manual")
    order.pay_on(order.open_page(), method="klarna")
    # The intent's event comes first, and does not name the method.
    world.deliver(world.webhooks())
    world.wait(days=10, steps=2)
    assert "payment.expiring" not in order.told()
    order.capture()
    world.catch_up()
    assert (method_of(order), order.shipments, world.cases()) == ("klarna", 1, [])


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(("currency", "method"), [("EUR", "sepa_debit"), ("MXN", "oxxo")])
def test_a_delayed_method_stays_processing_past_the_links_expiry(world, currency, method, approved):
    """C7."""
    order = debited(world, currency=currency, expires_in=3600)
    world.wait(days=1, steps=3)
    assert (order.status, order["processing"], order["next_action"]) == ("created", True, None)
    assert (method_of(order), order.operations(), world.cases()) == (method, ["authorize:pending"], [])

    finish(order, approved)
    expected = ("captured", [captured(7200)], 1) if approved else ("failed", [], 0)
    assert (order.status, order.journals(), order.shipments, world.cases()) == (*expected, [])


@pytest.mark.parametrize("approved", [True, False])
def test_a_debits_result_is_found_without_any_webhook(world, approved):
    order = world.checkout()
    order.pay_on(order.open_page(), DELAYED)
    world.wait(days=1, steps=2, webhooks=False)
    world.sandbox.control("finish_processing", reference=order.reference, approved=approved)
    world.wait(hours=7, webhooks=False)
    expected = "captured" if approved else "failed"
    assert (order.status, world.cases()) == (expected, [])
    world.deliver(reversed(world.webhooks()))
    assert (order.status, order.shipments, world.cases()) == (expected, int(approved), [])


def test_a_debit_whose_result_never_comes_goes_to_a_person(world):
    debited(world)
    world.wait(days=20)
    assert world.cases() == []
    world.wait(days=2)
    assert len(world.cases()) == 1


def test_a_debit_on_its_way_cannot_be_canceled(world):
    order = debited(world)
    order.cancel()
    world.catch_up()
    assert order.operations() == ["authorize:pending", "cancel:failed"]
    finish(order, approved=False)
    assert (order["processing"], order.journals(), world.cases()) == (False, [], [])


def test_no_second_page_opens_while_an_unheard_debit_is_on_its_way(world):
    order = world.checkout()
    order.pay_on(order.open_page(), DELAYED)
    order.choose(method="card")
    world.catch_up()
    assert (len(world.sandbox.requests("authorize")), order["next_action"]) == (1, None)
    finish(order)
    assert (order.shipments, taken(world), world.cases()) == (1, 7200, [])


def test_a_hold_that_is_placed_as_the_shop_cancels_is_released(world):
    order = world.checkout(capture="manual")
    page = order.open_page()
    order.cancel()
    order.pay_on(page)
    world.catch_up()
    assert (order.status, held(world), world.cases()) == ("canceled", [], [])


def test_a_page_that_expires_during_a_challenge_takes_nothing(world):
    order = world.checkout()
    challenge = order.pay_on(order.open_page(), CHALLENGED).headers["Location"]
    order.cancel()
    world.catch_up()
    assert order.post_form(challenge, result="pass").status == 409
    assert (order.status, taken(world), world.cases()) == ("canceled", 0, [])


def test_a_manual_checkout_offers_only_methods_that_can_hold(world):
    """C14."""
    order = world.checkout(capture="manual")
    assert offered(order) == ["card", "klarna"]
    with pytest.raises(Unsupported):
        order.choose(method="ideal")
    assert order.pay_on(order.open_page(), method="ideal").status == 400


def test_only_methods_that_take_the_amount_and_currency_are_offered(world):
    assert offered(world.checkout(5_000_01)) == ["card", "ideal", "bancontact", "klarna", "sepa_debit"]
    assert offered(world.checkout(10_000_01)) == ["card", "ideal", "bancontact"]
    assert offered(world.checkout(9_99, currency="MXN")) == ["card"]


@pytest.mark.parametrize("end", ["given up", "paid by a newer payment"])
def test_the_link_of_a_failed_debit_dies_with_its_order(world, end):
    """C15."""
    order = debited(world)
    finish(order, approved=False)
    assert order.status == "failed"
    order.cancel() if end == "given up" else world.paid(order=order["order"])
    world.catch_up()
    opened = len(world.sandbox.requests("authorize"))
    with pytest.raises(RequestRefused, match="has failed or waits" if end == "given up" else "newer payment"):
        order.choose()
    world.catch_up()
    assert (len(world.sandbox.requests("authorize")), order.journals(), world.cases()) == (opened, [], [])


def test_the_link_of_a_failed_debit_can_be_paid_again(world):
    order = debited(world)
    finish(order, approved=False)
    order.pay_on(order.open_page())
    world.catch_up()
    assert (order.shipments, taken(world), world.cases()) == (1, 7200, [])


def test_a_recovery_rebuilds_each_kind_of_session_from_stripes_history(world, tmp_path):
    disaster = Disaster(world, tmp_path)
    with disaster.losing():
        paid, on_hold, untouched = (
            world.checkout(),
            world.checkout(capture="manual"),
            world.checkout(capture="manual"),
        )
        paid.pay_on(paid.open_page(), method="ideal")
        on_hold.pay_on(on_hold.open_page(), method="klarna")
        page, failed = untouched.open_page(), debited(world)
        finish(failed, approved=False)
        waiting = debited(world)
        orders = [paid, on_hold, untouched, failed, waiting]
        before = [(each.status, each["processing"], each["capture"], each.journals()) for each in orders]
    disaster.recover()
    world.wait(minutes=1)
    assert [(each.status, each["processing"], each["capture"], each.journals()) for each in orders] == before
    assert [method_of(each) for each in (paid, on_hold, waiting)] == ["ideal", "klarna", "sepa_debit"]

    assert untouched["next_action"]["url"] == page
    untouched.pay_on(page)
    finish(waiting)
    world.wait(days=6)
    assert (untouched.status, waiting.shipments, world.cases()) == ("authorized", 1, [])
    assert "payment.expiring" not in on_hold.told()


def test_a_key_that_may_not_read_sessions_still_recovers(world, tmp_path):
    disaster = Disaster(world, tmp_path)
    with disaster.losing():
        order = world.paid()
    world.sandbox.control("restrict_key", unreadable=["checkout"])
    disaster.recover()
    assert order.status == "captured"


def test_a_session_that_another_program_opened_is_filed(world):
    order = world.checkout()
    order.pay_on(order.open_page())
    completed = world.webhooks()[-1]
    world.deliver([variant(world, completed, metadata={}, id="cs_other")])
    assert (completed.type, order.shipments, world.cases()) == ("checkout.session.completed", 0, [])


def test_check_account_names_what_checkout_needs(world):
    events = [
        each
        for each in accounts.get_gateway(world.account.id).adapter.webhook_events
        if "session" not in each
    ]
    world.sandbox.configure_webhooks(accounts.webhook_url(world.account.id), events=events)
    world.sandbox.control("restrict_key", unreadable=["checkout"])
    permission, subscription = accounts.check_account(world.account.id)
    assert "“Checkout Sessions”" in permission
    assert subscription.count("checkout.session.") == 4


def element_token(world, token="pm_card_visa"):
    return dashboard(world, "test_helpers/confirmation_tokens", payment_method=token)["id"]


def test_the_payment_elements_token_pays_once(world):
    order = world.create(element_token(world, DECLINED), capture="automatic")
    world.catch_up()
    assert order["failure"]["code"] == "card_declined"
    order.attempt(token := element_token(world, CHALLENGED))
    world.catch_up()
    order.answer_challenge()
    again = world.create(token)
    world.catch_up()
    assert (order.shipments, again["failure"]["code"]) == (1, "invalid_payment_method")


def test_the_payment_elements_token_outlasts_an_outage(world):
    token = element_token(world)
    world.sandbox.add_fault("503", "authorize")
    world.create()
    world.work()
    order = world.create(token, capture="automatic")
    world.wait(seconds=20, steps=3)
    [charged] = [each for each in world.sandbox.requests("authorize") if token in each["body"]]
    assert (order.shipments, charged["path"]) == (1, f"/stripe/v1/payment_intents/{order.reference}/confirm")


def test_the_delayed_story_keeps_a_token_payment_processing(world):
    order = world.create(DELAYED, capture="automatic", payment_method_type="sepa_debit", return_url=None)
    world.catch_up()
    world.wait(days=2, steps=2)
    assert (order["processing"], order.shipments, world.cases()) == (True, 0, [])
    finish(order)
    assert order.shipments == 1


def test_a_voucher_from_a_token_can_be_paid_days_later(world):
    order = world.create("pm_sandbox_oxxo", capture="automatic", payment_method_type="oxxo", currency="MXN")
    world.catch_up()
    world.wait(days=1, steps=3)
    assert (order.status, order.operations()) == ("requires_action", ["authorize:pending"])
    finish(order)
    assert (order.shipments, world.cases()) == (1, [])
