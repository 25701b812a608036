"""PayPal's approval flow, and what an order tells PayPal."""

import json

import pytest

from core.models import Lane
from payments.models import Operation
from payments.providers.base import Unsupported
from payments.rules.requests import RequestRefused
from payments.services import checkout
from tests.fixtures import books
from tests.fixtures.buyer import choose, confirm, link_of, state, visit, words
from tests.fixtures.paypal import CHALLENGED, DETAILS, direct, euros
from tests.fixtures.world import captured

DECLINED = "pm_card_visa_chargeDeclined"


@pytest.fixture
def world(make_world):
    return make_world("paypal")


def sent(world, call="authorize"):
    return [json.loads(each["body"]) for each in world.sandbox.requests(call)]


def keys_that_paid(world):
    return [each["idempotency_key"] for each in world.sandbox.requests("authenticate")]


def come_back(order):
    if "confirm it here" in words(visit(f"{link_of(order)}/return")):
        confirm(order)
    order.world.work()


def with_declined_funding(world, **fields):
    order = world.checkout(**fields)
    page = order.open_page()
    assert order.pay_on(page, DECLINED, method="paypal").status == 303
    world.catch_up()
    return order, page


@pytest.mark.parametrize(
    ("method", "capture", "landing_page"),
    [
        ("paypal", "automatic", "LOGIN"),
        ("paypal", "manual", "LOGIN"),
        ("card", "automatic", "GUEST_CHECKOUT"),
        ("card", "manual", "GUEST_CHECKOUT"),
    ],
)
def test_each_method_is_paid_refunded_and_reconciled(world, method, capture, landing_page):
    order = world.checkout(capture=capture, order="cuadre-1")
    order.pay_on(order.open_page(method=method))
    world.catch_up()
    if capture == "manual":
        order.capture()
        world.catch_up()
    attempt = Operation.objects.get(hosted=True)
    assert (order.shipments, attempt.method, attempt.page_reference) == (1, method, order.reference)
    assert sent(world)[0]["payment_source"]["paypal"]["experience_context"]["landing_page"] == landing_page

    order.refund(amount=200)
    world.catch_up()
    books.pay_out(world)
    assert (order["refunded_amount"], books.unsettled(world), world.cases()) == (200, (0, 0), [])


def test_the_attempt_records_the_method_that_was_used_on_the_page(world):
    order = world.checkout()
    order.pay_on(order.open_page(), method="paypal")
    world.catch_up()
    assert (Operation.objects.get(hosted=True).method, order["card"]) == ("paypal", None)


def test_a_currency_that_paypal_does_not_take_is_not_offered(world):
    assert [world.can.methods["paypal"].takes(100, each) for each in ("HUF", "INR")] == [True, False]
    other, _ = world.add_account("stripe")
    order = world.checkout(currency="INR")
    with pytest.raises(Unsupported, match="no method"):
        order.choose()
    assert order.open_page(other)


@pytest.mark.parametrize("cue", ["return", "look_up"])
def test_an_approval_is_paid_though_its_webhook_is_lost(world, cue):
    order = world.checkout()
    order.pay_on(order.open_page())
    come_back(order) if cue == "return" else world.wait(seconds=20, webhooks=False)
    assert (order.shipments, len(keys_that_paid(world))) == (1, 1)


def test_an_order_that_is_approved_after_its_page_was_given_up_is_never_paid(world):
    order = world.checkout()
    page = order.open_page()
    world.wait(minutes=61)
    world.wait(seconds=20)
    assert order.pay_on(page).status == 303
    come_back(order)
    world.wait(hours=3, steps=2)
    assert (order.status, keys_that_paid(world), world.cases()) == ("created", [], [])
    assert order.pay_on(page).status == 410


