"""Checkout payments that a restored backup has forgotten, or knows only in part."""

from payments.models import Event, Payment
from tests.fixtures.world import captured, only_at

DECLINED = "pm_card_visa_chargeDeclined"


def link(disaster, **fields):
    return disaster.pay(None, **{"capture": "automatic", **fields})


def pay(order, *tokens, account=None, method=None):
    page = order.open_page(account, method)
    for token in (*tokens, "pm_card_visa"):
        order.pay_on(page, token)
        order.world.catch_up()
    return order


def standing(world, orders):
    names = ("order", "status", "processing", "next_action", "refunded_amount", "checkout_url", "expires_at")
    shown = [[*(order[name] for name in names), order.journals()] for order in orders]
    return shown, world.balances(), {event["id"] for event in world.shop.received}


def recover_from_the_record(disaster):
    disaster.recover("--record", disaster.write_record(), "--vouch", *disaster.world.sandboxes)
    disaster.world.catch_up()


def test_the_shops_record_brings_back_links_their_pages_and_their_keys(world, disaster):
    other, _ = world.add_account("stripe")
    older, chosen = link(disaster), link(disaster)
    # The backup shows its page as never opened.
    chosen.choose()
    with disaster.losing():
        unopened, canceled, on_the_page, switched = (link(disaster) for _ in range(4))
        disaster.ask(canceled, "cancel")
        page = on_the_page.open_page()
        switched.open_page()
        pay(switched, account=other)
        refunded, held = pay(link(disaster), DECLINED), pay(link(disaster, capture="manual"))
        disaster.ask(refunded, "refunds", amount=700)
        orders = [pay(older), pay(chosen), unopened, canceled, on_the_page, switched, refunded, held]
        before, at_provider = standing(world, orders), world.at_provider()

    recover_from_the_record(disaster)
    assert "took back 0 lost" in disaster.recover("--record", disaster.record, "--vouch", *world.sandboxes)
    disaster.repeat_every_request()
    assert (standing(world, orders), world.at_provider()) == (before, at_provider)
    assert set(Event.objects.values_list("id", flat=True)) == {event["id"] for event in world.shop.received}

    on_the_page.pay_on(page)
    held.capture()
    pay(unopened)
    for order in (on_the_page, held, unopened):
        assert (order.journals(), order.shipments) == ([captured(7200)], 1)
    assert world.cases() == []


ORDER = {
    "return_url": "https://shop.example/thanks?lang=es#top",
    "payment_method_type": "card",
    "customer_email": "buyer@example.com",
    "description": "Two mugs",
    "locale": "es-MX",
    "shipping": {"name": "Test Buyer", "address": {"line1": "Calle Mayor 3", "country": "ES"}},
}


def as_asked():
    return list(Payment.objects.order_by("id").values_list("checkout", "details", "customer_email"))


@only_at("stripe")
def test_the_shops_record_brings_back_a_links_return_url_and_order(world, disaster):
    with disaster.losing():
        link(disaster, items=[{"name": "Mug", "quantity": 2, "unit_amount": 3600}], customer="C-1", **ORDER)
        before = as_asked()
    recover_from_the_record(disaster)
    assert (as_asked(), Payment.objects.get().customer) == (before, "C-1")


@only_at("stripe")
def test_stripe_alone_brings_back_the_return_url_and_what_it_was_told_of_the_order(world, disaster):
    with disaster.losing():
        pay(link(disaster, **ORDER))
        pay(link(disaster, return_url="https://shop.example/" + "x" * 500))
        first, _ = as_asked()
    disaster.recover()
    assert as_asked() == [first, ({}, {}, "")]


def test_a_link_that_has_expired_since_keeps_what_was_paid_in_time(world, disaster):
    with disaster.losing():
        paid, held = pay(link(disaster)), pay(link(disaster, capture="manual"))
        unopened, abandoned = link(disaster), link(disaster)
        abandoned.open_page()
    world.jump(hours=25)

    recover_from_the_record(disaster)
    world.wait(minutes=1, steps=2)

    statuses = [each.status for each in (paid, held, unopened, abandoned)]
    assert statuses == ["captured", "authorized", "canceled", "canceled"]
    assert (paid.journals(), world.cases()) == ([captured(7200)], [])


@only_at("adyen")
def test_a_page_whose_method_pays_at_once_is_not_taken_for_a_cards(world, disaster):
    world.account.checkout_methods = ["card", "ideal"]
    world.account.save()
    world.jump(seconds=2)
    with disaster.losing():
        paid, waiting = pay(link(disaster), method="ideal"), link(disaster)
        page = waiting.open_page(method="ideal")

    recover_from_the_record(disaster)
    waiting.pay_on(page)
    world.catch_up()

    assert [paid.journals(), waiting.journals()] == [[captured(7200)]] * 2
    assert (world.sandbox.requests("capture"), world.cases()) == ([], [])


@only_at("stripe")
def test_stripe_alone_brings_back_a_checkout_that_was_paid(world, disaster):
    with disaster.losing():
        order = pay(link(disaster), DECLINED)
        before = standing(world, [order])

    disaster.recover()
    disaster.repeat_every_request()

    assert (standing(world, [order]), world.cases()) == (before, [])
