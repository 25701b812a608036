"""A fact is validated when it is made, so a garbled answer changes nothing and is asked for again."""

import pytest

from payments.models import Operation
from payments.providers.facts import About, Fact, FactOutcome
from payments.providers.transport import Reply
from tests.fixtures.world import captured


@pytest.mark.parametrize(
    "field", [{"reference": "x" * 601}, {"detail": "a\x00"}, {"alias": None}, {"amount": -1}, {"amount": 1.5}]
)
def test_a_fact_that_could_not_be_stored_cannot_be_made(field):
    with pytest.raises(ValueError, match=r"a reference or a code|an amount"):
        Fact(About.CAPTURE, FactOutcome.SUCCEEDED, **field)


def test_garbled_responses_and_look_ups_leave_a_capture_unknown_until_one_can_be_read(
    make_world, monkeypatch
):
    world = make_world("stripe")
    order, read = world.authorized(), Reply.json
    order.capture()
    with monkeypatch.context() as patch:
        patch.setattr(Reply, "json", lambda reply: read(reply) | {"id": "pi_\x00"})
        world.work()
        world.wait(hours=30, steps=4, webhooks=False)
    [capture] = Operation.objects.filter(kind="capture")
    assert (capture.status, order.journals()) == ("unknown", [])
    assert {call.step for call in capture.calls if "InvalidFact" in call.result} == {"send", "look_up"}

    world.wait(hours=30, steps=4, webhooks=False)
    assert (order.journals(), order.shipments, world.at_provider()) == ([captured(7200)], 1, (1, 7200, 0))
