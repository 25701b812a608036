"""What the shop tells of an order: checked, shown, and erased with the rest."""

import pytest
from django.core.management import call_command

from console.maintenance import erasure
from payments.models import Operation, Payment
from tests.fixtures.api import refusal
from tests.fixtures.console import url

# It passes a card's check digit.
LIKE_A_CARD = "4915123456789011"
ADDRESS = {"line1": "Calle Marker 3", "city": "León", "postal_code": "24001", "country": "ES"}
ORDER = {
    "description": "Two <b>marker</b> pens and a gift",
    "statement_descriptor": "TIENDA PENS",
    "locale": "es-MX",
    "items": [
        {"name": "Marker pen", "quantity": 2, "unit_amount": 3000, "sku": "PEN-1"},
        {"name": "Sticker", "quantity": 1, "unit_amount": 0},
    ],
    "shipping_amount": 500,
    "tax_amount": 1000,
    "discount_amount": 300,
    "shipping": {"name": "Ana Marker", "phone": "+34 600 000 000", "address": ADDRESS},
    "billing": {"address": ADDRESS},
    "buyer": {"ip": "203.0.113.7", "user_agent": "Marker/1.0"},
}


@pytest.fixture
def world(stripe_world):
    return stripe_world


def create(world, key=None, **fields):
    return world.api.post("/v1/payments", world.request(**fields), key=key)


def item(**fields):
    return {"name": "Pen", "quantity": 1, "unit_amount": 7200, **fields}


def test_the_order_is_shown_in_the_api_and_the_console_but_not_in_events(world, staff):
    first, again = (create(world, "once", order="A", **ORDER).json for _ in range(2))
    world.catch_up()
    [listed] = world.api.read("/v1/payments")["data"]
    assert first == again
    assert {name: first[name] for name in ORDER} == {name: listed[name] for name in ORDER} == ORDER
    [event] = world.shop.events(first["id"])
    assert ORDER.keys().isdisjoint(event["payment"])
    assert refusal(create(world, "once", order="A", **ORDER | {"locale": "de"})) == (
        409,
        "idempotency_conflict",
    )

    ana = staff("administrator")
    page = ana.get(url("payment", first["id"])).text
    for shown in ("Two &lt;b&gt;marker", "PEN-1", "30.00", "24001 León", "203.0.113.7", "2 items"):
        assert shown in page
    assert "<summary>1 item" not in ana.get(url("payment", world.create(locale="es").id)).text


def test_empty_boxes_are_left_out_and_codes_get_their_usual_case(world):
    address = {"line2": "", "state": None, "country": "es"}
    order = world.create(
        description="", locale="ES_mx", items=[], shipping={"address": address}, billing={"address": {}}
    )
    assert Payment.objects.get(id=order.id).details == {
        "locale": "es-MX",
        "shipping": {"address": {"country": "ES"}},
    }


def test_a_request_without_an_order_has_the_digest_that_the_first_release_gave_it(world):
    request = {"order": "A", "amount": 7200, "currency": "EUR", "payment_method": "pm_card_visa"}
    world.api.post("/v1/payments", request, key="once")
    as_released = "a098b7f61753d0019c9ca2d78cf7e96d"
    assert Operation.objects.get().request_digest == as_released[:16]
    Operation.objects.update(request_digest=as_released)
    assert world.api.post("/v1/payments", request | {"amount": 7201}, key="once").status_code == 409
    assert world.api.post("/v1/payments", request | {"description": ""}, key="once").status_code == 201


def test_each_wrong_field_is_named_with_its_cause(world):
    for fields, name, cause in [
        ({"items": [item()], "tax_amount": 1}, "items", "add up to 7201, but `amount` is 7200"),
        ({"shipping_amount": 7201}, "amount", "less than shipping and tax"),
        ({"discount_amount": -1}, "discount_amount", "greater than or equal to 0"),
        ({"items": [item(), item(quantity=1.0)]}, "items.1.quantity", "whole number"),
        ({"items": [item(unit_amount="72")]}, "items.0.unit_amount", "minor units"),
        ({"items": [item(name="")]}, "items.0.name", "blank"),
        ({"items": [item(colour="red")]}, "items.0.colour", "no such field"),
        ({"items": [None]}, "items.0", "null"),
        ({"items": ["pen"]}, "items.0", "object"),
        ({"items": item()}, "items", "list"),
        ({"items": [item()] * 501}, "items", "at most 500"),
        ({"shipping": "León"}, "shipping", "object"),
        ({"shipping": {"address": {"country": "UK"}}}, "shipping.address.country", "ISO 3166-1"),
        ({"billing": {"address": {"postal_code": 24001}}}, "billing.address.postal_code", "string"),
        ({"buyer": {"ip": "203.0.113.7, 10.0.0.1"}}, "buyer.ip", "one IPv4 or IPv6"),
        ({"locale": "Spanish"}, "locale", "language tag"),
    ]:
        [error] = create(world, **fields).json["errors"]
        assert (error["field"], cause in error["message"]) == (name, True), error
    assert not Payment.objects.exists()


def test_a_cart_of_500_long_items_fits_beside_full_metadata(world):
    items = [item(name="é" * 100, sku=f"{LIKE_A_CARD}-{n}", unit_amount=10) for n in range(500)]
    order = world.create(amount=5000, items=items, metadata={f"key{n}": "x" * 500 for n in range(50)})
    assert order["items"] == items


def test_a_phone_number_sku_or_customer_id_is_not_taken_for_a_card(world):
    for fields in (
        {"shipping": {"phone": LIKE_A_CARD}, "billing": {"phone": LIKE_A_CARD}},
        {"items": [item(name=f"CSC 101 workbook, SKU: {LIKE_A_CARD}", sku=LIKE_A_CARD)]},
        {"metadata": {"phone": LIKE_A_CARD, "productSku": LIKE_A_CARD, "customer_id": int(LIKE_A_CARD)}},
        {"description": "Ring +378 2822 4631 0005 first"},
    ):
        assert create(world, **fields).status_code == 201, fields
    for fields in (
        {"description": f"Paid with {LIKE_A_CARD}"},
        {"items": [item(name=LIKE_A_CARD)]},
        {"billing": {"name": LIKE_A_CARD}},
        {"metadata": {"customer_card_number": LIKE_A_CARD}},
        {"metadata": {"phone": f"600000000, then {LIKE_A_CARD}"}},
    ):
        assert refusal(create(world, **fields)) == (400, "card_data_refused"), fields


@pytest.mark.parametrize("on_request", [True, False])
def test_erasure_and_retention_leave_only_the_language(world, on_request):
    order = world.checkout(return_url="https://shop.example/?who=marker", **ORDER)
    order.cancel()
    world.catch_up()
    if on_request:
        call_command("erase_customer", "--payment", order.id)
    else:
        world.jump(days=541)
        erasure.erase_due()
    assert list(Payment.objects.values_list("details", "checkout")) == [({"locale": "es-MX"}, {})]
    assert (order.status, order["locale"]) == ("canceled", "es-MX")
