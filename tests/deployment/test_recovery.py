"""A backup is restored after more has happened, and `cuadre recover` brings it level."""

from io import StringIO

import pytest
from django.core import mail
from django.core.management import CommandError, call_command

from core import ttl_cache
from core.cases.operators import Refused
from core.models import Lane, Merchant
from core.outbox import lanes
from payments.events import effects
from payments.models import Effect
from payments.providers.stripe import history
from tests.fixtures import books
from tests.fixtures.api import refusal
from tests.fixtures.disaster import Disaster, event_ids, standing

DECLINED, CHALLENGED = "pm_card_visa_chargeDeclined", "pm_card_threeDSecure2Required"


def test_a_restored_backup_is_brought_level_and_nothing_happens_twice(world, disaster):
    Merchant.objects.update(sends_mail=True)
    ttl_cache.forget()
    held, paid, given_up = (world.authorized(customer_email="ana@example.com") for _ in range(3))
    disaster.ask(paid, "capture")
    # The backup shows this one as never sent.
    queued = world.create(capture="automatic", customer_email="ana@example.com")
    with disaster.losing(from_dump=True):
        disaster.ask(held, "capture", amount=5000)
        disaster.ask(paid, "refunds", amount=1000, reason="duplicate")
        given_up.cancel()
        at_once, later, waiting = disaster.pay(capture="automatic"), disaster.pay(), disaster.pay()
        disaster.ask(later, "capture")
        disaster.ask(later, "refunds", amount=700)
        disaster.ask(later, "refunds", amount=700)
        second_card = disaster.pay(DECLINED, capture="automatic")
        disaster.ask(second_card, "attempts", payment_method="pm_card_visa")
        returned = disaster.pay(capture="automatic")
        disaster.ask(returned, "refunds")
        paid_again = disaster.pay(order=returned["order"], capture="automatic")
        orders = [held, paid, given_up, queued, at_once, later, waiting, second_card, returned, paid_again]
        before = standing(orders), world.balances(), world.at_provider(), event_ids(world), len(mail.outbox)
        cursor, version = world.api.read("/v1/events", limit=500)["next"], waiting["version"]
    assert world.api.get(later.path).status_code == 404
    # Past the time for which Stripe and PayPal remember the key of an authorization.
    world.jump(hours=25)

    disaster.recover()
    world.catch_up()
    assert "took back 0 lost operations" in disaster.recover()
    disaster.repeat_every_request()

    assert (
        standing(orders),
        world.balances(),
        world.at_provider(),
        event_ids(world),
        len(mail.outbox),
    ) == before
    assert world.cases() == []
    other_key = world.api.post("/v1/payments", world.request(order=at_once["order"]))
    assert refusal(other_key) == (409, "order_has_payment")

    # The rebuilt payments go on, and the shop's cursor and versions still lead to their news.
    waiting.capture()
    at_once.refund(amount=100)
    world.catch_up()
    assert (waiting.shipments, waiting["version"] > version, at_once["refunded_amount"]) == (1, True, 100)
    in_feed = {event["id"] for event in world.api.read("/v1/events", cursor=cursor, limit=500)["data"]}
    assert len(news := event_ids(world) - before[3]) == 2
    assert news <= in_feed


def test_parts_come_back_with_their_own_refunds_and_ship_no_second_time(world, disaster):
    def parts(order):
        names = ("id", "amount", "status", "final", "reference", "capture")
        movements = order.operations("capture") + order.operations("refund")
        return order["released_amount"], [[each.get(name) for name in names] for each in movements]

    begun, queued = world.in_parts(1000), world.in_parts()
    # The backup shows these two as never sent.
    queued.capture(amount=2000)
    queued.capture(amount=2000, final=True)
    with disaster.losing():
        disaster.ask(begun, "capture", amount=1000, reference="parcel 2")
        lost, released = (disaster.pay(amount=10000, capture="multiple") for _ in range(2))
        for body in ({"amount": 3000}, {"amount": 3000, "reference": "b: 2"}, {"amount": 500, "final": True}):
            disaster.ask(lost, "capture", **body)
        disaster.ask(lost, "refunds", amount=700, capture=lost.operations("capture")[1]["id"])
        disaster.ask(released, "capture", amount=6000)
        world.sandbox.expire_hold(released.reference)
        world.catch_up()
        orders = [begun, queued, lost, released]
        before = standing(orders), list(map(parts, orders)), world.at_provider(), event_ids(world)
    world.jump(hours=25)

    disaster.recover()
    world.catch_up()
    assert "took back 0 lost operations" in disaster.recover()
    disaster.repeat_every_request()

    assert (standing(orders), list(map(parts, orders)), world.at_provider(), event_ids(world)) == before
    begun.capture(amount=500)
    world.catch_up()
    begun.cancel()
    world.catch_up()
    assert (begun["captured_amount"], begun["released_amount"]) == (2500, 7500)
    # No event showed that Adyen released the rest after a final part, so Adyen is asked again, and refuses.
    assert world.cases() == []


