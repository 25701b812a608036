"""News that we did not ask for: the dashboard, conflicts, second charges, and webhooks that match nothing."""

import pytest

from core.merchants.profile import save_merchant
from core.models import Case, Job, Lane, Merchant, ProviderAccount
from payments import accounts, tags
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.services.apply import Evidence, apply
from tests.fixtures.api import refusal
from tests.fixtures.cases import captured_beside_stray_money, charged_in_one_call
from tests.fixtures.stripe import variant
from tests.fixtures.world import captured, only_at, refunded
from webhooks.models import Receipt


def last_receipt():
    return Receipt.objects.latest("id")


def pay_and_keep_the_webhook(world, token="pm_card_visa", **fields):
    order = world.create(token, capture="automatic", **fields)
    world.work()
    [confirmation] = world.webhooks()
    return order, confirmation


@only_at("stripe")
def test_late_and_repeated_news_is_history_and_the_refund_is_booked_by_its_own_rules(world):
    """A1 and A7."""
    order, confirmation = pay_and_keep_the_webhook(world, "pm_sandbox_lost_response", order="M-418")
    late = variant(world, confirmation, event={"type": "payment_intent.processing"}, status="processing")
    world.deliver([confirmation, late, variant(world, confirmation)])
    assert list(Receipt.objects.order_by("id").values_list("status", "payment_id")) == [
        ("applied", order.id),
        ("old_news", order.id),
        ("old_news", order.id),
    ]

    world.sandbox.dashboard_refund(order.reference)
    world.catch_up()
    assert order.operations() == ["authorize:succeeded", "capture:succeeded", "refund:succeeded"]
    assert (order.status, order.journals()) == ("refunded", [captured(7200), refunded(7200)])
    assert (order.told(), world.cases()) == (["payment.captured", "refund.succeeded"], [])


def test_a_dashboard_refund_is_never_taken_for_ours_of_the_same_amount(world):
    order = world.paid()
    world.sandbox.add_fault("request_lost", "refund")
    order.refund(amount=1000)
    world.work()
    world.sandbox.dashboard_refund(order.reference, amount=1000)
    world.catch_up()
    assert [(each["origin"], each["status"]) for each in order.operations("refund")] == [
        ("api", "unknown"),
        ("provider", "succeeded"),
    ]

    world.wait(seconds=2)
    assert (order["refunded_amount"], world.at_provider()[2], world.cases()) == (2000, 2000, [])


@pytest.mark.parametrize("ours_was_sent", [True, False])
def test_a_dashboard_refund_takes_the_room_of_our_pending_one(world, ours_was_sent):
    """B23."""
    order = world.paid(amount=10000)
    world.sandbox.add_fault("request_lost" if ours_was_sent else "429", "refund")
    order.refund()
    world.work()
    world.sandbox.dashboard_refund(order.reference, amount=6000)
    world.catch_up()
    assert (order["refunded_amount"], order["pending_refund_amount"]) == (6000, 4000)

    world.wait(seconds=2)
    assert order.operations()[-2:] == ["refund:failed", "refund:succeeded"]
    assert (order.journals(), order.told()[-2:]) == (
        [captured(10000), refunded(6000)],
        ["refund.succeeded", "refund.failed"],
    )
    assert (order.refund()["amount"], world.at_provider()[2], world.cases()) == (4000, 6000, [])


def test_a_dashboard_capture_ships_in_full_and_waits_for_an_operator_when_short(world):
    full, short = world.authorized(), world.authorized()
    world.sandbox.force_capture(full.reference)
    world.sandbox.force_capture(short.reference, amount=5000)
    world.catch_up()

    assert (full.operations("capture")[0]["origin"], full.shipments) == ("provider", 1)
    assert (short.status, short.journals(), short.shipments) == ("captured", [captured(5000)], 0)
    assert world.cases() == ["amount_conflict"]


def test_our_capture_that_loses_to_the_dashboards_books_one(world):
    order = world.authorized()
    order.capture()
    world.sandbox.force_capture(order.reference)
    world.catch_up()

    assert order.operations() == ["authorize:succeeded", "capture:failed", "capture:succeeded"]
    assert (order.told(), order.journals()) == (["payment.authorized", "payment.captured"], [captured(7200)])
    assert world.cases() == []


@only_at("stripe")
def test_a_webhook_with_another_amount_changes_no_money_until_it_is_looked_up(world):
    order, confirmation = pay_and_keep_the_webhook(world, "pm_sandbox_lost_response")
    world.post_webhook(variant(world, confirmation, amount_received=7100))
    world.work(Lane.RECEIPTS)
    assert (order.status, order.journals(), last_receipt().status) == ("created", [], "parked")
    case = Case.objects.get()
    assert (case.reason, case.ours["amount"], case.theirs["amount"]) == ("amount_conflict", 7200, 7100)

    world.work()
    assert (order.status, order.journals(), order.shipments) == ("captured", [captured(7200)], 1)


