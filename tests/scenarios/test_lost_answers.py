"""Responses that are lost, workers that die, and a provider that is down."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from core.models import AuditEntry, Lane
from core.outbox import lanes, queue
from core.outbox.handlers import HANDLERS
from payments import accounts
from tests.fixtures.api import refusal
from tests.fixtures.cases import charged_in_one_call
from tests.fixtures.world import at_once, captured, refunded, where


def test_a_lost_response_is_unknown_and_then_succeeds_with_one_charge(world):
    """A3 and B2: it never looks like a failure in between."""
    order = world.create("pm_sandbox_lost_response", capture="automatic")
    world.work()
    assert (order.operations(), order.status, order["processing"]) == (["authorize:unknown"], "created", True)
    assert (order["failure"], order.told()) == (None, [])
    assert refusal(order.ask("attempts", payment_method="pm_card_visa")) == (409, "invalid_state")

    world.wait(seconds=5)
    assert order.operations() == ["authorize:succeeded", "capture:succeeded"]
    assert (order.journals(), order.told()) == ([captured(7200)], ["payment.captured"])
    assert (world.at_provider(), world.cases()) == ((1, 7200, 0), [])


def test_with_response_and_webhook_both_lost_a_resend_finds_out(world):
    """A4."""
    order = charged_in_one_call(world, "pm_sandbox_silent")
    world.catch_up()
    assert order.operations() == ["authorize:unknown"]

    world.wait(seconds=2)
    assert (order.status, order.shipments, world.at_provider()) == ("captured", 1, (1, 7200, 0))
    assert len({request["idempotency_key"] for request in world.sandbox.requests("authorize")}) == 1

    order.refund(amount=7000)
    world.catch_up()
    assert (order.operations("refund")[0]["status"], order["pending_refund_amount"]) == ("unknown", 7000)
    assert refusal(order.ask("refunds", amount=300)) == (409, "amount_exceeds_available")
    world.wait(seconds=2)
    assert world.at_provider() == (1, 7200, 7000)
    if world.can.look_up:
        assert (order.journals(), world.cases()) == ([captured(7200), refunded(7000)], [])
    else:
        # Only a webhook or the report can tell, so the reservation holds and a person is asked.
        world.wait(days=60)
        assert (order["pending_refund_amount"], world.cases()) == (7000, ["unresolved_unknown"])


@pytest.mark.parametrize("fault", ["request_lost", "response_lost", "non_json", "503", "429"])
@pytest.mark.parametrize("call", ["authorize", "capture", "refund"])
def test_any_fault_on_any_call_moves_the_money_once(world, call, fault):
    world.sandbox.add_fault(fault, call)
    order = world.create()
    for step in (lambda: None, order.capture, lambda: order.refund(amount=200)):
        step()
        world.work()
        assert not any(each.endswith("failed") for each in order.operations())
        world.wait(seconds=2)

    assert order.operations() == ["authorize:succeeded", "capture:succeeded", "refund:succeeded"]
    assert order.journals() == [captured(7200), refunded(200)]
    assert order.told() == ["payment.authorized", "payment.captured", "refund.succeeded"]
    assert (world.at_provider(), world.cases()) == ((1, 7200, 200), [])


@pytest.mark.parametrize("call", ["authorize", "capture", "refund"])
@where(look_up=True)
def test_an_error_that_is_replayed_for_ever_is_settled_by_look_up(world, call):
    world.sandbox.add_fault("500_after_effect", call)
    order = world.create()
    for step in (lambda: None, order.capture, lambda: order.refund(amount=200)):
        step()
        world.wait(seconds=3, steps=3, webhooks=False)

    assert order.operations() == ["authorize:succeeded", "capture:succeeded", "refund:succeeded"]
    assert (world.at_provider(), world.cases()) == ((1, 7200, 200), [])


def test_a_refusal_of_the_resend_says_nothing_about_the_first_try(world):
    world.sandbox.add_fault("response_lost", "authorize")
    order = world.create(capture="automatic")
    world.work()
    world.sandbox.set_outage("429")
    world.wait(seconds=10, steps=3, webhooks=False)
    assert order.operations() == ["authorize:unknown"]

    order.cancel()
    world.work()
    assert (order.status, order["processing"]) == ("created", True)


def test_when_the_key_is_forgotten_nothing_is_resent_and_a_person_is_asked(world):
    """A12."""
    world.sandbox.add_fault("request_lost", "authorize", probability=1)
    order = world.create(capture="automatic")
    world.wait(minutes=1, steps=3)
    retention = world.can.key_retention["authorize"]
    world.jump(seconds=retention.total_seconds() * 0.96)
    sent = len(world.sandbox.requests("authorize"))
    world.sandbox.clear_faults()

    world.wait(hours=7, steps=5)
    assert len(world.sandbox.requests("authorize")) == sent
    assert (order.operations(), order.status, order["failure"]) == (["authorize:unknown"], "created", None)
    assert (order.journals(), order.told(), world.cases()) == ([], [], ["unresolved_unknown"])


def test_late_evidence_closes_the_case_of_an_unknown(world):
    order = world.create("pm_sandbox_lost_response", capture="automatic")
    world.work()
    world.sandbox.set_outage("503")
    world.wait(days=15, webhooks=False)
    assert world.cases() == ["unresolved_unknown"]

    world.sandbox.set_outage(None)
    world.wait(hours=7)
    assert (order.status, order.shipments, world.cases()) == ("captured", 1, [])


def test_a_job_that_is_queued_twice_and_raced_by_workers_calls_once(world):
    """A8."""
    order = world.create(capture="automatic")
    job = HANDLERS["send"].job_for(order["operations"][0]["id"])
    queue.enqueue([job])
    world.sandbox.set_latency(0.05)
    at_once(*[lambda: (world.work(Lane.CALLS), queue.enqueue([job]))] * 3)
    world.catch_up()

    assert len(world.sandbox.requests("authorize")) == 1
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])


def die_after_claiming(world):
    """A worker commits that it is about to send, and is killed."""
    [job] = queue.claim(Lane.CALLS, {world.account.id: 1}, timezone.now())
    with transaction.atomic():
        return HANDLERS[job.kind].start([job])


def test_a_worker_that_died_holding_the_job_leaves_it_unknown_until_the_lease_ends(world):
    order = world.create(capture="automatic")
    die_after_claiming(world)
    world.wait(seconds=20)
    assert world.sandbox.requests("authorize") == []

    world.sandbox.add_fault("429", "authorize")
    world.wait(seconds=11)
    assert order.operations() == ["authorize:unknown"]
    world.wait(seconds=10, steps=2)
    assert (order.status, world.at_provider(), world.cases()) == ("captured", (1, 7200, 0), [])


@pytest.mark.parametrize("outage", ["503", "drop", "429"])
def test_while_the_provider_is_down_the_api_accepts_and_the_backlog_drains_later(world, outage):
    """A19."""
    world.sandbox.set_outage(outage)
    orders = [world.create(capture="automatic") for _ in range(5)]
    world.wait(minutes=20, steps=3)
    assert {(order.status, order["processing"]) for order in orders} == {("created", True)}
    calls = lanes.statuses()["calls"]
    assert calls["depth"] == 5 and calls["top_error"] and calls["oldest_age_seconds"] > 3500

    world.sandbox.set_outage(None)
    world.wait(minutes=16, steps=2)
    assert {(order.status, order.shipments) for order in orders} == {("captured", 1)}
    assert (world.at_provider(), lanes.statuses()["calls"]["depth"], world.cases()) == ((5, 36000, 0), 0, [])


def test_a_buyer_who_left_hours_ago_is_not_charged_when_the_provider_returns(world):
    held = world.authorized()
    world.sandbox.set_outage("429")
    held.capture()
    left = world.create(capture="automatic")
    world.wait(hours=5)
    recent = world.create(capture="automatic")
    world.jump(hours=2)

    world.sandbox.set_outage(None)
    world.wait(minutes=1, steps=2)
    assert (left.told(), left["failure"]["retryable"]) == (["payment.failed"], True)
    assert (held.shipments, recent.shipments, world.at_provider()) == (1, 1, (2, 14400, 0))

    left.attempt()
    world.catch_up()
    assert (left.shipments, world.cases()) == (1, [])


def test_what_never_reached_the_provider_does_not_use_up_the_keys_life(world, settings):
    settings.UNSENT_LIMIT = timedelta(days=3)
    row = world.account
    reachable, row.api_base = row.api_base, "http://127.0.0.1:1"
    accounts.save_account(row, actor="test")
    order = world.create()
    world.wait(hours=20, steps=3)
    assert (order.operations(), world.cases()) == (["authorize:pending"], [])

    row.api_base = reachable
    accounts.save_account(row, actor="test")
    world.wait(minutes=1)
    assert order.status == "authorized"


def test_refused_credentials_open_one_case_and_fail_no_payment(world):
    world.sandbox.add_fault("401", "authorize", probability=1)
    orders = [world.create() for _ in range(3)]
    world.wait(minutes=1, steps=2)
    assert {order.status for order in orders} == {"created"}
    assert world.cases() == ["technical_error"]

    world.sandbox.clear_faults()
    world.wait(minutes=1)
    assert {order.status for order in orders} == {"authorized"}


def test_another_provider_is_tried_only_after_a_definite_failure(world):
    """A22."""
    second, second_sandbox = world.add_account(world.provider)
    world.sandbox.add_fault("request_lost", "authorize")
    timed_out = world.create(capture="automatic")
    world.work()
    refused = timed_out.ask("attempts", payment_method="pm_card_visa", provider_account=second.id)
    assert refusal(refused) == (409, "invalid_state")

    declined = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    declined.attempt("pm_card_visa", provider_account=second.id)
    world.catch_up()
    assert (declined.status, declined["provider_account"], declined.shipments) == ("captured", second.id, 1)
    [entry] = AuditEntry.objects.filter(action="payment.failover")
    assert (entry.subject, entry.detail["from_account"], entry.detail["to_account"]) == (
        declined.id,
        world.account.id,
        second.id,
    )
    assert (entry.detail["amount"], entry.detail["currency"]) == (7200, "EUR")
    assert entry.detail["capabilities"]["delayed_capture"] is True
    assert len(second_sandbox.books()) == 1
    assert world.api.read("/v1/balances", provider_account=second.id)["data"][0]["balance"] == 7200
