"""Saved methods that a restored backup has forgotten, or still shows as active."""

from tests.fixtures.disaster import Disaster
from tests.fixtures.saved import Customer, at_provider, deliver_token_first, pay_on
from tests.fixtures.world import Order, captured, only_at


def standing(*customers):
    names = ("id", "card", "provider_reference", "provider_customer")
    return [[[method[name] for name in names] for method in each.methods()] for each in customers]


def test_methods_that_were_saved_replaced_or_removed_after_the_backup_come_back_as_they_were(world, tmp_path):
    disaster = Disaster(world, tmp_path)
    customers = bought, set_up, saved_again, removed = [Customer(world, name) for name in "abcd"]
    saved_again.buy_and_save()
    removed.buy_and_save()
    with disaster.losing():
        bought.buy_and_save()
        set_up.setup().save()
        saved_again.buy_and_save()
        removed.remove()
        world.catch_up()
        before, tokens = standing(*customers), at_provider(world)
        told = {event["id"] for event in world.shop.received if "payment_method" in event}

    for _ in range(2):
        disaster.recover()
        world.catch_up()
    assert (standing(*customers), at_provider(world)) == (before, tokens)
    assert {event["id"] for event in world.shop.received if "payment_method" in event} == told
    assert [each.charge().status for each in (bought, set_up, saved_again)] == ["captured"] * 3
    assert world.cases() == []


def test_a_card_whose_news_came_late_does_not_displace_the_newer_one_in_a_recovery(stripe_world, tmp_path):
    world = stripe_world
    disaster, ana = Disaster(world, tmp_path), Customer(world)
    ana.buy_and_save()
    world.sandbox.require_authentication(ana.method["provider_reference"])
    with disaster.losing():
        pay_on(ana.charge().open_page(), "pm_card_authenticationRequiredOnSetup")
        late = world.webhooks()
        world.jump(seconds=3)
        ana.setup(replaces=ana.method["id"]).save("pm_card_threeDSecure2Required")
        before = standing(ana), [ana.method["provider_reference"]]
        world.deliver(late)
        world.wait(minutes=3)

    for _ in range(2):
        disaster.recover("--record", disaster.write_record())
        world.wait(minutes=3)
    assert (standing(ana), at_provider(world)) == before


@only_at("adyen")
def test_a_consent_that_was_used_after_the_backup_is_not_credited_with_a_later_token(world, tmp_path):
    disaster, ana = Disaster(world, tmp_path), Customer(world)
    first, second = ana.checkout(), ana.checkout()
    pages = second.open_page(), first.open_page()
    with disaster.losing():
        pay_on(pages[1])
        deliver_token_first(world)
    disaster.recover()
    pay_on(pages[0], "pm_card_threeDSecure2Required")
    deliver_token_first(world)
    world.wait(minutes=3)
    assert {each["payment"] for each in ana.methods()} == {first.id, second.id}
    assert ana.told() == ["saved"] * 2


@only_at("stripe", "adyen")
def test_a_lost_charge_that_waits_for_its_buyer_keeps_its_link_and_its_key(world, tmp_path):
    disaster, ana = Disaster(world, tmp_path), Customer(world)
    ana.buy_and_save()
    method = ana.method
    world.sandbox.require_authentication(method["provider_reference"])
    with disaster.losing():
        waiting, on_the_page = (
            Order(world, disaster.post("/v1/payments", ana.charge_request())["id"]) for _ in range(2)
        )
        world.catch_up()
        page = on_the_page.open_page()
        world.catch_up()

    disaster.recover("--record", disaster.write_record(), "--vouch", world.account.id)
    disaster.repeat_every_request()
    pay_on(page, "pm_card_threeDSecure2Required")
    world.catch_up()
    assert (ana.method["id"], ana.method["card"]["last4"]) == (method["id"], "3220")
    pay_on(waiting.open_page())
    world.catch_up()
    assert [order.journals() for order in (waiting, on_the_page)] == [[captured(900)]] * 2
    assert world.cases() == []
