"""Every case that payments and receipts open has a way out, and none that strands money."""

import smtplib
from dataclasses import replace

import pytest
from django.core import mail

from core.cases import steps
from core.cases.operators import Refused
from core.models import Case, Lane
from ledger.models import Hold
from payments import tags
from payments.models import Effect, Operation
from payments.providers import get_adapter
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.providers.stripe.webhooks import READERS
from payments.services.apply import Evidence, apply
from tests.fixtures.api import refusal
from tests.fixtures.cases import charged_in_one_call, failing_mail, short_capture, strangers_charge
from tests.fixtures.stripe import variant
from tests.fixtures.world import captured, only_at, refunded, where
from webhooks.models import Receipt

PROOF = {"evidence": "Ticket 4411"}


@pytest.fixture
def unaskable(world, monkeypatch):
    """The provider has no look-up and may repair a failed refund, as Adyen does."""
    adapter = type(get_adapter(world.provider))
    usual = adapter.capabilities
    monkeypatch.setattr(
        adapter, "capabilities", lambda *given: replace(usual(*given), look_up=False, repairs_refunds=True)
    )


def hear(world, order, about, outcome, **fields):
    apply(
        [
            Evidence(
                world.account.id,
                FactSource.WEBHOOK,
                Fact(about, outcome, attempt_reference=order.reference, **fields),
            )
        ]
    )
    world.work()


def with_look_up(world, *remedies):
    return ["ask_provider", *remedies] if world.can.look_up else list(remedies)


def undone(case):
    return [(step.title, step.state) for step in steps.steps_of(case) if step.state != "done"]


def test_a_short_capture_ships_once_on_an_operators_word_and_cannot_be_dismissed(world, desk):
    order = short_capture(world)
    assert desk.offered() == with_look_up(world, "ship")
    assert undone(desk.case()) == [("Publish payment.captured, the signal to ship", "missing")]
    assert desk.preview("ship").warnings == ["The order ships 22.00 EUR short of its price."]

    desk.use_approved("ship")
    world.catch_up()
    assert (order.shipments, order.journals(), world.cases()) == (1, [captured(5000)], [])


def test_the_providers_figure_is_booked_exactly_as_previewed(unaskable, world, desk):
    order = world.paid()
    hear(world, order, About.CAPTURE, FactOutcome.SUCCEEDED, amount=7100, currency="EUR")
    assert desk.offered() == ["accept_theirs", "keep_ours"]
    booking = (
        "Book a capture reversal: debit merchant_payable 1.00 EUR, credit processor_receivable 1.00 EUR."
    )
    assert booking in desk.preview("accept_theirs").will
    assert order.journals() == [captured(7200)]

    desk.use_approved("accept_theirs")
    assert (order.journals(), order.shipments, world.cases()) == ([captured(7200), refunded(100)], 1, [])


@only_at("stripe")
def test_asking_the_provider_shows_its_figure_and_our_version_can_be_kept(world, desk):
    order = world.paid()
    hear(world, order, About.CAPTURE, FactOutcome.SUCCEEDED, amount=7100, currency="EUR")
    desk.use("ask_provider")
    world.work()
    assert len(world.sandbox.requests("read")) == 2
    assert "capture succeeded for 72.00 EUR" in desk.preview("accept_theirs").warnings[0]

    desk.use("keep_ours")
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


@where(look_up=True)
def test_a_conflict_that_the_look_up_has_settled_only_needs_dismissing(world, desk):
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    world.sandbox.force_capture(order.reference)
    world.catch_up()
    assert desk.offered("contradiction") == ["ask_provider", "dismiss_conflict"]
    desk.use("dismiss_conflict", "contradiction")
    assert world.cases() == ["stray_money"]


def test_a_decline_after_a_capture_can_be_accepted_as_its_reversal(unaskable, world, desk):
    order = world.paid()
    hear(world, order, About.AUTHORIZE, FactOutcome.FAILED)
    desk.use_approved("accept_theirs")
    assert (order.status, order.journals()) == ("reversed", [captured(7200), refunded(7200)])
    assert world.cases() == ["reversal"]


