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
from tests.fixtures.world import captured, refunded
from webhooks.models import Receipt

PROOF = {"evidence": "Ticket 4411"}


@pytest.fixture
def stripe(stripe_world):
    return stripe_world


@pytest.fixture
def unaskable(monkeypatch):
    """Stripe, as a provider that has no look-up and may repair a failed refund."""
    adapter = type(get_adapter("stripe"))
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


def undone(case):
    return [(step.title, step.state) for step in steps.steps_of(case) if step.state != "done"]


def test_a_short_capture_ships_once_on_an_operators_word_and_cannot_be_dismissed(stripe, desk):
    order = short_capture(stripe)
    assert desk.offered() == ["ask_provider", "ship"]
    assert undone(desk.case()) == [("Publish payment.captured, the signal to ship", "missing")]
    assert desk.preview("ship").warnings == ["The order ships 22.00 EUR short of its price."]

    desk.use_approved("ship")
    stripe.catch_up()
    assert (order.shipments, order.journals(), stripe.cases()) == (1, [captured(5000)], [])


def test_the_providers_figure_is_booked_exactly_as_previewed(unaskable, stripe, desk):
    order = stripe.paid()
    hear(stripe, order, About.CAPTURE, FactOutcome.SUCCEEDED, amount=7100, currency="EUR")
    assert desk.offered() == ["accept_theirs", "keep_ours"]
    booking = (
        "Book a capture reversal: debit merchant_payable 1.00 EUR, credit processor_receivable 1.00 EUR."
    )
    assert booking in desk.preview("accept_theirs").will
    assert order.journals() == [captured(7200)]

    desk.use_approved("accept_theirs")
    assert (order.journals(), order.shipments, stripe.cases()) == ([captured(7200), refunded(100)], 1, [])


def test_asking_the_provider_shows_its_figure_and_our_version_can_be_kept(stripe, desk):
    order = stripe.paid()
    hear(stripe, order, About.CAPTURE, FactOutcome.SUCCEEDED, amount=7100, currency="EUR")
    desk.use("ask_provider")
    stripe.work()
    assert len(stripe.sandbox.requests("read")) == 2
    assert "capture succeeded for 72.00 EUR" in desk.preview("accept_theirs").warnings[0]

    desk.use("keep_ours")
    assert (order.journals(), stripe.cases()) == ([captured(7200)], [])


def test_a_conflict_that_the_look_up_has_settled_only_needs_dismissing(stripe, desk):
    order = stripe.create("pm_card_visa_chargeDeclined", capture="automatic")
    stripe.catch_up()
    stripe.sandbox.force_capture(order.reference)
    stripe.catch_up()
    assert desk.offered("contradiction") == ["ask_provider", "dismiss_conflict"]
    desk.use("dismiss_conflict", "contradiction")
    assert stripe.cases() == ["stray_money"]


def test_a_decline_after_a_capture_can_be_accepted_as_its_reversal(unaskable, stripe, desk):
    order = stripe.paid()
    hear(stripe, order, About.AUTHORIZE, FactOutcome.FAILED)
    desk.use_approved("accept_theirs")
    assert (order.status, order.journals()) == ("reversed", [captured(7200), refunded(7200)])
    assert stripe.cases() == ["reversal"]


def test_keeping_our_decline_lifts_the_hold_for_good(unaskable, stripe, desk):
    order = stripe.create("pm_card_visa_chargeDeclined", capture="automatic")
    stripe.catch_up()
    hear(stripe, order, About.CAPTURE, FactOutcome.SUCCEEDED)
    assert stripe.payable()["held"] == 7200

    desk.use_approved("keep_ours")
    hear(stripe, order, About.CAPTURE, FactOutcome.SUCCEEDED)
    assert (
        stripe.cases(),
        order.journals(),
        order.ask("attempts", payment_method="pm_card_visa").status_code,
    ) == (
        [],
        [],
        202,
    )


def test_a_fact_that_waits_in_vain_can_be_dropped(stripe, desk):
    order = stripe.authorized()
    hear(stripe, order, About.REFUND, FactOutcome.SUCCEEDED, reference="re_early", amount=100, currency="EUR")
    stripe.wait(minutes=61)
    assert desk.offered() == ["ask_provider", "keep_ours"]
    desk.use_approved("keep_ours")
    order.capture()
    stripe.catch_up()
    assert (order.journals(), stripe.cases()) == ([captured(7200)], [])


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


def test_an_unknown_refund_that_is_settled_as_failed_frees_its_amount(stripe, desk):
    order = stripe.paid()
    stripe.sandbox.set_outage("drop")
    order.refund()
    stripe.work()
    stripe.wait(days=2, webhooks=False)
    assert undone(desk.case()) == [("Get the result of the refund of 72.00 EUR", "uncertain")]

    desk.use_approved("settle_unknown", outcome="failed", **PROOF)
    stripe.work()
    assert (order["pending_refund_amount"], order.told()[-1], stripe.cases()) == (0, "refund.failed", [])


