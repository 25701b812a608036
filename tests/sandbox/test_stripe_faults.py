import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import time_machine
from urllib3.exceptions import ProtocolError

from sandbox.controls import ControlError
from tests.sandbox.stripe_caller import PAYMENT, eventually

DAY = 24 * 3600


def outcome(send):
    try:
        return send().status
    except ProtocolError:
        return "dropped"


def test_a_replay_returns_the_original_body_not_the_current_state(api):
    body = f"{PAYMENT}&capture_method=manual"
    first = api.send_payment(body=body)
    api.sdk.payment_intents.capture(first.json()["id"])

    replay = api.send_payment(body="&".join(reversed(body.split("&"))))

    assert replay.data == first.data
    assert ("Idempotent-Replayed" in first.headers, replay.headers["Idempotent-Replayed"]) == (False, "true")
    assert [request["replayed"] for request in api.account.requests("authorize")] == [False, True]


def test_a_key_is_refused_with_other_parameters(api):
    api.send_payment()
    response = api.send_payment(body=f"{PAYMENT}&description=other")
    assert (response.status, response.json()["error"]["type"]) == (400, "idempotency_error")
    assert len(api.account.books()) == 1


def test_a_key_in_flight_is_a_conflict(api):
    api.account.add_fault("slow_processing", seconds=1.5)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(api.send_payment)
        eventually(api.account.requests)
        second = api.send_payment()
    assert (first.result().status, second.status, second.headers["Stripe-Should-Retry"]) == (200, 409, "true")
    assert len(api.account.books()) == 1


def test_a_key_is_forgotten_after_a_day(api):
    api.send_payment()
    api.account.advance_clock(DAY - 60)
    api.send_payment()
    assert len(api.account.books()) == 1

    with time_machine.travel(time.time() + 60):
        api.send_payment()

    assert len(api.account.books()) == 2


def test_a_validation_error_does_not_use_up_its_key_but_a_decline_does(api):
    assert api.send_payment(body="amount=1").status == 400
    declined = f"{PAYMENT}&payment_method=pm_card_visa_chargeDeclined"
    assert api.send_payment(body=declined).status == 402
    assert api.send_payment(body=declined).headers["Idempotent-Replayed"] == "true"


@pytest.mark.parametrize(
    ("fault", "first", "charged_at_first", "retry", "charged_in_the_end"),
    [
        ("request_lost", "dropped", 0, 200, 1),
        ("response_lost", "dropped", 1, 200, 1),
        ("non_json", 200, 1, 200, 1),
        ("slow", 200, 1, 200, 1),
        ("401", 401, 0, 200, 1),
        ("429", 429, 0, 200, 1),
        ("503", 503, 0, 200, 1),
        ("500", 500, 0, 500, 0),
        ("500_after_effect", 500, 1, 500, 1),
        ("decline", 402, 0, 402, 0),
    ],
)
def test_a_fault_and_the_retry_under_the_same_key(
    api, fault, first, charged_at_first, retry, charged_in_the_end
):
    def charged():
        return sum(charge["state"] == "captured" for charge in api.account.books())

    api.account.add_fault(fault, "authorize")
    assert api.send("GET", "/v1/account").status == 200

    assert (outcome(api.send_payment), charged()) == (first, charged_at_first)
    assert (outcome(api.send_payment), charged()) == (retry, charged_in_the_end)
    assert [request["fault"] for request in api.account.requests("authorize")] == [fault, None]


def test_a_stored_500_says_not_to_retry(api):
    api.account.add_fault("500")
    assert [api.send_payment().headers["Stripe-Should-Retry"] for _ in range(2)] == ["false", "false"]


def test_a_capture_and_a_refund_can_be_declined(api):
    intent = api.authorize()
    api.account.add_fault("decline", "capture")
    api.account.add_fault("decline", "refund")
    assert api.send("POST", f"/v1/payment_intents/{intent.id}/capture").status == 402
    assert api.sdk.payment_intents.capture(intent.id).status == "succeeded"
    assert api.refund(intent).status == "failed"
    assert api.account.books()[0]["refunded"] == 0


@pytest.mark.parametrize(("token", "webhooks"), [("pm_sandbox_lost_response", 3), ("pm_sandbox_silent", 0)])
def test_a_story_loses_the_first_response_of_each_call(api, token, webhooks):
    def twice(path, body):
        assert outcome(lambda: api.send("POST", path, body, key=path)) == "dropped"
        return api.send("POST", path, body, key=path).json()

    intent = twice("/v1/payment_intents", f"{PAYMENT}&payment_method={token}&capture_method=manual")
    twice(f"/v1/payment_intents/{intent['id']}/capture", "")
    twice("/v1/refunds", f"payment_intent={intent['id']}&amount=100")

    [charge] = api.account.books()
    assert (charge["captured"], charge["refunded"], len(api.event_types())) == (7200, 100, webhooks)


@pytest.mark.parametrize(("outage", "seen"), [("503", 503), ("429", 429), ("drop", "dropped")])
def test_an_outage_hides_even_stored_replies_until_it_ends(api, outage, seen):
    api.send_payment()
    api.account.set_outage(outage)
    assert [outcome(api.send_payment) for _ in range(2)] == [seen, seen]
    api.account.set_outage(None)
    assert api.send_payment().headers["Idempotent-Replayed"] == "true"


def test_a_seed_repeats_the_same_faults(api):
    def run(seed):
        api.account.clear_faults()
        api.account.add_fault("503", probability=0.5, seed=seed)
        return [api.send("GET", "/v1/account").status for _ in range(20)]

    assert run(1) == run(1) != run(2)


def test_the_rate_limit_refuses_calls_beyond_it(api):
    api.account.set_rate_limit(0.01)
    assert [api.send_payment(key).status for key in "ab"] == [200, 429]
    api.account.set_rate_limit(None)
    assert api.send_payment("b").status == 200


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda account: account.add_fault("gremlins"), "Unknown fault"),
        (lambda account: account.add_fault("500", "captures"), "Unknown call"),
        (lambda account: account.advance_clock(-1), "seconds must be"),
        (lambda account: account.fail_refund("re_nope"), "does not know 're_nope'"),
        (lambda account: account.control("perform"), "no control 'perform'"),
        (lambda account: account.configure_webhooks("/no/host"), "only to http"),
        (lambda account: account.controls.create_account("acme"), "Unknown provider"),
    ],
)
def test_a_wrong_control_says_what_is_wrong(api, use, message):
    with pytest.raises(ControlError, match=message):
        use(api.account)
