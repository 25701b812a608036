"""A request that an older release first sent is resent with the body that it had then."""

import json

import pytest

from payments.models import Operation

OLD_FIELDS = {
    "adyen": lambda body: body["additionalData"] == {"manualCapture": "true"},
    "paypal": lambda body: body["payment_source"]["card"].keys() == {"vault_id", "experience_context"},
}


@pytest.mark.parametrize("provider", OLD_FIELDS)
def test_an_attempt_of_the_first_revision_gains_no_field(make_world, provider):
    world = make_world(provider)
    order = world.create()
    Operation.objects.update(revision=1)
    world.sandbox.add_fault("response_lost", "authorize")
    world.wait(seconds=30, steps=3, webhooks=False)
    first, again = (json.loads(each["body"]) for each in world.sandbox.requests("authorize"))
    assert (order.status, first == again, OLD_FIELDS[provider](again)) == ("authorized", True, True)
