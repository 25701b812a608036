"""Groups of technical cases, and receipts that an older version filed."""

from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from core.cases.operators import Stale
from core.models import AuditEntry, Job
from core.outbox import replay
from payments.providers.stripe import webhooks as stripe_webhooks
from tests.fixtures.cases import bad_release, silently_paid, strangers_charge
from tests.fixtures.world import at_once, captured
from webhooks import refiling


@pytest.fixture
def world(stripe_world):
    return stripe_world


def cuadre_replay(*arguments):
    call_command("replay", *arguments, stdout=(printed := StringIO()))
    return printed.getvalue()


def test_the_command_previews_then_replays_one_group_at_its_pace(world, settings):
    strangers_charge(world)
    with bad_release(settings):
        orders = [silently_paid(world) for _ in range(3)]
    [group] = replay.open_groups()
    assert f"{group.key}  KeyError" in cuadre_replay("--dry-run")
    assert "again for 3 of these cases" in cuadre_replay(group.key, "--dry-run")
    for wrong, message in (
        ((), "Name one group"),
        (("abc",), "No open group"),
        ((group.key,), "Give a reason"),
    ):
        with pytest.raises(CommandError, match=message):
            cuadre_replay(*wrong)
    assert not Job.objects.filter(lane="receipts").exists()

    assert "Queued 3" in cuadre_replay(group.key, "--reason", "Fixed in 1.2", "--rate", "1")
    starts = list(Job.objects.filter(lane="receipts").order_by("rank").values_list("due", flat=True))
    assert (starts[0], (starts[2] - starts[1]).total_seconds()) == (None, 1)
    world.wait(seconds=3)
    assert [(order.journals(), order.shipments) for order in orders] == [([captured(7200)], 1)] * 3
    assert (world.cases(), len(AuditEntry.objects.get(action="replay.group").detail["cases"])) == (
        ["unknown_order"],
        3,
    )


def test_a_replay_takes_no_case_that_opened_after_its_preview_and_a_rival_takes_none(world, settings):
    with bad_release(settings):
        silently_paid(world), silently_paid(world)
        [seen] = replay.open_groups()
        silently_paid(world)

    def click():
        try:
            return replay.replay_group(seen, rate=10, actor="ana", reason="Fixed.", limit=1)
        except Stale:
            return 0

    assert sorted(at_once(click, click)) == [0, 1]
    assert [(group.cases, group.queued) for group in replay.open_groups()] == [(3, 1)]


def test_a_replay_that_fails_again_moves_its_case_to_the_new_versions_group(world, settings, desk):
    with bad_release(settings):
        silently_paid(world)
        assert "still running" in desk.preview("run_again").warnings[0]
        settings.RELEASE = "1.1.1"
        desk.use("run_again")
        assert desk.offered() == []
        world.work()
    assert [(group.code_version, group.waiting) for group in replay.open_groups()] == [("1.1.1", 1)]


def test_webhooks_that_an_old_version_wrongly_filed_are_read_again(world, settings):
    with pytest.MonkeyPatch.context() as patch:
        settings.RELEASE = "1.1"
        patch.delitem(stripe_webhooks.READERS, "payment_intent.succeeded")
        patch.setitem(stripe_webhooks._IGNORED, "payment_intent", "It moves no money.")
        order = silently_paid(world)
        assert (order.status, refiling.filed_groups()) == ("created", [])

    settings.RELEASE = "1.2"
    [group] = refiling.filed_groups()
    assert "Queued 1" in cuadre_replay(group.key, "--reason", "1.1 filed these by mistake")
    assert "Queued 0" in cuadre_replay(group.key, "--reason", "Twice")
    world.work("receipts", "effects")
    assert (order.journals(), order.shipments, refiling.filed_groups()) == ([captured(7200)], 1, [])