@pytest.mark.parametrize(
    ("still_approved", "cue"), [(True, "webhook"), (True, "return"), (False, "webhook"), (False, "look_up")]
)
def test_a_payer_whose_funding_is_declined_chooses_another_and_pays_once(world, still_approved, cue):
    """C13."""
    world.sandbox.control("keep_declined_approvals", kept=still_approved)
    order, page = with_declined_funding(world)
    world.wait(minutes=2, steps=3)
    assert (order.status, order["next_action"]["url"]) == ("requires_action", page)
    assert len(keys_that_paid(world)) == 1

    order.pay_on(page, method="paypal")
    if cue == "return":
        come_back(order)
    else:
        world.wait(minutes=10, webhooks=cue == "webhook")
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])
    assert (len(set(keys_that_paid(world))), "payment.failed" in order.told()) == (2, False)


@pytest.mark.parametrize("still_approved", [True, False])
def test_the_checkout_page_tells_of_declined_funding_and_leads_back_to_paypal(world, still_approved):
    world.sandbox.control("keep_declined_approvals", kept=still_approved)
    order = world.checkout()
    page = order.open_page(method="paypal")
    order.pay_on(page, DECLINED, method="paypal")
    come_back(order)
    shown = visit(f"{link_of(order)}/return?reloads=1")
    world.work()
    assert (state(shown), "declined" in words(shown), len(keys_that_paid(world))) == ("declined", True, 1)

    assert visit(choose(order, payment_method_type="paypal").location).location == page
    order.pay_on(page)
    come_back(order)
    assert state(visit(f"{link_of(order)}/return?reloads=1")) == "paid"


@pytest.mark.parametrize("still_approved", [True, False])
def test_fetching_the_return_url_never_tries_declined_funding_again(world, still_approved):
    """C9 and C10."""
    world.sandbox.control("keep_declined_approvals", kept=still_approved)
    order, _ = with_declined_funding(world)
    before = order["version"], len(world.sandbox.requests())
    for query in ("", f"token={order.reference}&PayerID=FORGED") * 3:
        assert state(visit(f"{link_of(order)}/return?{query}")) == "declined"
        world.work()
    assert (order["version"], len(world.sandbox.requests())) == before


def test_a_late_webhook_tries_the_declined_funding_only_once_more(world):
    order = world.checkout()
    order.pay_on(order.open_page(), DECLINED, method="paypal")
    come_back(order)
    world.deliver(world.webhooks() * 3)
    world.wait(minutes=2, steps=3)
    assert (order.status, len(keys_that_paid(world))) == ("requires_action", 2)


@pytest.mark.parametrize("still_approved", [True, False])
def test_other_funding_that_is_approved_before_the_decline_is_stored_pays(world, still_approved):
    world.sandbox.control("keep_declined_approvals", kept=still_approved)
    order = world.checkout()
    page = order.open_page()
    order.pay_on(page, DECLINED, method="paypal")
    for delivery in world.webhooks():
        world.post_webhook(delivery)
    world.work(Lane.RECEIPTS)
    with world.worker_frozen(when=lambda: keys_that_paid(world)):
        order.pay_on(page, method="paypal")
        world.catch_up()
    world.catch_up()
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])
    assert len(set(keys_that_paid(world))) == 2


def test_an_approval_is_paid_at_once_though_an_earlier_read_that_lacks_it_is_stored_later(world):
    world.sandbox.control("keep_declined_approvals", kept=False)
    order, page = with_declined_funding(world)
    world.wait(minutes=20)
    checkout.try_approval_again(order.id)
    with world.worker_frozen(
        when=Operation.objects.filter(kind="authenticate", tries=1, resolved_at=None).exists
    ):
        order.pay_on(page, method="paypal")
        world.catch_up()
    world.catch_up()
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])


def test_an_order_whose_funding_is_declined_again_and_again_gives_way_to_a_new_one(world):
    order, page = with_declined_funding(world, capture="manual")
    for _ in range(6):
        come_back(order)
    assert (order.status, len(keys_that_paid(world))) == ("created", 5)
    second = order.open_page()
    order.pay_on(second)
    world.catch_up()
    assert (second != page, order.status, world.cases()) == (True, "authorized", [])


def test_a_payer_who_fails_the_challenge_is_back_on_the_page(world):
    order = world.checkout()
    page = order.open_page()
    challenge = order.pay_on(page, CHALLENGED).headers["Location"]
    assert order.post_form(challenge, result="fail").headers["Location"] == page
    world.wait(seconds=20)
    assert (order.status, keys_that_paid(world)) == ("requires_action", [])