def test_a_figure_that_the_provider_confirms_is_booked_as_a_new_operation(world):
    order = world.authorized()
    world.sandbox.add_fault("response_lost", "capture")
    capture = order.capture()
    world.work()
    theirs = Fact(
        About.CAPTURE, FactOutcome.SUCCEEDED, tags.tag_of(capture["id"]), amount=7100, currency="EUR"
    )
    apply([Evidence(world.account.id, FactSource.LOOK_UP, theirs)] * 2)

    assert order.operations() == ["authorize:succeeded", "capture:failed", "capture:succeeded"]
    assert (order.journals(), order["captured_amount"]) == ([captured(7100)], 7100)


@only_at("stripe")
def test_a_capture_reported_for_a_declined_payment_is_looked_up_and_then_stray(world):
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    world.sandbox.force_capture(order.reference)
    for delivery in world.webhooks():
        world.post_webhook(delivery)
    world.work(Lane.RECEIPTS)
    assert (order.journals(), world.cases(), world.payable()["held"]) == ([], ["contradiction"], 7200)
    assert refusal(order.ask("attempts", payment_method="pm_card_visa")) == (409, "invalid_state")

    world.work()
    assert (order.status, order.journals(), order.shipments) == ("failed", [captured(7200, "suspense")], 0)
    assert (world.cases(), world.payable()["held"]) == (["contradiction", "stray_money"], 7200)
    assert refusal(order.ask("attempts", payment_method="pm_card_visa")) == (409, "invalid_state")


def charge_again(world, order, **options):
    """The provider runs our request a second time, as it would once it had forgotten the key."""
    tag = tags.tag_of(order["operations"][0]["id"])
    return world.sandbox.dashboard_charge(7200, "EUR", tag=tag, **options)


def test_a_second_charge_is_stray_and_its_refund_leaves_the_order_paid(world):
    """B4."""
    order = charged_in_one_call(world)
    world.catch_up()
    extra = charge_again(world, order)
    world.catch_up()
    assert (world.cases(), world.payable()["releasable"]) == (["stray_money"], 0)

    world.sandbox.dashboard_refund(extra)
    world.catch_up()
    assert (order.status, order["refunded_amount"], order.told()) == ("captured", 0, ["payment.captured"])
    assert order.journals() == [captured(7200), captured(7200, "suspense"), refunded(7200, "suspense")]
    assert (world.cases(), world.payable()["releasable"]) == ([], 7200)


def test_a_second_hold_is_canceled(world):
    order = world.authorized()
    charge_again(world, order, capture=False)
    world.catch_up()
    assert [charge["state"] for charge in world.sandbox.books()] == ["authorized", "canceled"]
    assert (order.status, order.told(), world.cases()) == ("authorized", ["payment.authorized"], [])


def test_a_hold_is_not_captured_while_an_earlier_attempt_holds_the_buyers_money(world):
    order = world.create("pm_card_visa_chargeDeclined")
    world.catch_up()
    first = order.reference
    order.attempt("pm_card_visa")
    world.catch_up()
    world.sandbox.force_capture(first)
    world.catch_up()
    assert (order.ask("capture").status_code, order["allowed_actions"]) == (409, ["cancel"])


def test_while_two_charges_exist_nothing_ships(world):
    order = world.create("pm_card_visa_chargeDeclined")
    world.catch_up()
    first = order.reference
    order.attempt("pm_card_visa")
    world.catch_up()
    captured_beside_stray_money(world, order, lambda: (world.sandbox.force_capture(first), world.catch_up()))
    assert (order.status, order.shipments, world.payable()["releasable"]) == ("captured", 0, 0)

    world.sandbox.dashboard_refund(first)
    world.catch_up()
    assert (order.shipments, world.payable()["releasable"], world.cases()) == (1, 7200, [])


def test_a_capture_that_fails_later_and_is_recovered_ships_once(world):
    """B12, by facts, since not every simulator can stage it."""
    order = world.paid()
    capture = order.operations("capture")[0]["provider_reference"]

    def hear(outcome):
        fact = Fact(About.CAPTURE, outcome, attempt_reference=order.reference, reference=capture)
        apply([Evidence(world.account.id, FactSource.WEBHOOK, fact)] * 2)
        world.work()

    hear(FactOutcome.REVERSED)
    assert (order.status, order["captured_amount"], order["reversed_amount"]) == ("reversed", 7200, 7200)
    assert (refusal(order.ask("refunds")), world.cases()) == ((409, "invalid_state"), ["reversal"])

    hear(FactOutcome.RESTORED)
    assert order.operations()[1:] == [
        "capture:succeeded",
        "capture_reversal:succeeded",
        "capture_recovery:succeeded",
    ]
    assert order.journals() == [captured(7200), refunded(7200), captured(7200)]
    assert order.told()[1:] == ["payment.captured", "payment.capture_reversed", "payment.capture_restored"]
    assert (order.status, world.cases()) == ("captured", [])


