"""A script that tries stolen cards is stopped, and real buyers are not."""

import pytest
from werkzeug.test import Client

from config.wsgi import application
from console.maintenance import erasure
from console.models import FIRING, Alert
from console.monitoring import alerts
from core.merchants.profile import save_merchant
from core.models import AuditEntry, Sample
from core.monitoring import metrics
from payments import declines
from payments.models import Decline
from tests.fixtures.api import refusal
from tests.fixtures.console import submit, text_of, url
from tests.fixtures.world import Order, only_at

DECLINED = "pm_card_visa_chargeDeclined"
SCRIPT, NEIGHBOUR = "203.0.113.7", "203.0.113.8"
REFUSED = (429, "too_many_declines")


def limit(world, **limits):
    for name, value in limits.items():
        setattr(world.merchant, f"declines_per_{name}", value)
    save_merchant(world.merchant, actor="test")


def pay(world, ip, token=DECLINED, **fields):
    response = world.api.post("/v1/payments", world.request(token, buyer={"ip": ip}, **fields))
    world.catch_up()
    return response


def choose(order, ip):
    """On Cuadre's page. Returns the status."""
    form = {"provider_account": order.world.account.id}
    return (
        Client(application)
        .post(order["checkout_url"], data=form, environ_base={"REMOTE_ADDR": ip})
        .status_code
    )


def try_on_page(order, ip, token=DECLINED):
    assert choose(order, ip) == 303
    order.world.work()
    order.pay_on(order["next_action"]["url"], token)
    order.world.catch_up()


def decline_alerts():
    alerts.watch()
    return list(Alert.objects.filter(FIRING, kind="decline_rate").values_list("subject", "count"))


@only_at("stripe", "adyen")
def test_a_script_that_tries_cards_on_one_link_loses_its_page_and_gets_no_other(world):
    """C12."""
    # Adyen's page takes only five tries by itself.
    limit(world, payment=4)
    order, tried = world.checkout(), 0
    for number in range(60):
        if choose(order, f"198.51.100.{number}") == 303:
            world.work()
            page, tried = order["next_action"]["url"], tried + 1
            order.pay_on(page, DECLINED)
            world.catch_up()
    order.pay_on(page)
    world.catch_up()
    assert (tried, world.at_provider()[1], order.shipments) == (4, 0, 0)
    assert (choose(order, NEIGHBOUR), refusal(order.ask("attempts"))) == (429, REFUSED)

    other = world.checkout()
    try_on_page(other, NEIGHBOUR, "pm_card_visa")
    world.wait(minutes=61)
    try_on_page(order, NEIGHBOUR, "pm_card_visa")
    assert (other.shipments, order.shipments, world.cases()) == (1, 1, [])


def test_a_script_that_tries_cards_on_fresh_orders_is_refused_and_raises_one_alert(stripe_world):
    """C12."""
    world, statuses = stripe_world, []
    for _ in range(20):
        statuses += [
            world.api.post("/v1/payments", world.request(DECLINED, buyer={"ip": SCRIPT})).status_code
            for _ in range(10)
        ]
        if statuses[-1] == 201:
            world.catch_up()
    assert statuses == [201] * 20 + [429] * 180
    refused = pay(world, SCRIPT, "pm_card_visa")
    assert (refusal(refused), 3000 < int(refused.headers["Retry-After"]) <= 3600) == (REFUSED, True)
    assert decline_alerts() == [(world.account.id, 20)]
    metrics.flush()
    assert Sample.objects.get(name="cuadre_declines", labels=f"stripe {world.account.id}").value == 20

    # The shop's server sent them all, and its own address counts for nothing.
    assert (pay(world, NEIGHBOUR, "pm_card_visa").status_code, world.paid().shipments) == (201, 1)
    world.jump(minutes=61)
    assert (pay(world, SCRIPT, "pm_card_visa").status_code, decline_alerts()) == (201, [])
    world.jump(days=1)
    erasure.erase_due()
    assert not Decline.objects.exists()


def test_declines_on_a_page_count_against_the_pages_client(stripe_world):
    world = stripe_world
    limit(world, ip=2)
    for _ in range(2):
        try_on_page(world.checkout(), SCRIPT)
    order = world.checkout()
    assert (choose(order, SCRIPT), refusal(pay(world, SCRIPT, None))) == (429, REFUSED)
    assert choose(order, NEIGHBOUR) == 303