def test_another_payments_reference_settles_nothing(stripe, desk):
    other = stripe.paid()
    lose_for_good(stripe, "authorize", stripe.create)
    with pytest.raises(Refused, match=f"belongs to payment {other.id}"):
        desk.preview("settle_unknown", outcome="succeeded", reference=other.reference, **PROOF)


def test_a_hold_that_ran_out_unannounced_is_confirmed(unaskable, stripe, desk):
    order = stripe.authorized()
    stripe.wait(days=5, steps=3, webhooks=False)
    assert desk.offered() == ["confirm_expired"]
    desk.use_approved("confirm_expired", **PROOF)
    stripe.work()
    assert (order.status, order.told()[-1], stripe.cases()) == ("canceled", "payment.canceled", [])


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


def test_stray_money_that_a_dispute_took_back_is_written_off(stripe, desk):
    order = stray_charge(stripe)
    stripe.sandbox.open_dispute(order.reference)
    stripe.catch_up()
    assert desk.offered("stray_money") == ["ask_provider"]

    desk.use_approved("record_dispute", "dispute", outcome="lost", **PROOF)
    desk.use_approved("write_off", **PROOF)
    assert order.journals()[-1] == {"suspense": 7200, "chargebacks": -7200}
    assert ("suspense" in stripe.balances(), stripe.cases()) == (False, [])
    assert not Hold.objects.filter(released_at=None).exists()


def test_a_stray_hold_is_canceled_again(stripe, desk):
    order = stripe.authorized()
    stripe.sandbox.add_fault("request_lost", "cancel")
    tag = tags.tag_of(order["operations"][0]["id"])
    strangers_charge(stripe, capture_method="manual", **{"metadata[cuadre]": tag})
    refusal_to_cancel = Fact(
        About.CANCEL, FactOutcome.FAILED, tags.tag_of(order.operations("cancel")[0]["id"])
    )
    apply([Evidence(stripe.account.id, FactSource.RESPONSE, refusal_to_cancel)])
    assert "72.00 EUR may stay held" in desk.preview("dismiss_hold").warnings[0]

    desk.use("cancel_again")
    stripe.catch_up()
    assert [charge["state"] for charge in stripe.sandbox.books()] == ["authorized", "canceled"]
    assert (order.status, stripe.cases()) == ("authorized", [])


def failed_refund(world):
    order = world.paid()
    order.refund()
    world.catch_up()
    world.sandbox.fail_refund(order.operations("refund")[0]["provider_reference"])
    world.catch_up()
    return order


def test_a_reserved_refund_cannot_be_dismissed_only_released(unaskable, stripe, desk):
    order = failed_refund(stripe)
    assert desk.offered() == ["record_restored", "release_reserve"]
    desk.use_approved("release_reserve", **PROOF)
    assert order.refund()["amount"] == 7200
    stripe.catch_up()
    assert stripe.cases() == []


def test_dismissing_a_failed_refund_says_that_the_buyer_is_owed(stripe, desk):
    failed_refund(stripe)
    assert "The buyer is owed 72.00 EUR" in desk.preview("dismiss_reversal").warnings[0]
    desk.use("dismiss_reversal")
    assert (stripe.cases(), Case.objects.get().resolved_by) == ([], "ana")


def test_a_restoration_recorded_by_hand_is_not_booked_again_when_its_notice_comes(stripe, desk):
    order = stripe.paid()
    hear(stripe, order, About.CAPTURE, FactOutcome.REVERSED)
    desk.use_approved("record_restored", **PROOF)
    hear(stripe, order, About.CAPTURE, FactOutcome.RESTORED)
    assert order.journals() == [captured(7200), refunded(7200), captured(7200)]
    assert (order.status, order.shipments, stripe.cases()) == ("captured", 1, [])


def test_an_open_dispute_stays_until_its_outcome_is_known(stripe, desk):
    order = stripe.paid()
    stripe.sandbox.open_dispute(order.reference)
    stripe.catch_up()
    assert (desk.offered(), refusal(order.ask("refunds"))[0]) == (["ask_provider", "record_dispute"], 409)
    desk.use_approved("record_dispute", outcome="won", **PROOF)
    assert (order.refund()["amount"], stripe.cases()) == (7200, [])


