"""The list of disputes, and the record of a payment."""

from pathlib import Path

from django.utils import timezone

from core.merchants.profile import save_merchant
from core.models import AuditEntry, Case
from payments.events import retention
from payments.models import Effect
from payments.services import checkout
from tests.fixtures.console import confirm, text_of, url
from tests.fixtures.screens import faults_of, needs_axe

DETAILS = {
    "customer": "C-7",
    "customer_email": "ana@example.com",
    "items": [{"name": "Blue <b>lamp</b>", "quantity": 2, "unit_amount": 3600}],
    "shipping": {"name": "Ana Ruiz", "address": {"line1": "Calle Mayor 1", "city": "Madrid"}},
    "buyer": {"ip": "203.0.113.7"},
}


def disputed(world, control="open_dispute", **fields):
    order = world.paid(**fields)
    whole = {"amount": None} if control == "open_dispute" else {}
    world.sandbox.control(control, reference=order.reference, **whole)
    world.catch_up()
    return order


def listed(client, **query):
    page = client.get(url("disputes"), query).context["page"]
    return [row.payment.id for row in page] + (
        listed(client, **query | {"after": page.after}) if page.after else []
    )


def test_disputes_are_listed_by_deadline_until_they_are_answered(make_world, staff, monkeypatch):
    # This loads every page, so that none is first imported while the size is patched.
    url("disputes")
    for module in ("common.paging", "operations.disputes.dispute_list"):
        monkeypatch.setattr(f"console.{module}.PAGE_SIZE", 1)
    other, world = make_world("stripe", name="Other"), make_world("stripe")
    client, later = staff("support", merchants=[world.merchant]), world.paid()
    sooner = disputed(world)
    disputed(other)
    world.jump(days=2)
    world.sandbox.open_dispute(later.reference)
    warned = disputed(world, "warn_of_fraud")
    assert listed(client) == [warned.id, sooner.id, later.id]
    assert listed(client, stage="fraud_warning") == [warned.id]

    world.sandbox.control("answer_dispute", reference=sooner.reference)
    world.sandbox.close_dispute(later.reference, won=True)
    world.catch_up()
    views = [listed(client, show=view) for view in ("", "answered", "closed")]
    assert views == [[warned.id], [sooner.id], [later.id]]


def test_a_chargeback_shows_its_deadline_and_its_page_at_the_provider(world, staff):
    order, client = disputed(world, order="M-7"), staff("support")
    address = {
        "stripe": f"https://dashboard.stripe.com/test/payments/{order.reference}",
        "adyen": f"https://ca-test.adyen.com/ca/ca/accounts/showTx.shtml?pspReference={order.reference}",
        "paypal": f"https://www.sandbox.paypal.com/resolutioncenter/view/{order['dispute']['provider_reference']}",
    }[world.provider]
    response = client.get(url("disputes"))
    assert address in response.text and url("refund", order.id) not in response.text
    assert all(each in text_of(response) for each in ("M-7", "In 9 days", "Chargeback", "72.00 EUR"))
    world.jump(days=11)
    assert "Passed 1 day" in text_of(client.get(url("disputes")))


def test_a_disputes_case_says_where_to_answer_and_by_when(stripe_world, staff):
    order = disputed(stripe_world, "open_inquiry")
    response = staff("operator").get(url("case", Case.objects.get().id))
    assert all(
        each in text_of(response) for each in ("Next: Answer the inquiry at Stripe", "In 9 days", "Open at")
    )
    assert url("refund", order.id) in response.text
    assert "True" not in text_of(response) and "+00:00" not in text_of(response)


def test_a_refund_is_offered_for_an_inquiry_only_where_it_ends_one(world, staff):
    order = disputed(world, "open_inquiry")
    assert (url("refund", order.id) in staff("support").get(url("disputes")).text) == (
        world.provider != "adyen"
    )


