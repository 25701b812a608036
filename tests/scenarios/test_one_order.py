"""Several payments for one order, while one of them holds stray money."""

from core.cases import steps
from core.models import Case
from payments import repository
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.rules.evidence import decide
from payments.services.apply import Evidence, apply
from tests.fixtures.api import refusal
from tests.fixtures.cases import short_capture
from tests.fixtures.world import at_once, captured, where
from tests.remedies.test_ways_out import PROOF, hear, stray_charge


def canceled(world):
    order = world.authorized()
    order.cancel()
    world.catch_up()
    return order


def take_stray_money(world, order):
    """The provider takes the money of a canceled payment. We hear of it before any other call is made."""
    world.sandbox.force_capture(order.reference)
    [charge] = [each for each in world.sandbox.books() if each["id"] == order.reference]
    for delivery in world.webhooks():
        world.post_webhook(delivery)
    world.work("receipts")
    if not order.journals():
        # PayPal's webhooks are confirmed by a call.
        taken = Fact(About.CAPTURE, FactOutcome.SUCCEEDED, attempt_reference=charge["id"])
        apply([Evidence(world.account.id, FactSource.WEBHOOK, taken)])


def said(case):
    return " ".join(step.detail for step in steps.steps_of(case))


def test_an_order_takes_no_other_payment_until_its_stray_money_has_gone_back(world, desk):
    first = stray_charge(world)
    again = world.api.post("/v1/payments", world.request(order=first["order"]))
    assert (refusal(again), again.json["payment"]) == ((409, "order_has_payment"), first.id)

    desk.use("refund_stray")
    world.catch_up()
    assert world.paid(order=first["order"]).shipments == 1


def test_a_declined_payment_is_not_tried_again_while_another_holds_stray_money(world):
    first = canceled(world)
    second = world.create("pm_card_visa_chargeDeclined", order=first["order"])
    world.catch_up()
    world.sandbox.force_capture(first.reference)
    world.catch_up()
    assert refusal(second.ask("attempts", payment_method="pm_card_visa")) == (409, "order_has_payment")


def test_a_hold_is_not_captured_while_an_earlier_payment_holds_stray_money(world, desk):
    first = canceled(world)
    second = world.authorized(order=first["order"])
    world.sandbox.force_capture(first.reference)
    world.catch_up()
    assert f"{second.id}, which is authorized" in said(desk.case())
    assert (refusal(second.ask("capture")), second["allowed_actions"]) == ((409, "invalid_state"), ["cancel"])

    desk.use("refund_stray")
    world.catch_up()
    second.capture()
    world.catch_up()
    assert (first.shipments, second.shipments, world.at_provider()) == (0, 1, (2, 14400, 7200))


def test_a_queued_capture_waits_while_an_earlier_payment_holds_stray_money(world, desk):
    first = canceled(world)
    second = world.authorized(order=first["order"])
    second.capture()
    take_stray_money(world, first)
    world.wait(minutes=5)
    assert (second.operations()[-1], world.at_provider()) == ("capture:pending", (2, 7200, 0))

    desk.use("refund_stray")
    world.catch_up()
    assert (second.shipments, world.at_provider()) == (1, (2, 14400, 7200))


def test_an_unsent_attempt_fails_when_an_earlier_payment_takes_stray_money(world):
    first = canceled(world)
    second = world.create(order=first["order"], capture="automatic")
    take_stray_money(world, first)
    world.catch_up()
    assert (second.told(), world.at_provider()) == (["payment.failed"], (1, 7200, 0))
    assert refusal(second.ask("attempts", payment_method="pm_card_visa")) == (409, "order_has_payment")


def test_a_challenge_is_canceled_when_an_earlier_payment_takes_stray_money(world):
    first = canceled(world)
    second = world.create("pm_card_threeDSecure2Required", order=first["order"], capture="automatic")
    world.catch_up()
    take_stray_money(world, first)
    assert second["next_action"] is None
    world.catch_up()
    assert (second.status, second["failure"]["code"]) == ("failed", "already_captured")
    assert world.at_provider() == (2, 7200, 0)


def test_an_unknown_attempt_is_not_resent_while_an_earlier_payment_holds_stray_money(world, desk):
    first = canceled(world)
    world.sandbox.add_fault("request_lost", "authorize")
    second = world.create(order=first["order"], capture="automatic")
    world.work()
    take_stray_money(world, first)
    world.wait(seconds=10, steps=3)
    assert (second.operations(), world.at_provider()) == (["authorize:unknown"], (1, 7200, 0))

    desk.use("refund_stray")
    world.catch_up()
    world.wait(seconds=30, steps=2)
    assert (second.shipments, world.at_provider()) == (1, (2, 14400, 7200))


def test_stray_money_that_follows_the_orders_own_payment_says_so(world, desk):
    first = canceled(world)
    second = world.paid(order=first["order"])
    world.sandbox.force_capture(first.reference)
    world.catch_up()
    assert f"paid by {second.id}" in said(desk.case())
    assert f"paid by {second.id}" in desk.preview("write_off", **PROOF).warnings[0]
    assert "ship" not in desk.offered()

    desk.use("refund_stray")
    world.catch_up()
    assert (first.shipments, second.shipments, world.at_provider()) == (0, 1, (2, 14400, 7200))


def test_money_that_returns_does_not_ship_an_order_that_a_later_payment_shipped(world):
    first = short_capture(world)
    hear(world, first, About.CAPTURE, FactOutcome.REVERSED)
    second = world.paid(order=first["order"])
    second.refund()
    world.catch_up()

    hear(world, first, About.CAPTURE, FactOutcome.RESTORED)
    assert (first.journals()[-1], world.cases()) == (captured(5000, "suspense"), ["stray_money"])
    assert (first.status, first.shipments, second.shipments) == ("reversed", 0, 1)


