"""Keys, scopes, isolation, lists, the browser's status, and the OpenAPI description."""

import json
from urllib.parse import parse_qsl

import jsonschema
import pytest
from django.db import connection
from werkzeug.test import Client

from config.wsgi import application
from core.merchants import keys
from core.models import ApiKey, ProviderAccount
from payments.api.urls import urlpatterns
from tests.fixtures.api import Api, refusal
from tests.fixtures.factories import MerchantFactory
from tests.fixtures.saved import Customer


@pytest.fixture
def world(stripe_world):
    return stripe_world


def every_request(order, operation_id):
    posts = {
        "attempts": {"payment_method": "pm_card_visa"},
        **{action: {} for action in ("authentication", "capture", "cancel", "refunds")},
    }
    yield from (("POST", f"{order.path}/{action}", body) for action, body in posts.items())
    yield from (
        ("GET", path, None) for path in (order.path, f"{order.path}/status", f"/v1/operations/{operation_id}")
    )


def test_another_merchants_objects_do_not_exist(world):
    order = world.paid(order="M-1")
    stranger = Api(MerchantFactory())

    for method, path, body in every_request(order, order["operations"][0]["id"]):
        response = stranger.request(method, path, {"Idempotency-Key": "k"}, json=body)
        assert refusal(response) == (404, "not_found"), path
    for path in (
        "payments",
        "payments?order=M-1",
        "events",
        f"events?payment={order.id}",
        "provider_accounts",
    ):
        assert stranger.request("GET", f"/v1/{path}").json["data"] == []
    for path in ("journals", f"journals?payment={order.id}", "balances"):
        assert stranger.request("GET", f"/v1/{path}").json["data"] == []
    assert stranger.get("/v1/balances", provider_account=world.account.id).status_code == 404
    assert stranger.post("/v1/payments", world.request(provider_account=world.account.id)).status_code == 400


def test_each_scope_opens_only_its_own_endpoints(world):
    order = world.paid()
    needs = {
        ("GET", order.path): "payments:read",
        ("GET", "/v1/events"): "payments:read",
        ("POST", f"{order.path}/capture"): "payments:write",
        ("POST", "/v1/payments"): "payments:write",
        ("POST", f"{order.path}/refunds"): "refunds:write",
        ("GET", "/v1/journals"): "ledger:read",
        ("GET", "/v1/balances"): "ledger:read",
    }
    for scope in set(needs.values()):
        api = Api(world.merchant, [scope])
        for (method, path), needed in needs.items():
            assert (api.request(method, path).status_code == 403) == (scope != needed), (scope, path)


def test_a_missing_wrong_or_revoked_key_is_refused(world, monkeypatch):
    monkeypatch.setattr(keys, "STALE_SECONDS", 0)
    for header in ("", "Bearer", "Bearer ck_test_0", f"Basic {world.api.token}", "Bearer é"):
        assert refusal(world.api.request("GET", "/v1/payments", {"Authorization": header})) == (
            401,
            "unauthorized",
        )
    assert world.api.get("/v1/payments").status_code == 200

    keys.revoke_key(world.api.key, actor="test")
    assert world.api.get("/v1/payments").status_code == 401


def test_keys_and_credentials_are_not_stored_in_the_clear(world):
    stored = repr([list(model.objects.values()) for model in (ApiKey, ProviderAccount)])
    assert world.api.token not in stored
    assert world.sandbox.credentials["secret_key"].encode() not in bytes(
        ProviderAccount.objects.get().credentials
    )


def test_the_client_token_reads_one_payments_status_for_a_day(world):
    order, other = world.create(), world.create()
    browser = {"Authorization": f"Bearer {order['client_token']}", "Origin": "https://shop.example"}

    response = world.api.request("GET", f"{order.path}/status", browser)
    assert response.json == {"status": "created", "processing": True, "next_action": None, "failure": None}
    preflight = Client(application).options(f"{order.path}/status")
    assert (
        response.headers["Access-Control-Allow-Origin"]
        == preflight.headers["Access-Control-Allow-Origin"]
        == "*"
    )
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    for path in (f"{other.path}/status", order.path, "/v1/payments"):
        assert world.api.request("GET", path, browser).status_code == 401

    world.jump(hours=25)
    assert world.api.request("GET", f"{order.path}/status", browser).status_code == 401


def pages(world, path, **query):
    while True:
        page = world.api.read(path, limit=2, **query)
        yield from page["data"]
        if not page["has_more"]:
            return
        query["cursor"] = page["next"]


