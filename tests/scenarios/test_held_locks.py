"""One payment stays locked. Only its own work waits, and none of that work is lost."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from werkzeug.test import Client

from config.serving import api_server
from config.serving.api_server import ApiServer
from config.wsgi import application
from core import db, ttl_cache
from core.db import timeouts
from core.models import Job, Lane, LaneState, ProviderAccount
from core.outbox import blocked, queue
from core.outbox.drain import Drain
from core.outbox.handlers import HANDLERS
from sandbox.demo.storefront import eventually
from tests.fixtures.api import refusal
from tests.fixtures.console import url
from tests.fixtures.locks import BEGIN, holding, locked
from webhooks.models import Receipt


@pytest.fixture
def world(stripe_world):
    return stripe_world


@contextmanager
def draining(lane, keep_going=lambda: True):
    """A drain on its own thread, which ends once the lane is idle."""

    def run():
        try:
            Drain(lane).run(keep_going, linger=timedelta(0))
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        yield running
        running.result(40)


def wait_until_set_aside(count=1):
    eventually("blocked jobs", lambda: Job.objects.filter(error=blocked.LOCKED).count() == count)


@pytest.fixture
def lock_before_the_answer(world, monkeypatch):
    """Locks a payment between the commit that prepares its call and the call itself."""
    holder = connection.copy()
    holder.inc_thread_sharing()

    def arrange(order):
        def lock_once():
            if holder.connection is None:
                holder.ensure_connection()
                holder.connection.execute(BEGIN, prepare=False)
                holder.connection.execute("SELECT FROM payments_payment WHERE id = %s FOR UPDATE", [order.id])
            return True

        monkeypatch.setattr("core.outbox.lanes.SEND_GATES", [lock_once])
        return lambda: holder.connection.execute("ROLLBACK")

    yield arrange
    holder.close()


def test_an_answer_waits_for_its_locked_payment_and_other_calls_go_on(world, lock_before_the_answer):
    order = world.authorized()
    order.capture()
    unlock = lock_before_the_answer(order)
    with draining(Lane.CALLS):
        try:
            wait_until_set_aside()
            # Far longer than a lease, which the worker keeps renewing.
            for _ in range(3):
                world.jump(seconds=queue.LEASE.total_seconds() - 10)
                eventually("the renewal", lambda: not queue.has_work(Lane.CALLS, soon()))
            bystander = world.create()
            eventually("the bystander", lambda: bystander.status == "authorized")
            job = Job.objects.get(error=blocked.LOCKED)
            assert (order.status, job.claims, job.faults, job.crashes) == ("authorized", 1, 0, 0)
        finally:
            unlock()
    assert (order.status, len(world.sandbox.requests("capture")), world.cases()) == ("captured", 1, [])


def soon():
    return timezone.now() + timedelta(seconds=20)


def test_a_worker_that_stops_hands_back_an_answer_that_it_cannot_store(
    world, lock_before_the_answer, monkeypatch
):
    monkeypatch.setattr("core.outbox.drain.STOP_SECONDS", 0)
    order, wanted = world.authorized(), [True]
    order.capture()
    unlock = lock_before_the_answer(order)
    with draining(Lane.CALLS, lambda: wanted[0]):
        try:
            wait_until_set_aside()
        finally:
            wanted[0] = False
    unlock()

    job = Job.objects.get(error=blocked.LOCKED)
    assert (job.leased_until, job.faults, job.crashes) == (None, 0, 0)
    world.wait(seconds=5, webhooks=False)
    assert (order.status, world.at_provider()) == ("captured", (1, 7200, 0))


def test_a_call_waits_for_its_locked_payment_and_its_batch_goes_on(world):
    orders = [world.create() for _ in range(5)]
    with ExitStack() as lock:
        lock.enter_context(locked(orders[2].id))
        with draining(Lane.CALLS), lock:
            expected = ["authorized", "authorized", "created", "authorized", "authorized"]
            eventually("the others", lambda: [order.status for order in orders] == expected)
    assert (orders[2].status, len(world.sandbox.requests("authorize"))) == ("authorized", 5)


def test_a_batch_whose_payments_are_all_locked_is_not_tried_one_by_one(world, monkeypatch):
    """As when another lane's batch is slow. The lane would stand still meanwhile, and then commit each alone."""
    orders, send = [world.create() for _ in range(64)], HANDLERS["send"]
    start, sizes = send.start, []
    monkeypatch.setattr(send, "start", lambda jobs: sizes.append(len(jobs)) or start(jobs))
    drain = Drain(Lane.CALLS)
    with holding("SELECT FROM payments_payment FOR UPDATE"), timeouts.limited(timeouts.JOB):
        drain._claim_and_start()
    drain.run(linger=timedelta(0))
    assert (sizes[0], len(sizes) < len(orders)) == (len(orders), True)
    assert ({order.status for order in orders}, len(world.sandbox.requests("authorize"))) == (
        {"authorized"},
        64,
    )


def test_calls_that_were_set_aside_together_do_not_wait_for_another_accounts_pause(world, monkeypatch):
    monkeypatch.setattr("core.outbox.steps.MOST_SPLITS", 0)
    other, _ = world.add_account("stripe")
    paused, free = world.create(provider_account=other.id), world.create()
    drain = Drain(Lane.CALLS)
    with holding("SELECT FROM payments_payment FOR UPDATE"), timeouts.limited(timeouts.JOB):
        drain._claim_and_start()
    ProviderAccount.objects.filter(id=other.id).update(paused=True)
    ttl_cache.forget()
    deadline = time.monotonic() + 30
    drain.run(lambda: free.status == "created" and time.monotonic() < deadline, linger=timedelta(0))
    assert (free.status, paused.status) == ("authorized", "created")


