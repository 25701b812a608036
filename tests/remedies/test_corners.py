"""An operator's decision holds when other cases, late notices and a restore get in its way."""

from functools import partial

import pytest
from django.core import mail
from django.core.management import call_command
from django_otp.oath import totp
from django_otp.plugins.otp_static.models import StaticToken
from django_otp.plugins.otp_totp.models import TOTPDevice, default_key

from console.login import two_factor
from core.cases import approvals, remedies
from core.cases.operators import Refused
from core.merchants.profile import save_merchant
from core.models import Approval, Case, Lane
from payments import tags
from payments.models import Effect, Operation
from payments.providers.facts import About, Fact, FactOutcome, FactSource
from payments.services.apply import Evidence, apply
from tests.fixtures import books
from tests.fixtures.cases import captured_beside_stray_money, short_capture, strangers_charge
from tests.fixtures.console import confirm, make_user, submit, text_of, url
from tests.fixtures.stripe import dashboard
from tests.fixtures.world import at_once, captured
from tests.remedies.test_approvals import outcome
from tests.remedies.test_ways_out import PROOF, hear, stray_charge


@pytest.fixture
def stripe(stripe_world):
    return stripe_world


def test_one_charge_cannot_be_linked_to_two_payments(stripe, desk):
    first, second = stripe.paid(), stripe.paid()
    reference = strangers_charge(stripe, capture_method="manual")
    dashboard(stripe, f"payment_intents/{reference}/capture")
    stripe.catch_up()
    case = Case.objects.get()
    requests = []
    for order in (first, second):
        given = {"payment": order.id, **PROOF}
        seen = remedies.plan(case.id, "link", given).digest
        requests.append(remedies.run(case.id, "link", given, operator=desk.ana, reason="Ours.", seen=seen))

    approve = [partial(approvals.approve, each.approval.id, operator=desk.berta) for each in requests]
    assert sorted(at_once(*map(outcome, approve))) == ["ran", "stale"]
    assert "already closed" in Approval.objects.get(status="stale").note
    assert Operation.objects.filter(kind="authorize", provider_reference=reference).count() == 1


def test_a_waiting_notice_that_was_dropped_stays_dropped_when_its_receipt_is_read_again(stripe, desk):
    order = stripe.authorized()
    early = {"reference": "re_early", "amount": 100, "currency": "EUR"}
    hear(stripe, order, About.REFUND, FactOutcome.SUCCEEDED, **early)
    stripe.wait(minutes=61)
    desk.use_approved("keep_ours")

    hear(stripe, order, About.REFUND, FactOutcome.SUCCEEDED, **early)
    order.capture()
    stripe.catch_up()
    assert (order.journals(), stripe.cases()) == ([captured(7200)], [])


def test_another_notice_that_waits_for_the_same_step_gets_its_own_case(stripe, desk):
    order = stripe.authorized()
    for amount in (100, 200):
        hear(
            stripe,
            order,
            About.REFUND,
            FactOutcome.SUCCEEDED,
            reference="re_1",
            amount=amount,
            currency="EUR",
        )
        stripe.wait(minutes=61)
        assert desk.case().theirs["amount"] == amount
        desk.use_approved("keep_ours")


def test_a_lost_dispute_over_part_of_stray_money_is_written_off_once(stripe, desk):
    order = stray_charge(stripe)
    hear(stripe, order, About.DISPUTE, FactOutcome.LOST, reference="dp_1", amount=1000, currency="EUR")
    warnings = desk.preview("write_off", "stray_money", **PROOF).warnings
    desk.use_approved("write_off", "stray_money", **PROOF)
    assert "refund 62.00 EUR" in desk.preview("refund_stray", "stray_money").will[0]

    desk.use_approved("write_off", "stray_money", **PROOF)
    assert order.journals()[1:] == [
        {"suspense": 1000, "chargebacks": -1000},
        {"suspense": 6200, "outside_activity": -6200},
    ]
    assert warnings == []


def test_shipping_warns_of_a_refund_that_is_on_its_way(stripe, desk):
    short_capture(stripe).refund()
    assert desk.preview("ship").warnings == ["The order ships 72.00 EUR short of its price."]


def paid_twice(world, desk):
    order = world.authorized()

    def link_another_charge():
        strangers_charge(world)
        desk.use_approved("link", payment=order.id, **PROOF)

    captured_beside_stray_money(world, order, link_another_charge)
    return order


def test_refunding_stray_money_says_that_the_held_order_then_ships(stripe, desk):
    paid_twice(stripe, desk)
    case = Case.objects.get(key__startswith="stray:")
    assert "ship" in remedies.plan(case.id, "refund_stray", {}).preview.will[-1]


def test_a_held_order_does_not_ship_by_itself_once_its_own_refund_is_on_its_way(stripe, desk):
    order = paid_twice(stripe, desk)
    case = Case.objects.get(key__startswith="stray:")
    seen = remedies.plan(case.id, "refund_stray", {}).digest
    remedies.run(case.id, "refund_stray", {}, operator=desk.ana, reason="Paid twice.", seen=seen)
    stripe.sandbox.set_outage("429")
    stray = order.operations("refund")[0]["id"]
    order.refund()
    gone = Fact(About.REFUND, FactOutcome.SUCCEEDED, tags.tag_of(stray), reference="re_stray")
    apply([Evidence(stripe.account.id, FactSource.WEBHOOK, gone)])
    stripe.sandbox.set_outage(None)
    stripe.catch_up()
    assert (order.status, order.shipments, stripe.cases()) == ("refunded", 0, [])


