"""The simulated Checkout Sessions, as Stripe's own SDK and its OpenAPI file see them."""

import time

import pytest
import stripe
import urllib3

from tests.specs import stripe_spec

LINE = {
    "quantity": 2,
    "price_data": {"currency": "eur", "unit_amount": 3600, "product_data": {"name": "Mug"}},
}


def open_session(api, **params):
    usual = {
        "mode": "payment",
        "line_items": [LINE],
        "success_url": "https://shop.example/{CHECKOUT_SESSION_ID}",
    }
    return api.sdk.checkout.sessions.create(usual | params)


def pay(session, token="pm_card_visa"):
    return urllib3.request("POST", session.url, fields={"token": token}, redirect=False)


def test_a_session_stays_open_after_a_decline_and_completes_on_the_same_intent(api):
    session = open_session(api, payment_intent_data={"capture_method": "manual"})
    assert (session.amount_total, session.payment_intent) == (7200, None)
    pay(session, "pm_card_visa_chargeDeclined")
    declined = api.sdk.checkout.sessions.retrieve(session.id)
    with pytest.raises(stripe.InvalidRequestError, match="cannot cancel"):
        api.sdk.payment_intents.cancel(declined.payment_intent)

    assert pay(session).headers["Location"] == f"https://shop.example/{session.id}"
    done = api.sdk.checkout.sessions.retrieve(session.id, {"expand": ["payment_intent"]})
    assert (declined.status, done.status, done.payment_status, done.url) == (
        "open",
        "complete",
        "unpaid",
        None,
    )
    assert (done.payment_intent.id, done.payment_intent.status) == (
        declined.payment_intent,
        "requires_capture",
    )
    with pytest.raises(stripe.InvalidRequestError, match="Only an open"):
        api.sdk.checkout.sessions.expire(session.id)


def test_a_session_expires_by_itself(api):
    session = open_session(api, expires_at=int(time.time()) + 3600)
    api.account.advance_clock(3601)
    assert (pay(session).status, api.sdk.checkout.sessions.retrieve(session.id).status) == (410, "expired")


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"expires_at": 1}, "expires_at"),
        ({"line_items": [LINE] * 101}, "line_items"),
        ({"payment_method_types": ["card"]}, "payment_method_types"),
        ({"allowed_payment_method_types": ["oxxo"]}, "allowed_payment_method_types"),
        (
            {"payment_intent_data": {"statement_descriptor": "TIENDA"}},
            "payment_intent_data[statement_descriptor]",
        ),
    ],
)
def test_a_bad_session_is_refused_by_its_parameter(api, params, named):
    with pytest.raises(stripe.InvalidRequestError) as refused:
        open_session(api, **params)
    assert refused.value.param == named


def test_sessions_and_their_events_keep_to_the_openapi_file_and_the_sdk(api, receiver):
    spec = stripe_spec()
    api.account.configure_webhooks(receiver.url)
    api.account.hold_webhooks()
    api.sdk.checkout.sessions.expire(open_session(api).id)
    for approved in (True, False):
        pay(open_session(api, allowed_payment_method_types=["card", "sepa_debit"]), "pm_sandbox_delayed")
        api.account.control("finish_processing", reference=api.account.books()[-1]["id"], approved=approved)
    events = [each.json() for each in api.account.take_webhooks() if each.type.startswith("checkout.")]
    assert len({event["type"] for event in events}) == 4
    for event in events:
        session = event["data"]["object"]
        assert set(session) <= set(stripe.checkout.Session.__annotations__)
        path = f"/v1/checkout/sessions/{session['id']}?expand[]=payment_intent.latest_charge"
        spec.check_schema("checkout.session", session)
        spec.check_reply("GET", path, 200, api.send("GET", path).data)