def test_another_provider_is_not_tried_when_the_answer_to_the_capture_was_lost(world):
    other, other_sandbox = world.add_account("stripe")
    order = world.checkout()
    order.pay_on(order.open_page())
    world.sandbox.add_fault("response_lost", "authenticate")
    come_back(order)
    with pytest.raises(RequestRefused, match="may still succeed"):
        order.choose(other)
    world.wait(seconds=20, steps=2, webhooks=False)
    assert (order.journals(), other_sandbox.requests(), world.cases()) == ([captured(7200)], [], [])


@pytest.mark.parametrize(
    ("capture", "approved", "status"),
    [
        ("automatic", True, "captured"),
        ("automatic", False, "failed"),
        ("manual", True, "authorized"),
        ("manual", False, "failed"),
    ],
)
def test_a_delayed_payment_stays_processing_past_the_links_expiry(world, capture, approved, status):
    """C7."""
    order = world.checkout(capture=capture)
    order.pay_on(order.open_page(), "pm_sandbox_delayed", method="paypal")
    world.catch_up()
    world.wait(days=1, steps=3)
    assert (order["processing"], order["next_action"], order.shipments, world.cases()) == (True, None, 0, [])

    world.sandbox.control("finish_processing", reference=order.reference, approved=approved)
    world.wait(hours=7)
    assert (order.status, world.cases()) == (status, [])
    assert order.journals() == ([captured(7200)] if status == "captured" else [])


def test_a_pending_hold_can_be_canceled(world):
    order = world.checkout(capture="manual")
    order.pay_on(order.open_page(), "pm_sandbox_delayed")
    world.catch_up()
    order.cancel()
    world.work()
    assert (order.status, world.sandbox.books()[0]["state"]) == ("canceled", "canceled")


@pytest.mark.parametrize("source", ["page", "paypal", "card"])
def test_the_order_reaches_paypal(world, source):
    if source == "page":
        world.checkout(order="M-1", **DETAILS).open_page()
    else:
        world.paid(order="M-1", payment_method_type=source, **DETAILS)
        assert sent(world, "capture")[0].items() >= {("note_to_payer", "M-1"), ("soft_descriptor", "TIENDA")}
    [body] = sent(world)
    [unit], [payer] = body["purchase_units"], body["payment_source"].values()
    address = {
        "address_line_1": "Calle Mayor 1",
        "admin_area_2": "Madrid",
        "postal_code": "28013",
        "country_code": "ES",
    }
    breakdown = {name: part["value"] for name, part in unit["amount"]["breakdown"].items()}
    assert breakdown == {"item_total": "60.00", "shipping": "5.00", "tax_total": "12.00", "discount": "5.00"}
    assert unit["items"] == [
        {"name": "Mug", "quantity": "2", "unit_amount": euros("30.00")["amount"], "sku": "MUG-1"},
        {"name": "Sticker", "quantity": "1", "unit_amount": euros("0.00")["amount"]},
    ]
    assert (unit["description"], unit["soft_descriptor"]) == ("Two mugs", "TIENDA")
    assert unit["invoice_id"].startswith("order-M-1-op_")
    assert unit["shipping"] == {
        "name": {"full_name": "Test Recipient"},
        "address": address,
        "phone_number": {"country_code": "351", "national_number": "210000000"},
    }
    assert unit["supplementary_data"] == {"risk": {"customer": {"ip_address": "203.0.113.7"}}}
    phone = {"phone_number": {"country_code": "44", "national_number": "2079460000"}}
    if source == "card":
        assert (payer["name"], payer["billing_address"]) == ("Test Buyer", address)
        assert payer["attributes"] == {"customer": {"email_address": "buyer@example.com", "phone": phone}}
    else:
        assert (payer["name"], payer["address"]) == ({"given_name": "Test", "surname": "Buyer"}, address)
        context = payer["experience_context"]
        assert (context["locale"], context["shipping_preference"]) == ("es-MX", "SET_PROVIDED_ADDRESS")
        assert (payer["email_address"], payer["phone"]) == ("buyer@example.com", phone)


