from urllib.parse import parse_qs, urlsplit

import pytest
import stripe
import urllib3

from sandbox.controls import ControlError
from tests.sandbox.stripe_caller import PAYMENT, StripeCaller

DAY = 24 * 3600
THREE_DS = "pm_card_threeDSecure2Required"


def test_a_partial_capture_releases_the_rest_and_merges_metadata(api):
    held = api.authorize(metadata={"order": "M-418 é&=", "gone": "x"}, expand=["latest_charge"])
    card = held.latest_charge.payment_method_details.card
    assert (held.status, held.amount_capturable, card.brand, card.last4) == (
        "requires_capture",
        7200,
        "visa",
        "4242",
    )
    assert card.capture_before == pytest.approx(held.created + 7 * DAY, abs=5)

    captured = api.sdk.payment_intents.capture(
        held.id,
        {"amount_to_capture": 5000, "metadata": {"capture": "op", "gone": ""}, "expand": ["latest_charge"]},
    )

    assert (captured.status, captured.amount_received, captured.amount_capturable) == ("succeeded", 5000, 0)
    assert captured.metadata.to_dict() == {"order": "M-418 é&=", "capture": "op"}
    assert "capture" not in captured.latest_charge.metadata
    assert api.sdk.refunds.list().data == []
    [charge] = api.account.books()
    assert (charge["state"], charge["authorized"], charge["captured"]) == ("captured", 7200, 5000)


def test_a_decline_is_a_402_and_the_intent_can_be_confirmed_again(api):
    with pytest.raises(stripe.CardError) as declined:
        api.pay("pm_card_visa_chargeDeclined")
    intent = declined.value.error.payment_intent
    assert (declined.value.code, intent.status) == ("card_declined", "requires_payment_method")

    assert (
        api.sdk.payment_intents.confirm(intent.id, {"payment_method": "pm_card_visa"}).status == "succeeded"
    )
    assert api.event_types() == ["payment_intent.payment_failed", "payment_intent.succeeded"]


@pytest.mark.parametrize("first", ["capture", "cancel"])
@pytest.mark.parametrize("second", ["capture", "cancel"])
def test_a_hold_ends_only_once(api, first, second):
    intent = api.authorize()
    getattr(api.sdk.payment_intents, first)(intent.id)
    with pytest.raises(stripe.InvalidRequestError) as refused:
        getattr(api.sdk.payment_intents, second)(intent.id)
    assert refused.value.code == "payment_intent_unexpected_state"


def test_no_more_is_captured_than_was_authorized(api):
    intent = api.authorize()
    with pytest.raises(stripe.InvalidRequestError, match="greater than"):
        api.sdk.payment_intents.capture(intent.id, {"amount_to_capture": 7201})
    assert api.read(intent).status == "requires_capture"


