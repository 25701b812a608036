"""Adyen does not announce a capture that it makes by itself, so Cuadre holds the money and then captures it."""

import pytest
import urllib3

from payments.models import Operation
from tests.fixtures.api import refusal
from tests.fixtures.world import captured


@pytest.fixture
def world(make_world):
    return make_world("adyen")


def test_the_order_ships_on_the_capture_webhook_and_is_processing_until_then(world):
    order = world.create(capture="automatic")
    world.work()
    assert (order.status, order["processing"], order["allowed_actions"]) == ("created", True, [])
    assert (order.told(), order.journals(), order["capture_before"]) == ([], [], None)
    assert refusal(order.ask("refunds")) == (409, "invalid_state")

    world.catch_up()
    assert (order.told(), order.journals()) == (["payment.captured"], [captured(7200)])


def test_an_account_that_is_set_to_manual_capture_is_paid_for_what_ships(world):
    world.sandbox.control("capture_manually")
    order = world.create(capture="automatic")
    world.catch_up()
    assert (order.shipments, world.at_provider()) == (1, (1, 7200, 0))


def test_a_refused_capture_fails_the_payment_once_the_hold_is_released(world):
    world.sandbox.add_fault("decline", "capture")
    order = world.create(capture="automatic")
    world.work()
    world.deliver(world.webhooks())
    assert (order.status, order["processing"]) == ("created", True)

    world.catch_up()
    assert (order.told(), order["failure"]["code"]) == (["payment.failed"], "provider_refused")
    assert (world.sandbox.books()[0]["state"], world.cases()) == ("canceled", [])
    order.attempt()
    world.catch_up()
    assert (order.shipments, world.at_provider()) == (1, (2, 7200, 0))


def test_a_capture_that_was_refused_because_another_took_the_money_never_fails_the_payment(world):
    world.sandbox.add_fault("429", "capture")
    order = world.create(capture="automatic")
    world.work()
    world.sandbox.force_capture(order.reference)
    of_dashboard = world.webhooks()
    world.wait(seconds=1)
    assert (order.status, order["processing"], world.cases()) == ("created", True, ["stray_money"])

    world.deliver(of_dashboard)
    assert (order.told(), order.journals(), world.cases()) == (["payment.captured"], [captured(7200)], [])


def test_a_hold_that_can_be_neither_captured_nor_canceled_is_ended_by_two_people(world, desk):
    world.sandbox.add_fault("decline", "capture")
    world.sandbox.add_fault("decline", "cancel")
    order = world.create(capture="automatic")
    world.catch_up()
    assert desk.offered() == ["confirm_expired", "cancel_again"]

    desk.use_approved("confirm_expired", evidence="The Customer Area shows it as expired.")
    world.catch_up()
    assert (order.told(), world.cases()) == (["payment.failed"], [])


def test_an_attempt_of_the_first_release_keeps_its_body_and_its_single_step(world):
    order = world.create(capture="automatic")
    Operation.objects.update(revision=1)
    world.catch_up()
    [sent] = world.sandbox.requests("authorize")
    assert ('"captureDelayHours":0' in sent["body"], world.sandbox.requests("capture")) == (True, [])
    assert (order.told(), world.at_provider()) == (["payment.captured"], (1, 7200, 0))


def test_a_request_that_adyen_ran_twice_leaves_a_hold_that_is_canceled_and_not_booked(world):
    order = world.create(capture="automatic")
    world.catch_up()
    [sent] = world.sandbox.requests("authorize")
    headers = {"X-API-Key": sent["headers"]["x-api-key"]}
    urllib3.request("POST", f"{world.sandbox.api_base}/v72/payments", body=sent["body"], headers=headers)
    world.catch_up()
    assert [each["state"] for each in world.sandbox.books()] == ["captured", "canceled"]
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


def test_a_refused_capture_releases_the_hold_though_an_earlier_cancel_was_refused(world):
    order = world.create("pm_card_threeDSecure2Required", capture="automatic")
    world.catch_up()
    world.sandbox.add_fault("decline", "cancel")
    order.attempt()
    world.catch_up()
    assert "cancel:failed" in order.operations()

    world.sandbox.add_fault("decline", "capture")
    order.answer_challenge()
    world.catch_up()
    assert "capture:failed" in order.operations()
    assert (order.status, world.sandbox.books()[0]["state"]) == ("failed", "canceled")