def test_keeping_our_decline_lifts_the_hold_for_good(unaskable, world, desk):
    order = world.create("pm_card_visa_chargeDeclined", capture="automatic")
    world.catch_up()
    hear(world, order, About.CAPTURE, FactOutcome.SUCCEEDED)
    assert world.payable()["held"] == 7200

    desk.use_approved("keep_ours")
    hear(world, order, About.CAPTURE, FactOutcome.SUCCEEDED)
    assert (
        world.cases(),
        order.journals(),
        order.ask("attempts", payment_method="pm_card_visa").status_code,
    ) == (
        [],
        [],
        202,
    )


def test_a_fact_that_waits_in_vain_can_be_dropped(world, desk):
    order = world.authorized()
    hear(world, order, About.REFUND, FactOutcome.SUCCEEDED, reference="re_early", amount=100, currency="EUR")
    world.wait(minutes=61)
    assert desk.offered() == with_look_up(world, "keep_ours")
    desk.use_approved("keep_ours")
    order.capture()
    world.catch_up()
    assert (order.journals(), world.cases()) == ([captured(7200)], [])


def lose_for_good(world, call, ask):
    """The request takes effect, and neither its answer nor any webhook arrives while it may be resent."""
    world.sandbox.add_fault("response_lost", call)
    asked = ask()
    world.work()
    lost = world.webhooks()
    world.sandbox.set_outage("503")
    world.wait(days=50, webhooks=False)
    world.sandbox.clear_faults()
    return asked, lost


def test_an_unknown_charge_that_is_settled_as_paid_ships_once(world, desk):
    order, lost = lose_for_good(world, "authorize", lambda: charged_in_one_call(world))
    assert "dismiss" not in " ".join(desk.offered())
    with pytest.raises(Refused, match="Give the provider's reference"):
        desk.preview("settle_unknown", outcome="succeeded", **PROOF)

    desk.use_approved("settle_unknown", outcome="succeeded", reference=order.reference, **PROOF)
    world.deliver([world.sandbox.sign_webhook(each.body) for each in lost])
    world.catch_up()
    assert (order.status, order.journals(), order.shipments) == ("captured", [captured(7200)], 1)
    assert (world.at_provider(), world.cases()) == ((1, 7200, 0), [])


def test_an_unknown_refund_that_is_settled_as_failed_frees_its_amount(world, desk):
    order = world.paid()
    world.sandbox.set_outage("drop")
    order.refund()
    world.work()
    world.wait(days=world.can.key_retention[About.REFUND].days + 1, webhooks=False)
    assert undone(desk.case()) == [("Get the result of the refund of 72.00 EUR", "uncertain")]

    desk.use_approved("settle_unknown", outcome="failed", **PROOF)
    world.work()
    assert (order["pending_refund_amount"], order.told()[-1], world.cases()) == (0, "refund.failed", [])


def test_another_payments_reference_settles_nothing(world, desk):
    other = world.paid()
    lose_for_good(world, "authorize", world.create)
    with pytest.raises(Refused, match=f"belongs to payment {other.id}"):
        desk.preview("settle_unknown", outcome="succeeded", reference=other.reference, **PROOF)


def test_a_hold_that_ran_out_unannounced_is_confirmed(unaskable, world, desk):
    order = world.authorized()
    world.wait(days=world.can.methods["card"].hold.days + 1, steps=3, webhooks=False)
    assert desk.offered() == ["confirm_expired"]
    desk.use_approved("confirm_expired", **PROOF)
    world.work()
    assert (order.status, order.told()[-1], world.cases()) == ("canceled", "payment.canceled", [])


def stray_charge(world):
    order = world.authorized()
    order.cancel()
    world.catch_up()
    world.sandbox.force_capture(order.reference)
    world.catch_up()
    return order


def test_stray_money_goes_back_and_its_case_closes_only_then(world, desk):
    order = stray_charge(world)
    assert not any(name.startswith("dismiss") for name in desk.offered())
    desk.use("refund_stray")
    assert (world.cases(), set(desk.offered()) - {"ask_provider"}) == (["stray_money"], set())

    world.catch_up()
    assert order.journals() == [captured(7200, "suspense"), refunded(7200, "suspense")]
    assert (world.at_provider()[2], order.shipments, world.cases()) == (7200, 0, [])