def test_what_looked_unsent_is_not_sent_again_once_the_provider_has_forgotten_its_key(world, disaster):
    paid = world.paid()
    paid.refund(amount=1000)
    world.create(capture="automatic")
    with disaster.losing():
        world.catch_up()
        before = world.at_provider()
    world.jump(days=46)

    disaster.recover("--vouch", world.account.id)
    world.wait(minutes=20, steps=2)

    assert world.at_provider() == before
    assert paid["refunded_amount"] + paid["pending_refund_amount"] == 1000


def test_requests_that_never_left_are_carried_out_once(world, disaster):
    paid, queued = world.paid(), world.create(capture="automatic")
    with disaster.losing():
        disaster.post(f"{paid.path}/refunds", {"amount": 1000})

    disaster.recover("--record", disaster.write_record(), "--vouch", world.account.id)
    world.wait(seconds=5, steps=3)
    disaster.repeat_every_request()

    assert (queued.shipments, paid["refunded_amount"], world.at_provider()) == (1, 1000, (2, 14400, 1000))


def test_stripe_alone_gives_back_challenges_and_what_was_done_in_its_dashboard(
    stripe_world, stripe_disaster, monkeypatch
):
    monkeypatch.setattr(history, "PAGE_SIZE", 2)
    world, disaster = stripe_world, stripe_disaster
    with disaster.losing():
        switched, challenged, disputed = disaster.pay(CHALLENGED), disaster.pay(CHALLENGED), disaster.pay()
        disaster.ask(switched, "attempts", payment_method="pm_card_visa")
        world.sandbox.force_capture(disputed.reference)
        world.sandbox.open_dispute(disputed.reference)
        world.catch_up()
        orders = [switched, challenged, disputed]
        before = standing(orders), world.balances(), event_ids(world), world.cases()

    disaster.recover()
    world.catch_up()

    assert (standing(orders), world.balances(), event_ids(world), world.cases()) == before
    challenged.answer_challenge()
    world.catch_up()
    assert challenged.status == "authorized"


def test_a_payment_whose_items_stripe_does_not_give_back_can_be_captured_in_part(
    stripe_world, stripe_disaster
):
    with stripe_disaster.losing():
        order = stripe_disaster.pay(items=[{"name": "Mug", "quantity": 2, "unit_amount": 3600}])
    stripe_disaster.recover()
    order.capture(amount=3600)
    stripe_world.catch_up()
    assert order["captured_amount"] == 3600


def test_a_record_that_ends_early_is_completed_by_the_providers_webhooks(world, disaster):
    with disaster.losing():
        order = disaster.pay(metadata={"basket": "7"})
        disaster.post(f"{order.path}/capture", {})
        record = disaster.write_record()
        world.work()
        webhooks = world.webhooks()
        world.deliver(webhooks)
        before = standing([order]), world.at_provider(), event_ids(world)

    disaster.recover("--record", record, "--vouch", world.account.id)
    world.deliver(webhooks)
    world.wait(seconds=5, steps=2)

    assert (standing([order]), world.at_provider(), event_ids(world)) == before
    assert (order["metadata"], world.cases()) == ({"basket": "7"}, [])


def test_a_payment_that_cannot_be_rebuilt_keeps_the_service_closed(make_world, tmp_path):
    disaster = Disaster(world := make_world("adyen"), tmp_path)
    with disaster.losing():
        order = disaster.pay(capture="automatic")
        disaster.ask(order, "refunds")
    world.shop.received.clear()

    with pytest.raises(CommandError, match=f"{order.id}: Nothing shows the authorization"):
        disaster.recover()
    assert refusal(world.api.post("/v1/payments", world.request())) == (503, "recovering")


@pytest.mark.parametrize("provider", ["adyen", "paypal"])
def test_the_service_stays_closed_until_someone_answers_for_an_account_that_cannot_be_listed(
    make_world, provider
):
    world = make_world(provider)
    order = world.create()
    lanes.set_paused(Lane.IMPORTS, True, actor="test")

    with pytest.raises(CommandError, match=f"{world.account.id}: .* cannot list"):
        call_command("recover", stdout=StringIO())
    world.work()

    assert refusal(world.api.post("/v1/payments", world.request())) == (503, "recovering")
    assert refusal(order.ask("cancel")) == (503, "recovering")
    assert (order.status, world.sandbox.requests("authorize")) == ("created", [])

    call_command("recover", "--vouch", world.account.id, stdout=StringIO())
    world.wait(seconds=5, steps=2)
    assert order.status == "authorized"
    assert [lane for lane, status in lanes.statuses().items() if status["paused"]] == ["imports"]


