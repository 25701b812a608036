"""What happens only at Adyen, through the API, the workers and the sandbox."""

import io
import json
from urllib.parse import parse_qsl, urlsplit

import pytest
import urllib3

from core import crypto, ttl_cache
from core.http import outbound
from core.models import Lane
from payments import accounts
from payments.providers.transport import ProviderHttp
from reconciliation.formats import open_report
from tests.fixtures.adyen import altered
from tests.fixtures.api import refusal
from tests.fixtures.world import captured, refunded
from tests.specs import load_spec
from webhooks import receipts
from webhooks.models import Receipt

CHALLENGED = "pm_card_threeDSecure2Required"
NATIVE = {
    "shopper_reference": "shopper-7",
    "shopper_email": "buyer@shop.example",
    "shopper_ip": "192.0.2.1",
    "origin": "https://shop.example",
    "native_three_ds": True,
    "browser_info": {
        "acceptHeader": "*/*",
        "colorDepth": 24,
        "javaEnabled": False,
        "language": "es-ES",
        "screenHeight": 800,
        "screenWidth": 1200,
        "timeZoneOffset": -60,
        "userAgent": "Mozilla/5.0",
    },
}


@pytest.fixture
def world(make_world):
    return make_world("adyen")


def states(world):
    return [charge["state"] for charge in world.sandbox.books()]


def test_a_capture_stays_pending_until_its_webhook_and_is_never_looked_up(world):
    order = world.authorized()
    order.capture()
    world.work()
    world.wait(hours=7, steps=3, webhooks=False)
    assert (order.operations()[-1], order.journals(), world.cases()) == ("capture:pending", [], [])
    world.wait(hours=4, webhooks=False)
    assert (order.operations()[-1], world.cases()) == ("capture:pending", ["unresolved_unknown"])
    assert [request["call"] for request in world.sandbox.requests()] == ["authorize", "capture"]

    world.catch_up()
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])


@pytest.mark.parametrize(("capture", "status"), [("automatic", "captured"), ("manual", "authorized")])
def test_the_webhook_alone_settles_a_payment_as_it_was_asked_for(world, capture, status):
    world.sandbox.add_fault("500_after_effect", "authorize")
    order = world.create(capture=capture)
    world.catch_up()
    assert (order.status, states(world), world.cases()) == (status, [status], [])


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("new_reference", [False, True])
@pytest.mark.parametrize("capture", ["manual", "automatic"])
def test_a_capture_that_fails_later_and_is_recaptured_ships_once(world, capture, new_reference, newest_first):
    """B12."""
    order = world.paid() if capture == "manual" else world.create(capture=capture)
    world.catch_up()
    world.sandbox.control("fail_capture", reference=order.reference)
    if not newest_first:
        world.catch_up()
        assert (order.status, order["reversed_amount"], world.cases()) == ("reversed", 7200, ["reversal"])
        assert refusal(order.ask("refunds")) == (409, "invalid_state")

    world.sandbox.control("recapture", reference=order.reference, new_reference=new_reference)
    world.deliver(world.webhooks()[::-1] * 2)
    assert order.journals() == [captured(7200), refunded(7200), captured(7200)]
    assert order.told()[-3:] == ["payment.captured", "payment.capture_reversed", "payment.capture_restored"]
    assert (order.status, order.shipments, world.cases()) == ("captured", 1, [])


def test_a_capture_after_its_failure_is_old_news_or_reviewed_unless_it_says_recaptured(world):
    order = world.authorized()
    order.capture()
    world.work()
    [first] = world.webhooks()
    world.sandbox.control("fail_capture", reference=order.reference)
    world.deliver([*world.webhooks(), first])
    assert (order.status, world.cases()) == ("reversed", ["reversal"])

    world.jump(days=2)
    world.sandbox.control("recapture", reference=order.reference)
    [again] = world.webhooks()
    world.deliver([altered(world, again, reason="")])
    assert (order.status, world.cases()) == ("reversed", ["contradiction", "reversal"])
    assert order.journals() == [captured(7200), refunded(7200)]


@pytest.mark.parametrize("new_reference", [False, True])
def test_a_refund_that_fails_later_stays_reserved_and_adyen_may_repair_it(world, new_reference):
    """B13."""
    order = world.paid()
    order.refund()
    world.catch_up()
    reference = order.operations("refund")[0]["provider_reference"]
    world.jump(days=3)
    world.sandbox.fail_refund(reference)
    world.wait(days=5, steps=2)
    assert (order.status, order["refunded_amount"], order["pending_refund_amount"]) == ("captured", 0, 7200)
    assert (order.told()[-1], world.cases()) == ("refund.reversed", ["reversal"])
    assert refusal(order.ask("refunds")) == (409, "amount_exceeds_available")

    world.sandbox.control("repair_refund", reference=reference, new_reference=new_reference)
    world.catch_up()
    assert order.journals() == [captured(7200), refunded(7200), captured(7200), refunded(7200)]
    assert (order.status, world.cases(), len(world.sandbox.requests("refund"))) == ("refunded", [], 1)