def test_one_payment_takes_only_so_many_declined_tokens(world):
    limit(world, payment=2)
    order = world.create(DECLINED)
    world.catch_up()
    order.attempt(DECLINED)
    world.catch_up()
    assert refusal(order.ask("attempts", payment_method="pm_card_visa")) == REFUSED


def test_an_email_address_counts_only_together_with_the_ip(stripe_world):
    world = stripe_world
    limit(world, buyer=1)
    pay(world, SCRIPT, customer_email="ana@example.com")
    assert refusal(pay(world, SCRIPT, customer_email="Ana@example.com")) == REFUSED
    assert pay(world, NEIGHBOUR, customer_email="ana@example.com").status_code == 201
    assert pay(world, SCRIPT, customer_email="bea@example.com").status_code == 201


def test_an_ipv6_network_is_one_address_and_merchants_count_apart(stripe_world, make_world):
    world = stripe_world
    limit(world, ip=1)
    request = world.request(DECLINED, buyer={"ip": "2001:db8:0:1::1"})
    first = world.api.post("/v1/payments", request, key="once")
    world.catch_up()
    assert refusal(pay(world, "2001:db8:0:1::2")) == REFUSED
    assert world.api.post("/v1/payments", request, key="once").json == first.json
    assert pay(world, "2001:db8:0:2::1").status_code == 201

    other = make_world("stripe", name="Other")
    limit(other, ip=1)
    assert pay(other, "2001:db8:0:1::1").status_code == 201


@pytest.mark.parametrize(
    ("provider", "options"),
    [("adyen", {"recurring_processing_model": "Subscription"}), ("paypal", {"payment_type": "RECURRING"})],
)
def test_charges_without_the_buyer_are_neither_counted_nor_refused(make_world, provider, options):
    world = make_world(provider)
    limit(world, ip=1, payment=1)
    if provider == "adyen":
        options = options | {"shopper_reference": "ana"}
    order = Order(world, pay(world, SCRIPT, provider_options=options).json["id"])
    assert (order.status, pay(world, SCRIPT).status_code, refusal(pay(world, SCRIPT))) == (
        "failed",
        201,
        REFUSED,
    )
    order.attempt(provider_options=options)


@pytest.mark.parametrize("on_page", [False, True])
def test_an_account_that_refuses_everything_raises_the_alert_and_locks_no_buyer_out(
    stripe_world, monkeypatch, on_page
):
    world = stripe_world
    monkeypatch.setattr(declines, "JUMP_DECLINES", 2)
    limit(world, ip=1, payment=1)
    world.sandbox.add_fault("400", "authorize", probability=1)
    for _ in range(2):
        if on_page:
            assert choose(world.checkout(), SCRIPT) == 303
            world.catch_up()
        else:
            assert pay(world, SCRIPT, "pm_card_visa").status_code == 201
    assert [account for account, _ in decline_alerts()] == [world.account.id]


def test_declines_that_are_usual_or_a_small_share_raise_no_alert(stripe_world, monkeypatch):
    world = stripe_world
    monkeypatch.setattr(declines, "JUMP_DECLINES", 1)
    monkeypatch.setattr(declines, "KEPT", declines.RECENT * 3)

    def alerts_after(*tokens):
        world.jump(minutes=11)
        for token in tokens:
            world.create(token)
        world.catch_up()
        return len(decline_alerts())

    assert alerts_after(DECLINED, DECLINED, *["pm_card_visa"] * 5) == 0
    assert alerts_after(DECLINED) == 0
    assert alerts_after(*[DECLINED] * 4) == 1


def test_the_merchant_changes_the_limits_in_the_console(stripe_world, staff):
    world, ana = stripe_world, staff("administrator")
    address = url("edit_decline_limits", world.merchant.id)
    limits = {"declines_per_payment": 8, "declines_per_buyer": 12}
    assert "greater than or equal to 1" in text_of(submit(ana, address, **limits, declines_per_ip=0))
    submit(ana, address, **limits, declines_per_ip=1)
    assert (pay(world, SCRIPT).status_code, refusal(pay(world, SCRIPT))) == (201, REFUSED)
    assert AuditEntry.objects.filter(action="merchant.change").count() == 1
