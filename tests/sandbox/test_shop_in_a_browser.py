"""The demo shop as a buyer meets it, in Chromium, with the real API behind it."""

import asyncio
import threading

import pytest
from aiohttp.test_utils import TestServer
from playwright.sync_api import expect

from payments.models import Payment
from sandbox.shop import events as shop_events
from sandbox.shop.app import create_app
from tests.fixtures.world import Order


@pytest.fixture
def shop(stripe_world, console_server, tmp_path, monkeypatch):
    """Its address. It hears of events through the feed."""
    monkeypatch.setattr(shop_events, "FEED_SECONDS", 0.2)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start():
        world = stripe_world
        server = TestServer(create_app(console_server, world.api.token, world.shop.secret, tmp_path / "db"))
        await server.start_server()
        return server

    server = asyncio.run_coroutine_threadsafe(start(), loop).result()
    yield str(server.make_url("/"))
    asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def work_until(world, page, condition):
    for _ in range(300):
        world.catch_up()
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail(page.locator("body").inner_text())


def test_a_buyer_who_changes_the_cart_during_a_challenge_pays_only_the_new_amount(stripe_world, shop, browse):
    world, page = stripe_world, browse()
    page.goto(shop)
    page.get_by_label("Visa 3220").check()
    page.get_by_role("button", name="Pay €72.00").click()
    work_until(world, page, lambda: not page.url.startswith(shop))
    page.go_back()
    expect(page.locator("#headline")).to_have_text("Your bank needs a word")

    page.get_by_label("Gooseneck kettle").check()
    page.get_by_label("Visa 4242").check()
    page.get_by_role("button", name="Pay €90.00").click()
    work_until(world, page, lambda: page.locator("#headline").inner_text() == "Paid and shipped")
    page.reload()
    expect(page.locator(".total")).to_have_text("Gooseneck kettle€90.00")
    expect(page.get_by_label("Pour-over coffee set")).to_be_disabled()

    old, new = (Order(world, each.id) for each in Payment.objects.order_by("id"))
    assert (old.status, new.status, old["order"]) == ("canceled", "captured", new["order"])
    assert [each["amount"] for each in page.request.get(f"{shop}shipments").json()] == [9000]
    assert world.at_provider()[1] == 9000
