"""Whatever happens, and whenever an operator repairs it, the books end level with the provider and the bank."""

import os
from collections import Counter

import pytest

from core.models import Case
from ledger.models import Entry
from reconciliation.models import Import
from tests.fixtures import books
from tests.fixtures.disaster import Disaster
from tests.fixtures.story import Story
from tests.fixtures.undoing import as_balances, state_of, undo

FIRST, COUNT = map(int, os.environ.get("CUADRE_TEST_STORIES", "0,1").split(","))
pytestmark = pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))


def wind_up(story, *repairs):
    """Let the provider finish, repair with the first of these that applies, and pay everything out."""
    world = story.world
    story.sandbox.clear_faults()
    for _ in range(2):
        story.settle_refunds()
        world.wait(hours=1)
    # A large sale, so that there is a balance to pay out.
    world.paid(amount=100_000)
    for _ in range(20):
        story.take_report()
        world.catch_up()
        if not any(story.play(story.repair, [name]) for name in repairs):
            break
        world.catch_up()
    world.wait(days=1)
    books.pay_out(world)
    books.look_again(world)
    while story.play(story.choose_deposit):
        books.look_again(world)

    left = Case.objects.filter(resolved_at=None).values_list("summary", flat=True)
    assert (books.unsettled(world), books.open_mismatches()) == ((0, 0), []), list(left)
    for order in story.orders:
        told = world.shop.events(order.id)
        assert len({each["id"] for each in told if each["type"] == "payment.captured"}) <= 1
        parts = {each["id"]: each["operation"]["id"] for each in told if each["type"] == "capture.succeeded"}
        assert len(set(parts.values())) == len(parts)


def test_late_webhooks_undo_every_compensation(world, desk, seed):
    # Adyen's webhooks cannot tell a second failure from a repeat of the first, so that waits for a person.
    story = Story(world, desk, seed, failures_each=1)
    story.tell(40)
    story.play(story.hear_all)
    wind_up(story, "accept_theirs")
    assert "provider_adjustments" not in world.balances()


def test_importing_makes_up_for_lost_webhooks(world, desk, seed):
    story = Story(world, desk, seed)
    story.tell(40)
    wind_up(story, "import_operation", "post_correction")


def test_import_undo_and_import_again_equal_one_import(world, desk, seed):
    story = Story(world, desk, seed)
    story.tell(30)
    story.sandbox.clear_faults()
    # A sale of its own, so that neither file is one that the story has imported and repaired.
    story.sandbox.dashboard_charge(100_000, "EUR")
    story.sandbox.make_payouts()
    files = [books.take_report(world), books.take_statement(world)]
    once = state_of(world)

    for file in story.dice.sample(files, 2):
        undo(world, file)
    books.take_report(world)
    books.take_statement(world)

    assert state_of(world)["balances"] == once["balances"]
    assert state_of(world)["releasable"] == once["releasable"]


def test_undoing_every_import_leaves_only_the_payments_own_journals(world, desk, seed):
    story = Story(world, desk, seed)
    story.tell(40)
    story.play(story.take_report)
    files = list(Import.objects.filter(status="done").order_by("id"))

    for file in story.dice.sample(files, len(files)):
        undo(world, file)

    own = Counter()
    # A correction that names an operation may be the write-off of that operation, which no file brought.
    for entry in Entry.objects.exclude(journal__operation_id=""):
        own[entry.account] += entry.amount * (1 if entry.direction == "debit" else -1)
    assert world.balances() == as_balances(own.items())
    story.play(story.hear_all)
    wind_up(story, "import_operation", "post_correction")


def test_a_restore_at_any_point_moves_no_money_and_ships_nothing_again(world, desk, seed, tmp_path):
    story, disaster = Story(world, desk, seed), Disaster(world, tmp_path)
    disaster.requests = story.requests
    story.tell(story.dice.randrange(15))
    with disaster.losing(from_dump=True):
        print("backup")
        story.tell(20)
        story.sandbox.clear_faults()
        world.wait(minutes=10, steps=2, webhooks=False)
        story.late += world.webhooks()
        at_provider = world.at_provider()
    print(disaster.recover("--record", disaster.write_record(), "--vouch", world.account.id))
    disaster.repeat_every_request()
    assert world.at_provider() == at_provider

    story.play(story.hear_all)
    wind_up(story, "import_operation", "post_correction")
