"""Saving or replacing a payment method without a purchase."""

import threading

from werkzeug.test import Client

from config.serving.waiting_room import WaitingRoom
from config.wsgi import application
from core.models import Merchant
from payments.models import Payment
from payments.services import waiting
from tests.fixtures.api import refusal
from tests.fixtures.buyer import link_of, methods, state, visit, words
from tests.fixtures.saved import SETUPS, Customer, at_provider, pay_on
from tests.fixtures.world import at_once, only_at


def test_a_setup_saves_a_method_and_charges_nothing(world):
    ana = Customer(world)
    setup = ana.setup(return_url="https://shop.example/account", locale="de")
    assert "erlauben Sie Tienda" in words(visit(setup.link))
    setup.save()
    back = visit(f"{setup.link}/return")
    assert (state(back), back.headers["Refresh"]) == (
        "saved",
        f"3; url=https://shop.example/account?setup={setup.id}",
    )
    assert (setup["status"], setup["payment_method"], ana.method["setup"]) == (
        "saved",
        ana.method["id"],
        setup.id,
    )
    assert (Payment.objects.count(), world.at_provider(), ana.told()) == (0, (0, 0, 0), ["saved"])
    assert (setup.choose().status_code, ana.charge().status, world.cases()) == (409, "captured", [])


def test_a_buyer_who_never_comes_back_still_has_their_method_saved(world):
    ana = Customer(world)
    pay_on(ana.setup().open_page())
    world.wait(seconds=20)
    assert ana.told() == ["saved"]


def test_a_card_that_fails_its_challenge_is_not_saved_and_the_next_one_is(stripe_world):
    ana = Customer(stripe_world)
    setup = ana.setup()
    pay_on(setup.open_page(), "pm_card_threeDSecure2Required", passes=False)
    assert state(visit(f"{setup.link}/return")) == "open"
    stripe_world.catch_up()
    assert (ana.methods(), setup["status"]) == ([], "open")
    setup.save("pm_card_threeDSecure2Required")
    assert ana.method["card"]["last4"] == "3220"


def test_a_replaced_card_keeps_its_id_and_the_old_token_is_removed(world):
    ana = Customer(world)
    ana.buy_and_save()
    old = ana.method
    ana.setup(replaces=old["id"]).save("pm_card_authenticationRequiredOnSetup")
    assert (ana.method["id"], ana.told()) == (old["id"], ["saved", "saved"])
    assert at_provider(world) == [ana.method["provider_reference"]] != [old["provider_reference"]]
    assert ana.charge(old["id"]).status == "captured"


@only_at("stripe", "adyen")
def test_late_news_of_an_earlier_replacement_leaves_the_newer_card_in_use(world):
    ana = Customer(world)
    ana.buy_and_save()
    earlier = ana.setup(replaces=ana.method["id"])
    pay_on(earlier.open_page(), "pm_card_authenticationRequiredOnSetup")
    late = world.webhooks()
    world.jump(seconds=3)
    later = ana.setup(replaces=ana.method["id"])
    later.save("pm_card_threeDSecure2Required")
    newest = ana.method
    assert (newest["setup"], earlier["payment_method"]) == (later.id, None)

    world.deliver(late * 2)
    visit(f"{earlier.link}/return")
    world.wait(minutes=3)
    assert (ana.method["card"], ana.method["setup"]) == (newest["card"], earlier.id)
    assert at_provider(world) == [ana.method["provider_reference"]] == [newest["provider_reference"]]
    assert (earlier["payment_method"], ana.told()) == (newest["id"], ["saved"] * 3)


def test_the_card_that_was_entered_last_is_used_though_its_page_was_opened_first(world):
    ana = Customer(world)
    ana.buy_and_save()
    first, second = (ana.setup(replaces=ana.method["id"]) for _ in range(2))
    page = first.open_page()
    world.jump(seconds=3)
    second.save("pm_card_threeDSecure2Required")
    replaced = ana.method["provider_reference"]
    world.wait(seconds=3)
    pay_on(page, "pm_card_authenticationRequiredOnSetup")
    visit(f"{first.link}/return")
    world.wait(minutes=3)
    assert at_provider(world) == [ana.method["provider_reference"]] != [replaced]


def test_the_card_that_was_entered_last_is_used_though_its_payment_was_tried_earlier(stripe_world):
    ana = Customer(stripe_world)
    ana.buy_and_save()
    stripe_world.sandbox.require_authentication(ana.method["provider_reference"])
    page = ana.charge().open_page()
    pay_on(page, "pm_card_threeDSecure2Required", passes=False)
    stripe_world.wait(seconds=3)
    ana.setup(replaces=ana.method["id"]).save("pm_card_authenticationRequiredOnSetup")
    stripe_world.wait(seconds=3)
    pay_on(page, "pm_card_threeDSecure2Required")
    stripe_world.wait(minutes=3)
    assert ana.method["card"]["last4"] == "3220"