def test_money_that_returns_does_not_ship_an_order_that_an_older_payment_has_shipped_since(world):
    first = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    second = world.authorized(order=first["order"])
    hear(world, second, About.CAPTURE, FactOutcome.REVERSED, amount=7200, currency="EUR")
    first.attempt()
    world.catch_up()
    first.refund()
    world.catch_up()

    hear(world, second, About.CAPTURE, FactOutcome.RESTORED)
    assert (first.shipments, second.shipments, world.cases()) == (1, 0, ["stray_money"])


def test_stray_money_keeps_the_order_once_the_payment_that_had_it_first_has_ended(world, desk):
    first = canceled(world)
    second = world.authorized(order=first["order"])
    world.sandbox.force_capture(first.reference)
    world.catch_up()
    second.cancel()
    world.catch_up()
    again = world.api.post("/v1/payments", world.request(order=first["order"]))
    assert (again.status_code, again.json.get("payment")) == (409, first.id)

    desk.use("refund_stray")
    world.catch_up()
    assert world.paid(order=first["order"]).shipments == 1


def test_stray_money_keeps_the_order_that_is_freed_just_before_it_commits(world):
    first = canceled(world)
    second = world.authorized(order=first["order"])
    taken = Fact(About.CAPTURE, FactOutcome.SUCCEEDED, attempt_reference=first.reference)
    with repository.changing([first.id]) as aggregates:
        decide(aggregates[first.id], taken, FactSource.WEBHOOK)
        at_once(lambda: hear(world, second, About.CANCEL, FactOutcome.SUCCEEDED))
    again = world.api.post("/v1/payments", world.request(order=first["order"]))
    assert (again.status_code, again.json.get("payment")) == (409, first.id)


def test_stray_money_keeps_the_order_once_the_payment_that_paid_it_is_reversed(world):
    first = canceled(world)
    second = world.paid(order=first["order"])
    hear(world, first, About.CAPTURE, FactOutcome.SUCCEEDED)
    hear(world, second, About.CAPTURE, FactOutcome.REVERSED)
    again = world.api.post("/v1/payments", world.request(order=first["order"]))
    assert (again.status_code, again.json.get("payment")) == (409, first.id)


@where(look_up=True)
def test_a_declined_payment_can_be_tried_again_once_its_stray_money_has_gone_back(world, desk):
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    world.sandbox.force_capture(order.reference)
    world.catch_up()
    desk.use("dismiss_conflict", "contradiction")
    desk.use("refund_stray")
    world.catch_up()

    order.attempt()
    world.catch_up()
    assert (order.status, order.shipments, world.at_provider()) == ("captured", 1, (2, 14400, 7200))


def test_a_capture_that_returns_to_a_taken_order_is_stray_only_as_far_as_it_was_not_refunded(world):
    first = world.paid()
    first.refund(amount=2000)
    world.catch_up()
    hear(world, first, About.CAPTURE, FactOutcome.REVERSED)
    world.paid(order=first["order"])

    hear(world, first, About.CAPTURE, FactOutcome.RESTORED)
    assert first.journals()[-1] == {
        "processor_receivable": 7200,
        "merchant_payable": -2000,
        "suspense": -5200,
    }
    assert (first.status, world.cases()) == ("reversed", ["stray_money"])


def test_a_refund_that_came_back_to_a_taken_order_is_not_owed_once_its_capture_is_reversed(world):
    first = world.paid()
    first.refund()
    world.catch_up()
    world.paid(order=first["order"])
    [refund] = first.operations("refund")
    hear(world, first, About.REFUND, FactOutcome.REVERSED, reference=refund["provider_reference"])
    assert "stray_money" in world.cases()

    hear(world, first, About.CAPTURE, FactOutcome.REVERSED)
    assert first.journals()[-1] == captured(-7200, "suspense")
    assert "stray_money" not in world.cases()


def test_stray_money_that_is_gone_when_we_hear_of_it_leaves_a_closed_case(world):
    order = canceled(world)
    hear(world, order, About.CAPTURE, FactOutcome.REVERSED, amount=7200, currency="EUR")
    assert Case.objects.get(reason="stray_money").resolved_at


def test_a_changed_cart_is_refused_until_the_payment_for_the_old_cart_is_canceled(world):
    first = world.authorized(amount=5000, order="M-1")
    for change in ({"amount": 9000}, {"amount": 5000, "currency": "USD"}):
        again = world.api.post("/v1/payments", world.request(order="M-1", **change), key="changed")
        assert (*refusal(again), again.json["payment"]) == (409, "order_amount_differs", first.id)
        assert "50.00 EUR" in again.json["detail"]

    first.cancel()
    world.catch_up()
    assert world.paid(amount=9000, order="M-1").shipments == 1
    assert (first.shipments, world.at_provider()[1]) == (0, 9000)


def test_a_declined_payment_offers_no_attempt_while_a_newer_one_has_its_order(world):
    first = world.create("pm_card_visa_chargeDeclined", amount=5000, order="M-1")
    world.catch_up()
    second = world.authorized(amount=9000, order="M-1")
    listed = world.api.read("/v1/payments", order="M-1", status="failed")["data"]
    assert first["allowed_actions"] == listed[0]["allowed_actions"] == ["cancel"]
    assert refusal(first.ask("attempts", payment_method="pm_card_visa")) == (409, "order_amount_differs")

    second.cancel()
    world.catch_up()
    assert first["allowed_actions"] == ["attempt", "cancel"]
