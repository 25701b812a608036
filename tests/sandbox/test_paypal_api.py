"""The sandbox keeps PayPal's awkward habits, so that the adapter has to cope with them."""

import pytest

from tests.fixtures.paypal import CHALLENGED, direct, euros

ORDERS, HOUR = "/v2/checkout/orders", 3600


@pytest.fixture
def paypal(controls):
    account = controls.create_account("paypal")
    account.hold_webhooks()
    return account


def create(paypal, key="k1", token="pm_card_visa", **unit):
    body = {
        "intent": "AUTHORIZE",
        "purchase_units": [euros("100.00") | unit],
        "payment_source": {"card": {"vault_id": token}},
    }
    return direct(paypal, "POST", ORDERS, body, PayPal_Request_Id=key, Prefer="return=representation")


def authorization_in(reply):
    return reply.json()["purchase_units"][0]["payments"]["authorizations"][0]


def issue(reply):
    return reply.status, reply.json()["details"][0]["issue"]


def test_a_replay_shows_the_latest_state_for_six_hours_and_then_charges_again(paypal):
    first = authorization_in(create(paypal))
    assert direct(paypal, "POST", f"/v2/payments/authorizations/{first['id']}/void").status == 204
    paypal.advance_clock(6 * HOUR - 60)
    again = authorization_in(create(paypal))
    assert (again["id"], again["status"]) == (first["id"], "VOIDED")
    paypal.advance_clock(120)
    assert authorization_in(create(paypal))["id"] != first["id"]


def test_a_refunds_key_lasts_45_days_and_its_default_reply_is_minimal(paypal):
    capture = direct(
        paypal, "POST", f"/v2/payments/authorizations/{authorization_in(create(paypal))['id']}/capture"
    )
    assert sorted(capture.json()) == ["id", "links", "status"]
    refunded = []
    for days in (0, 44, 2):
        paypal.advance_clock(days * 24 * HOUR)
        path = f"/v2/payments/captures/{capture.json()['id']}/refund"
        direct(paypal, "POST", path, euros("10.00"), PayPal_Request_Id="r1")
        refunded.append(paypal.books()[0]["refunded"])
    assert refunded == [1000, 1000, 2000]


def test_up_to_115_percent_can_be_captured_and_an_invoice_id_only_once(paypal):
    path = f"/v2/payments/authorizations/{authorization_in(create(paypal))['id']}/capture"
    assert direct(paypal, "POST", path, euros("60.00") | {"invoice_id": "1"}).status == 201
    assert issue(direct(paypal, "POST", path, euros("1.00") | {"invoice_id": "1"})) == (
        422,
        "DUPLICATE_INVOICE_ID",
    )
    assert issue(direct(paypal, "POST", path, euros("55.01"))) == (422, "MAX_CAPTURE_AMOUNT_EXCEEDED")
    assert direct(paypal, "POST", path, euros("55.00")).status == 201


def test_bad_orders_are_refused_with_paypals_issue(paypal):
    assert issue(create(paypal, key="")) == (400, "PAYPAL_REQUEST_ID_REQUIRED")
    assert issue(create(paypal, amount={"currency_code": "HUF", "value": "15.00"})) == (
        422,
        "DECIMALS_NOT_SUPPORTED",
    )
    assert issue(create(paypal, amount={"currency_code": "EUR", "value": 15})) == (
        400,
        "INVALID_PARAMETER_SYNTAX",
    )
    assert paypal.books() == []


def test_approval_holds_no_money_and_an_unpaid_order_is_forgotten(paypal):
    order_id = create(paypal, token=CHALLENGED).json()["id"]
    assert issue(direct(paypal, "POST", f"{ORDERS}/{order_id}/authorize")) == (422, "ORDER_NOT_APPROVED")
    paypal.finish_challenge(order_id)
    assert paypal.books()[0]["authorized"] == 0
    paypal.advance_clock(6 * HOUR)
    assert direct(paypal, "GET", f"{ORDERS}/{order_id}").status == 404
    told = [each.type for each in paypal.take_webhooks()]
    assert told == ["CHECKOUT.ORDER.APPROVED", "CHECKOUT.PAYMENT-APPROVAL.REVERSED"]