@pytest.mark.parametrize(
    ("phone", "ip"), [("600 000 000", "::1"), ("+34 600 000 000 ext. 2", "fe80::1%eth0")]
)
def test_a_phone_number_or_an_ip_address_that_does_not_fit_is_left_out(world, phone, ip):
    world.authorized(shipping={"phone": phone}, billing={"phone": phone}, buyer={"ip": ip})
    assert not any(word in json.dumps(sent(world)) for word in ("phone", "ip_address"))


def test_an_operation_of_the_second_revision_gains_no_phone_number_or_ip_address(world):
    world.create(**DETAILS)
    Operation.objects.update(revision=2)
    world.catch_up()
    body = json.dumps(sent(world))
    assert [word in body for word in ("Calle Mayor", "phone", "ip_address")] == [True, False, False]


def test_long_texts_and_a_large_cart_are_kept_within_paypals_limits(world):
    world.paid(
        amount=5000,
        order="#9" * 50,
        payment_method_type="paypal",
        description="ñ" * 1000,
        statement_descriptor="D" * 100,
        locale="zh-Hant-TW",
        items=[{"name": "茶" * 50, "quantity": 1, "unit_amount": 10}] * 500,
    )
    [unit] = sent(world)[0]["purchase_units"]
    assert (unit["description"], unit["soft_descriptor"]) == ("ñ" * 63, "D" * 22)
    assert (len(unit["items"]), unit["items"][0]["name"], len(unit["invoice_id"])) == (500, "茶" * 42, 127)


def test_a_cart_with_fractions_of_a_forint_is_sent_as_one_line(world):
    items = [{"name": "Mug", "quantity": 2, "unit_amount": 75050}]
    world.authorized(amount=150100, currency="HUF", order="M-1", items=items)
    [line] = sent(world)[0]["purchase_units"][0]["items"]
    assert line == {"name": "M-1", "quantity": "1", "unit_amount": {"currency_code": "HUF", "value": "1501"}}


def test_an_address_that_paypal_refuses_is_left_out_and_the_buyer_pays_once(world):
    world.sandbox.add_fault("response_lost", "authorize", times=2)
    order = world.create(shipping={"address": {"line1": "Calle Mayor 1", "country": "ES"}})
    world.wait(seconds=60, steps=6, webhooks=False)
    assert (order.status, world.at_provider()[0]) == ("authorized", 1)
    assert "shipping" not in sent(world)[-1]["purchase_units"][0]


def test_an_order_can_be_held_again_though_paypal_takes_each_invoice_id_once(world):
    world.authorized(order="M-1").cancel()
    world.catch_up()
    world.authorized(order="M-1")
    repeat = direct(world.sandbox, "POST", "/v2/checkout/orders", sent(world)[0], PayPal_Request_Id="other")
    assert repeat.json()["details"] == [{"issue": "DUPLICATE_INVOICE_ID"}]


def test_operations_of_the_first_revision_send_no_details(world):
    order = world.create(**DETAILS)
    Operation.objects.update(revision=1)
    world.catch_up()
    order.capture()
    Operation.objects.update(revision=1)
    world.catch_up()
    assert sent(world)[0]["purchase_units"][0].keys() == {"amount", "custom_id"}
    assert sent(world, "capture")[0].keys() == {"amount", "final_capture", "invoice_id"}


def test_an_approval_that_is_heard_after_the_link_has_expired_is_never_paid(world):
    order, page = with_declined_funding(world, expires_in=600)
    order.pay_on(page)
    world.jump(seconds=601)
    assert state(visit(confirm(order).location)) == "expired"
    # Otherwise one worker could pay the order while another finds it unpaid and cancels the payment.
    assert order.operations()[-2:] == ["authenticate:failed", "cancel:pending"]
    world.catch_up()
    assert (len(keys_that_paid(world)), order.status, world.cases()) == (1, "canceled", [])