def test_a_held_order_that_was_refunded_does_not_ship_because_the_refund_comes_back(stripe, desk):
    order = paid_twice(stripe, desk)
    refund = order.refund()["id"]
    stripe.catch_up()
    desk.use("refund_stray")
    stripe.catch_up()

    back = Fact(About.REFUND, FactOutcome.REVERSED, tags.tag_of(refund))
    apply([Evidence(stripe.account.id, FactSource.WEBHOOK, back)])
    stripe.catch_up()
    assert (order.status, order.shipments) == ("captured", 0)
    assert "ship" in desk.offered("amount_conflict")


def test_a_held_order_does_not_ship_because_its_refund_from_the_dashboard_fails(stripe, desk):
    order = paid_twice(stripe, desk)
    case = Case.objects.get(key__startswith="stray:")
    seen = remedies.plan(case.id, "refund_stray", {}).digest
    remedies.run(case.id, "refund_stray", {}, operator=desk.ana, reason="Paid twice.", seen=seen)
    for outcome_heard in (FactOutcome.PENDING, FactOutcome.FAILED):
        hear(stripe, order, About.REFUND, outcome_heard, reference="re_1", amount=7200, currency="EUR")
        stripe.catch_up()
    assert (order.shipments, "ship" in desk.offered()) == (0, True)


def test_a_held_order_whose_money_a_dispute_took_need_not_ship_to_close_its_case(stripe, desk):
    order = short_capture(stripe)
    hear(stripe, order, About.DISPUTE, FactOutcome.LOST, reference="dp_1", amount=1000, currency="EUR")
    assert stripe.cases() == ["amount_conflict", "dispute"]
    order.refund()
    stripe.catch_up()
    assert (order.shipments, stripe.cases()) == (0, ["dispute"])


def test_the_shop_hears_nothing_of_a_dashboards_refund_of_stray_money_that_fails(stripe):
    order = stray_charge(stripe)
    told = order.told()
    hear(stripe, order, About.REFUND, FactOutcome.FAILED, reference="re_1", amount=7200, currency="EUR")
    assert (order.told(), stripe.cases()) == (told, ["stray_money"])


def test_nothing_is_repaired_or_approved_while_a_restored_backup_is_not_level(stripe, desk, staff, settings):
    order, finance = short_capture(stripe), staff("finance")
    approvals.set_policy(stripe.merchant.id, required=True, refund_limits={"EUR": 0}, actor="eva", reason="x")
    click = desk.prepare("ship")
    click()
    confirm(staff("support"), url("refund", order.id), amount="10.00")

    settings.HOLD = True
    for request in Approval.objects.order_by("-id"):
        assert "restored backup" in text_of(finance.post(url("approve_request", request.id), follow=True))
    with pytest.raises(Refused, match="restored backup"):
        click()
    assert list(Approval.objects.values_list("status", flat=True)) == ["pending", "pending"]


def test_a_mail_that_a_recovery_skipped_is_sent_from_the_payments_page_once(stripe, staff):
    stripe.merchant.sends_mail = True
    save_merchant(stripe.merchant, actor="test")
    order = stripe.create(capture="automatic", customer_email="eva@example.com")
    stripe.work(Lane.CALLS)
    call_command("recover")
    stripe.catch_up()
    ana, address = staff("operator"), url("resend_delivery", Effect.objects.get(target="mail").id)
    assert (address in ana.get(url("payment", order.id)).text, mail.outbox) == (True, [])

    for _ in range(2):
        submit(ana, address, reason="It is not in the mail server's log.")
        stripe.work()
    assert len(mail.outbox) == 1


def test_the_database_holds_no_usable_second_factor_and_its_key_can_be_rotated(db, clock, settings):
    user, key = make_user("operator"), default_key()
    _, codes = two_factor.enrol(user, key, f"{totp(bytes.fromhex(key)):06}")
    stored = {*TOTPDevice.objects.values_list("key", flat=True)}
    assert not {key, *codes} & {*stored, *StaticToken.objects.values_list("token", flat=True)}

    new = b"n" * 32
    settings.ENCRYPTION_KEYS = [new, *settings.ENCRYPTION_KEYS]
    call_command("rotate_encryption")
    settings.ENCRYPTION_KEYS = [new]
    clock.shift(60)
    assert two_factor.verify(user, f"{totp(bytes.fromhex(key)):06}") == two_factor.verify(user, codes[0])


@pytest.mark.parametrize("first", ["link", "book_outside"])
def test_a_strangers_charge_is_linked_or_booked_outside_and_never_both(stripe, desk, first):
    order = stripe.paid()
    reference = strangers_charge(stripe)
    stripe.catch_up()
    amount = desk.case().amount
    books.take(
        stripe, books.write_rows([books.stripe_row("a", f"{amount / 100:.2f}", payment_intent_id=reference)])
    )
    link = partial(desk.use_approved, "link", "unknown_order", payment=order.id, **PROOF)
    book_outside = partial(desk.use_approved, "book_outside", "external_only")
    allowed, refused = (link, book_outside) if first == "link" else (book_outside, link)

    allowed()
    with pytest.raises(Refused):
        refused()
    assert stripe.balances()["processor_receivable"] == 7200 + amount
