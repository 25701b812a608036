"""What buyers and staff see of saved methods."""

from playwright.sync_api import expect

from core.models import AuditEntry, Case
from payments.models import Effect
from tests.fixtures.console import text_of, url
from tests.fixtures.saved import Customer, at_provider, stored_method


def test_a_buyer_saves_a_card_after_going_back_and_support_finds_and_removes_it(
    stripe_world, browse, staff, console_server, settings, tmp_path
):
    world, ana = stripe_world, Customer(stripe_world)
    settings.PUBLIC_URL = console_server
    phone = browse()
    phone.goto(ana.setup().link)
    phone.get_by_role("button", name="Agree and continue").click()
    expect(phone.locator("h1")).to_have_text("Opening the payment page")
    world.work()
    phone.wait_for_url("**/hosted/**")
    phone.go_back()
    phone.get_by_role("button", name="Agree and continue").click()
    phone.wait_for_url("**/hosted/**")
    phone.get_by_role("button").first.click()
    expect(phone.locator("h1")).to_have_text("Waiting for confirmation")
    world.catch_up()
    expect(phone.locator("h1")).to_have_text("Payment method saved")
    renewal = ana.charge(customer_email="ana@example.com")

    page = browse(staff("support"))
    page.goto(url("payment", renewal.id))
    expect(page.locator(".c-page")).to_contain_text("Charged while the buyer was absent")
    page.screenshot(path=tmp_path / "payment.png")
    page.get_by_role("link", name="Saved methods").first.click()
    page.get_by_label("Customer id or e-mail").fill("ANA@example.com")
    page.get_by_role("button", name="Find").click()
    page.wait_for_url("**?customer=ANA*")
    page.screenshot(path=tmp_path / "list.png")
    page.get_by_role("link", name="Visa ending in 4242").click()
    page.get_by_role("link", name="Remove").click()
    page.get_by_label("Reason").fill("She rang.")
    page.get_by_role("button", name="Remove").click()
    expect(page.locator(".c-page")).to_contain_text("Being removed at the provider")
    page.screenshot(path=tmp_path / "method.png")
    world.catch_up()
    assert (at_provider(world), ana.told()) == ([], ["saved", "removed"])
    assert AuditEntry.objects.get(action="payment_method.remove").reason == "She rang."


def test_a_payment_shows_the_method_that_it_saved_and_its_id_can_be_searched(stripe_world, staff):
    ana, support = Customer(stripe_world), staff("support")
    order = ana.buy_and_save()
    stored_method(stripe_world, "ben")
    assert "Saved with this payment" in text_of(support.get(url("payment", order.id)))
    assert "ben" not in text_of(support.get(url("saved_methods"), {"customer": "ana"})).split()
    assert support.get(url("search"), {"q": ana.method["id"]}).url == url("saved_method", ana.method["id"])


def test_an_event_that_the_shop_never_takes_has_a_case_and_can_be_sent_again(stripe_world, staff):
    world, ana = stripe_world, Customer(stripe_world)
    world.shop.status = 500
    method = stored_method(world, "ana")
    ana.remove(method.id)
    Effect.objects.update(tries=100)
    world.work()
    operator, case = staff("operator"), Case.objects.get(reason="failed_effect", merchant=world.merchant)
    assert "payment_method.removed" in text_of(operator.get(url("case", case.id)))
    assert operator.get(url("effect", case.subject)).url.startswith(url("saved_method", method.id))
    world.shop.status = 204
    operator.post(url("resend_delivery", case.subject), {"reason": "The shop is back."})
    world.work()
    assert (ana.told(), world.cases()) == (["removed"], [])
