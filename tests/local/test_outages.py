"""Real processes are killed, frozen and emptied while payments are under way."""

import itertools
import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import psycopg
import pytest
import redis

from config.launcher.service import CUADRE
from sandbox.demo.playground import Playground
from sandbox.demo.storefront import Storefront, eventually
from tests.fixtures.monitoring import recorder


@pytest.fixture(scope="module")
def alerts():
    with recorder() as server:
        yield server


@pytest.fixture(scope="module")
def playground(tmp_path_factory, alerts):
    folder = tmp_path_factory.mktemp("playground")
    settings = {"CUADRE_ALERT_WEBHOOK_URL": alerts.url}
    with Playground(folder, settings=settings, web_arguments=["--workers", "1"]) as running:
        yield running
    shutil.rmtree(folder)


@pytest.fixture
def shop(playground):
    return Storefront(playground)


def sql(playground, statement):
    with psycopg.connect(playground.settings["DATABASE_URL"], autocommit=True) as connection:
        return connection.execute(statement).fetchall()


def wait_until_no_drain_runs(playground):
    running = "SELECT id FROM core_drainslot WHERE until > now()"
    eventually("running drains", lambda: sql(playground, running), lambda slots: not slots)


def assert_each_paid_once(shop, payments):
    for payment in payments:
        paid = shop.expect_paid_once(payment)
        assert {operation["status"] for operation in paid["operations"]} == {"succeeded"}
    assert sql(shop.playground, "SELECT reason FROM core_case") == []


def test_queued_captures_each_complete_once_after_the_worker_is_killed_and_redis_emptied(playground, shop):
    provider = playground.sandbox_account("stripe")
    payments = [shop.pay(f"B17-{n}", 1000 + n) for n in range(100)]
    for payment in payments:
        shop.wait_for(payment, "authorized")
    # Half are killed with the money taken and the answer on its way, and half before they are sent.
    provider.add_fault("slow", "capture", times=50, seconds=60)
    provider.hold_webhooks()
    for payment in payments[:50]:
        shop.ask(payment, "capture")
    eventually(
        "captures in flight", lambda: sum(bool(charge["captured"]) for charge in provider.books()) >= 50
    )
    playground["worker"].kill()
    for payment in payments[50:]:
        shop.ask(payment, "capture")
    playground["redis"].empty()

    expired = sql(
        playground, "UPDATE core_job SET leased_until = now() WHERE leased_until IS NOT NULL RETURNING lane"
    )
    assert expired.count(("calls",)) == 50
    playground["worker"].start()
    for payment in payments:
        shop.wait_for(payment, "captured")
    provider.hold_webhooks(False)

    assert_each_paid_once(shop, payments)
    assert len({request["idempotency_key"] for request in provider.requests("capture")}) == 100


@pytest.mark.parametrize(("outage", "recovery"), [("stop", "start"), ("freeze", "thaw")])
def test_the_api_accepts_payments_without_redis_and_the_backlog_drains_afterwards(
    playground, shop, outage, recovery
):
    # A drain that is already running needs no Redis, and would leave no backlog to see.
    playground["worker"].freeze()
    getattr(playground["redis"], outage)()
    payments = [shop.pay(f"A19-{outage}-{n}", 2000, capture="automatic") for n in range(20)]
    assert all(shop.get(f"/v1/payments/{payment['id']}")["processing"] for payment in payments)
    playground["worker"].thaw()

    getattr(playground["redis"], recovery)()

    assert_each_paid_once(shop, payments)


@pytest.mark.parametrize(("outage", "recovery"), [("stop", "start"), ("freeze", "thaw")])
def test_a_running_worker_goes_on_without_redis(playground, shop, outage, recovery):
    wait_until_no_drain_runs(playground)
    getattr(playground["redis"], outage)()
    try:
        assert_each_paid_once(shop, [shop.pay(f"without-redis-{outage}", 2000, capture="automatic")])
    finally:
        getattr(playground["redis"], recovery)()


def test_a_frozen_database_gives_503s_and_an_alert_and_loses_nothing(playground, shop, alerts):
    body = {"order": "frozen", "amount": 900, "currency": "EUR", "payment_method": "pm_card_visa"}
    create = partial(shop.send, "/v1/payments", body | {"capture": "automatic"}, key="frozen")
    reads = [
        partial(shop.http.request, "GET", playground.url + path) for path in ("/readyz", "/admin/login/")
    ]
    assert [read().status for read in reads] == [200, 200]
    alerts.requests.clear()
    playground["postgres"].freeze()
    try:
        with ThreadPoolExecutor(3) as senders:
            assert list(senders.map(lambda ask: ask().status, [create, *reads])) == [503, 503, 503]
        [(_, message)] = eventually("the alert", lambda: alerts.requests)
    finally:
        playground["postgres"].thaw()

    assert [(each["kind"], each["status"]) for each in json.loads(message)["alerts"]] == [
        ("database_down", "firing")
    ]
    assert_each_paid_once(shop, [create().json()])


