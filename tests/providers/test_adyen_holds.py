"""How long an Adyen hold lasts, and the ways in which it ends without our asking."""

import asyncio
import json
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from payments import accounts
from payments.providers.adyen import adapter
from payments.providers.facts import About
from payments.providers.requests import ProviderRequest
from tests.fixtures.adyen import altered
from tests.fixtures.canned import Canned
from tests.fixtures.world import captured, refunded


@pytest.fixture
def world(make_world):
    return make_world("adyen")


@pytest.mark.parametrize(
    ("model", "days"), [("CardOnFile", 7), ("Subscription", 5), ("UnscheduledCardOnFile", 5)]
)
def test_visa_holds_a_merchant_initiated_payment_for_five_days(world, model, days):
    order = world.authorized(provider_options={"recurring_processing_model": model})
    hold = datetime.fromisoformat(order["capture_before"]) - datetime.fromisoformat(order["created_at"])
    assert hold.days == days


@pytest.mark.parametrize(
    ("model", "brand", "days"),
    [("CardOnFile", "electron", 5), ("Subscription", "", 5), ("Subscription", "mc", 7)],
)
def test_the_hold_is_short_for_every_card_that_may_be_a_visa_with_a_short_one(world, model, brand, days):
    given = {"provider_options": {"recurring_processing_model": model}}
    assert world.can.methods["card"].hold_for(given, brand) == timedelta(days=days)


def test_a_reply_names_the_brand_without_the_card_summary(world):
    request = ProviderRequest(
        About.AUTHORIZE, "op_1", "tag", "tag", 1000, "EUR", False, {"payment_method": "M5N7"}, None
    )
    reply = {"resultCode": "Authorised", "pspReference": "PSP1", "paymentMethod": {"brand": "electron"}}
    account = accounts.get_gateway(world.account.id).account
    [fact] = asyncio.run(adapter.send(Canned(200, reply), account, request))
    assert fact.card_brand == "electron"


def test_an_electron_cards_hold_is_short_when_only_the_webhook_names_the_brand(world):
    world.sandbox.add_fault("response_lost", "authorize")
    order = world.create()
    world.work()
    [authorization] = world.webhooks()
    world.deliver([altered(world, authorization, paymentMethod="electron")])
    hold = datetime.fromisoformat(order["capture_before"]) - datetime.fromisoformat(order["created_at"])
    assert hold.days == 5


def test_an_accounts_own_hold_days_apply_to_every_card(world):
    account = accounts.get_gateway(world.account.id).account
    capabilities = adapter.capabilities(replace(account, options={"hold_days": "10"}))
    assert capabilities.methods["card"].hold_for({}, "electron") == timedelta(days=10)


@pytest.mark.parametrize(("capture", "kind"), [("manual", "PreAuth"), ("automatic", None)])
def test_only_a_hold_that_may_be_captured_in_part_is_a_pre_authorization(world, capture, kind):
    world.create(capture=capture)
    world.work()
    [request] = world.sandbox.requests("authorize")
    assert json.loads(request["body"])["additionalData"].get("authorisationType") == kind


def test_an_expiry_for_the_whole_amount_does_not_undo_a_partial_capture_that_it_overtakes(world):
    order = world.authorized()
    order.capture(amount=5000)
    world.work()
    [capture] = world.webhooks()
    whole = {"amount": {"currency": "EUR", "value": 7200}}
    expiry = altered(
        world, capture, eventCode="EXPIRE", pspReference=order.reference, originalReference="", **whole
    )
    world.deliver([expiry, capture])
    assert (order.status, order.journals(), world.cases()) == ("captured", [captured(5000)], [])


@pytest.mark.parametrize("action", ["cancel", "refund"])
def test_cancel_or_refund_follows_the_payments_state_and_not_the_unsigned_action(world, action):
    held, paid = world.authorized(), world.paid()
    for order in (held, paid):
        world.sandbox.control("cancel_or_refund", reference=order.reference)
    real = world.webhooks()
    world.deliver(
        [altered(world, each, additionalData={"modification.action": action}) for each in real] + real
    )
    assert (held.status, held.journals()) == ("canceled", [])
    assert (paid.status, paid.journals(), world.cases()) == ("refunded", [captured(7200), refunded(7200)], [])


@pytest.mark.parametrize("captured_by", ["us", "the dashboard"])
def test_cancel_or_refund_that_overtakes_the_capture_ends_with_nothing_kept(world, captured_by):
    order = world.authorized()
    order.capture() if captured_by == "us" else world.sandbox.force_capture(order.reference)
    world.work()
    world.sandbox.control("cancel_or_refund", reference=order.reference)
    world.deliver(reversed(world.webhooks()))
    assert (len(order.journals()), world.balances(), world.cases()) == (2, {}, [])