def test_a_fraud_warning_leaves_the_list_with_its_refund(stripe_world, staff):
    order, client = disputed(stripe_world, "warn_of_fraud"), staff("support")
    assert url("refund", order.id) in client.get(url("disputes")).text
    assert url("refund", order.id) not in staff("auditor").get(url("disputes")).text
    confirm(client, url("refund", order.id), amount="72.00")
    assert url("refund", order.id) not in client.get(url("disputes")).text
    stripe_world.catch_up()
    assert (listed(client), listed(client, show="closed")) == ([], [order.id])


def test_the_record_has_what_a_bank_asks_for_and_its_download_is_audited(stripe_world, staff):
    world, client = stripe_world, staff("support")
    world.merchant.sends_mail = True
    save_merchant(world.merchant, actor="test")
    world.paid(order="M-1", customer="C-7")
    world.paid(order="M-2", customer="C-8")
    disputed(world, order="M-3", customer="C-7")
    order = disputed(world, order='M-4 "ñ"', **DETAILS)
    response = client.get(url("payment_record", order.id))
    assert response["Content-Disposition"] == 'attachment; filename="payment-m-4-n.html"'
    text = text_of(response)
    for fact in ("Visa ending in 4242", order.reference, "Blue <b>lamp</b>", "Calle Mayor 1", "203.0.113.7"):
        assert fact in text
    assert "A receipt was mailed" in text and "Chargeback over 72.00 EUR" in text
    assert [each in text for each in ("M-1", "M-2", "M-3")] == [True, False, False]
    entry = AuditEntry.objects.get(action="payment.download_record")
    assert (entry.actor, entry.subject) == (client.user.username, order.id)


def test_the_record_does_not_call_a_mailed_link_a_refund(stripe_world, staff):
    world = stripe_world
    request = {"order": "M-1", "amount": 7200, "currency": "EUR"}
    payment_id = world.api.post("/v1/payments", request).json["id"]
    checkout.mail_link(payment_id, "ana@example.com", actor="test")
    world.work()
    text = text_of(staff("support").get(url("payment_record", payment_id)))
    assert "The payment link was mailed" in text and "refund was mailed" not in text


def test_a_disputed_payment_keeps_its_logs_and_a_later_dispute_says_that_they_are_gone(stripe_world, staff):
    world = stripe_world
    world.merchant.sends_mail = True
    save_merchant(world.merchant, actor="test")
    early, late = disputed(world, **DETAILS), world.paid(**DETAILS)
    Case.objects.update(resolved_at=timezone.now())
    world.jump(days=551)
    retention.delete_expired_logs(timezone.now())
    assert set(Effect.objects.values_list("event__payment", flat=True)) == {early.id}

    world.sandbox.control("open_dispute", reference=late.reference, amount=None)
    world.catch_up()
    client, case = staff("operator"), Case.objects.get(payment_id=late.id)
    assert "A receipt was mailed" in text_of(client.get(url("payment_record", early.id)))
    assert "may no longer be on record" in text_of(client.get(url("payment_record", late.id)))
    assert "may have been deleted" in text_of(client.get(url("case", case.id)))


@needs_axe
def test_a_full_list_a_search_and_the_record_are_accessible(stripe_world, staff, browse, tmp_path):
    world = stripe_world
    order = disputed(world, **DETAILS)
    world.jump(days=8)
    disputed(world, "open_inquiry", amount=125000)
    disputed(world, "warn_of_fraud", customer_email="a.rather.long.address@example.com")
    page, faults = browse(staff("administrator")), []
    screens = {"disputes": "", "payments": "?amount=72", "search": "?q=****+4242"}
    for name, query in screens.items():
        page.goto(url(name) + query)
        faults += faults_of(page, tmp_path / name)
    page.goto(url("payment", order.id))
    faults += faults_of(page, tmp_path / "payment")
    with page.expect_download() as started:
        page.get_by_text("Download record").first.click()
    page.set_content(Path(started.value.path()).read_text(encoding="utf-8"))
    assert faults + faults_of(page, tmp_path / "record") == []
