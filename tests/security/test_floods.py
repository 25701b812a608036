"""The serving layer, around an application that answers only when the test lets it."""

import io
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest
from django.db import connections
from werkzeug.test import Client
from werkzeug.wsgi import ClosingIterator

from config.serving import api_server
from config.serving.api_server import ApiServer
from config.serving.pooled_server import PooledServer
from core.scheduling import schedule_as_batch

ROOM = 10
STATUSES = {"greedy": "200 OK", "quiet": "200 OK", "preflight": "204 No Content"}


class Gated:
    def __init__(self):
        self.served, self.open, self.entered = [], threading.Event(), threading.Semaphore(0)

    def __call__(self, environ, start_response):
        self.entered.release()
        assert self.open.wait(30)
        key = environ["HTTP_AUTHORIZATION"].split()[1]
        self.served.append(key)
        if key == "panic":
            raise BaseException
        start_response(STATUSES.get(key, "401 Unauthorized"), [])
        return [b"%d" % len(environ["wsgi.input"].read())]


@pytest.fixture
def gated():
    gated = Gated()
    server = ApiServer(gated, threads=1, per_caller=ROOM)

    def ask(key, body=b""):
        headers = {"Authorization": f"Bearer {key}"}
        return Client(server).post("/v1/unbatched", headers=headers, data=io.BytesIO(body))

    gated.open.set()
    for key, status in STATUSES.items():
        assert ask(key).status == status and gated.entered.acquire()
    gated.open.clear()
    gated.served.clear()
    with ThreadPoolExecutor(40) as senders:
        gated.send = lambda *request: senders.submit(ask, *request)
        gated.send("greedy")
        assert gated.entered.acquire(timeout=30)
        yield gated
        gated.open.set()


def first_answers(sent, count):
    return [each.result() for each in islice(as_completed(sent, 30), count)]


@pytest.mark.parametrize(
    "flood", [["greedy"] * 15, [f"made-up-{n}" for n in range(15)], ["preflight"] * 8 + ["made-up"] * 7]
)
def test_a_flood_is_turned_away_and_another_merchant_does_not_wait_behind_it(gated, flood):
    turned_away = first_answers([gated.send(key) for key in flood], len(flood) - ROOM)
    assert {(each.status_code, each.json["code"]) for each in turned_away} == {(429, "rate_limited")}
    # One more than fits, so that its refusal shows that the others are in line.
    quiet = [gated.send("quiet") for _ in range(ROOM + 1)]
    assert first_answers(quiet, 1)[0].status_code == 429
    gated.open.set()

    assert [each.result().status_code for each in quiet].count(200) == ROOM
    assert [key == "quiet" for key in gated.served[1:7]] == [False, True] * 3


def test_only_a_few_large_bodies_are_held_at_once(request, monkeypatch):
    monkeypatch.setattr(api_server, "LARGE_BODIES", 2)
    gated = request.getfixturevalue("gated")
    large = [gated.send("greedy", b"x" * 100_000) for _ in range(3)]
    assert first_answers(large, 1)[0].status_code == 429
    gated.open.set()
    assert [each.result().text for each in large].count("100000") == 2
    assert gated.send("greedy", b"x" * 100_000).result().text == "100000"


def test_strangers_cannot_use_up_the_room_for_large_bodies(request, monkeypatch):
    monkeypatch.setattr(api_server, "LARGE_BODIES", 1)
    gated = request.getfixturevalue("gated")
    for key in ("made-up", "quiet"):
        large = [gated.send(key, b"x" * 100_000) for _ in range(2)]
        assert first_answers(large, 1)[0].status_code == 429
    gated.open.set()
    assert sorted(each.result().status_code for each in large) == [200, 429]


def test_a_panic_is_answered_and_its_thread_serves_on(gated):
    gated.open.set()
    assert [gated.send(key).result(10).status_code for key in ("panic", "quiet")] == [500, 200]


def test_only_so_many_console_requests_hold_a_thread_of_the_server():
    gated = Gated()
    server = PooledServer(lambda *request: ClosingIterator(gated(*request)), at_once=1, waiting=2)

    def visit():
        return Client(server).get("/admin/", headers={"Authorization": "Bearer quiet"}, buffered=True)

    with ThreadPoolExecutor(5) as senders:
        visits = [senders.submit(visit) for _ in range(5)]
        assert [each.status_code for each in first_answers(visits, 2)] == [503, 503]
        gated.open.set()
        assert [each.result().status_code for each in visits].count(200) == 3
        assert senders.submit(visit).result().status_code == 200


def test_a_console_connection_is_lent_until_the_download_ends_or_is_given_up():
    def export(environ, start_response):
        return (connections["default"] for _ in range(2))

    def visit():
        server = PooledServer(export, at_once=2, waiting=0)
        download = server({}, None)
        first = next(download)
        with ThreadPoolExecutor(1) as other:
            assert first not in other.submit(lambda: list(server({}, None))).result()
        download.close()
        assert list(server({}, None)) == [first, first]

    with ThreadPoolExecutor(1) as thread:
        thread.submit(visit).result()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these policies.")
def test_threads_that_the_server_starts_later_are_scheduled_as_batch():
    def start_server():
        schedule_as_batch()
        with ThreadPoolExecutor(1) as later_thread:
            return later_thread.submit(os.sched_getscheduler, 0).result()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(start_server).result() == os.SCHED_BATCH
