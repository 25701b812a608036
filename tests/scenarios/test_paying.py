"""The ordinary course of a payment, and requests that are repeated."""

from payments.models import Payment
from tests.fixtures.api import refusal
from tests.fixtures.cases import charged_in_one_call
from tests.fixtures.world import at_once, captured, only_at, refunded


def test_an_order_is_authorized_captured_booked_and_shipped_once(world):
    order = world.create(order="M-418")
    assert (order.status, order["processing"]) == ("created", True)

    world.catch_up()
    assert (order.status, order["processing"], order["allowed_actions"]) == (
        "authorized",
        False,
        ["capture", "cancel"],
    )
    assert order["capture_before"] and order.journals() == [] and order.shipments == 0

    order.capture()
    world.catch_up()
    assert (order.status, order["captured_amount"]) == ("captured", 7200)
    assert order.operations() == ["authorize:succeeded", "capture:succeeded"]
    assert order.journals() == [captured(7200)]
    assert order.told() == ["payment.authorized", "payment.captured"]
    assert world.at_provider() == (1, 7200, 0)
    assert world.cases() == []


def test_automatic_capture_needs_no_second_request_and_tells_the_shop_once(world):
    order = world.create(capture="automatic")
    world.catch_up()

    assert order.status == "captured"
    assert order.operations() == ["authorize:succeeded", "capture:succeeded"]
    assert order.journals() == [captured(7200)]
    assert order.told() == ["payment.captured"]
    calls = [len(world.sandbox.requests(call)) for call in ("authorize", "capture")]
    assert calls == [1, 1 if world.can.captures_unannounced else 0]
    assert world.cases() == []


def test_a_partial_capture_releases_the_rest_and_is_the_only_one(world):
    order = world.authorized()
    assert refusal(order.ask("capture", amount=7201)) == (409, "amount_exceeds_available")
    order.capture(amount=5000)
    world.catch_up()

    assert (order.status, order["captured_amount"], order["released_amount"]) == ("captured", 5000, 2200)
    assert refusal(order.ask("capture", amount=2200)) == (409, "invalid_state")
    assert order.journals() == [captured(5000)]
    assert (order.shipments, world.cases()) == (1, [])


def test_a_refused_capture_leaves_the_hold_for_another_try(world):
    order = world.authorized()
    world.sandbox.add_fault("decline", "capture")
    order.capture()
    world.catch_up()
    assert order.told() == ["payment.authorized", "payment.capture_failed"]
    assert (order.status, order.journals()) == ("authorized", [])

    order.capture()
    world.catch_up()
    assert order.operations() == ["authorize:succeeded", "capture:failed", "capture:succeeded"]
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])


def test_a_decline_fails_the_payment_and_a_second_card_pays_it(world):
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    assert (order.status, order["failure"]["code"], order["allowed_actions"]) == (
        "failed",
        "card_declined",
        ["attempt", "cancel"],
    )

    order.attempt("pm_card_visa")
    assert (order.status, order["failure"], order["processing"]) == ("created", None, True)
    world.catch_up()
    assert order.operations() == ["authorize:failed", "authorize:succeeded", "capture:succeeded"]
    assert order.told() == ["payment.failed", "payment.captured"]
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


def test_a_token_that_the_provider_does_not_know_fails_the_attempt(world):
    order = world.create("pm_nobody_issued_this")
    world.catch_up()
    assert (order.status, order.operations(), order.told()) == (
        "failed",
        ["authorize:failed"],
        ["payment.failed"],
    )
    assert world.cases() == []


def test_the_same_key_replays_the_first_answer_and_refuses_another_request(world):
    """A2."""
    body = world.request()
    first = world.api.post("/v1/payments", body, key="k1")
    world.catch_up()
    again = world.api.post("/v1/payments", dict(reversed(body.items())), key="k1")
    assert (again.status_code, again.json, again.headers["Idempotent-Replayed"]) == (201, first.json, "true")
    assert "Idempotent-Replayed" not in first.headers
    for change in ({"amount": 7300}, {"currency": "USD"}, {"order": "another"}):
        assert refusal(world.api.post("/v1/payments", body | change, key="k1")) == (
            409,
            "idempotency_conflict",
        )

    path, other = f"/v1/payments/{first.json['id']}", world.authorized()
    capture = world.api.post(f"{path}/capture", key="k2")
    world.catch_up()
    assert world.api.post(f"{path}/capture", key="k2").json == capture.json
    for conflict in (
        world.api.post(f"{path}/capture", {"amount": 100}, key="k2"),
        world.api.post(f"{path}/refunds", key="k2"),
        world.api.post(f"{path}/refunds", key="k1"),
        other.ask("capture", key="k2"),
    ):
        assert refusal(conflict) == (409, "idempotency_conflict")
    assert world.at_provider() == (2, 7200, 0)
    assert (world.balances(), world.cases()) == ({"processor_receivable": 7200, "merchant_payable": 7200}, [])


def test_a_refused_request_does_not_use_up_its_key(world):
    order = world.create()
    assert refusal(order.ask("capture", key="k")) == (409, "invalid_state")
    world.catch_up()
    assert order.ask("capture", key="k").status_code == 202


def test_one_request_sent_many_times_at_once_makes_one_payment(world):
    body = world.request()
    answers = at_once(*[lambda: world.api.post("/v1/payments", body, key="k")] * 8)
    assert {(answer.status_code, answer.text) for answer in answers} == {(201, answers[0].text)}
    assert (
        sum("Idempotent-Replayed" not in answer.headers for answer in answers) == Payment.objects.count() == 1
    )


