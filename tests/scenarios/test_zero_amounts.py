"""A provider's figure of 0 is a figure, and never stands for the whole amount."""

import pytest

from payments.providers.facts import About, Fact, FactOutcome
from tests.fixtures.cases import silently_sent
from tests.fixtures.world import captured
from tests.remedies.test_ways_out import hear

NOTHING = {"amount": 0, "currency": "EUR"}


@pytest.fixture
def world(make_world):
    """Adyen cannot be asked, so each conflict waits for a person."""
    return make_world("adyen")


def test_a_stored_fact_keeps_its_zeros():
    fact = Fact(About.CAPTURE, FactOutcome.SUCCEEDED, rank=0, **NOTHING)
    assert Fact.from_json(fact.to_json()) == fact


def test_accepting_a_capture_of_nothing_books_and_ships_nothing(world, desk):
    order = world.authorized()
    order.capture()
    world.work()
    [capture] = order.operations("capture")
    hear(
        world, order, About.CAPTURE, FactOutcome.SUCCEEDED, reference=capture["provider_reference"], **NOTHING
    )
    assert desk.case().theirs["amount"] == 0

    desk.use_approved("accept_theirs")
    world.work()
    assert (order.operations()[-1], order.journals(), order.shipments) == ("capture:failed", [], 0)


def test_accepting_an_automatic_capture_of_nothing_fails_the_payment(stripe_world, desk):
    world = stripe_world
    order = silently_sent(world)
    world.sandbox.set_outage("503")
    tag = world.sandbox.books()[0]["metadata"]["cuadre"]
    hear(world, order, About.CAPTURE, FactOutcome.SUCCEEDED, tag=tag, **NOTHING)

    desk.use_approved("accept_theirs")
    world.work()
    assert (order["failure"]["code"], order.journals(), order.shipments) == ("amount_mismatch", [], 0)


def test_a_dashboards_capture_or_refund_of_nothing_books_nothing(world):
    held, paid = world.authorized(), world.paid()
    hear(world, held, About.CAPTURE, FactOutcome.SUCCEEDED, reference="NOTHING1", **NOTHING)
    hear(world, paid, About.REFUND, FactOutcome.SUCCEEDED, reference="NOTHING2", **NOTHING)
    assert (held.status, held.journals(), paid.journals()) == ("authorized", [], [captured(7200)])


def test_a_reversal_of_nothing_does_not_reverse_everything(world):
    order = world.paid()
    [capture] = order.operations("capture")
    hear(
        world, order, About.CAPTURE, FactOutcome.REVERSED, reference=capture["provider_reference"], **NOTHING
    )
    assert (order.status, order.journals(), world.cases()) == (
        "captured",
        [captured(7200)],
        ["amount_conflict"],
    )
