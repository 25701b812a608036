import io
import json
import socket
import tracemalloc

import pytest
import urllib3
from django.db import connection
from django.test import Client as Browser
from werkzeug.test import Client, EnvironBuilder

from config.wsgi import application
from core import db, ttl_cache
from core.http import rate_limits
from core.http.rate_limits import RateLimit
from core.merchants import keys
from core.monitoring import metrics
from payments import accounts
from payments.api import base, screening
from payments.rules import requests
from tests.fixtures.api import refusal


@pytest.fixture
def world(stripe_world):
    return stripe_world


@pytest.fixture
def seconds(monkeypatch):
    """The limiter's clock, which stands still unless the test moves it."""

    class Clock:
        now = 1000.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(rate_limits, "time", clock := Clock())
    return clock


def test_a_merchant_past_its_rate_is_told_when_to_return_and_no_other_is_touched(
    make_world, monkeypatch, seconds
):
    greedy, other = make_world("stripe"), make_world("stripe", name="Other")
    monkeypatch.setattr(base, "WRITES", RateLimit(1, "writes"))
    bodies = [greedy.request() for _ in range(8)]
    answers = [greedy.api.post("/v1/payments", body, key=body["order"]) for body in bodies]

    assert [each.status_code for each in answers] == [201] * 6 + [429] * 2
    assert (refusal(answers[-1]), answers[-1].headers["Retry-After"]) == ((429, "rate_limited"), "1")
    other.create()
    assert len(greedy.api.read("/v1/payments")["data"]) == 6
    seconds.now += 1
    again = greedy.api.post("/v1/payments", bodies[-1], key=bodies[-1]["order"])
    assert again.status_code == 201 and "Idempotent-Replayed" not in again.headers


def test_a_client_token_cannot_be_moved_to_another_shops_place_in_line(world):
    order = world.create()
    token = order["client_token"]
    for sent, status in ((token, 200), (f"{token.rpartition('_')[0]}_elsewhere", 401)):
        buyer = {"Authorization": f"Bearer {sent}"}
        assert world.api.request("GET", f"{order.path}/status", buyer).status_code == status


def test_a_page_costs_its_items_and_a_buyer_uses_none_of_the_merchants_reads(world, monkeypatch, seconds):
    orders = [world.create() for _ in range(6)]
    buyer = {"Authorization": f"Bearer {orders[0]['client_token']}"}
    monkeypatch.setattr(base, "READS", RateLimit(1, "reads"))
    polls = [world.api.request("GET", f"{orders[0].path}/status", buyer) for _ in range(7)]
    assert (polls[-1].status_code, polls[-1].headers["Access-Control-Allow-Origin"]) == (429, "*")
    assert [world.api.get("/v1/payments").status_code for _ in range(2)] == [200, 429]
    world.create()


def test_the_default_rates_admit_twice_the_peak_and_idle_callers_are_forgotten(seconds, settings):
    writes, reads = RateLimit(settings.WRITES_PER_SECOND, ""), RateLimit(settings.READS_PER_SECOND, "")
    for tick in range(20_000):
        seconds.now += 0.001
        assert not any([writes.take("m"), writes.take("m"), *(reads.take("m") for _ in range(6))])
        reads.take(f"pay_{tick}")
    assert len(reads._paid_off) <= rate_limits.MANY_CALLERS + 10


def row_counts():
    return {name: db.run(f'SELECT count(*) FROM "{name}"') for name in connection.introspection.table_names()}


def test_unsigned_webhooks_and_bad_keys_do_not_grow_the_database(make_world):
    ids = [make_world(provider, name=provider).account.id for provider in ("stripe", "adyen", "paypal")]

    def flood(numbers):
        for n in numbers:
            for account_id in (*ids, f"acct_{n}"):
                assert Client(application).post(
                    f"/provider/webhooks/{account_id}", json={"id": n}
                ).status_code in (400, 404)
            assert (
                Client(application)
                .get("/v1/payments", headers={"Authorization": f"Bearer ck_{n}"})
                .status_code
                == 401
            )
        metrics.flush()
        # A slow request can fill one more of a histogram's few buckets.
        return row_counts() | {"core_sample": db.run("SELECT count(*) FROM core_sample WHERE part = ''")}

    assert flood([0]) == flood(range(1, 40))


def test_made_up_keys_and_accounts_push_no_real_one_out_of_memory(world):
    caller, gateway = keys.authenticate(world.api.token), accounts.find_gateway(world.account.id)
    for n in range(20):
        assert keys.authenticate(f"ck_{n}") is accounts.find_gateway(f"acct_{n}") is None
    assert sum(each.cache_info().currsize for each in ttl_cache._caches) < 20
    assert keys.authenticate(world.api.token) is caller and accounts.find_gateway(world.account.id) is gateway


