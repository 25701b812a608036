"""Seeded fuzzing of the API and of each provider's webhooks. CUADRE_TEST_FUZZ=20 makes it 20 times longer."""

import copy
import json
import os
import random
from dataclasses import replace

import pytest
import schemathesis
from django.utils import timezone
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from werkzeug.test import Client

from config.wsgi import application
from core import money
from core.models import Job
from payments import accounts
from payments.models import Payment
from payments.providers.base import BadSignature
from payments.providers.facts import Fact
from payments.providers.transport import ProviderError
from sandbox.controls import ControlError
from tests.fixtures.stripe import variant
from webhooks.models import Receipt

LENGTH = int(os.environ.get("CUADRE_TEST_FUZZ", "1"))
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
ODD_VALUES = [
    *(None, True, False, 0, -1, 1.5, 1e300, 2**63, 10**30, [], {}, [None], {"id": {}}, [[[]]]),
    *(
        "",
        " ",
        "\x00",
        "a\x00b",
        "\ud800",
        "é😀",
        "-1",
        "1e9",
        "NaN",
        "%s",
        "' OR 1=1",
        "x" * 5000,
        "a:b",
        "XXX",
    ),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "9" * 30, 253402300800),
]


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*path, key)
        yield from places(item, (*path, key))


def mutated(document, chance):
    """A copy in which one place is gone, or holds something odd."""
    document = holder = copy.deepcopy(document)
    *path, last = chance.choice(list(places(document)))
    for key in path:
        holder = holder[key]
    if chance.random() < 0.15:
        del holder[last]
    else:
        holder[last] = chance.choice(ODD_VALUES)
    return document


def mangled(data, chance):
    start = chance.randrange(len(data) + 1)
    extra = chance.choice([b"", b"\x00", b"\xff", b"[" * 3000, b",", b"=", b"9" * 5000, chance.randbytes(8)])
    return data[:start] + extra + data[start + chance.choice([0, 1, 10, len(data)]) :]


