"""After a long outage, an account's waiting work does not sit out the rest of its back-off."""

from datetime import timedelta

from django.utils import timezone

from core.models import Job, Lane
from core.outbox import lanes, probing
from core.outbox.standby import Standby
from tests.fixtures.world import only_at


def lose_calls_until_the_back_off_is_longest(world, count, call=None):
    world.sandbox.add_fault("request_lost", call, probability=1)
    orders = [world.create(capture="manual") for _ in range(count)]
    world.work("calls")
    world.wait(minutes=15, steps=12, webhooks=False)
    assert {order.operations()[0] for order in orders} == {"authorize:unknown"}
    return orders


def test_waiting_work_resumes_within_a_minute_of_the_accounts_return(world, monkeypatch):
    monkeypatch.setattr(probing, "PROBES", 1)
    orders = lose_calls_until_the_back_off_is_longest(world, 4, call="authorize")
    world.sandbox.clear_faults()

    world.wait(seconds=10, steps=5, webhooks=False)

    assert [order.status for order in orders] == ["authorized"] * 4
    assert world.at_provider()[0] == 4


def test_an_idle_lane_is_probed_too_unless_it_is_paused(stripe_world):
    world, standby = stripe_world, Standby(Lane.CALLS, 0, lambda: False)
    world.sandbox.add_fault("request_lost", "authorize", probability=1)
    order = world.create(capture="manual")
    world.work("calls")
    world.sandbox.clear_faults()
    later = timezone.now() + timedelta(minutes=20)
    Job.objects.exclude(error="").update(due=later)

    lanes.set_paused(Lane.CALLS, True, actor="test")
    standby._poll()
    assert Job.objects.exclude(error="").get().due == later

    lanes.set_paused(Lane.CALLS, False, actor="test")
    standby._poll()
    world.jump(seconds=21)
    for _ in range(2):
        standby._poll()
    assert order.status == "authorized"


@only_at("stripe", "adyen")
def test_it_resumes_when_the_look_ups_were_failing_too(world, monkeypatch):
    monkeypatch.setattr(probing, "PROBES", 1)
    orders = lose_calls_until_the_back_off_is_longest(world, 4)
    world.sandbox.clear_faults()
    world.wait(seconds=10, steps=5, webhooks=False)
    assert [order.status for order in orders] == ["authorized"] * 4


@only_at("stripe", "adyen")
def test_while_the_account_is_down_only_a_few_jobs_try_early(world, monkeypatch):
    monkeypatch.setattr(probing, "PROBES", 2)
    lose_calls_until_the_back_off_is_longest(world, 6)
    world.wait(seconds=25, steps=3, webhooks=False)
    soon = Job.objects.filter(id__startswith="send:", due__lt=timezone.now() + timedelta(minutes=1))
    assert soon.count() == 2