def test_one_free_payment_among_many_locked_ones_goes_on(world):
    *others, free = [world.create() for _ in range(20)]
    with ExitStack() as lock:
        lock.enter_context(holding(f"SELECT FROM payments_payment WHERE id <> '{free.id}' FOR UPDATE"))
        with draining(Lane.CALLS), lock:
            eventually("the free one", lambda: free.status == "authorized")
            assert {order.status for order in others} == {"created"}
    assert {order.status for order in others} == {"authorized"}


def test_a_webhook_waits_for_its_locked_payment_and_other_receipts_are_read(world):
    orders = [world.create(capture="automatic") for _ in range(2)]
    world.work(Lane.CALLS)
    for delivery in world.webhooks():
        assert world.post_webhook(delivery).status_code == 200

    def read_for():
        return set(Receipt.objects.exclude(payment_id="").values_list("payment_id", flat=True))

    with ExitStack() as lock:
        lock.enter_context(locked(orders[0].id))
        with draining(Lane.RECEIPTS), lock:
            eventually("the other's receipts", lambda: read_for() == {orders[1].id})
    assert (read_for(), world.cases()) == ({order.id for order in orders}, [])


def test_a_locked_heartbeat_does_not_stop_its_lane(world):
    world.work(Lane.CALLS)
    world.jump(minutes=1)
    order = world.create()
    with holding(f"UPDATE {LaneState._meta.db_table} SET paused = false"), draining(Lane.CALLS):
        eventually("the payment", lambda: order.status == "authorized")


def test_a_console_page_that_waits_too_long_for_a_lock_says_so(world, staff, monkeypatch):
    monkeypatch.setattr(timeouts, "CONSOLE", timeouts.CONSOLE._replace(lock_seconds=0.05))
    client, page = staff("operator", name="ana"), url("payment", world.authorized().id)
    with holding("LOCK TABLE payments_payment"):
        answer = client.get(page)
    assert answer.status_code == 503 and "holds its lock" in answer.text
    assert client.get(page).status_code == 200


@pytest.fixture
def send(world, monkeypatch):
    """Sends a request through the web process's lines, without waiting for its answer."""
    server, keys = ApiServer(application, threads=1, per_caller=100), itertools.count()
    others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    before = db.run(others)

    def post(path, body):
        headers = {"Authorization": f"Bearer {world.api.token}", "Idempotency-Key": f"key-{next(keys)}"}
        return Client(server).post(path, json=body, headers=headers)

    with ThreadPoolExecutor(20) as senders:
        yield lambda *request: senders.submit(post, *request)
    # The server's threads never end, and their connections would keep the database from being dropped.
    for (pid,) in set(db.run(others)) - set(before):
        db.run("SELECT pg_terminate_backend($1)", pid)


def test_requests_that_wait_for_a_locked_payment_hold_no_thread(world, send, monkeypatch):
    monkeypatch.setattr(api_server, "LOCK_PATIENCE_SECONDS", 30)
    monkeypatch.setattr(api_server, "ANSWER_SECONDS", 40)
    order, other = world.authorized(), world.authorized()
    with locked(order.id):
        waiting = []
        for _ in range(api_server.BATCHING_THREADS + 1):
            waiting += [
                send("/v1/payments", world.request(order=order["order"])),
                send(f"{order.path}/capture", {}),
            ]
            bystander = send("/v1/payments", world.request())
            assert bystander.result(30).status_code == 201
        assert send(f"{other.path}/capture", {}).result(30).status_code == 202
        assert not any(each.done() for each in waiting)
    assert sorted(each.result(30).status_code for each in waiting) == [202, 409, 409, 409, 409, 409]


def test_a_request_whose_payment_stays_locked_gets_a_503_that_says_so(world, send, monkeypatch):
    monkeypatch.setattr(api_server, "LOCK_PATIENCE_SECONDS", 0.2)
    order = world.authorized()
    with locked(order.id):
        answer = send(f"{order.path}/capture", {}).result(30)
    assert (refusal(answer), answer.headers["Retry-After"]) == ((503, "unavailable"), "1")
    assert "lock" in answer.json["detail"] and order.operations() == ["authorize:succeeded"]


def test_a_request_that_is_stuck_for_any_reason_gets_a_503_within_the_promised_ten_seconds(db, monkeypatch):
    def stuck(environ, start_response):
        freed.wait(20)
        start_response("200 OK", [])
        return []

    assert api_server.ANSWER_SECONDS < 10
    monkeypatch.setattr(api_server, "ANSWER_SECONDS", 0.05)
    freed = threading.Event()
    try:
        assert Client(ApiServer(stuck, threads=1, per_caller=1)).get("/readyz").status_code == 503
    finally:
        freed.set()


def test_a_connection_that_was_closed_while_idle_costs_no_request(world, send, monkeypatch):
    # Even when it is closed just after its last use.
    monkeypatch.setattr(api_server, "RESTED_SECONDS", float("inf"))
    for _ in range(4):
        assert send("/v1/payments", world.request()).result(30).status_code == 201
        db.run(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