def test_stray_money_that_a_dispute_took_back_is_written_off(world, desk):
    order = stray_charge(world)
    world.sandbox.open_dispute(order.reference)
    world.catch_up()
    assert desk.offered("stray_money") == with_look_up(world)

    desk.use_approved("record_dispute", "dispute", outcome="lost", **PROOF)
    desk.use_approved("write_off", **PROOF)
    assert order.journals()[-1] == {"suspense": 7200, "chargebacks": -7200}
    assert ("suspense" in world.balances(), world.cases()) == (False, [])
    assert not Hold.objects.filter(released_at=None).exists()


def test_a_stray_hold_is_canceled_again(world, desk):
    order = world.authorized()
    world.sandbox.add_fault("request_lost", "cancel")
    tag = tags.tag_of(order["operations"][0]["id"])
    strangers_charge(world, capture=False, tag=tag)
    refusal_to_cancel = Fact(
        About.CANCEL, FactOutcome.FAILED, tags.tag_of(order.operations("cancel")[0]["id"])
    )
    apply([Evidence(world.account.id, FactSource.RESPONSE, refusal_to_cancel)])
    assert "72.00 EUR may stay held" in desk.preview("dismiss_hold").warnings[0]

    desk.use("cancel_again")
    world.catch_up()
    assert [charge["state"] for charge in world.sandbox.books()] == ["authorized", "canceled"]
    assert (order.status, world.cases()) == ("authorized", [])


def failed_refund(world):
    order = world.paid()
    order.refund()
    world.catch_up()
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()
    return order


def test_a_reserved_refund_cannot_be_dismissed_only_released(unaskable, world, desk):
    order = failed_refund(world)
    assert desk.offered() == ["record_restored", "release_reserve"]
    desk.use_approved("release_reserve", **PROOF)
    assert order.refund()["amount"] == 7200
    world.catch_up()
    assert world.cases() == []


@where(repairs_refunds=False)
def test_dismissing_a_failed_refund_says_that_the_buyer_is_owed(world, desk):
    failed_refund(world)
    assert "The buyer is owed 72.00 EUR" in desk.preview("dismiss_reversal").warnings[0]
    desk.use("dismiss_reversal")
    assert (world.cases(), Case.objects.get().resolved_by) == ([], "ana")


def test_a_restoration_recorded_by_hand_is_not_booked_again_when_its_webhook_comes(world, desk):
    order = world.paid()
    hear(world, order, About.CAPTURE, FactOutcome.REVERSED)
    desk.use_approved("record_restored", **PROOF)
    hear(world, order, About.CAPTURE, FactOutcome.RESTORED)
    assert order.journals() == [captured(7200), refunded(7200), captured(7200)]
    assert (order.status, order.shipments, world.cases()) == ("captured", 1, [])


def test_an_open_dispute_stays_until_its_outcome_is_known(world, desk):
    order = world.paid()
    world.sandbox.open_dispute(order.reference)
    world.catch_up()
    assert (desk.offered(), refusal(order.ask("refunds"))[0]) == (with_look_up(world, "record_dispute"), 409)
    desk.use_approved("record_dispute", outcome="won", **PROOF)
    assert (order.refund()["amount"], world.cases()) == (7200, [])


def test_a_failed_delivery_keeps_its_case_until_the_same_event_gets_through(world, desk):
    world.shop.status = 500
    order = world.create(capture="automatic", order="M-9")
    world.catch_up()
    world.wait(hours=27, steps=18, webhooks=False)
    assert desk.preview("dismiss_effect").warnings[0] == "Order M-9 is paid, and may never ship."

    desk.use("resend")
    world.work()
    assert (world.cases(), desk.offered()) == (["failed_effect"], [])
    world.shop.status = 204
    world.wait(seconds=2)
    assert ([event["id"] for event in world.shop.events(order.id)], world.cases()) == (
        [Effect.objects.get().event_id],
        [],
    )


