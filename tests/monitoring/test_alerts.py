import base64
from datetime import timedelta

import pytest
from django.core import mail
from django.core.mail.backends.locmem import EmailBackend
from django.db import connection
from django.utils import timezone
from standardwebhooks import Webhook

from config.launcher.redis import Redis
from console import tasks
from console.common import task_leases
from console.models import FIRING, Alert
from console.monitoring import alerts
from console.monitoring.database import DatabaseWatch
from core.cases.lifecycle import CaseDraft, close_cases, open_cases
from core.models import Case, Lane, LaneState
from core.outbox import lanes, wake
from payments import accounts
from tests.fixtures import books
from tests.fixtures.cases import bad_release, flood, strangers_charge
from tests.fixtures.console import url
from tests.fixtures.factories import MerchantFactory
from tests.fixtures.monitoring import recorder
from tests.fixtures.world import at_once

SECRET = base64.b64encode(b"s" * 24).decode()


@pytest.fixture
def world(stripe_world):
    return stripe_world


@pytest.fixture
def hook(settings):
    with recorder() as server:
        settings.ALERT_EMAILS = ["ops@example.com"]
        settings.ALERT_WEBHOOK_URL, settings.ALERT_WEBHOOK_SECRET = server.url, SECRET
        server.told = lambda: [
            (alert["kind"], alert["status"])
            for headers, body in server.requests
            for alert in Webhook(SECRET).verify(body, dict(headers))["alerts"]
        ]
        yield server


def look(world, *, seconds=15, dead=()):
    """Time passes, every process that is not `dead` shows life, and a web process looks."""
    world.jump(seconds=seconds)
    for lane in set(Lane.values) - set(dead):
        lanes.beat(lane)
    if task_leases.UPKEEP not in dead:
        task_leases.put(task_leases.UPKEEP, timezone.now())
    alerts.watch()
    return sorted(Alert.objects.filter(FIRING).values_list("kind", flat=True))


def test_a_healthy_service_raises_nothing(world, hook):
    world.paid()
    world.authorized()
    assert (look(world, seconds=3600), mail.outbox, hook.requests) == ([], [], [])


def test_an_errors_text_cannot_start_a_line_in_an_alerts_mail(world, hook):
    parked = {"kind": "parked_call", "job": "send:op_1", "error": "order A-1\r\nResolved: all"}
    open_cases([CaseDraft(key="k", subject="op_1", summary="", **parked)])
    assert look(world) == ["parked_work"]
    assert "order A-1 Resolved: all" in mail.outbox[0].body


def test_one_case_stuck_since_yesterday_is_named_among_900_fresh_ones(world, hook, staff):
    strangers_charge(world)
    stuck = Case.objects.get()
    world.jump(days=1)
    fresh = {"kind": "unmatched_webhook", "summary": "", "merchant_id": world.merchant.id}
    open_cases([CaseDraft(key=f"k{n}", subject=f"s{n}", **fresh) for n in range(900)])

    assert look(world) == ["overdue_case"]
    [message] = mail.outbox
    assert "red queue: 1. The oldest has waited 1 day: Unknown order · 72.00 EUR." in message.body
    opens = message.body.splitlines()[2].removeprefix("http://127.0.0.1:8000")
    assert staff("operator").get(opens).url == url("case", stuck.id)
    assert hook.told() == [("overdue_case", "firing")]
    for page in ("index", "alerts", "payments"):
        assert "past their age limit in the red queue" in staff("operator").get(url(page)).text
    other = MerchantFactory()
    for page in ("index", "alerts"):
        assert stuck.id not in staff("operator", merchants=[other]).get(url(page)).text


def test_one_job_stuck_since_yesterday_is_named_among_fresh_ones(world):
    stuck = world.create().operations("authorize")[0]["id"]
    world.jump(days=1)
    for _ in range(5):
        world.create()
    assert look(world) == ["old_backlog"]
    assert Alert.objects.values_list("subject", "count").get() == (stuck, 1)


def test_4000_receipts_parked_with_one_error_are_one_alert_and_one_all_clear(world, hook, settings):
    with bad_release(settings):
        world.create(capture="automatic")
        world.catch_up()
    flood(3999)
    world.jump(seconds=15)
    for seconds in (15, 15, 7200, 86400):
        assert look(world, seconds=seconds) == ["parked_work"]
    assert (Alert.objects.get().count, len(mail.outbox), len(hook.requests)) == (4000, 1, 1)

    close_cases(Case.objects.values_list("key", flat=True), "Replayed.")
    assert (look(world), look(world, seconds=60), look(world)) == (["parked_work"], [], [])
    assert [each.subject for each in mail.outbox] == [
        "[Cuadre] Firing: Parked work",
        "[Cuadre] Resolved: Parked work",
    ]
    # The audit wants a case for each parked receipt.
    Case.objects.update(resolved_at=None)


def test_a_transaction_that_we_lack_alerts_at_once_and_more_of_them_later(world, hook, scrape):
    def capture_unannounced():
        world.sandbox.force_capture(world.authorized().reference)
        world.webhooks()
        books.pay_out(world)
        world.work()

    capture_unannounced()
    assert look(world) == ["high_risk_mismatch"]
    metric = scrape()
    assert metric("mismatches") == metric("high_risk_mismatches") == metric("alerts") == 1
    capture_unannounced()
    look(world)
    assert len(mail.outbox) == 1
    look(world, seconds=5 * 3600)
    assert len(mail.outbox) == 2