def test_a_failed_delivery_keeps_its_case_until_the_same_event_gets_through(stripe, desk):
    stripe.shop.status = 500
    order = stripe.create(capture="automatic", order="M-9")
    stripe.catch_up()
    stripe.wait(hours=27, steps=18, webhooks=False)
    assert desk.preview("dismiss_effect").warnings[0] == "Order M-9 is paid, and may never ship."

    desk.use("resend")
    stripe.work()
    assert (stripe.cases(), desk.offered()) == (["failed_effect"], [])
    stripe.shop.status = 204
    stripe.wait(seconds=2)
    assert ([event["id"] for event in stripe.shop.events(order.id)], stripe.cases()) == (
        [Effect.objects.get().event_id],
        [],
    )


@pytest.mark.parametrize(
    ("remedy", "status", "mails"),
    [("confirm_mail", "done", 0), ("resend", "done", 1), ("dismiss_effect", "skipped", 0)],
)
def test_an_uncertain_mail_is_decided_by_a_person(stripe, desk, remedy, status, mails):
    with failing_mail(stripe, smtplib.SMTPServerDisconnected()):
        order = stripe.paid(customer_email="eva@example.com")
    desk.use(remedy, "uncertain_effect")
    stripe.work()
    assert (Effect.objects.get(target="mail").status, len(mail.outbox)) == (status, mails)
    assert (order.shipments, stripe.cases()) == (1, [])


def test_a_mail_whose_step_can_never_work_can_be_given_up(stripe, desk, monkeypatch):
    monkeypatch.setattr("payments.events.mail.compose", None)
    with failing_mail(stripe):
        stripe.paid(customer_email="eva@example.com")
    stripe.wait(minutes=1, steps=6)
    assert undone(desk.case()) == [("Mail the customer about payment.captured", "missing")]
    desk.use("dismiss_effect", "technical_error")
    assert (Effect.objects.get(target="mail").status, stripe.cases()) == ("skipped", [])


def test_a_charge_without_our_tag_is_linked_to_the_payment_that_lost_its_answer(stripe, desk):
    stripe.sandbox.add_fault("request_lost", "authorize")
    order = stripe.create(capture="automatic", order="M-7")
    stripe.work()
    strangers_charge(stripe)
    stripe.sandbox.set_outage("503")
    stripe.wait(minutes=3)
    with pytest.raises(Refused, match="no payment with that id or order"):
        desk.preview("link", payment="M-8", **PROOF)

    desk.use_approved("link", payment="M-7", **PROOF)
    stripe.sandbox.clear_faults()
    stripe.wait(hours=1)
    assert (order.journals(), order.shipments, stripe.at_provider()) == ([captured(7200)], 1, (1, 7200, 0))
    assert (Receipt.objects.get(payment_id=order.id).status, stripe.cases()) == ("applied", [])


def test_a_charge_linked_to_a_paid_order_is_stray_and_ships_nothing_more(stripe, desk):
    order = stripe.paid()
    strangers_charge(stripe)
    assert any(
        line.startswith("Open a case") for line in desk.preview("link", payment=order.id, **PROOF).will
    )
    desk.use_approved("link", payment=order.id, **PROOF)
    stripe.catch_up()
    assert order.journals() == [captured(7200), captured(7200, "suspense")]
    assert (order.shipments, stripe.cases()) == (1, ["stray_money"])


def test_a_dismissed_notice_is_filed_after_a_warning_about_its_money(stripe, desk):
    strangers_charge(stripe)
    desk.use("read_again")
    stripe.work()
    assert "If 72.00 EUR did move" in desk.preview("dismiss_notice").warnings[0]
    desk.use("dismiss_notice")
    assert (Receipt.objects.get(type="payment_intent.succeeded").status, stripe.cases()) == ("filed", [])


def test_a_type_that_a_new_version_knows_keeps_its_case_under_the_new_reason(stripe, desk, monkeypatch):
    stripe.create(capture="automatic")
    stripe.work()
    [notice] = stripe.webhooks()
    changes = {"id": "pi_other", "metadata": {}, "latest_charge": None}
    stripe.deliver([variant(stripe, notice, event={"type": "intent.paid"}, **changes)])
    first = desk.case("unsupported_type")

    monkeypatch.setitem(READERS, "intent.paid", READERS["payment_intent.succeeded"])
    desk.use("read_again")
    stripe.work(Lane.RECEIPTS)
    assert (desk.case("unknown_order").id, desk.case().amount) == (first.id, 7200)


def test_refused_credentials_are_closed_by_hand_and_return_if_still_refused(stripe, desk):
    stripe.sandbox.add_fault("401", "authorize", times=2)
    order = stripe.create()
    stripe.work()
    assert desk.offered() == ["credentials_fixed"]
    desk.use("credentials_fixed")
    stripe.wait(minutes=1)
    desk.use("credentials_fixed")
    stripe.wait(minutes=1)
    assert (order.status, stripe.cases(), Operation.objects.count()) == ("authorized", [], 1)
