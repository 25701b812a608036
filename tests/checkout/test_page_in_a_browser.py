"""The checkout page in Chromium, at the size of a phone."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from core.merchants.profile import set_branding
from payments import accounts
from tests.fixtures.buyer import choose, link_of, png
from tests.fixtures.saved import Customer

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def phone(browse, console_server, settings):
    settings.PUBLIC_URL = console_server
    page = browse()
    page.set_viewport_size(PHONE)
    return page


def test_a_buyer_pays_by_keyboard_after_going_back_and_a_decline(world, phone, console_server):
    order = world.checkout(return_url=f"{console_server}/healthz")
    phone.goto(order["checkout_url"])
    phone.keyboard.press("Tab")
    phone.keyboard.press("Enter")
    expect(phone.locator("h1")).to_have_text("Opening the payment page")
    world.work()
    phone.wait_for_url(order["next_action"]["url"])

    phone.go_back()
    expect(phone.locator("h1")).to_contain_text("Amount to pay")
    phone.get_by_role("button").first.click()
    phone.wait_for_url(order["next_action"]["url"])
    phone.get_by_label("Token").select_option("pm_card_visa_chargeDeclined")
    phone.get_by_role("button", name="Pay").click()
    expect(phone.get_by_role("alert")).to_contain_text("declined")
    phone.get_by_label("Token").select_option("pm_card_visa")
    phone.get_by_role("button", name="Pay").click()
    expect(phone.locator("h1")).to_have_text("Waiting for confirmation")
    world.catch_up()
    expect(phone.locator("h1")).to_have_text("Paid")
    phone.wait_for_url(f"**/healthz?payment={order.id}")
    assert (order.shipments, len(order.operations("authorize"))) == (1, 1)


def test_a_buyer_whose_wallet_is_declined_goes_back_to_paypal_and_pays(make_world, phone, tmp_path):
    """C13."""
    world = make_world("paypal")
    order = world.checkout(payment_method_type="paypal", return_url=None)
    phone.goto(order.open_page(method="paypal"))
    phone.get_by_label("Token").select_option("pm_card_visa_chargeDeclined")
    phone.get_by_role("button", name="Pay").click()
    expect(phone.locator("h1")).to_have_text("Waiting for confirmation")
    world.work()
    expect(phone.get_by_role("alert")).to_contain_text("declined")

    phone.get_by_role("button").click()
    phone.wait_for_url(order["next_action"]["url"])
    phone.get_by_role("button", name="Pay").click()
    expect(phone.get_by_text("confirm it here")).to_be_visible()
    phone.screenshot(path=tmp_path / "confirm.png")
    phone.get_by_role("button", name="Pay 72.00 EUR").click()
    expect(phone.locator("h1")).to_have_text("Confirming your payment")
    world.work()
    expect(phone.locator("h1")).to_have_text("Paid")
    assert (order.shipments, len(world.sandbox.requests("authenticate"))) == (1, 2)


def every_state(world):
    """The name of each look that the page has, and an address that shows it."""
    world.account.checkout_methods = ["card", "ideal", "klarna", "sepa_debit"]
    accounts.save_account(world.account, actor="test")
    items = [{"name": "Stoneware mug", "quantity": 2, "unit_amount": 3350}]

    def new(token=None, **fields):
        order = world.checkout(description="Mugs", items=items, shipping_amount=500, **fields)
        if token:
            order.pay_on(order.open_page(), token)
            world.catch_up()
        return order

    yield "unpaid", link_of(new())
    yield "unpaid", link_of(new(payment_method_type="card", locale="de", order="W" * 200))
    yield "paid", link_of(new("pm_card_visa"))
    yield "authorized", link_of(new("pm_card_visa", capture="manual"))
    debit = new("pm_sandbox_delayed")
    yield "processing", link_of(debit)
    world.sandbox.control("finish_processing", reference=debit.reference, approved=False)
    world.catch_up()
    yield "declined", link_of(debit)
    order = new()
    # Past its last reload, so that it stays while it is checked.
    yield "opening", f"{choose(order).location}?reloads=99"
    world.work()
    yield "open", f"{link_of(order)}/return?reloads=99"
    order.cancel()
    yield "canceled", link_of(order)
    saving = link_of(new(customer="ana", save_payment_method=True))
    yield "unpaid", saving
    yield "unpaid", f"{saving}?save=no"
    setup = Customer(world).setup(locale="fr")
    yield "unsaved", setup.link
    setup.save()
    yield "saved", setup.link
    order = new(expires_in=600)
    world.jump(hours=1)
    yield "expired", link_of(order)
    yield "error", "/pay/nothing"


@pytest.mark.skipif("CUADRE_TEST_AXE" not in os.environ, reason="CUADRE_TEST_AXE does not name axe.min.js.")
def test_every_state_fits_a_phone_and_has_no_accessibility_violation(stripe_world, phone, tmp_path):
    axe = Path(os.environ["CUADRE_TEST_AXE"]).read_text(encoding="utf-8")
    # A pale colour, on which white text could not be read.
    set_branding(stripe_world.merchant.id, color="#facc15", logo=png(), actor="test")
    for number, (state, address) in enumerate(every_state(stripe_world)):
        phone.goto(address)
        phone.screenshot(path=tmp_path / f"{number:02}-{state}.png")
        assert phone.locator("body").get_attribute("data-state") == state
        assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        phone.evaluate(axe)
        assert phone.evaluate("axe.run().then(found => found.violations)") == [], state
