"""A refusal of one try fails an operation only if no other try can have taken effect."""

import pytest

from core.models import Job
from core.outbox.pacing import Pace
from tests.fixtures.world import captured, refunded


@pytest.mark.parametrize("refusal", ["400", "403"])
def test_an_unlisted_refusal_of_a_resend_does_not_let_a_second_card_be_charged(world, refusal):
    world.sandbox.add_fault("response_lost", "authorize")
    order = world.create(capture="automatic")
    world.work()
    world.sandbox.add_fault(refusal, "authorize")
    world.wait(seconds=1, webhooks=False)
    assert (order.operations(), order["failure"]) == (["authorize:unknown"], None)
    assert order.ask("attempts", payment_method="pm_card_visa").status_code == 409

    world.wait(seconds=10, steps=2)
    assert (order.told(), world.at_provider()) == (["payment.captured"], (1, 7200, 0))


@pytest.mark.parametrize("call", ["capture", "refund"])
def test_an_unlisted_refusal_of_a_resend_does_not_fail_money_that_has_moved(world, call):
    order = world.authorized()
    for name, step in (("capture", order.capture), ("refund", lambda: order.refund(amount=200))):
        if name == call:
            world.sandbox.add_fault("response_lost", call)
            world.sandbox.add_fault("400", call)
        step()
        world.work()
        world.wait(seconds=1, webhooks=False)
        assert not any(each.endswith("failed") for each in order.operations())
        world.wait(seconds=10, steps=2)
    assert (order.journals(), world.cases()) == ([captured(7200), refunded(200)], [])


@pytest.mark.parametrize("call", ["capture", "refund"])
def test_an_unlisted_refusal_of_a_resend_does_not_fail_a_try_that_no_read_shows_yet(world, call):
    """A request that was lost looks the same as one that is still running."""
    order = world.authorized() if call == "capture" else world.paid()
    world.sandbox.add_fault("request_lost", call)
    world.sandbox.add_fault("400", call)
    getattr(order, call)(amount=200)
    world.work()
    world.wait(seconds=1, webhooks=False)
    assert (len(world.sandbox.requests(call)), order.operations()[-1]) == (2, f"{call}:unknown")

    world.wait(seconds=10, steps=3)
    assert (order.operations()[-1], world.cases()) == (f"{call}:succeeded", [])


def test_an_unlisted_refusal_of_the_only_try_fails_the_attempt(world):
    world.sandbox.add_fault("400", "authorize")
    order = world.create()
    world.catch_up()
    assert (order.status, order["failure"]["code"], world.cases()) == ("failed", "provider_refused", [])


def test_a_decline_of_a_resend_fails_the_attempt(world):
    world.sandbox.add_fault("request_lost", "authorize")
    order = world.create("pm_card_visa_chargeDeclined")
    world.work()
    world.wait(seconds=1, webhooks=False)
    assert (order.status, order["failure"]["code"]) == ("failed", "card_declined")


def test_an_unknown_vault_id_fails_at_once_and_another_card_can_pay(make_world):
    world = make_world("paypal")
    order = world.create("made-up-token", capture="automatic")
    world.catch_up()
    assert (order.status, order["failure"]["code"], world.cases()) == ("failed", "invalid_payment_method", [])

    order.attempt()
    world.catch_up()
    assert order.shipments == 1


def test_a_403_never_slows_the_account(world, monkeypatch):
    slowed, finished = [], Pace.finished

    def watch(pace, *, overloaded):
        slowed.append(overloaded)
        finished(pace, overloaded=overloaded)

    monkeypatch.setattr(Pace, "finished", watch)
    world.sandbox.add_fault("403", "authorize")
    world.create()
    world.work()
    # A pending call is looked up, so that a read is refused too.
    world.sandbox.add_fault("pending", "authorize")
    world.create()
    world.work()
    world.sandbox.add_fault("403", probability=1)
    world.wait(minutes=1, webhooks=False)
    assert slowed and not any(slowed)


@pytest.mark.parametrize("provider", ["adyen", "paypal"])
def test_a_forbidden_refund_fails_is_not_repeated_and_opens_a_case_about_the_account(make_world, provider):
    world = make_world(provider)
    order = world.paid()
    world.sandbox.add_fault("403", "refund", probability=1)
    order.refund()
    world.wait(minutes=1, steps=2)
    assert (order.operations()[-1], order["pending_refund_amount"]) == ("refund:failed", 0)
    assert (len(world.sandbox.requests("refund")), world.cases()) == (1, ["technical_error"])
    assert not Job.objects.filter(id__startswith="send:").exists()


def test_an_unknown_token_on_a_resend_is_not_blamed_on_the_credentials(make_world):
    world = make_world("paypal")
    world.sandbox.add_fault("500", "authorize")
    order = world.create("no-such-token")
    world.work()
    world.wait(seconds=2, steps=2)
    assert len(world.sandbox.requests("authorize")) > 1
    assert (order.operations(), world.cases()) == (["authorize:unknown"], [])