def test_lists_page_through_everything_once(world):
    tokens = ["pm_card_visa", "pm_card_visa_chargeDeclined", "pm_card_visa", "pm_card_visa", "pm_card_visa"]
    ids = [world.create(token, capture="automatic").id for token in tokens]
    world.catch_up()

    assert [each["id"] for each in pages(world, "/v1/payments")] == ids[::-1]
    assert [each["id"] for each in pages(world, "/v1/payments", status="failed")] == [ids[1]]
    assert sorted(each["payment"]["id"] for each in pages(world, "/v1/events")) == ids
    assert len({each["operation"] for each in pages(world, "/v1/journals")}) == 4


def test_the_return_url_gains_the_payments_id(world):
    order = world.create(return_url="https://shop.example/back?cart=1#top")
    world.work()
    [request] = world.sandbox.requests("authorize")
    sent = dict(parse_qsl(request["body"]))
    assert sent["return_url"] == f"https://shop.example/back?cart=1&payment={order.id}#top"


def test_a_currency_goes_to_its_own_default_account(world):
    dollars, _ = world.add_account("stripe", default_for=["USD"])
    assert world.create(currency="USD")["provider_account"] == dollars.id
    assert world.create()["provider_account"] == world.account.id


@pytest.mark.parametrize(
    ("currency", "amount", "sent"), [("ISK", 500, 50000), ("JPY", 500, 500), ("KWD", 1250, 1250)]
)
def test_stripes_own_scale_stays_inside_its_adapter(world, currency, amount, sent):
    """B16, in the request and the webhook."""
    order = world.create("pm_sandbox_lost_response", amount, currency=currency, capture="automatic")
    world.catch_up()
    assert (world.sandbox.books()[0]["captured"], order["captured_amount"]) == (sent, amount)
    assert world.balances(currency) == {"processor_receivable": amount, "merchant_payable": amount}


def test_a_lost_connection_answers_503_once_and_then_recovers(world):
    world.api.get("/v1/payments")
    connection.connection.close()
    assert refusal(world.api.post("/v1/payments", world.request(order="M-1"), key="k")) == (
        503,
        "unavailable",
    )
    assert world.api.post("/v1/payments", world.request(order="M-1"), key="k").status_code == 201
    assert [Client(application).get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_openapi_description_covers_every_path_and_fits_the_real_answers(world):
    description = Client(application).get("/openapi.json").json
    assert set(description["paths"]) == {
        "/" + str(each.pattern).replace("<id:id>", "{id}") for each in urlpatterns
    }
    assert b"/openapi.json" in Client(application).get("/docs").data

    order, challenged = world.paid(metadata={"cart": "7"}), world.create("pm_card_threeDSecure2Required")
    world.create("pm_card_visa_chargeDeclined")
    refund = order.refund(amount=100)
    world.catch_up()
    world.sandbox.open_dispute(order.reference)
    world.catch_up()
    ids = {"/v1/operations/{id}": refund["id"], "/v1/payments/{id}/status": challenged.id}
    setup = Customer(world).setup()
    setup.save()
    ids |= {"/v1/payment_methods/{id}": setup["payment_method"], "/v1/payment_methods/setups/{id}": setup.id}
    for path, methods in description["paths"].items():
        if "get" in methods:
            schema = methods["get"]["responses"]["200"]["content"]["application/json"]["schema"]
            answer = world.api.read(path.format(id=ids.get(path, order.id)))
            jsonschema.validate(answer, schema | {"components": description["components"]})
    always = description["components"]["schemas"]["Payment"]["required"]
    assert set(world.api.read(order.path)) == {*always, "merchant", "checkout_url", "expires_at"}


def test_head_is_answered_like_get_and_refused_where_get_is(stripe_world):
    api, order = stripe_world.api, stripe_world.create()
    paths = (order.path, f"{order.path}/status", "/v1/payments/pay_unknown", f"{order.path}/capture")
    assert [api.request("HEAD", path).status_code for path in paths] == [200, 200, 404, 405]


@pytest.mark.parametrize("parameter", ["charset=utf-8", "charset=latin-1", "name*=unknown''x"])
def test_a_body_is_utf8_json_whatever_its_content_type_says(stripe_world, parameter):
    body = json.dumps(stripe_world.request(order="año-1"), ensure_ascii=False).encode()
    headers = {"Idempotency-Key": "one", "Content-Type": f"application/json; {parameter}"}
    assert stripe_world.api.request("POST", "/v1/payments", headers, data=body).json["order"] == "año-1"