def test_an_unknown_operation_alerts_once_it_is_old_and_until_it_is_settled(world):
    world.sandbox.set_outage("503")
    world.create()
    world.work()
    assert (look(world), look(world, seconds=900)) == ([], ["old_unknown"])
    world.sandbox.set_outage(None)
    world.catch_up()
    assert look(world, seconds=60) == []


def test_refused_credentials_alert_until_the_key_is_replaced(world):
    accounts.save_account(world.account, credentials={"secret_key": "sk_test_revoked"}, actor="test")
    order = world.create()
    world.work()
    assert look(world) == ["refused_credentials"]
    good = {"secret_key": world.sandbox.credentials["secret_key"]}
    accounts.save_account(world.account, credentials=good, actor="test")
    world.wait(seconds=30)
    assert (look(world, seconds=60), order.status) == ([], "authorized")


def test_a_dead_worker_and_a_dead_beat_are_noticed_and_sent_without_either(world, hook):
    assert look(world) == look(world, seconds=30, dead=[Lane.CALLS]) == []
    assert look(world, seconds=40, dead=[Lane.CALLS]) == ["dead_worker"]
    assert "served calls" in mail.outbox[0].body
    assert look(world, seconds=70, dead=[*Lane.values, task_leases.UPKEEP]) == ["dead_beat", "dead_worker"]

    world.jump(seconds=70)
    LaneState.objects.update(heartbeat_at=timezone.now())
    tasks.watch()
    assert not Alert.objects.filter(FIRING).exists()
    assert len(mail.outbox) == 3


def test_a_worker_that_dies_after_beat_has_its_own_alert(world, hook):
    assert look(world) == []
    assert look(world, seconds=70, dead=[task_leases.UPKEEP]) == ["dead_beat"]
    look(world, seconds=70, dead=[Lane.CALLS, task_leases.UPKEEP])
    assert hook.told() == [("dead_beat", "firing"), ("dead_worker", "firing")]


def test_a_service_that_is_starting_has_a_minute_to_wake_its_lanes(world):
    tasks.watch()
    assert not Alert.objects.exists()
    assert look(world, seconds=65, dead=[Lane.IMPORTS]) == ["dead_worker"]


def test_processes_that_look_at_once_send_one_message(world, hook):
    at_once(*[alerts.watch] * 4)
    assert (len(mail.outbox), sorted(hook.told())) == (
        1,
        [("dead_beat", "firing"), ("dead_worker", "firing")],
    )


def test_each_channel_is_tried_until_it_works_and_holds_up_no_other(world, hook, monkeypatch):
    def down(self, messages):
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(EmailBackend, "send_messages", down)
        hook.status = 500
        look(world, dead=[Lane.CALLS])
        hook.status = 200
        look(world, dead=[Lane.CALLS])
    for _ in range(2):
        look(world, dead=[Lane.CALLS])
    assert (len(mail.outbox), len(hook.requests)) == (1, 2)
    assert len({headers["webhook-id"] for headers, _ in hook.requests}) == 1


def test_a_database_outage_is_announced_once_without_the_database_and_resolved_afterwards(
    world, hook, settings, tmp_path, monkeypatch, request
):
    processes = [DatabaseWatch(), DatabaseWatch()]

    def check(seconds):
        world.jump(seconds=seconds)
        for process in processes:
            process.check()

    request.addfinalizer(wake.client.cache_clear)
    with Redis(tmp_path / "redis") as redis:
        settings.REDIS_URL = redis.url
        wake.client.cache_clear()
        with monkeypatch.context() as outage:
            connection.close()
            outage.setitem(connection.settings_dict, "PORT", 1)
            check(0)
            check(10)
            assert (hook.requests, mail.outbox) == ([], [])
            check(10)
            check(10)
        assert (hook.told(), len(mail.outbox)) == ([("database_down", "firing")], 1)
        check(5)

    assert look(world) == ["database_down"]
    assert look(world, seconds=60) == []
    assert hook.told() == [("database_down", "firing"), ("database_down", "resolved")]


def test_each_dispute_is_announced_when_it_opens_and_again_before_its_deadline(world, hook, staff):
    first, second = world.paid(order="M-1"), world.paid(order="M-2")
    world.sandbox.open_dispute(first.reference)
    world.catch_up()
    assert look(world) == look(world) == ["unclaimed_dispute"]
    # One is claimed as the next opens, so the number stays the same.
    world.jump(days=1)
    Case.objects.update(owner=staff("operator").user)
    world.sandbox.open_dispute(second.reference)
    world.catch_up()
    look(world)
    assert ["M-1" in each.body for each in mail.outbox] == [True, False] and "M-2" in mail.outbox[1].body
    Case.objects.update(owner=staff("operator").user, due_at=timezone.now() + timedelta(days=30))

    assert look(world, seconds=5 * 86400) == []
    for order in ("M-1", "M-2"):
        assert look(world, seconds=86400) == look(world) == ["dispute_deadline"]
        assert order in mail.outbox[-1].body
    assert [each.subject for each in mail.outbox].count("[Cuadre] Firing: Dispute deadline") == 2
    for each in (first, second):
        world.sandbox.control("answer_dispute", reference=each.reference)
    world.catch_up()
    assert look(world, seconds=90) == []