@only_at("stripe")
def test_an_event_from_the_other_mode_is_filed(world):
    """B8."""
    order, confirmation = pay_and_keep_the_webhook(world, "pm_sandbox_lost_response")
    world.deliver([variant(world, confirmation, event={"livemode": True})])

    assert (last_receipt().status, "live mode" in last_receipt().reason) == ("filed", True)
    assert (order.status, order.journals(), order.told(), world.cases()) == ("created", [], [], [])
    assert not Job.objects.filter(lane=Lane.RECEIPTS).exists()


@only_at("stripe")
def test_a_test_event_at_a_live_account_is_filed(world):
    """B8. No call is made, so the live account's own address is never used."""
    order, confirmation = pay_and_keep_the_webhook(world, "pm_sandbox_lost_response")
    merchant = save_merchant(Merchant(name="Tienda", mode="live"), actor="test")
    live = ProviderAccount(merchant=merchant, provider="stripe", paused=True)
    accounts.save_account(live, credentials={"secret_key": "sk_live_unused"}, actor="test")
    accounts.rotate_webhook_secret(live, world.sandbox.credentials["webhook_secret"], actor="test")
    world.deliver([confirmation], live.id)

    assert (last_receipt().status, "test mode" in last_receipt().reason) == ("filed", True)
    assert (order.journals(), world.cases()) == ([], [])


@pytest.mark.parametrize(
    ("event", "changes", "status", "cases"),
    [
        ({}, {"id": "pi_other", "metadata": {}, "latest_charge": None}, "parked", ["unknown_order"]),
        (
            {},
            {
                "id": "pi_other",
                "metadata": {"cuadre": f"cuadre-00000000-op_{'0' * 27}"},
                "latest_charge": None,
            },
            "filed",
            [],
        ),
        ({"type": "payment_intent.rescinded"}, {}, "parked", ["unsupported_type"]),
        ({"type": "customer.created"}, {}, "filed", []),
        ({"account": "acct_connected"}, {}, "filed", []),
        ({}, {"amount_received": "a lot"}, "parked", ["technical_error"]),
    ],
)
@only_at("stripe")
def test_a_webhook_that_fits_nothing_is_kept_with_its_reason(world, event, changes, status, cases):
    order, confirmation = pay_and_keep_the_webhook(world)
    world.deliver([variant(world, confirmation, event=event, **changes)])

    receipt = last_receipt()
    assert (receipt.status, world.cases()) == (status, cases)
    assert receipt.reason and receipt.code_version
    assert (order.journals(), Job.objects.count()) == ([captured(7200)], 0)


def test_a_shared_account_files_the_other_checkouts_activity(world):
    world.account.shared = True
    accounts.save_account(world.account, actor="test")
    world.sandbox.dashboard_charge(900, "EUR")
    world.catch_up()
    assert (last_receipt().status, world.balances(), world.cases()) == ("filed", {}, [])


@only_at("stripe", "adyen")
def test_another_merchants_account_cannot_speak_for_our_payment(world):
    order, confirmation = pay_and_keep_the_webhook(world, "pm_sandbox_lost_response")
    other, other_sandbox = world.add_account(world.provider)
    world.deliver([other_sandbox.sign_webhook(confirmation.body)], other.id)
    assert (last_receipt().status, order.status, order.journals()) == ("filed", "created", [])


@only_at("stripe")
def test_old_and_new_secrets_both_work_in_the_window_and_then_only_the_new(world):
    """A13."""
    order, confirmation = pay_and_keep_the_webhook(world, "pm_sandbox_lost_response")
    old = world.sandbox.credentials["webhook_secret"]
    accounts.rotate_webhook_secret(world.account, "whsec_new", actor="test")

    def answer_to(*secrets):
        world.sandbox.configure_webhooks(secrets=list(secrets))
        return world.post_webhook(variant(world, confirmation)).status_code

    assert (answer_to(old), answer_to("whsec_new"), answer_to("whsec_stranger")) == (200, 200, 400)
    world.wait(hours=24, seconds=1, webhooks=False)
    assert (answer_to(old), answer_to("whsec_new"), answer_to(old, "whsec_new")) == (400, 200, 200)
    world.work()
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200)], 1, [])


@pytest.mark.parametrize(("seconds", "status"), [(290, 200), (310, 400), (-310, 400)])
@only_at("stripe")
def test_a_signature_is_good_only_within_five_minutes(world, seconds, status):
    _, confirmation = pay_and_keep_the_webhook(world)
    world.jump(seconds=seconds)
    assert world.post_webhook(confirmation).status_code == status