def test_the_worker_outlasts_a_redis_that_refuses_writes_as_in_a_failover(playground, shop):
    wake_ups = redis.Redis.from_url(playground.settings["REDIS_URL"])

    def reads(counter):
        return wake_ups.info("commandstats").get("cmdstat_brpop", {}).get(counter, 0)

    def refuse_writes_for_a_while():
        before = reads("calls")
        eventually("a read of the queue", lambda: reads("calls") > before)
        wake_ups.config_set("min-replicas-to-write", 1)
        try:
            time.sleep(2)
        finally:
            wake_ups.config_set("min-replicas-to-write", 0)
        return reads("rejected_calls")

    # After any refusal the worker reads no more until writes are back, so its read may take a few tries to hit.
    eventually("a refused read of the queue", refuse_writes_for_a_while)
    before = reads("calls")
    eventually("the next read of the queue", lambda: reads("calls") > before)

    wait_until_no_drain_runs(playground)
    assert_each_paid_once(shop, [shop.pay("after-the-failover", 2500, capture="automatic")])


def test_an_import_gets_a_process_that_holds_up_no_payment_is_replaced_and_ends_with_its_work(
    playground, shop
):
    def children():
        return playground["worker"].pids()[1:]

    assert children() == []
    review = "from reconciliation.matching import review; review.request(ProviderAccount.objects.first())"
    # So that the import cannot be over before its process is looked for.
    playground["worker"].freeze()
    playground.must_run(CUADRE, "shell", "-c", review, what="Asking for a review")
    playground["worker"].thaw()
    # A wake-up and the standby may each start one, and the later takes the slot.
    first = eventually("a process for the import", children)[0]
    with suppress(ProcessLookupError):
        os.kill(first, signal.SIGSTOP)
        assert_each_paid_once(shop, [shop.pay("during-an-import", 2500, capture="automatic")])
        os.kill(first, signal.SIGKILL)

    waiting = "SELECT id FROM core_job WHERE lane = 'imports'"
    eventually("the review", lambda: sql(playground, waiting), lambda jobs: not jobs)
    eventually("the end of its process", children, lambda left: not left)


def test_a_killed_web_server_is_replaced_and_logged_in_the_usual_format(playground):
    parent, *children = map(psutil.Process, playground["web"].pids())
    [server] = [each for each in children if "--multiprocessing-fork" in each.cmdline()]

    server.kill()

    eventually("the server's end", lambda: not server.is_running())
    playground["web"].wait_until_ready()
    assert playground["web"].pid == parent.pid
    [line] = [each for each in playground["web"].log.read_text().splitlines() if "Unexpected exit" in each]
    assert json.loads(line)["level"] == "error"


@pytest.fixture
def with_a_pool(playground):
    worker = playground["worker"]
    single = worker.command
    worker.command = [word for word in single if word != "--single-process"]
    worker.restart()
    sql(playground, "UPDATE core_lanestate SET heartbeat_at = NULL RETURNING lane")
    served = "SELECT lane FROM core_lanestate WHERE heartbeat_at IS NOT NULL"
    eventually("the pool's work", lambda: sql(playground, served), lambda lanes: len(lanes) == 4)
    yield
    worker.command = single
    worker.restart()


def test_the_worker_outlasts_losing_its_pool_and_then_its_connection(playground, with_a_pool, shop):
    parent, *pool = playground["worker"].pids()
    # So that it learns of all the deaths at once.
    os.kill(parent, signal.SIGSTOP)
    for pid in pool:
        os.kill(pid, signal.SIGKILL)
    eventually("the deaths", lambda: all(psutil.Process(pid).status() == "zombie" for pid in pool))
    os.kill(parent, signal.SIGCONT)
    eventually("a new pool", lambda: len(set(playground["worker"].pids()) - set(pool)) > len(pool))

    redis.Redis.from_url(playground.settings["REDIS_URL"]).client_kill_filter(_type="normal")

    assert_each_paid_once(shop, [shop.pay("after-the-pool", 2500, capture="automatic")])
    assert playground["worker"].pid == parent


def test_a_worker_that_fails_exits_though_its_lanes_are_busy(playground, shop):
    payments, orders = [shop.pay("busy", 2500, capture="automatic")], itertools.count()
    shop.wait_for(payments[0], "captured")
    wake_ups = redis.Redis.from_url(playground.settings["REDIS_URL"])
    [binding] = wake_ups.keys("*_kombu.binding.upkeep")
    wake_ups.lpush(binding.replace(b"_kombu.binding.", b""), "not a message")

    def has_exited():
        payments.append(shop.pay(f"busy-{next(orders)}", 2500, capture="automatic"))
        return not playground["worker"].pid

    eventually("the worker's exit", has_exited)
    playground["worker"].start()
    assert_each_paid_once(shop, payments[-3:])


def test_every_process_reconnects_after_a_crash_of_postgres(playground, shop):
    # A drain that fails drops its own connection, which would hide a standby that never does.
    wait_until_no_drain_runs(playground)
    playground["postgres"].kill()

    playground.revive()
    playground.wait_until_ready()

    sql(playground, "UPDATE core_lanestate SET heartbeat_at = NULL RETURNING lane")
    unserved = "SELECT lane FROM core_lanestate WHERE heartbeat_at IS NULL"
    eventually("lanes without a heartbeat", lambda: sql(playground, unserved), lambda lanes: not lanes)
    # Every web thread gets a turn, and none of them may offer its old connection.
    assert {shop.http.request("GET", f"{playground.url}/readyz").status for _ in range(40)} == {200}
    assert_each_paid_once(shop, [shop.pay("after-the-crash", 3000, capture="automatic")])
