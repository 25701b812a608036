"""Updates and removals, by the shop, by the provider, and on a customer's request."""

from io import StringIO

import pytest
import urllib3
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import IntegrityError, transaction

from console.maintenance import audit, erasure
from core.models import Case, Job, Lane
from core.outbox import faults
from payments.models import Consent, ProviderToken, SavedMethod, Setup
from tests.fixtures.buyer import state, visit
from tests.fixtures.saved import Customer, at_provider, pay_on, stored_method
from tests.fixtures.stripe import dashboard
from tests.fixtures.world import Order, only_at


def erase(*arguments):
    call_command("erase_customer", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def test_a_method_that_the_shop_removes_is_removed_at_the_provider_and_can_be_saved_again(world):
    ana = Customer(world)
    ana.buy_and_save()
    method_id = ana.method["id"]
    answers = [ana.remove(method_id) for _ in range(2)]
    assert [(each.status_code, each.json["status"]) for each in answers] == [(202, "removed")] * 2
    world.catch_up()
    assert (ana.methods(), at_provider(world), ana.told()) == ([], [], ["saved", "removed"])
    assert [each["id"] for each in ana.methods(status="removed")] == [method_id]
    ana.buy_and_save()
    assert (ana.method["id"] != method_id, ana.charge().status, world.cases()) == (True, "captured", [])


def test_the_providers_updates_and_removals_are_followed_in_any_order(world):
    ana = Customer(world)
    ana.save_card()
    token = ana.method["provider_reference"]
    for year in (2040, 2041):
        world.jump(seconds=5)
        world.sandbox.update_stored_method(token, last4="1881", exp_month=7, exp_year=year)
    # PayPal sends no webhook when it updates a card.
    if updates := world.webhooks():
        world.deliver(reversed(updates))
        assert ana.method["card"] == {"brand": "visa", "last4": "1881", "exp_month": 7, "exp_year": 2041}
        assert ana.told() == ["saved", "updated"]
    world.sandbox.remove_stored_method(token)
    world.catch_up()
    assert (ana.methods(), ana.told()[-1], world.cases()) == ([], "removed", [])


def test_late_news_of_a_token_does_not_bring_back_a_method_that_was_removed(world):
    ana = Customer(world)
    setup = ana.setup()
    pay_on(setup.open_page())
    world.wait(seconds=20, webhooks=False)
    late = world.webhooks()
    if not ana.methods():
        # Adyen's page cannot be read, so the removal is the first that Cuadre hears.
        world.sandbox.remove_stored_method(*at_provider(world))
    else:
        ana.remove()
    world.catch_up()
    world.jump(seconds=5)
    ana.setup().open_page()
    world.deliver(late)
    assert (ana.methods(), at_provider(world), world.cases()) == ([], [], [])


def test_a_charge_that_was_accepted_before_the_removal_still_goes_through(stripe_world):
    world, ana = stripe_world, Customer(stripe_world)
    ana.buy_and_save()
    order = Order(world, world.api.post("/v1/payments", ana.charge_request()).json["id"])
    Job.objects.filter(id__startswith="send:").update(channel="held", lane="held")
    ana.remove()
    world.work()
    assert len(at_provider(world)) == 1
    Job.objects.filter(lane="held").update(channel=world.account.id, lane=Lane.CALLS)
    world.wait(seconds=5, steps=2)
    assert (order.status, at_provider(world)) == ("captured", [])


def test_a_removal_outlasts_an_outage_and_has_a_case_after_a_day(stripe_world):
    world, ana = stripe_world, Customer(stripe_world)
    ana.buy_and_save()
    world.sandbox.set_outage("503")
    ana.remove()
    world.wait(hours=12)
    assert world.cases() == []
    world.wait(hours=13)
    [case] = Case.objects.filter(resolved_at=None)
    assert "still stores the payment method" in case.summary
    world.sandbox.set_outage(None)
    faults.replay(case.job)
    world.wait(minutes=1)
    assert (at_provider(world), world.cases()) == ([], [])


@only_at("adyen", "stripe")
def test_erasing_a_customer_removes_their_methods_at_the_provider_and_ends_their_setups(world):
    ana, ben = Customer(world, "ana-7"), Customer(world, "ben")
    ana.buy_and_save(customer_email="ana@example.com")
    ben.buy_and_save()
    method_id, setup = ana.method["id"], ana.setup()
    page = setup.open_page()
    assert method_id in erase("ana@example.com", "--dry-run")
    assert "Saved methods erased: 1." in erase("ana@example.com")
    pay_on(page, "pm_card_threeDSecure2Required")
    world.wait(seconds=20, steps=2)
    assert at_provider(world) == [ben.method["provider_reference"]]
    shown = world.api.read(f"/v1/payment_methods/{method_id}")
    assert (shown["status"], shown["customer"], shown["card"]) == ("removed", None, None)
    assert "ana-7" not in world.api.get("/v1/events").text
    assert not any(model.objects.filter(customer="ana-7") for model in (SavedMethod, Consent, Setup))
    assert state(visit(setup.link)) == "expired"


def test_a_customer_who_never_paid_is_erased_by_their_id(stripe_world):
    world = stripe_world
    Customer(world).setup().save()
    with pytest.raises(CommandError, match="needs --merchant"):
        erase("--customer", "ana")
    erase("--customer", "ana", "--merchant", world.merchant.id)
    world.catch_up()
    assert (at_provider(world), SavedMethod.objects.get().customer) == ([], "")


def test_what_a_payment_saves_while_its_erasure_waits_is_erased_with_it(stripe_world):
    world = stripe_world
    order = Customer(world).checkout()
    assert "still under way" in erase("--payment", order.id)
    pay_on(order.open_page())
    world.wait(hours=0.5)
    world.jump(hours=1)
    erasure.erase_due()
    world.catch_up()
    assert (at_provider(world), SavedMethod.objects.get().customer) == ([], "")


def test_an_active_method_outlives_the_retention_of_personal_data_and_a_removed_one_does_not(stripe_world):
    world, ana, ben = stripe_world, Customer(stripe_world), Customer(stripe_world, "ben")
    ana.buy_and_save()
    ben.setup().save()
    ben.remove()
    world.catch_up()
    world.jump(days=settings.PERSONAL_DATA_RETENTION.days + 2)
    erasure.erase_due()
    assert sorted(SavedMethod.objects.values_list("customer", "card_last4")) == [("", ""), ("ana", "4242")]
    assert ana.charge().status == "captured"


def test_postgresql_and_the_audit_keep_one_token_in_use_for_each_active_method(stripe_world):
    method = stored_method(stripe_world, "ana")
    with pytest.raises(IntegrityError, match="one_token_in_use"):
        method.tokens.create(id="tok_2", account_id=method.account_id, reference="pm_2")
    with transaction.atomic():
        ProviderToken.objects.update(retired_at=method.created_at)
        assert [problem.partition(" ")[2] for problem in audit.problems()] == [
            "is active without one token in use, or removed with one.",
            "is out of use and still at the provider, and has no job and no case.",
        ]
        transaction.set_rollback(True)


def test_a_customer_that_is_deleted_at_stripe_loses_its_methods_and_can_save_again(stripe_world):
    world, ana, ben = stripe_world, Customer(stripe_world), Customer(stripe_world, "ben")
    ana.buy_and_save()
    ben.buy_and_save()
    world.sandbox.control("delete_customer", reference=ana.method["provider_customer"])
    world.catch_up()
    assert (ana.methods(), ana.told(), ben.told()) == ([], ["saved", "removed"], ["saved"])
    world.paid(customer="ana", save_payment_method=True)
    assert (ana.charge().status, world.cases()) == ("captured", [])


def test_stripes_customer_loses_its_address_with_its_last_card_unless_it_is_the_shops_own(stripe_world):
    world, ana, ben = stripe_world, Customer(stripe_world), Customer(stripe_world, "ben")

    def address_after_removing(method):
        ana.remove(method["id"])
        world.catch_up()
        url = f"{world.sandbox.api_base}/v1/customers/{method['provider_customer']}"
        return urllib3.request("GET", url, headers=key).json()["email"]

    key = {"Authorization": f"Bearer {world.sandbox.credentials['secret_key']}"}
    for token in ("pm_card_visa", "pm_card_threeDSecure2Required"):
        ana.buy_and_save(token, customer_email="ana@example.com")
    assert [address_after_removing(each) for each in ana.methods()] == ["ana@example.com", None]
    own = dashboard(world, "customers", email="ben@example.com")["id"]
    world.paid(customer="ben", save_payment_method=True, provider_options={"customer": own})
    assert address_after_removing(ben.method) == "ben@example.com"


@only_at("adyen")
def test_a_late_removal_does_not_end_a_card_that_was_saved_again_under_the_same_token(world):
    ana = Customer(world)
    ana.buy_and_save()
    token = ana.method["provider_reference"]
    ana.remove()
    world.work()
    late = world.webhooks()
    world.sandbox.control("reuse_token", reference=token)
    world.jump(seconds=5)
    ana.buy_and_save()
    world.deliver(late)
    assert (ana.method["provider_reference"], ana.charge().status) == (token, "captured")


@only_at("adyen")
@pytest.mark.parametrize("kind", ["remove_token", "confirm_receipt"])
def test_a_frozen_workers_news_of_a_removal_does_not_end_a_card_that_was_saved_again(world, kind):
    ana = Customer(world)
    ana.buy_and_save()
    token = ana.method["provider_reference"]
    ana.remove()
    if kind == "confirm_receipt":
        world.work()
        for delivery in world.webhooks():
            world.post_webhook(delivery)
        world.work(Lane.RECEIPTS)
    with world.worker_frozen(when=Job.objects.filter(id__startswith=kind, claims=1).exists):
        world.wait(minutes=1)
        world.sandbox.control("reuse_token", reference=token)
        ana.buy_and_save()
    assert [each["provider_reference"] for each in ana.methods()] == at_provider(world) == [token]
