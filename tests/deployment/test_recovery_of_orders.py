"""A recovery rebuilds an order that has several payments, or stray money, as it was."""

from tests.fixtures.disaster import Disaster, event_ids, standing
from tests.fixtures.world import Order

DECLINED = "pm_card_visa_chargeDeclined"


def test_an_order_that_was_paid_again_before_its_stray_money_came_is_rebuilt(stripe_world, stripe_disaster):
    world, disaster = stripe_world, stripe_disaster
    with disaster.losing():
        first = disaster.pay()
        disaster.ask(first, "cancel")
        second = disaster.pay(order=first["order"], capture="automatic")
        world.sandbox.force_capture(first.reference)
        world.catch_up()
        before = standing([first, second]), world.cases()

    disaster.recover()
    world.catch_up()
    assert (standing([first, second]), world.cases()) == before


def test_a_refund_of_stray_money_that_the_record_shows_under_way_is_not_taken_for_the_orders(
    make_world, desk, tmp_path
):
    world = make_world("adyen")
    disaster, order = Disaster(world, tmp_path), world.create(DECLINED, capture="automatic")
    world.catch_up()
    declined = order.reference
    order.attempt()
    world.catch_up()
    with disaster.losing():
        world.sandbox.force_capture(declined)
        world.deliver(lost := world.webhooks())
        desk.use("refund_stray")
        world.work()
        world.shop.received.append(world.api.read(order.path))
        lost += world.webhooks()
    disaster.recover()
    assert order["pending_refund_amount"] == 0

    world.deliver(lost)
    assert (order["refunded_amount"], world.balances()["merchant_payable"], world.cases()) == (0, 7200, [])


def test_stray_money_still_keeps_its_order_after_a_recovery(stripe_world, stripe_disaster):
    world, disaster = stripe_world, stripe_disaster
    first = disaster.pay()
    disaster.ask(first, "cancel")
    disaster.pay(DECLINED, order=first["order"])
    world.sandbox.force_capture(first.reference)
    world.catch_up()

    disaster.recover()

    again = world.api.post("/v1/payments", world.request(order=first["order"]))
    assert again.status_code == 409


def test_a_payment_that_was_tried_again_after_a_later_one_of_its_order_is_rebuilt(
    stripe_world, stripe_disaster
):
    world, disaster = stripe_world, stripe_disaster
    with disaster.losing():
        first = disaster.pay(DECLINED, capture="automatic")
        second = disaster.pay(DECLINED, order=first["order"])
        disaster.ask(first, "attempts", payment_method="pm_card_visa")
        before = standing([first, second])

    disaster.recover()
    world.catch_up()
    assert standing([first, second]) == before


def test_a_payment_that_was_live_in_the_backup_makes_way_for_one_between_its_attempts(
    stripe_world, stripe_disaster
):
    world, disaster = stripe_world, stripe_disaster
    first = Order(world, disaster.post("/v1/payments", world.request(DECLINED, capture="automatic"))["id"])
    with disaster.losing():
        world.catch_up()
        second = disaster.pay(order=first["order"])
        disaster.ask(second, "cancel")
        disaster.ask(first, "attempts", payment_method="pm_card_visa")
        before = standing([first, second]), event_ids(world)

    for _ in range(2):
        disaster.recover()
        world.catch_up()
        assert (standing([first, second]), event_ids(world)) == before


def test_an_order_that_was_paid_again_before_its_refund_came_back_is_rebuilt(stripe_world, stripe_disaster):
    world, disaster = stripe_world, stripe_disaster
    with disaster.losing():
        first = disaster.pay(capture="automatic")
        disaster.ask(first, "refunds")
        second = disaster.pay(order=first["order"], capture="automatic")
        world.sandbox.fail_refund(first.operations("refund")[0]["provider_reference"])
        world.catch_up()
        before = standing([first, second])

    disaster.recover()
    world.catch_up()
    assert standing([first, second]) == before
