import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from django.db import IntegrityError, OperationalError, connection, transaction
from django.utils import timezone
from werkzeug.test import Client

from config.wsgi import application
from console.monitoring import conditions, payment_counts
from core import db as sql
from core.monitoring import metrics
from core.outbox import faults
from core.outbox.queue import Claimed
from ledger.drafts import Account, EntryDraft, JournalDraft
from ledger.posting import post
from tests.fixtures.cases import strangers_charge
from tests.fixtures.monitoring import TOKEN
from tests.fixtures.world import at_once

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy" / "prometheus-rules.yml"


@pytest.mark.parametrize(
    ("token", "given"), [("", "Bearer "), ("", ""), (TOKEN, "Bearer wrong"), (TOKEN, "Bearer é")]
)
def test_metrics_are_refused_without_the_token_and_when_none_is_set(settings, token, given):
    settings.METRICS_TOKEN = token
    assert Client(application).get("/metrics", headers={"Authorization": given}).status_code == 401


def test_a_payment_shows_in_each_metric_on_its_way(stripe_world, scrape):
    world = stripe_world
    order = world.authorized()
    world.jump(minutes=30)
    order.capture()
    world.work()
    [captured] = world.webhooks()
    for _ in range(3):
        world.post_webhook(captured)
    world.api.request("POST", f"/provider/webhooks/{world.account.id}", data=b"{}")
    world.jump(seconds=20)
    world.work()
    order.refund(amount=1200)
    payment_counts.take()

    metric = scrape()
    assert metric("requests_total", method="POST", route="/v1/payments", status="201") == 1
    assert metric("request_seconds_count", route="/v1/payments/{id}/capture") == 1
    assert (metric("payments", status="captured"), metric("payments")) == (1, 1)
    assert metric("provider_calls_total", account=world.account.id, outcome="answered") == 2
    assert [metric("webhooks_total", outcome=each) for each in ("stored", "duplicate", "bad_signature")] == [
        2,
        2,
        1,
    ]
    assert [metric("webhook_lag_seconds_bucket", le=each) for each in ("10.0", "60.0")] == [1, 2]
    assert [metric("authorization_to_capture_seconds_bucket", le=each) for each in ("600.0", "3600.0")] == [
        0,
        1,
    ]
    assert (metric("reserved_refunds"), metric("reserved_refund_amount", currency="EUR")) == (1, 1200)
    assert (metric("lane_depth", lane="calls"), metric("deliveries_total", outcome="done")) == (1, 2)


def test_trouble_shows_with_its_age(stripe_world, scrape):
    world = stripe_world
    strangers_charge(world)
    world.sandbox.add_fault("429", "authorize")
    world.create()
    world.work()
    world.sandbox.set_outage("503")
    world.wait(seconds=5, webhooks=False)
    world.jump(hours=2)

    metric = scrape()
    assert [metric("provider_calls_total", outcome=each) > 0 for each in ("throttled", "no_answer")] == [
        True,
        True,
    ]
    assert metric("unknown_operations") == 1
    assert (
        metric("unowned_cases")
        == metric("overdue_cases")
        == metric("open_cases", reason="unknown_order")
        == 1
    )
    for age in ("unknown_oldest_seconds", "lane_oldest_seconds", "case_oldest_seconds"):
        assert 7200 <= metric(age) < 7300


def test_a_journal_that_fails_at_the_commit_is_counted(stripe_world, scrape):
    lines = (
        EntryDraft(Account.PROCESSOR_RECEIVABLE, 5, "EUR"),
        EntryDraft(Account.MERCHANT_PAYABLE, -4, "EUR"),
    )
    draft = JournalDraft(
        "k", "capture", stripe_world.merchant.id, stripe_world.account.id, lines, "t", timezone.now()
    )
    with pytest.raises(IntegrityError) as refused, transaction.atomic():
        post([draft])
    for error in (refused.value, ValueError()):
        faults.record(Claimed("send:x", "send", "x", "", 1, 0), error)
    assert scrape()("rejected_journals_total") == 1


def test_no_count_is_lost_to_a_race_or_to_a_database_that_is_away(scrape, monkeypatch):
    def count():
        for _ in range(20):
            metrics.DELIVERIES.add("done")
            metrics.flush()

    def away(*_):
        raise OperationalError

    at_once(count, count, count)
    metrics.DELIVERIES.add("done")
    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(sql, "write", away)
        metrics.flush()
    assert scrape()("deliveries_total") == 61


def test_made_up_paths_and_methods_add_no_series(scrape):
    for n in range(50):
        Client(application).open(f"/v1/thing{n}/x", method=f"M{n}")
        Client(application).get(f"/v1/payments/pay_{n}")
    found = [each for each in scrape().samples if each.name == "cuadre_requests_total"]
    assert {(each.labels["route"], each.value) for each in found} == {
        ("other", 50),
        ("/v1/payments/{id}", 50),
    }


def test_a_scrape_reads_no_row_of_a_payment_that_is_finished(stripe_world, scrape):
    stripe_world.paid(amount=100)

    def rows_read():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
                " WHERE relname ~ '^(payments|webhooks|ledger)_'"
            )
            return cursor.fetchone()[0]

    with transaction.atomic():
        before = rows_read()
        scrape()
        assert rows_read() == before


def test_the_rules_name_real_metrics_and_runbooks(stripe_world, scrape):
    strangers_charge(stripe_world)
    stripe_world.paid()
    exported = {each.name for each in scrape().samples}
    assert set(re.findall(r"cuadre_\w+", RULES.read_text())) <= exported

    [group] = yaml.safe_load(RULES.read_text())["groups"]
    runbooks = [rule["annotations"]["runbook"] for rule in group["rules"]]
    runbooks += [
        f"docs/monitoring.md#{title.lower().replace(' ', '-')}" for title in conditions.KINDS.values()
    ]
    for runbook in runbooks:
        page, anchor = runbook.split("#")
        headings = re.findall(r"^#+ (.+)", (ROOT / page).read_text(), re.MULTILINE)
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH.")
def test_promtool_accepts_the_rules_and_the_metrics(stripe_world, scrape):
    stripe_world.paid()
    text = Client(application).get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
    for arguments in (
        ["check", "rules", RULES],
        ["test", "rules", Path(__file__).with_name("rules_test.yml")],
        ["check", "metrics"],
    ):
        done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