def test_no_lane_is_resumed_no_report_imported_and_no_month_closed_during_a_recovery(make_world):
    world = make_world("adyen")
    lanes.set_paused(Lane.IMPORTS, True, actor="test")
    with pytest.raises(CommandError):
        call_command("recover", stdout=StringIO())

    for lane in (Lane.CALLS, Lane.IMPORTS):
        with pytest.raises(Refused, match="restored backup"):
            lanes.set_paused(lane, False, actor="test")
    with pytest.raises(Refused, match="restored backup"):
        books.take_report(world)
    with pytest.raises(CommandError, match="restored backup"):
        call_command("close_period", "2025-03", "--yes", stdout=StringIO(), stderr=StringIO())
    assert all(status["paused"] for status in lanes.statuses().values())


def test_the_service_stays_closed_when_the_provider_cannot_be_read(stripe_world):
    stripe_world.sandbox.add_fault("401", "read")
    with pytest.raises(CommandError, match="Stripe could not be read: HTTP 401"):
        call_command("recover", stdout=StringIO())
    assert stripe_world.api.post("/v1/payments", stripe_world.request()).status_code == 503


def test_processes_that_start_on_hold_accept_and_send_nothing(stripe_world, settings):
    order = stripe_world.create()
    settings.HOLD = True
    ttl_cache.forget()
    stripe_world.work()
    assert (refusal(order.ask("cancel")), stripe_world.sandbox.books()) == ((503, "recovering"), [])


def test_a_mail_that_may_have_left_goes_only_when_an_operator_says_so(stripe_world):
    Merchant.objects.update(sends_mail=True)
    ttl_cache.forget()
    order = stripe_world.create(capture="automatic", customer_email="ana@example.com")
    stripe_world.work(Lane.CALLS)
    call_command("recover", stdout=StringIO())
    stripe_world.catch_up()
    assert mail.outbox == []

    effects.send_again(Effect.objects.get(target=Effect.MAIL).id)
    stripe_world.jump(seconds=1)
    order.refund()
    stripe_world.catch_up()
    assert len(mail.outbox) == 2


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\n{", "Line 2 of the record cannot be read"),
        ('{"id": "evt_1"}', "Line 1 of the record lacks 'payment'"),
        ('{"id": "in_1"}', "not a payment, an operation, a saved method or an event"),
        ('{"id": "op_1", "payment": "pay_1"}', "pay_1 of the record cannot be read: only its operations"),
    ],
)
def test_a_bad_record_is_refused_by_its_line(db, tmp_path, text, problem):
    (record := tmp_path / "record.jsonl").write_text(text)
    with pytest.raises(CommandError, match=problem):
        call_command("recover", "--record", record)


def test_a_refund_of_a_capture_that_the_shop_was_never_told_of_is_rebuilt_by_asking_paypal(
    make_world, tmp_path
):
    disaster = Disaster(world := make_world("paypal"), tmp_path)
    with disaster.losing():
        order = disaster.pay()
        # A short capture waits for an operator, and the refund gets no answer, so neither has an event.
        world.sandbox.force_capture(order.reference, 5000)
        world.catch_up()
        world.sandbox.add_fault("response_lost", "refund")
        disaster.post(f"{order.path}/refunds", {"amount": 2500})
        world.work(Lane.CALLS)
        assert (order.operations()[-1], world.at_provider()) == ("refund:unknown", (1, 5000, 2500))

    disaster.recover()
    disaster.repeat_every_request()
    world.wait(minutes=1, steps=2)

    assert (order["captured_amount"], order["refunded_amount"]) == (5000, 2500)
    assert world.at_provider() == (1, 5000, 2500)


def test_a_part_that_lost_its_room_to_the_dashboard_is_rebuilt_as_failed(make_world, tmp_path):
    disaster = Disaster(world := make_world("paypal"), tmp_path)
    with disaster.losing():
        order = disaster.pay(capture="multiple")
        world.sandbox.force_capture(order.reference, 7200)
        disaster.ask(order, "capture", amount=2500)
        before = standing([order]), sorted(order.operations()), world.at_provider()

    disaster.recover()
    disaster.repeat_every_request()

    assert (standing([order]), sorted(order.operations()), world.at_provider()) == before
    assert "capture:failed" in order.operations()


def test_a_refund_of_a_part_from_the_dashboard_is_rebuilt_on_that_part(make_world, tmp_path):
    disaster = Disaster(world := make_world("paypal"), tmp_path)
    order = disaster.pay(capture="multiple")
    disaster.ask(order, "capture", amount=1000)
    with disaster.losing():
        world.sandbox.force_capture(order.reference, 5000)
        world.catch_up()
        disaster.ask(order, "refunds", amount=500, capture=order.operations("capture")[1]["id"])

    disaster.recover()

    [refund], (_, second) = order.operations("refund"), order.operations("capture")
    assert (refund["status"], refund["capture"], second["amount"]) == ("succeeded", second["id"], 5000)
