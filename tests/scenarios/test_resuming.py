"""After a long outage, an account's waiting work does not sit out the rest of its back-off."""

from datetime import timedelta

from django.utils import timezone

from core.models import Job
from core.outbox import probing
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
