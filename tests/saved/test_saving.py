"""A payment that saves its method, whatever order the provider's news comes in."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from core.models import Lane
from payments import accounts
from payments.models import Consent, SavedMethod
from tests.fixtures.buyer import choose, link_of, methods, visit, words
from tests.fixtures.saved import Customer, at_provider, deliver_token_first, is_about_a_token, pay_on
from tests.fixtures.world import at_once, captured, only_at

CONSENT = "you allow Tienda to save your payment method"


def keep_tokens_out_of_results(world):
    world.sandbox.control({"adyen": "hide_recurring_details", "paypal": "vault_later"}[world.provider])


def hold_back_token_webhooks(world):
    held = []
    while deliveries := world.webhooks():
        held += filter(is_about_a_token, deliveries)
        world.deliver(each for each in deliveries if not is_about_a_token(each))
    assert held
    return held


def test_a_checkout_saves_the_method_and_the_shop_charges_it_without_the_buyer(world):
    ana = Customer(world)
    first = ana.buy_and_save()
    method = ana.method
    assert (method["status"], method["provider_account"], method["payment"]) == (
        "active",
        world.account.id,
        first.id,
    )
    assert method["type"] == "paypal" or (method["card"]["last4"], method["card"]["brand"]) == (
        "4242",
        "visa",
    )
    assert at_provider(world) == [method["provider_reference"]]

    renewal = ana.charge()
    assert (renewal.journals(), renewal.shipments) == ([captured(900)], 1)
    assert (renewal["payment_method"], renewal["off_session"]) == (method["id"], True)
    assert (ana.told(), world.cases()) == (["saved"], [])


def test_a_token_from_the_shops_own_form_is_saved(world):
    ana = Customer(world)
    world.paid(customer="ana", save_payment_method=True)
    assert ana.method["card"]["last4"] == "4242"
    assert ana.charge(off_session=False, capture="manual").status == "authorized"


@pytest.mark.parametrize(
    "arrange", [list, lambda sent: sent[::-1] * 2], ids=["as sent", "reversed and twice"]
)
def test_the_token_comes_before_the_result_after_it_or_twice_and_is_saved_for_its_own_customer(
    world, arrange
):
    ana, ben = Customer(world), Customer(world, "ben")
    orders = [ana.checkout(), ben.checkout()]
    for order in orders:
        pay_on(order.open_page())
    while deliveries := world.webhooks():
        world.deliver(arrange(deliveries))
    assert [each.method["payment"] for each in (ana, ben)] == [order.id for order in orders]
    assert (ana.told(), ben.told(), world.cases()) == (["saved"], ["saved"], [])
    assert [order.shipments for order in orders] == [1, 1]


@only_at("adyen", "paypal")
def test_a_token_that_names_only_its_customer_finds_them(world):
    keep_tokens_out_of_results(world)
    customers = [Customer(world), Customer(world, "ben")]
    orders = [each.buy_and_save() for each in customers]
    assert [each.method["payment"] for each in customers] == [order.id for order in orders]
    assert (customers[0].charge().status, world.cases()) == ("captured", [])


@only_at("adyen", "paypal")
def test_a_late_token_that_names_only_its_customer_is_not_taken_for_a_later_consent(world):
    keep_tokens_out_of_results(world)
    ana = Customer(world)
    paid = ana.checkout()
    pay_on(paid.open_page())
    late = hold_back_token_webhooks(world)
    world.jump(minutes=1)
    ana.checkout().open_page()
    world.deliver(late)
    assert (ana.method["payment"], ana.told()) == (paid.id, ["saved"])


@only_at("adyen", "paypal")
@pytest.mark.parametrize("token_first", [True, False])
def test_a_method_that_is_saved_on_the_older_of_two_open_pages_is_announced_once_for_it(world, token_first):
    ana = Customer(world)
    paid = ana.checkout()
    page = paid.open_page()
    abandoned = ana.setup()
    abandoned.open_page()
    world.jump(minutes=1)
    pay_on(page)
    if token_first and world.provider == "paypal":
        [approval] = world.webhooks()
        world.post_webhook(approval)
        world.work(Lane.RECEIPTS)
        with world.worker_frozen(when=lambda: at_provider(world)):
            world.deliver(filter(is_about_a_token, world.webhooks()))
    elif token_first:
        deliver_token_first(world)
    else:
        world.deliver(hold_back_token_webhooks(world))
    world.wait(minutes=3)
    assert (ana.method["payment"], abandoned["payment_method"], ana.told()) == (paid.id, None, ["saved"])


@only_at("adyen", "paypal")
def test_a_token_that_no_result_names_is_saved_at_once_if_the_latest_page_was_paid(world):
    keep_tokens_out_of_results(world)
    ana = Customer(world)
    ana.checkout().open_page()
    paid = ana.buy_and_save()
    world.wait(seconds=2)
    assert (ana.method["payment"], ana.told(), world.cases()) == (paid.id, ["saved"], [])


@only_at("adyen", "paypal")
def test_a_token_that_no_result_names_goes_to_the_paid_page_within_two_minutes(world):
    keep_tokens_out_of_results(world)
    ana = Customer(world)
    paid, abandoned = ana.checkout(), ana.setup()
    page = paid.open_page()
    abandoned.open_page()
    pay_on(page)
    world.catch_up()
    world.wait(seconds=10, steps=12)
    assert (ana.method["payment"], abandoned["status"], ana.told()) == (paid.id, "open", ["saved"])


@only_at("adyen")
def test_a_late_token_also_waits_for_the_result_that_names_its_page(world):
    ana = Customer(world)
    paid = ana.checkout()
    page = paid.open_page()
    ana.setup().open_page()
    world.jump(seconds=5)
    pay_on(page)
    world.jump(minutes=10)
    deliver_token_first(world)
    assert (ana.method["payment"], ana.told()) == (paid.id, ["saved"])


@only_at("adyen")
@pytest.mark.parametrize("earlier_page", ["abandoned", "paid"])
def test_a_token_finds_the_consent_that_a_host_with_a_fast_clock_took(world, earlier_page):
    ana = Customer(world)
    ana.buy_and_save() if earlier_page == "paid" else ana.checkout().open_page()
    world.jump(minutes=5)
    before, paid = ana.told(), ana.checkout()
    page = paid.open_page()
    Consent.objects.filter(payment_id=paid.id).update(given_at=F("given_at") + timedelta(seconds=45))
    pay_on(page, "pm_card_threeDSecure2Required")
    deliver_token_first(world)
    assert (ana.methods()[0]["payment"], ana.told()) == (paid.id, [*before, "saved"])


@only_at("adyen")
@pytest.mark.parametrize("token_first", [True, False])
def test_a_token_that_is_saved_again_on_the_older_of_two_open_pages_is_announced_once_more(
    world, token_first
):
    ana = Customer(world)
    ana.buy_and_save()
    paid, abandoned = ana.checkout(), ana.setup()
    page = paid.open_page()
    abandoned.open_page()
    world.jump(seconds=5)
    pay_on(page)
    deliver_token_first(world) if token_first else world.deliver(hold_back_token_webhooks(world))
    world.wait(minutes=3)
    assert (ana.method["payment"], abandoned["status"], ana.told()) == (paid.id, "open", ["saved"] * 2)


@only_at("adyen")
def test_a_token_that_is_saved_again_and_that_no_result_names_completes_its_setup(world):
    keep_tokens_out_of_results(world)
    ana = Customer(world)
    ana.buy_and_save()
    setup = ana.setup()
    page = setup.open_page()
    world.jump(seconds=5)
    pay_on(page)
    world.catch_up()
    assert (setup["payment_method"], ana.told()) == (ana.method["id"], ["saved"] * 2)


def test_a_page_that_fails_over_saves_the_method_at_the_next_account(stripe_world):
    world, ana = stripe_world, Customer(stripe_world)
    ana.buy_and_save()
    second, _ = world.add_account("stripe")
    world.sandbox.set_outage("503")
    ana.buy_and_save()
    assert [each["provider_account"] for each in ana.methods()] == [second.id, world.account.id]


@only_at("adyen")
def test_several_workers_that_hear_of_one_token_at_once_save_one_method(world):
    ana = Customer(world)
    order = ana.checkout()
    pay_on(order.open_page())
    visit(f"{link_of(order)}/return")
    while deliveries := world.webhooks():
        for delivery in deliveries:
            world.post_webhook(delivery)
        at_once(*[lambda: world.work(Lane.RECEIPTS, Lane.CALLS)] * 3)
    world.catch_up()
    assert (len(ana.methods()), ana.told()) == (1, ["saved"])


def test_a_card_that_is_saved_again_stays_one_method_with_one_token(world):
    ana = Customer(world)
    ana.buy_and_save()
    first = ana.method["id"]
    again = ana.buy_and_save()
    assert (ana.method["id"], ana.method["payment"]) == (first, again.id)
    assert at_provider(world) == [ana.method["provider_reference"]]
    assert ana.charge().status == "captured"


@only_at("adyen")
def test_a_declined_card_is_not_saved(world):
    ana = Customer(world)
    pay_on(ana.checkout().open_page(), "pm_card_visa_chargeDeclined")
    world.catch_up()
    assert (ana.methods(), at_provider(world)) == ([], [])


def test_the_page_asks_for_consent_and_offers_only_what_can_be_saved(stripe_world):
    world = stripe_world
    world.account.checkout_methods = ["card", "ideal"]
    world.account.save()
    world.jump(seconds=2)
    plain, saving = visit(link_of(world.checkout(customer="ana"))), visit(link_of(Customer(world).checkout()))
    assert (methods(plain), CONSENT in words(plain)) == (["card", "ideal"], False)
    assert (methods(saving), CONSENT in words(saving)) == (["card"], True)
    assert "autoriza a Tienda" in words(visit(link_of(Customer(world).checkout(locale="es"))))
    assert not Consent.objects.exists()


@only_at("paypal")
def test_a_buyer_who_goes_back_and_declines_to_save_pays_and_nothing_is_saved(world):
    order = Customer(world).checkout()
    agreed_page = order.open_page()
    shown = visit(f"{link_of(order)}?save=no")
    assert CONSENT not in words(shown)
    assert 'name="save" value="no"' in shown.text
    assert choose(order, save="no").status_code == 303
    world.catch_up()
    assert order["next_action"]["url"] != agreed_page
    pay_on(order["next_action"]["url"])
    world.catch_up()
    assert (order.shipments, SavedMethod.objects.count(), at_provider(world)) == (1, 0, [])


def test_a_request_that_cannot_be_served_is_refused_with_its_reason(stripe_world):
    world, save = stripe_world, {"save_payment_method": True, "customer": "ana", "capture": "automatic"}
    world.account.checkout_methods = ["ideal"]
    world.account.save()
    world.jump(seconds=2)
    for token, fields, field, reason in (
        ("pm_card_visa", {"save_payment_method": True}, "customer", "needs the `customer`"),
        ("pm_card_visa", {"save_payment_method": "yes"}, "save_payment_method", "true or false"),
        ("pm_card_visa", save | {"payment_method_type": "ideal"}, "save_payment_method", "cannot save ideal"),
        (None, save, "provider_account", "cannot be saved"),
        ("spm_1", save, "save_payment_method", "saved already"),
        (None, {"off_session": True}, "off_session", "only with a `payment_method`"),
        ("pm_card_visa", {"off_session": True}, "off_session", "id of a saved method"),
    ):
        [error] = world.api.post("/v1/payments", world.request(token, **fields)).json["errors"]
        assert (error["field"], reason in error["message"]) == (field, True), error
    assert world.api.read("/v1/payments")["data"] == []


def test_check_account_names_what_saving_needs_and_fails_only_for_a_shop_that_saves(world):
    def checked():
        call_command("check_account", world.account.id, stdout=(output := StringIO()))
        return output.getvalue()

    control, arguments, lacking = {
        "stripe": ("restrict_key", {"unreadable": ["customers", "setup_intents"]}, "“SetupIntents”"),
        "adyen": ("remove_recurring_role", {}, "Merchant Recurring"),
        "paypal": ("deny", {"calls": ["list_tokens"]}, "“Vault”"),
    }[world.provider]
    world.sandbox.configure_webhooks(accounts.webhook_url(world.account.id))
    assert "save" not in checked()
    world.sandbox.control(control, **arguments)
    assert lacking in checked()
    Customer(world).setup().choose()
    with pytest.raises(CommandError, match=lacking):
        checked()