def test_a_payment_takes_only_so_many_operations_of_each_kind(world, monkeypatch):
    monkeypatch.setattr(requests, "MAX_REFUNDS", 3)
    monkeypatch.setattr(requests, "MAX_OF_ANOTHER_KIND", 2)
    order, declined = world.paid(), world.create("pm_card_visa_chargeDeclined")
    world.catch_up()
    declined.attempt("pm_card_visa_chargeDeclined")
    world.catch_up()
    assert refusal(declined.ask("attempts", payment_method="pm_card_visa")) == (409, "too_many_operations")
    assert [order.ask("authentication").status_code for _ in range(3)] == [202, 202, 409]
    assert [order.ask("refunds", amount=1, key=str(n)).status_code for n in (1, 2, 3, 4, 3)] == [
        202,
        202,
        202,
        409,
        202,
    ]
    assert (len(order.operations()), order["pending_refund_amount"]) == (7, 3)


class Endless(io.RawIOBase):
    def readinto(self, buffer):
        buffer[:] = b" " * len(buffer)
        return len(buffer)


def send(world, path, stream, **framing):
    headers = {"Authorization": f"Bearer {world.api.token}", "Idempotency-Key": "k"}
    environ = EnvironBuilder(path, method="POST", headers=headers).get_environ() | {
        "wsgi.input": stream,
        **framing,
    }
    return json.loads(b"".join(application(environ, lambda *_: None)))


CHUNKED = {"HTTP_TRANSFER_ENCODING": "chunked"}


def test_a_huge_or_endless_body_is_refused_in_little_memory(world):
    for path in ("/v1/payments", f"/provider/webhooks/{world.account.id}"):
        for framing in (CHUNKED, {"CONTENT_LENGTH": str(10**12)}):
            tracemalloc.start()
            code, (_, peak) = send(world, path, Endless(), **framing)["code"], tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert code == "request_too_large" and peak < 8 * 2**20


def test_a_body_that_is_cut_short_is_not_a_refund_of_everything(world):
    order = world.paid()
    for arrived in (b"", b" \n"):
        for framing in (CHUNKED, {"CONTENT_LENGTH": "15"}):
            assert (
                "did not arrive whole"
                in send(world, f"{order.path}/refunds", io.BytesIO(arrived), **framing)["detail"]
            )
    assert order.operations("refund") == []


@pytest.mark.parametrize(
    ("details", "cause"),
    [
        ({"a": [0] * 40_000}, "names and values"),
        ({str(n): 0 for n in range(9000)}, "names and values"),
        ({"a": "1 " * 60_000}, "groups of digits"),
        ({"1-" * 60_000: 1}, "groups of digits"),
        ({"a": json.loads("[" * 9 + "]" * 9)}, "nested"),
    ],
    ids=["items", "names", "digits", "digits in a name", "nesting"],
)
def test_a_body_that_would_be_slow_to_screen_is_refused(world, details, cause):
    assert cause in world.create().ask("authentication", details=details).json["detail"]


def test_the_largest_real_bodies_pass(world):
    metadata = {f"key {n}": "1 " * 250 for n in range(50)}
    order = world.create(metadata=metadata)
    assert order.ask("authentication", details={"redirectResult": "Ab0+" * 12_000}).status_code == 202


def test_the_check_digit_is_luhns():
    valid = ["4242424242424242", "378282246310005", "5555555555554444", "6011000990139424"]
    for number in valid:
        assert [last for last in "0123456789" if screening._passes_luhn(number[:-1] + last)] == [number[-1]]


def test_a_stranger_cannot_upload_to_the_console(db):
    assert Browser().post("/admin/login/", {"file": io.BytesIO(b"x" * 100_000)}).status_code == 413


def test_bodies_that_stall_on_every_thread_are_hung_up_on_and_move_no_money(world, web):
    order = world.paid()
    head = f"POST {order.path}/refunds HTTP/1.1\r\nHost: x\r\nIdempotency-Key: k\r\n"
    head += f"Authorization: Bearer {world.api.token}\r\n"
    stalled = []
    for framing in ("Content-Length: 15", "Transfer-Encoding: chunked") * 3:
        stalled.append(socket.create_connection(("127.0.0.1", web.port), timeout=60))
        stalled[-1].sendall(f"{head}{framing}\r\n\r\n".encode())
    for each in stalled:
        with each:
            assert each.recv(100)[:12] in (b"", b"HTTP/1.1 400")
    assert urllib3.request("GET", f"{web.url}/readyz").status == 200
    assert (
        urllib3.request("GET", f"{web.url}/readyz", headers={"X": "x" * 200_000}, retries=False).status == 431
    )
    assert order.operations("refund") == []


def test_an_oddly_framed_refund_is_for_the_amount_in_its_body(world, web):
    order, body = world.paid(), '{"amount":1}'
    chunks = f"3\r\n{body[:3]}\r\n9\r\n{body[3:]}\r\n0\r\n\r\n"
    odd = [
        ("post", f"Content-Length: 12\r\n\r\n{body}"),
        ("POST", f"Content-Length: {'0' * 5000}12\r\n\r\n{body}"),
        ("POST", f"Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}"),
    ]
    for key, (method, rest) in enumerate(odd):
        head = f"{method} {order.path}/refunds HTTP/1.1\r\nHost: x\r\nIdempotency-Key: {key}\r\n"
        with socket.create_connection(("127.0.0.1", web.port), timeout=60) as link:
            link.sendall(f"{head}Authorization: Bearer {world.api.token}\r\n{rest}".encode())
            assert link.recv(100)[:12] == b"HTTP/1.1 202"
    assert order["pending_refund_amount"] == len(odd)
