"""A database that the first release really wrote, with the providers and the shop that it talked to.

The fixtures are the stages of one upgrade. Each writes down what it saw, so the tests may run in any order.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
import time_machine
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection, transaction

from core import db
from core.cases import approvals
from core.cases.operators import Stale
from core.models import Approval, Case
from payments.models import Effect, Operation
from sandbox.controls import Controls
from sandbox.server import running
from tests.deployment.conftest import scratch_database
from tests.fixtures.api import Api
from tests.fixtures.console import log_in, make_user, url
from tests.fixtures.disaster import connected_to
from tests.fixtures.world import Order, World

FIRST_RELEASE = "edc505d"
PROVIDERS = ("stripe", "adyen", "paypal")
HERE = Path(__file__).parent
ROOT = HERE.parent.parent


class _Shop(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/clock":
            # The sandbox runs in this process, and must keep the same time as the first release.
            self.server.clock.shift(timedelta(**body))
        elif self.path == "/events":
            self.server.received.append(body)
        self.send_response(500 if self.path == "/down" else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _shop(clock):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Shop) as server:
        server.socket.listen(256)
        server.received, server.clock = [], clock
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def released(tmp_path_factory, postgres_url, django_db_blocker):
    """Connects to that database, which is not migrated yet, and gives what the release wrote down."""
    if subprocess.run(["git", "cat-file", "-e", FIRST_RELEASE], cwd=ROOT, check=False).returncode:
        pytest.skip(f"This checkout lacks commit {FIRST_RELEASE}. Run `git fetch --unshallow`.")
    folder = tmp_path_factory.mktemp("first-release")
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    with (
        django_db_blocker.unblock(),
        scratch_database(postgres_url) as url,
        time_machine.travel(datetime.now(UTC)) as clock,
        running() as sandbox_url,
        _shop(clock) as shop,
    ):
        shop_url = f"http://127.0.0.1:{shop.server_port}"
        subprocess.run(
            [sys.executable, HERE / "first_release.py", url, sandbox_url, shop_url, folder],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(folder), "DJANGO_SETTINGS_MODULE": "tests.settings"},
            check=True,
            timeout=600,
        )
        with connected_to(url):
            yield SimpleNamespace(
                **json.loads((folder / "record.json").read_text()),
                url=url,
                clock=clock,
                exports=sorted((folder / "exports").iterdir()),
                controls=Controls(sandbox_url),
                received=shop.received,
            )


class StoredKey(Api):
    def __init__(self, token):
        self.token = token


class StoredWorld(World):
    """A merchant that the first release set up."""

    def __init__(self, released, stored, sandbox):
        self.clock, self.api = released.clock, StoredKey(stored["token"])
        self.account, self.sandbox = SimpleNamespace(id=stored["account"]), sandbox
        self.sandboxes = {self.account.id: sandbox}


def cuadre(*arguments):
    call_command(*arguments, stdout=(output := StringIO()))
    return output.getvalue()


def applied_migrations():
    with connection.cursor() as cursor:
        cursor.execute("SELECT app, name FROM django_migrations")
        return set(cursor.fetchall())


@pytest.fixture(scope="module")
def worlds(released):
    sandboxes = {each.id: each for each in released.controls.accounts()}
    return {
        name: StoredWorld(released, stored, sandboxes[stored["sandbox"]])
        for name, stored in released.merchants.items()
    }


@pytest.fixture(scope="module")
def orders(released, worlds):
    return {name: Order(worlds[merchant], key) for name, (merchant, key) in released.payments.items()}


@pytest.fixture(scope="module")
def migrated(released):
    """`migrate` is refused once, and then loses its connection just before each migration is recorded."""
    seen = SimpleNamespace(before=applied_migrations(), interrupted=set())
    seen.delivery_logs = dict(db.run("SELECT id, attempts FROM payments_effect"))
    seen.call_logs = dict(db.run("SELECT id, calls FROM payments_operation"))
    with psycopg.connect(released.url), pytest.raises(CommandError) as refused:
        cuadre("migrate")
    seen.refusal, seen.after_refusal = str(refused.value), applied_migrations()

    def interrupt(execute, sql, params, many, context):
        if sql.startswith('INSERT INTO "django_migrations"') and params[:2] not in seen.interrupted:
            seen.interrupted.add(params[:2])
            sql, params = "SELECT pg_terminate_backend(pg_backend_pid())", ()
        return execute(sql, params, many, context)

    with psycopg.connect(released.url, application_name="psql"), connection.execute_wrapper(interrupt):
        while True:
            count = len(seen.interrupted)
            try:
                cuadre("migrate", "--skip-checks")
                break
            except OperationalError:
                if len(seen.interrupted) == count:
                    raise
                connection.close()
    seen.after = applied_migrations()
    return seen


def try_to_approve(approval, approver):
    """Gives the status that the request would end in, and takes everything back."""
    with transaction.atomic():
        with suppress(Stale):
            approvals.approve(approval.id, operator=approver)
        status = Approval.objects.get(id=approval.id).status
        transaction.set_rollback(True)
    return status


@pytest.fixture(scope="module")
def upgraded(released, migrated, worlds):
    """What is seen before any worker runs."""
    admin, approver = log_in(make_user("administrator")), make_user("finance")
    return SimpleNamespace(
        audit=cuadre("audit", "--connections=1"),
        reads={
            (name, path): worlds[name].api.request("GET", path).json
            for name, stored in released.merchants.items()
            for path in stored["reads"]
        },
        call_logs=dict(Operation.objects.values_list("id", "calls")),
        pages={case["id"]: admin.get(url("case", case["id"])) for case in released.cases},
        delivery_logs={effect.id: effect.attempts for effect in Effect.objects.all()},
        requests={each: try_to_approve(each, approver) for each in Approval.objects.filter(status="pending")},
        closed=set(Case.objects.exclude(resolved_at=None).values_list("id", flat=True)),
    )


@pytest.fixture(scope="module")
def finished(released, upgraded, worlds, orders):
    """The providers recover, and the workers run before the webhooks that were late arrive."""
    log_in(make_user("finance")).post(url("approve_request", released.approval), {"note": "Agreed."})
    any_world = worlds["finance"]
    for world in worlds.values():
        world.sandbox.clear_faults()
    any_world.wait(minutes=2, steps=2, webhooks=False)
    for provider in PROVIDERS:
        orders[f"{provider} challenge"].answer_challenge()
    for provider in ("stripe", "paypal"):
        order = orders[f"{provider} accepted refund"]
        order.world.sandbox.settle_refund(order.operations("refund")[0]["provider_reference"])
    for name, bodies in released.late_webhooks.items():
        for body in bodies:
            delivery = worlds[name].sandbox.sign_webhook(body.encode())
            assert worlds[name].post_webhook(delivery).status_code == 200
    for _ in range(3):
        released.clock.shift(timedelta(minutes=2))
        for world in worlds.values():
            world.jump()
            for delivery in world.webhooks():
                assert world.post_webhook(delivery).status_code == 200
        any_world.work()