@pytest.mark.parametrize(
    ("change", "param", "code"),
    [
        ("colour=red", "colour", "parameter_unknown"),
        ("metadata[a][b]=c", "metadata[a][b]", "parameter_unknown"),
        ("amount=72.00", "amount", "parameter_invalid_integer"),
        ("amount=-1", "amount", "parameter_invalid_integer"),
        ("amount=49", "amount", "amount_too_small"),
        ("amount=1000000000000", "amount", "amount_too_large"),
        ("currency=xyz", "currency", None),
        ("currency=kwd&amount=1255", "amount", None),
        ("currency=isk&amount=7250", "amount", None),
        ("payment_method=pm_nope", "payment_method", "resource_missing"),
        ("customer=", "customer", "parameter_invalid_empty"),
        ("capture_method=later", "capture_method", None),
        ("return_url=/back", "return_url", "url_invalid"),
        ("allowed_payment_method_types[]=ideal", "payment_method", None),
        ("expand[]=nothing", "expand", None),
        ("expand=latest_charge", "expand", None),
        (f"metadata[{'k' * 41}]=v", "metadata", None),
        (f"metadata[k]={'v' * 501}", "metadata", None),
        ("description=%ff", None, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_parameter_is_named_and_creates_nothing(api, change, param, code):
    response = api.send_payment(body=f"{PAYMENT}&{change}")
    error = response.json()["error"]
    assert (response.status, error.get("param"), error.get("code")) == (400, param, code)
    assert api.account.books() == []


def test_only_a_form_with_the_secret_key_is_accepted(api):
    public_key = api.account.credentials["public_key"]
    assert api.send("GET", "/v1/account", Authorization=f"Bearer {public_key}").status == 401
    assert api.send("GET", "/v1/account", Authorization="").status == 401
    basic = urllib3.make_headers(basic_auth=f"{api.key}:")["authorization"]
    assert api.send("GET", "/v1/account", Authorization=basic).json()["id"] == api.account.id
    assert (
        api.send("POST", "/v1/payment_intents", PAYMENT, **{"Content-Type": "application/json"}).status == 400
    )
    assert api.send("GET", "/v1/nothing").json()["error"]["type"] == "invalid_request_error"


def test_accounts_share_nothing(api, controls):
    live = StripeCaller(controls.create_account("stripe", "live"))
    intent = live.pay(key="same")
    assert intent.livemode and live.key.startswith("sk_live_")
    assert api.send("GET", f"/v1/payment_intents/{intent.id}").status == 404
    assert api.pay(key="same").id != intent.id


@pytest.mark.parametrize(
    ("result", "status"), [("pass", "requires_capture"), ("fail", "requires_payment_method")]
)
def test_the_challenge_page_sends_the_buyer_back_with_stripes_query(api, result, status):
    intent = api.authorize(THREE_DS, return_url="https://shop.example/back?payment=7")
    url = intent.next_action.redirect_to_url.url
    assert b"Pass authentication" in urllib3.request("GET", url).data

    answer = urllib3.request("POST", url, fields={"result": result}, redirect=False)

    assert parse_qs(urlsplit(answer.headers["Location"]).query) == {
        "payment": ["7"],
        "payment_intent": [intent.id],
        "payment_intent_client_secret": [intent.client_secret],
    }
    assert urllib3.request("POST", url, fields={"result": "pass"}, redirect=False).status == 409
    assert api.read(intent).status == status


def test_a_challenge_without_a_return_url_is_left_to_the_browser_sdk(api):
    assert api.authorize(THREE_DS).next_action.type == "use_stripe_sdk"


def test_a_canceled_challenge_cannot_be_passed_but_can_be_captured_by_force(api):
    intent = api.pay(THREE_DS)
    api.sdk.payment_intents.cancel(intent.id)
    with pytest.raises(ControlError, match="canceled"):
        api.account.finish_challenge(intent.id)

    api.account.force_capture(intent.id)

    assert api.read(intent).amount_received == 7200
    assert api.event_types()[-2:] == ["payment_intent.canceled", "payment_intent.succeeded"]


@pytest.mark.parametrize("webhook", [True, False])
def test_a_hold_expires_after_seven_days(api, webhook):
    api.account.set_holds(webhook=webhook)
    intent = api.authorize()
    api.account.advance_clock(7 * DAY - 60)
    assert api.read(intent).status == "requires_capture"

    api.account.advance_clock(60)

    assert api.read(intent).cancellation_reason == "expired"
    assert ("payment_intent.canceled" in api.event_types()) is webhook


def test_refunds_repeat_up_to_the_captured_amount(api):
    with pytest.raises(stripe.InvalidRequestError, match="requires_capture"):
        api.refund(api.authorize())
    intent = api.pay()
    api.refund(intent, amount=7000)
    with pytest.raises(stripe.InvalidRequestError, match="greater than"):
        api.refund(intent, amount=201)
    assert api.refund(intent).amount == 200
    with pytest.raises(stripe.InvalidRequestError, match="already been refunded"):
        api.refund(intent)


def test_a_refund_that_fails_later_frees_its_amount(api):
    intent = api.pay("pm_sandbox_refund_fails_later")
    refund = api.refund(intent)
    assert refund.status == "succeeded"

    api.account.advance_clock(2)

    assert api.sdk.refunds.retrieve(refund.id).status == "failed"
    assert api.event_types()[-3:] == ["refund.created", "refund.updated", "refund.failed"]
    assert api.account.books()[0]["refunded"] == 0
    assert api.refund(intent).amount == 7200


def test_pending_work_waits_for_its_control(api):
    api.account.add_fault("pending", times=2)
    intent = api.pay()
    assert intent.status == "processing"
    api.account.control("finish_processing", reference=intent.id)
    refund = api.refund(intent)
    assert (refund.status, api.account.books()[0]["refunded"]) == ("pending", 0)

    api.account.settle_refund(refund.id)

    assert api.account.books()[0]["refunded"] == 7200


@pytest.mark.parametrize("won", [True, False])
def test_a_dispute_stops_refunds_until_it_is_won(api, won):
    intent = api.pay()
    api.account.open_dispute(intent.id)
    assert (
        api.send("POST", "/v1/refunds", f"payment_intent={intent.id}").json()["error"]["code"]
        == "charge_disputed"
    )

    api.account.close_dispute(intent.id, won=won)

    assert api.account.take_webhooks()[-1].json()["data"]["object"]["status"] == ("won" if won else "lost")
    assert api.send("POST", "/v1/refunds", f"payment_intent={intent.id}").status == (200 if won else 400)


def test_lists_page_newest_first_in_both_directions(api):
    intent, other = api.pay(), api.pay()
    ids = [api.refund(intent, amount=100).id for _ in range(5)]
    api.refund(other)
    query = {"payment_intent": intent.id, "limit": 2}

    assert [refund.id for refund in api.sdk.refunds.list(query).auto_paging_iter()] == ids[::-1]
    page = api.sdk.refunds.list(query | {"ending_before": ids[0]})
    assert ([refund.id for refund in page.data], page.has_more) == ([ids[2], ids[1]], True)


def test_lists_filter_by_time_and_event_type(api):
    old = api.authorize()
    midpoint = int(api.account.advance_clock(3600))
    new = api.pay()

    assert [each.id for each in api.sdk.payment_intents.list({"created": {"gte": midpoint}})] == [new.id]
    assert [each.id for each in api.sdk.payment_intents.list({"created": {"lt": midpoint}})] == [old.id]
    assert [event.data.object.id for event in api.sdk.events.list({"type": "*.succeeded"})] == [new.id]


def test_search_finds_metadata_only_after_its_lag(api):
    api.account.control("set_search_lag", seconds=60)
    intent = api.pay(metadata={"operation": 'op"1', "tag": "a"})
    api.pay(metadata={"operation": "op2", "tag": "a"})
    query = {"query": """metadata["operation"]:"op\\"1" AND metadata['tag']:'a'"""}
    assert api.sdk.payment_intents.search(query).data == []

    api.account.advance_clock(60)

    assert [found.id for found in api.sdk.payment_intents.search(query)] == [intent.id]
    both = api.sdk.payment_intents.search({"query": 'metadata["tag"]:"a"', "limit": 1})
    assert len(list(both.auto_paging_iter())) == 2