def test_idr_has_no_decimals_in_the_request_and_the_webhook_and_the_report_is_offered(world, monkeypatch):
    """B16."""
    offered = []
    monkeypatch.setattr(receipts, "REPORT_LISTENERS", [lambda *offer: offered.append(offer)])
    assert world.api.post("/v1/payments", world.request(amount=1500050, currency="IDR")).status_code == 400
    order = world.authorized(amount=1500000, currency="IDR")
    order.capture()
    world.work()
    [delivery] = world.webhooks()
    theirs = {"value": 15000, "currency": "IDR"}
    assert [json.loads(request["body"])["amount"] for request in world.sandbox.requests()] == [theirs] * 2
    assert delivery.json()["notificationItems"][0]["NotificationRequestItem"]["amount"] == theirs
    world.deliver([delivery])
    assert order.journals() == [captured(1500000)]

    world.sandbox.make_payouts()
    world.catch_up()
    [(account_id, url)] = offered
    gateway = accounts.get_gateway(account_id)
    report = outbound.wait_for(lambda: gateway.adapter.download_report(ProviderHttp(), gateway.account, url))
    settled, _ = open_report(io.BytesIO(report)).rows()
    assert (settled.payment_amount, settled.payment_currency) == (1500000, "IDR")
    assert settled.reference == order.operations("capture")[0]["provider_reference"]


def test_an_authorization_with_no_answer_is_canceled_by_our_reference(world):
    world.sandbox.add_fault("500_after_effect", "authorize")
    order = world.create()
    world.work()
    world.webhooks()
    order.cancel()
    world.catch_up()

    [request] = world.sandbox.requests("cancel")
    assert request["path"].endswith("/v72/cancels")
    assert (order.status, states(world), world.cases()) == ("canceled", ["canceled"], [])


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_cancel_that_overtakes_the_authorization_leaves_no_hold(world, newest_first):
    world.sandbox.add_fault("request_lost", "authorize")
    order = world.create()
    world.work()
    order.cancel()
    world.work()
    # The request that seemed lost reaches Adyen after all.
    [late] = world.sandbox.requests("authorize")
    urllib3.request(
        "POST", f"{world.sandbox.api_base}/v72/payments", body=late["body"], headers=late["headers"]
    )
    deliveries = world.webhooks()
    assert [each.type for each in deliveries] == ["TECHNICAL_CANCEL", "AUTHORISATION"]

    world.deliver(deliveries[::-1] if newest_first else deliveries)
    world.catch_up()
    assert (order.status, states(world), world.cases()) == ("canceled", ["canceled"], [])
    assert "payment.authorized" not in order.told()


def test_a_challenge_that_adyen_will_not_cancel_ends_when_its_offer_closes(world):
    world.sandbox.add_fault("decline", "cancel")
    order = world.create(CHALLENGED)
    world.wait(hours=2, steps=3)
    assert (order.operations(), world.cases()) == (["authorize:pending", "cancel:failed"], [])
    world.wait(hours=9)
    assert (order.status, order["failure"]["code"], world.cases()) == ("canceled", "expired", [])


@pytest.mark.parametrize(("passed", "status"), [(True, "authorized"), (False, "failed")])
def test_a_challenge_in_the_component_is_finished_by_the_server(world, passed, status):
    order = world.create(CHALLENGED, provider_options=NATIVE)
    world.catch_up()
    assert (order["next_action"]["type"], order["next_action"]["data"]["type"]) == ("component", "threeDS2")

    details = world.sandbox.control("finish_component", reference=order.reference, passed=passed)
    order.ask("authentication", details=details)
    world.work()
    assert (order.status, order["next_action"], world.cases()) == (status, None, [])
    world.catch_up()
    assert (order["provider_reference"], world.cases()) == (world.sandbox.books()[0]["id"], [])


def test_a_500_for_what_the_account_does_not_take_fails_the_attempt_at_once(world):
    world.sandbox.control("refuse_currency", currency="NOK")
    order = world.create(currency="NOK")
    world.wait(hours=1, steps=2)
    assert (order.status, len(world.sandbox.requests()), world.cases()) == ("failed", 1, [])


