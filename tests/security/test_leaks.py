"""Markers are planted in all that is secret or personal, things are broken, and no marker comes out."""

import json
import logging
import os
import subprocess
import sys

import pytest
import sentry_sdk
from celery import current_app
from django.conf import settings as django_settings
from sentry_sdk.transport import Transport

from config.celery import app
from console import tasks as console_tasks
from console.operations.dashboard import daily_counts, open_work
from core import db
from core.models import Case, Job, Lane
from core.monitoring import logs, sentry
from core.outbox import wake
from payments.providers import get_adapter
from payments.services import commands, queries
from tests.fixtures.console import url
from tests.fixtures.stripe import variant

CARD = "4242424242424242"
MARKER = "planted-marker"


@pytest.fixture
def reported(logged, settings):
    """The events that would go to Sentry."""
    events = []

    class Keeper(Transport):
        def capture_envelope(self, envelope):
            events.append(envelope.get_event())

    settings.SENTRY_DSN = "http://key@127.0.0.1:1/1"
    handler = sentry.Reporter()
    sentry_sdk.get_client().transport = Keeper()
    logging.root.addHandler(handler)
    yield events
    logging.root.removeHandler(handler)
    sentry_sdk.get_global_scope().set_client(None)


def raising(*arguments, **options):
    raise ValueError(f"{MARKER} {arguments!r} {options!r}")


def quoting_the_row(*_):
    db.run("UPDATE payments_payment SET amount = amount, captured_amount = -1")


def test_no_marker_reaches_a_log_an_event_a_case_or_an_error_page(
    stripe_world, logged, reported, staff, monkeypatch
):
    world, adapter, shown = stripe_world, type(get_adapter("stripe")), []
    personal = {"customer_email": f"{MARKER}@example.com", "metadata": {"note": MARKER}}
    order = world.paid(**personal)
    token = order["client_token"]
    browser = staff("administrator")
    browser.raise_request_exception = False

    # The API: refusals, a bug, and a row that PostgreSQL quotes in its DETAIL.
    shown.append(world.api.post("/v1/payments", world.request(metadata={"card": CARD})))
    shown.append(world.api.request("GET", f"/v1/payments/{CARD}", query_string={"key": world.api.token}))
    with monkeypatch.context() as patch:
        for fault in (raising, quoting_the_row):
            patch.setattr(commands, "create_payment", fault)
            shown.append(world.api.post("/v1/payments", world.request(**personal), key=MARKER))
        patch.setattr(queries, "get_status", raising)
        for subject in (CARD, token, world.api.token):
            shown.append(
                world.api.request("GET", f"/v1/payments/{subject}/status?{MARKER}", {"Cookie": MARKER})
            )
        # The console and a Celery task.
        patch.setattr(open_work, "open_cases", raising)
        shown.append(browser.get(url("index"), {"q": MARKER}))
        patch.setattr(daily_counts, "catch_up", raising)
        assert console_tasks.count_days.apply().failed()
    assert [each.status_code for each in shown] == [400, 404, *[500] * 6]

    # The workers: a call that raises with the account's key in hand, and a payload that cannot be read.
    world.create(**personal)
    with monkeypatch.context() as patch:
        patch.setattr(
            adapter, "send", lambda self, line, account, request: raising(account.credentials, request)
        )
        world.work(Lane.CALLS)
    world.wait(seconds=5, webhooks=False)
    [delivery] = world.webhooks()
    world.deliver([variant(world, delivery, amount=MARKER, currency=MARKER, description=CARD)])
    with monkeypatch.context() as patch:
        patch.setattr("webhooks.receipts.apply", quoting_the_row)
        world.deliver([delivery])
        stored = list(Job.objects.values()), list(Case.objects.values())
    world.wait(seconds=5)

    lines = logged()
    kinds = {error["type"] for line in lines for error in line.get("errors", ())}
    assert kinds >= {"ValueError", "CheckViolation"}
    assert {event["logger"] for event in reported} >= {
        "config.wsgi",
        "django.request",
        "celery.app.trace",
        "payments.services.calls",
        "core.outbox.faults",
    }
    assert "payment_totals_are_in_bounds" in json.dumps(reported)
    assert not any(event.get(part) for event in reported for part in ("request", "extra", "user"))
    everything = repr([lines, reported, stored, [each.text for each in shown]])
    secrets = (
        world.api.token,
        token,
        world.shop.secret,
        *(world.sandbox.credentials[name] for name in ("secret_key", "webhook_secret")),
    )
    assert [each for each in (MARKER, CARD, "pm_card_visa", *secrets) if each in everything] == []


def test_a_librarys_own_message_is_cleaned(logged):
    log = logging.getLogger("library")
    log.error("Cannot connect to %s: %s", f"redis://default:{MARKER}@127.0.0.1/0", OSError(MARKER))
    log.error(f"Task exception was never retrieved\nfuture: <Task exception=KeyError('{MARKER}')>")
    log.error(ValueError(MARKER))
    log.error("Refused %s for %s", "4242 4242 4242 4242", f"{MARKER}@example.com")
    assert [line["message"] for line in logged()] == [
        "Cannot connect to redis://(withheld)@127.0.0.1/0: OSError",
        "Task exception was never retrieved",
        "ValueError",
        "Refused (withheld) for (withheld)",
    ]
    assert "Broken ?" in logs.Formatter().format(
        logging.makeLogRecord({"msg": "Broken \udcff", "levelname": "ERROR"})
    )


def test_celery_messages_carry_only_a_lanes_name(monkeypatch):
    class FreeRedis:
        def set(self, *_, **__):
            return True

    sent = []
    monkeypatch.setattr(wake, "client", FreeRedis)
    monkeypatch.setattr(
        current_app._get_current_object(), "send_task", lambda name, **options: sent.append(options)
    )
    wake.publish("calls")
    assert [options["kwargs"] for options in sent] == [{"lane": "calls", "slot": 0}]

    app.loader.import_default_modules()
    assert not any(entry.get("args") or entry.get("kwargs") for entry in app.conf.beat_schedule.values())
    takes_data = [
        name
        for name, task in app.tasks.items()
        if not name.startswith("celery.")
        and task.run.__code__.co_argcount + task.run.__code__.co_kwonlyargcount
    ]
    assert takes_data == ["core.tasks.drain"]


def test_sentry_is_off_without_a_dsn():
    assert "sentry" not in django_settings.LOGGING["handlers"] and not sentry_sdk.get_client().is_active()


def test_the_deployment_check_is_clean_for_an_https_address(tmp_path):
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "config.settings",
        "CUADRE_HOME": str(tmp_path),
        "CUADRE_URL": "https://pay.example.com",
        "CUADRE_SECRET_KEY": os.urandom(32).hex(),
        "SENTRY_DSN": "http://key@127.0.0.1:1/1",
    }
    command = [sys.executable, "-m", "config.cli", "check", "--deploy", "--fail-level", "WARNING"]
    done = subprocess.run(
        command, env=environment, cwd=django_settings.BASE_DIR, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and "no issues (0 silenced)" in done.stdout
