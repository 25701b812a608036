"""A worker's standby takes a lane over from a drain that has frozen, and leaves a working one alone."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now

from core.models import Lane, LaneState
from core.models.jobs import DrainSlot
from core.outbox.standby import POLL_SECONDS, SECOND_LOOK_SECONDS, Slot, Standby


@pytest.fixture
def standby():
    return Standby(Lane.CALLS, 0, lambda: False)


def test_it_takes_over_once_the_lease_of_a_frozen_drain_has_ended(stripe_world, standby):
    order, frozen = stripe_world.create(), Slot(Lane.CALLS, 0)
    assert frozen.take()
    DrainSlot.objects.update(until=Now() + timedelta(minutes=1))
    for _ in range(2):
        standby._poll()
    assert order.status == "created"

    DrainSlot.objects.update(until=Now())
    assert (standby._poll(), order.status) == (SECOND_LOOK_SECONDS, "created")
    standby._poll()
    assert order.status == "authorized"


def test_it_asks_for_a_drain_once_a_timer_is_due(stripe_world, standby, monkeypatch):
    woken = []
    monkeypatch.setattr("core.outbox.standby.wake", woken.append)
    stripe_world.checkout(expires_in=3600)
    standby._poll()
    assert woken == []

    stripe_world.jump(hours=1, seconds=1)
    standby._poll()
    assert woken == [Lane.CALLS]


def test_it_keeps_the_heartbeat_of_an_idle_lane_without_a_drain(db, standby):
    assert standby._poll() == POLL_SECONDS
    assert LaneState.objects.get(lane=Lane.CALLS).heartbeat_at
    assert not DrainSlot.objects.exists()


def test_it_looks_again_when_the_lease_ends(db, standby, monkeypatch):
    monkeypatch.setattr(Slot, "seconds_served", lambda _: 0.01)
    assert standby._poll() == 0.01


def test_a_drain_that_was_only_slow_takes_its_slot_back(db):
    slow, stand_in = Slot(Lane.CALLS, 0), Slot(Lane.CALLS, 0, standby=True)
    assert slow.take()
    DrainSlot.objects.update(until=Now())
    assert stand_in.take()
    DrainSlot.objects.update(until=Now() + timedelta(minutes=1))
    assert (slow.take(), stand_in.seconds_served() > 0) == (True, True)
    assert DrainSlot.objects.get().standby is False