@pytest.mark.parametrize("event", ["CHARGEBACK_REVERSED", "PREARBITRATION_ISSUER_WITHDRAWN"])
def test_a_dispute_is_won_when_an_event_that_may_be_its_last_says_so(world, event):
    order = world.paid()
    world.sandbox.open_dispute(order.reference)
    *_, chargeback = deliveries = world.webhooks()
    world.deliver(deliveries)
    for status, cases in (("Pending", ["dispute"]), ("Won", [])):
        world.deliver([altered(world, chargeback, eventCode=event, additionalData={"disputeStatus": status})])
        assert world.cases() == cases
    assert order.told()[-1] == "payment.dispute_closed"


@pytest.mark.parametrize("passed", [True, False])
def test_the_details_of_another_payment_do_not_decide_this_one(world, passed):
    other = world.create(CHALLENGED)
    world.catch_up()
    back = world.sandbox.finish_challenge(other.reference, passed=passed)
    order = world.create(CHALLENGED)
    world.catch_up()
    order.ask("authentication", details=dict(parse_qsl(urlsplit(back).query)))
    world.catch_up()
    assert (order.status, order.operations()[-1]) == ("requires_action", "authenticate:failed")
    assert other.status == ("authorized" if passed else "failed")


def test_a_copy_with_its_mode_flipped_is_filed_and_does_not_hide_the_real_one(world):
    """B8."""
    order = world.authorized()
    order.capture()
    world.work()
    [real] = world.webhooks()
    world.deliver([world.sandbox.sign_webhook(real.json() | {"live": "true"})])
    assert (Receipt.objects.latest("id").status, order.journals()) == ("filed", [])
    world.deliver([real])
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


def test_both_hmac_keys_work_while_a_new_one_spreads(world):
    """A13."""
    world.create()
    world.work(Lane.CALLS)
    [delivery] = world.webhooks()
    old, new = world.sandbox.credentials["webhook_secret"], "0F" * 32
    accounts.rotate_webhook_secret(world.account, new, actor="test")

    def answers():
        world.sandbox.configure_webhooks(secrets=[old, new])
        return sorted(world.post_webhook(altered(world, delivery)).status_code for _ in range(2))

    assert answers() == [200, 200]
    world.jump(hours=25)
    assert answers() == [200, 400]


def test_the_accounts_defaults_serve_a_payment_with_only_a_token(world):
    bare = {name: value for name, value in world.request().items() if name != "return_url"}
    payment = world.api.post("/v1/payments", bare).json
    world.catch_up()
    assert world.api.read(f"/v1/payments/{payment['id']}")["status"] == "authorized"

    del world.account.options["default_shopper_reference"]
    accounts.save_account(world.account, actor="test")
    refused = world.api.post("/v1/payments", world.request())
    assert (refused.status_code, "shopper_reference" in refused.text) == (400, True)


def test_check_account_says_what_is_wrong(world):
    assert accounts.check_account(world.account.id) == []
    # As the first release let one be stored.
    world.account.webhook_secrets.create(secret=crypto.encrypt(b"whsec_of_another", owner=world.account.id))
    ttl_cache.forget()
    assert "hexadecimal" in accounts.check_account(world.account.id)[0]
    world.account.options["merchant_account"] = "Misspelt"
    accounts.save_account(world.account, actor="test")
    assert "403" in accounts.check_account(world.account.id)[-1]


def test_every_kind_of_request_and_its_reply_follow_adyens_openapi_file(world):
    spec = load_spec("adyen/CheckoutService-v72.json.gz")
    world.paid().refund(amount=100, reason="duplicate")
    world.authorized().cancel()
    for token in ("pm_card_visa", "pm_card_visa_chargeDeclined", "pm_unknown"):
        world.create(token, capture="automatic")
    world.catch_up()
    native = world.create(CHALLENGED, provider_options=NATIVE)
    world.catch_up()
    challenged = native.reference
    by_redirect, dropped = world.create(CHALLENGED), world.create(CHALLENGED)
    world.catch_up()
    native.ask("authentication", details=world.sandbox.control("finish_component", reference=challenged))
    assert (
        urllib3.request(
            "POST", by_redirect["next_action"]["url"], fields={"result": "pass"}, redirect=False
        ).status
        == 303
    )
    dropped.cancel()
    world.catch_up()
    accounts.check_account(world.account.id)

    calls = set()
    for request in world.sandbox.requests():
        path = request["path"]
        spec.check_request("POST", path, request["body"])
        # Under its key, a request gets its first reply again.
        url = world.controls.url + path
        reply = urllib3.request("POST", url, body=request["body"], headers=request["headers"])
        spec.check_reply("POST", path, reply.status, reply.data)
        calls.add((path.rpartition("/")[2], path.count("/"), reply.status))
    assert len(calls) == 8