def test_a_late_replacement_counts_though_the_old_card_was_saved_again_meanwhile(stripe_world):
    ana = Customer(stripe_world)
    ana.buy_and_save()
    pay_on(ana.setup(replaces=ana.method["id"]).open_page(), "pm_card_threeDSecure2Required")
    late = stripe_world.webhooks()
    stripe_world.jump(seconds=3)
    ana.buy_and_save()
    stripe_world.deliver(late)
    stripe_world.wait(minutes=3)
    assert ana.method["card"]["last4"] == "3220"


def test_another_card_is_saved_beside_the_first_for_one_customer_at_the_provider(stripe_world):
    ana = Customer(stripe_world)
    ana.setup().save()
    ana.buy_and_save("pm_card_threeDSecure2Required")
    newest, oldest = ana.methods()
    assert (newest["card"]["last4"], oldest["card"]["last4"]) == ("3220", "4242")
    assert newest["provider_customer"] == oldest["provider_customer"]
    page = stripe_world.api.read("/v1/payment_methods", limit=1)
    assert page["data"] + stripe_world.api.read("/v1/payment_methods", cursor=page["next"])["data"] == [
        newest,
        oldest,
    ]


def test_the_buyers_request_is_held_until_the_providers_page_is_open(stripe_world, monkeypatch):
    monkeypatch.setattr("payments.checkout.serving.HOLD_SECONDS", 30)
    monkeypatch.setattr("config.serving.waiting_room.IDLE_SECONDS", 0.1)
    setup = Customer(stripe_world).setup()
    room, wait_path = WaitingRoom(application, seats=2), setup.choose().location

    is_held, answer_due = threading.Event(), waiting.answer_due
    monkeypatch.setattr(waiting, "answer_due", lambda waits: (answer_due(waits), is_held.set()))

    def open_once_held():
        assert is_held.wait(30)
        stripe_world.work()

    held, _ = at_once(lambda: Client(room).get(wait_path), open_once_held)
    assert held.location == setup.open_page()


def test_two_tabs_share_one_page_and_an_expired_link_opens_none(stripe_world):
    setup = Customer(stripe_world).setup(expires_in=600)
    assert setup.open_page() == setup.open_page()
    assert visit(setup.link[:-1] + "x").status_code == 404
    stripe_world.wait(minutes=11)
    assert (setup.choose().status_code, state(visit(setup.link)), setup["status"]) == (
        409,
        "expired",
        "expired",
    )


def test_a_page_that_cannot_be_opened_leads_to_another_account_and_the_tries_are_limited(stripe_world):
    world = stripe_world
    second, _ = world.add_account("stripe")
    setup = Customer(world).setup()
    world.sandbox.set_outage("503")
    assert setup.open_page() == setup.link
    shown = visit(setup.link)
    assert ("could not be opened" in words(shown), second.id in shown.text, methods(shown)) == (
        True,
        True,
        ["card"],
    )
    for _ in range(9):
        setup.open_page()
        world.jump(seconds=30)
    assert setup.choose().status_code == 429


def test_a_setup_is_made_once_for_its_key_and_refused_where_nothing_can_be_saved(stripe_world):
    world = stripe_world
    first = world.api.post(SETUPS, {"customer": "ana"}, key="k")
    headers = {"Idempotency-Key": "k", "Prefer": "wait=5"}
    again = world.api.request("POST", SETUPS, headers, json={"customer": "ana"})
    assert (again.json, again.headers["Idempotent-Replayed"]) == (first.json, "true")
    assert refusal(world.api.post(SETUPS, {"customer": "ben"}, key="k")) == (409, "idempotency_conflict")
    for body, field in (
        ({}, "customer"),
        ({"customer": "ana", "replaces": "spm_1"}, "replaces"),
        ({"customer": "ana", "provider_account": "acct_1"}, "provider_account"),
    ):
        assert [each["field"] for each in world.api.post(SETUPS, body).json["errors"]] == [field]


@only_at("stripe", "adyen")
def test_declines_on_a_setups_page_count_against_its_link_and_the_buyers_address(world):
    Merchant.objects.update(declines_per_payment=2, declines_per_ip=3)
    world.jump(seconds=2)

    def choose(link, ip="203.0.113.7"):
        form = {"provider_account": world.account.id}
        return Client(application).post(link, data=form, environ_base={"REMOTE_ADDR": ip})

    def decline(setup):
        waiting = choose(setup.link).location
        world.work()
        page = visit(waiting).location
        pay_on(page, "pm_card_visa_chargeDeclined")
        world.catch_up()
        return page

    first, second = Customer(world).setup(), Customer(world, "ben").setup()
    earlier, page = decline(first), decline(first)
    assert choose(first.link, "203.0.113.8").status_code == 429
    if world.provider == "stripe":
        assert (page, pay_on(page).status) == (earlier, 410)
    else:
        # Adyen's page cannot be closed or read. It may have ended with a decline, so the buyer got a new one.
        assert page != earlier
    decline(second)
    assert [choose(each).status_code for each in (second.link, link_of(world.checkout()))] == [429, 429]
    assert (choose(second.link, "203.0.113.8").status_code, world.cases()) == (303, [])