@pytest.mark.parametrize(
    ("remedy", "status", "mails"),
    [("confirm_mail", "done", 0), ("resend", "done", 1), ("dismiss_effect", "skipped", 0)],
)
def test_an_uncertain_mail_is_decided_by_a_person(world, desk, remedy, status, mails):
    with failing_mail(world, smtplib.SMTPServerDisconnected()):
        order = world.paid(customer_email="eva@example.com")
    desk.use(remedy, "uncertain_effect")
    world.work()
    assert (Effect.objects.get(target="mail").status, len(mail.outbox)) == (status, mails)
    assert (order.shipments, world.cases()) == (1, [])


def test_a_mail_whose_step_can_never_work_can_be_given_up(world, desk, monkeypatch):
    monkeypatch.setattr("payments.events.mail.compose", None)
    with failing_mail(world):
        world.paid(customer_email="eva@example.com")
    world.wait(minutes=1, steps=6)
    assert undone(desk.case()) == [("Mail the customer about payment.captured", "missing")]
    desk.use("dismiss_effect", "technical_error")
    assert (Effect.objects.get(target="mail").status, world.cases()) == ("skipped", [])


@only_at("stripe")
def test_a_charge_without_our_tag_is_linked_to_the_payment_that_lost_its_answer(world, desk):
    world.sandbox.add_fault("request_lost", "authorize")
    order = world.create(capture="automatic", order="M-7")
    world.work()
    strangers_charge(world)
    world.sandbox.set_outage("503")
    world.wait(minutes=3)
    with pytest.raises(Refused, match="no payment with that id or order"):
        desk.preview("link", payment="M-8", **PROOF)

    desk.use_approved("link", payment="M-7", **PROOF)
    world.sandbox.clear_faults()
    world.wait(hours=1)
    assert (order.journals(), order.shipments, world.at_provider()) == ([captured(7200)], 1, (1, 7200, 0))
    assert (Receipt.objects.get(payment_id=order.id).status, world.cases()) == ("applied", [])


@where(captures_unannounced=False)
def test_a_charge_linked_to_a_paid_order_is_stray_and_ships_nothing_more(world, desk):
    order = world.paid()
    strangers_charge(world)
    assert any(
        line.startswith("Open a case") for line in desk.preview("link", payment=order.id, **PROOF).will
    )
    desk.use_approved("link", payment=order.id, **PROOF)
    world.catch_up()
    assert order.journals() == [captured(7200), captured(7200, "suspense")]
    assert (order.shipments, world.cases()) == (1, ["stray_money"])


def test_a_dismissed_webhook_is_filed_after_a_warning_about_its_money(world, desk):
    strangers_charge(world)
    desk.use("read_again")
    world.work()
    assert "If 72.00 EUR did move" in desk.preview("dismiss_notice").warnings[0]
    desk.use("dismiss_notice")
    assert (Receipt.objects.get().status, world.cases()) == ("filed", [])


@only_at("stripe")
def test_a_type_that_a_new_version_knows_keeps_its_case_under_the_new_reason(world, desk, monkeypatch):
    world.create(capture="automatic")
    world.work()
    [notice] = world.webhooks()
    changes = {"id": "pi_other", "metadata": {}, "latest_charge": None}
    world.deliver([variant(world, notice, event={"type": "intent.paid"}, **changes)])
    first = desk.case("unsupported_type")

    monkeypatch.setitem(READERS, "intent.paid", READERS["payment_intent.succeeded"])
    desk.use("read_again")
    world.work(Lane.RECEIPTS)
    assert (desk.case("unknown_order").id, desk.case().amount) == (first.id, 7200)


@only_at("stripe", "adyen")
def test_refused_credentials_are_closed_by_hand_and_return_if_still_refused(world, desk):
    world.sandbox.add_fault("401", "authorize", times=2)
    order = world.create()
    world.work()
    assert desk.offered() == ["credentials_fixed"]
    desk.use("credentials_fixed")
    world.wait(minutes=1)
    desk.use("credentials_fixed")
    world.wait(minutes=1)
    assert (order.status, world.cases(), Operation.objects.count()) == ("authorized", [], 1)