def test_no_request_that_schemathesis_makes_up_breaks_the_api_or_its_description(stripe_world):
    world = stripe_world
    orders = [world.paid(), world.authorized(), world.create("pm_card_visa_chargeDeclined")]
    world.catch_up()
    schema = schemathesis.openapi.from_dict(Client(application).get("/openapi.json").json)
    schema.app = application
    statuses = set()
    for operation in (each.ok() for each in schema.get_all_operations()):
        modes = st.one_of(
            [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
        )

        @seed(LENGTH)
        @settings(
            max_examples=6 * LENGTH,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(modes, st.sampled_from([*orders, None]))
        def send(case, order):
            # By chance alone, no id or currency would be a real one.
            if order and "id" in case.path_parameters:
                case.path_parameters["id"] = order.id
            if order and isinstance(case.body, dict) and "currency" in case.body:
                case.body |= {"currency": "EUR", "payment_method": "pm_card_visa"}
            response = case.call(headers={"Authorization": f"Bearer {world.api.token}"})
            statuses.add(response.status_code)
            case.validate_response(response, checks=CHECKS)

        send()
    world.catch_up()
    assert statuses >= {200, 202, 400, 404} and world.cases() == []


def test_a_request_with_one_odd_value_is_refused_or_goes_through_whole(world):
    chance = random.Random(LENGTH)
    full = {
        "customer_email": "a@example.com",
        "metadata": {"a": "b"},
        "provider_options": {},
        "capture": "automatic",
    }
    for n in range(60 * LENGTH):
        body = json.dumps(mutated(world.request(provider_account=world.account.id, **full), chance)).encode()
        body = mangled(body, chance) if n % 5 == 0 else body
        response = world.api.request("POST", "/v1/payments", {"Idempotency-Key": str(n)}, data=body)
        assert response.status_code in (201, 400, 409), (body[:500], response.text)
    world.catch_up()
    assert world.cases() == [] and not Payment.objects.filter(processing=True).exists()


@pytest.fixture
def deliveries(world):
    """The real webhooks, as yet undelivered, of a capture, a refund, a decline and a dispute."""
    order = world.create()
    world.create("pm_card_visa_chargeDeclined")
    taken = []
    for step in (
        lambda: None,
        order.capture,
        lambda: order.refund(amount=100),
        lambda: world.sandbox.open_dispute(order.reference),
    ):
        step()
        world.work()
        taken += (new := world.webhooks())
        world.deliver(new)
    return taken


def test_a_mangled_webhook_is_refused_unless_all_that_is_signed_is_intact(world, deliveries):
    chance, gateway = random.Random(LENGTH), accounts.get_gateway(world.account.id)
    for _ in range(400 * LENGTH):
        delivery = chance.choice(deliveries)
        headers = {name.title(): value for name, value in delivery.headers.items()}
        body, name = delivery.body, chance.choice(sorted(headers))
        match chance.randrange(3):
            case 0:
                body = mangled(body, chance)
            case 1:
                body = json.dumps(mutated(delivery.json(), chance)).encode()
            case 2 if name == "Paypal-Cert-Url":
                # Whatever it becomes, it stays on the sandbox's own server.
                start, _, last = headers[name].rpartition("/")
                headers[name] = f"{start}/{mangled(last.encode(), chance).decode('latin-1')}"
            case 2:
                headers[name] = mangled(headers[name].encode(), chance).decode("latin-1")
        try:
            notices = gateway.adapter.verify(gateway.account, headers, body, timezone.now())
        except (BadSignature, ProviderError):
            continue
        [original] = gateway.adapter.verify(
            gateway.account,
            {key.title(): value for key, value in delivery.headers.items()},
            delivery.body,
            timezone.now(),
        )
        # Adyen signs some fields, and the others sign the body.
        assert body == delivery.body or world.provider == "adyen"
        assert [each[1:3] for each in notices] == [original[1:3]]


def test_a_signed_webhook_of_any_shape_is_stored_and_accounted_for_and_books_no_garbage(world, deliveries):
    chance = random.Random(LENGTH)
    for n in range(80 * LENGTH):
        event = chance.choice(deliveries).json()
        if "id" in event:
            event["id"] = f"evt-{n}"
        body = json.dumps(mutated(event, chance)).encode()
        try:
            delivery = world.sandbox.sign_webhook(body)
        except ControlError:
            # Adyen's signature needs an item to sign.
            delivery = replace(deliveries[0], body=body)
        assert world.post_webhook(delivery).status_code in (200, 400), body[:500]
    world.work()
    world.wait(minutes=2, steps=6)

    waiting = {job.partition(":")[2] for job in Job.objects.exclude(error="").values_list("id", flat=True)}
    assert set(Receipt.objects.filter(status="received").values_list("id", flat=True)) <= waiting
    assert not Job.objects.filter(faults__gt=0).exists()
    for balance in world.api.read("/v1/balances")["data"]:
        assert balance["currency"] in money.EXPONENTS and abs(balance["balance"]) <= money.MAX_AMOUNT
    for payment in world.api.read("/v1/payments")["data"]:
        assert len(json.dumps(payment)) < 4000 + 500 * len(payment["operations"])


def test_a_notice_whose_facts_could_not_be_stored_is_parked_and_changes_nothing(stripe_world):
    world = stripe_world
    order = world.paid()
    world.sandbox.open_dispute(order.reference)
    [opened] = world.webhooks()
    garbage = [{"reason": True}, {"reason": "a\x00"}, {"id": "x" * 5000}, {"id": ["dp_1"]}, {"amount": 2**63}]
    world.deliver([variant(world, opened, **change) for change in garbage])
    assert (order["dispute"], world.cases()) == (None, ["technical_error"] * len(garbage))


def test_a_reader_raises_or_gives_facts_that_survive_being_stored(world, deliveries):
    chance, gateway = random.Random(LENGTH), accounts.get_gateway(world.account.id)
    for _ in range(1000 * LENGTH):
        body = json.dumps(mutated(chance.choice(deliveries).json(), chance)).encode()
        try:
            facts = gateway.adapter.read(gateway.account, body).facts
        except Exception:
            # It parks the receipt.
            continue
        for fact in facts:
            assert Fact.from_json(fact.to_json()).to_json() == fact.to_json()
            assert fact.amount is None or (type(fact.amount) is int and fact.currency in money.EXPONENTS)