def test_a_checkout_that_died_is_pointed_to_the_payment_it_made(world):
    """B1."""
    order = world.create(order="M-1", capture="automatic")
    world.catch_up()

    again = world.api.post("/v1/payments", world.request(order="M-1", capture="automatic"))
    assert (*refusal(again), again.json["payment"]) == (409, "order_has_payment", order.id)
    world.catch_up()
    assert (world.at_provider(), order.shipments, order.journals()) == ((1, 7200, 0), 1, [captured(7200)])


def test_a_failed_payment_cannot_reopen_once_its_order_is_paid_by_another(world):
    failed = world.create("pm_card_visa_chargeDeclined", order="M-1")
    world.catch_up()
    second = world.authorized(order="M-1")

    refused = failed.ask("attempts", payment_method="pm_card_visa")
    assert (*refusal(refused), refused.json["payment"]) == (409, "order_has_payment", second.id)
    assert (failed.status, failed.operations()) == ("failed", ["authorize:failed"])


def test_a_challenge_that_is_passed_authorizes(world):
    order = world.create("pm_card_threeDSecure2Required")
    world.catch_up()
    assert (order.status, order["processing"], order["next_action"]["type"]) == (
        "requires_action",
        False,
        "redirect",
    )

    order.answer_challenge()
    world.catch_up()
    assert (order.status, order["next_action"]) == ("authorized", None)
    assert order.told() == ["payment.requires_action", "payment.authorized"]
    assert world.cases() == []


def test_the_browsers_return_settles_a_challenge_when_webhooks_are_lost(world):
    order = charged_in_one_call(world, "pm_card_threeDSecure2Required")
    world.work()
    order.answer_challenge()
    world.work()
    assert (order.status, order.shipments, order.journals()) == ("captured", 1, [captured(7200)])


def test_a_challenge_that_is_failed_fails_the_payment(world):
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()
    order.answer_challenge(passed=False)
    world.catch_up()

    assert (order.status, order["processing"]) == ("failed", False)
    assert order.told() == ["payment.requires_action", "payment.failed"]
    assert ("cancel:succeeded" in order.operations()) == world.can.declines_linger
    assert (world.at_provider()[1], world.cases()) == (0, [])


def test_a_browser_that_claims_success_changes_nothing(world):
    """A16."""
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()

    assert order.ask("authentication", details={"success": "true", "status": "captured"}).status_code == 202
    assert refusal(order.ask("capture", status="captured")) == (400, "invalid_request")
    assert refusal(world.api.post("/v1/payments", world.request(status="captured"))) == (
        400,
        "invalid_request",
    )
    assert world.api.request("PATCH", order.path, json={"status": "captured"}).status_code == 405
    world.catch_up()

    assert (order.status, order["next_action"]["type"]) == ("requires_action", "redirect")
    assert (order.journals(), order.shipments, world.cases()) == ([], 0, [])


def test_a_new_card_replaces_a_challenge_only_once_that_is_dead(world):
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()
    world.sandbox.set_outage("429")
    order.attempt("pm_card_visa")
    world.catch_up()
    assert (order["processing"], order["next_action"]) == (True, None)
    assert len(world.sandbox.requests("authorize")) == 1

    world.sandbox.set_outage(None)
    world.wait(minutes=1)
    assert order.operations() == [
        "authorize:failed",
        "cancel:succeeded",
        "authorize:succeeded",
        "capture:succeeded",
    ]
    assert order.told() == ["payment.requires_action", "payment.captured"]
    assert (world.at_provider(), world.cases()) == ((2, 7200, 0), [])


@only_at("stripe")
def test_a_challenge_that_pays_while_it_is_being_replaced_is_the_only_charge(world):
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()
    order.attempt("pm_card_visa")
    order.answer_challenge(browser_returns=False)
    world.catch_up()

    assert order.operations() == [
        "authorize:succeeded",
        "cancel:failed",
        "authorize:failed",
        "capture:succeeded",
    ]
    assert (order.status, order.shipments, world.at_provider(), world.cases()) == (
        "captured",
        1,
        (1, 7200, 0),
        [],
    )


def test_a_new_card_that_waits_hours_for_the_challenge_to_end_is_never_charged(world):
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()
    world.sandbox.set_outage("429")
    order.attempt("pm_card_visa")
    world.wait(hours=7)
    assert order.told() == ["payment.requires_action", "payment.attempt_failed"]

    world.sandbox.set_outage(None)
    world.wait(minutes=1, steps=2)
    assert (order.status, world.at_provider()) == ("canceled", (1, 0, 0))


def test_an_abandoned_challenge_is_canceled(world):
    order = world.create("pm_card_threeDSecure2Required")
    world.catch_up()
    world.wait(minutes=59)
    assert order.status == "requires_action"

    world.wait(minutes=1, steps=2)
    assert order.status == "canceled"
    assert (order.told(), world.cases()) == (["payment.requires_action", "payment.canceled"], [])


def test_a_refunded_order_can_be_paid_again(world):
    first = world.paid(order="M-1")
    first.refund()
    world.catch_up()
    second = world.paid(order="M-1")

    assert (first.status, first.journals()) == ("refunded", [captured(7200), refunded(7200)])
    assert [each["id"] for each in world.api.read("/v1/payments", order="M-1")["data"]] == [
        second.id,
        first.id,
    ]
