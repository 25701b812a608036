import time

import pytest
import stripe
import time_machine

from tests.sandbox.stripe_caller import eventually


def verified(delivery, secret):
    return stripe.Webhook.construct_event(delivery.body, delivery.headers["Stripe-Signature"], secret)


def send_to(api, receiver):
    api.account.configure_webhooks(receiver.url)
    api.account.hold_webhooks(False)


def test_an_event_verifies_with_the_sdk_and_names_its_request(api):
    intent = api.pay(key="op-1", expand=["latest_charge"])
    [delivery] = api.account.take_webhooks()

    event = verified(delivery, api.account.credentials["webhook_secret"])

    assert (event.type, event.request.idempotency_key) == ("payment_intent.succeeded", "op-1")
    assert event.data.object.latest_charge == intent.latest_charge.id
    assert api.account.take_webhooks() == []


def test_a_held_delivery_is_signed_when_it_is_taken(api):
    api.pay()
    with time_machine.travel(time.time() + 3600):
        assert verified(api.account.take_webhooks()[0], api.account.credentials["webhook_secret"])


def test_a_rotation_signs_with_every_secret(api):
    api.account.configure_webhooks(secrets=["whsec_new", "whsec_old"])
    delivery = api.account.sign_webhook({"id": "evt_1", "object": "event"})
    assert verified(delivery, "whsec_new").id == verified(delivery, "whsec_old").id == "evt_1"
    with pytest.raises(stripe.SignatureVerificationError):
        verified(delivery, api.account.credentials["webhook_secret"])


def test_only_subscribed_events_are_sent(api, receiver):
    api.account.configure_webhooks(receiver.url, events=["charge.refunded"])
    api.refund(api.pay())
    assert api.event_types() == ["charge.refunded"]
    [endpoint] = api.sdk.webhook_endpoints.list().data
    assert (endpoint.url, endpoint.enabled_events) == (receiver.url, ["charge.refunded"])


def test_a_refused_delivery_is_retried_with_a_fresh_signature(api, receiver):
    receiver.statuses.append(500)
    send_to(api, receiver)
    api.pay()
    eventually(lambda: api.account.webhook_stats()["failed_tries"])

    eventually(lambda: api.account.webhook_stats()["delivered"])

    (first_headers, first), (second_headers, second) = receiver.received
    assert first == second
    assert first_headers["Stripe-Signature"] != second_headers["Stripe-Signature"]
    assert api.account.webhook_stats()["pending"] == 0


@pytest.mark.parametrize("held", [True, False])
def test_noisy_events_come_three_times_newest_first(api, receiver, held):
    intent = api.authorize("pm_sandbox_noisy_webhooks")
    api.sdk.payment_intents.capture(intent.id)
    if held:
        types = api.event_types()
    else:
        send_to(api, receiver)
        api.account.advance_clock(2)
        eventually(lambda: not api.account.webhook_stats()["pending"])
        types = [event["type"] for _, event in receiver.received]

    newest_first = ("succeeded", "amount_capturable_updated", "processing")
    assert types == [f"payment_intent.{name}" for name in newest_first for _ in range(3)]


def test_a_seed_drops_duplicates_and_reorders_the_same_deliveries(api):
    def run():
        api.account.disturb_webhooks(drop=0.2, duplicate=0.3, reorder=0.3, seed=7)
        for number in range(20):
            api.pay(amount=100 + number)
        return [delivery.json()["data"]["object"]["amount"] for delivery in api.account.take_webhooks()]

    amounts = run()

    assert len(set(amounts)) == 20 - api.account.webhook_stats()["dropped"] < 20
    assert len(amounts) > len(set(amounts))
    assert amounts != sorted(amounts)
    assert run() == amounts
