"""A real Cuadre with its sandbox, and a stock Oscar shop. Events wait in an inbox until a test delivers them."""

import os
import shutil
import subprocess
import threading
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
import urllib3
from standardwebhooks import Webhook
from werkzeug import Request, Response
from werkzeug.serving import make_server

from config.launcher.ports import LOOPBACK, Ports, is_listening
from config.launcher.process import Process
from cuadre_client import Cuadre
from sandbox.demo.playground import Playground
from sandbox.demo.storefront import eventually
from tests.fixtures.console import chromium, launched_chromium  # noqa: F401

HERE = Path(__file__).parent
OSCAR_PYTHON = HERE.parents[2] / ".venv" / "oscar" / "bin" / "python"
PATIENCE_SECONDS = 90


class Shop:
    def __init__(self, playground, inbox, folder, port):
        self.inbox, self.folder, self.url = inbox, folder, f"http://{LOOPBACK}:{port}"
        self.settings, self.provider = playground.settings, playground.sandbox_account("stripe")
        self.cuadre = Cuadre(playground.url, self.settings["CUADRE_API_KEY"])
        self.database_url = urlsplit(self.settings["DATABASE_URL"])._replace(path="/oscar").geturl()

    def sql(self, query, *values):
        with psycopg.connect(self.database_url) as database:
            cursor = database.execute(query, values)
            return cursor.fetchall() if cursor.description else None

    def delivery(self, wanted):
        """The body and headers of the first event that is `wanted`, once Cuadre has sent it."""
        return eventually("an event", lambda: [sent for event, *sent in self.inbox if wanted(event)])[0]

    def event(self, payment_id, event_type):
        return self.delivery(
            lambda event: (event["payment"]["id"], event["type"]) == (payment_id, event_type)
        )

    def deliver(self, delivery):
        body, headers = delivery
        options = {"body": body, "headers": headers, "retries": False, "timeout": PATIENCE_SECONDS}
        return urllib3.request("POST", f"{self.url}/cuadre/events/", **options).status

    def signed_again(self, delivery):
        """As Cuadre sends it when it retries. The first signature is good for only five minutes."""
        (body, headers), now = delivery, datetime.now(UTC)
        event_id = headers["Webhook-Id"]
        signature = Webhook(self.settings["SHOP_WEBHOOK_SECRET"]).sign(event_id, now, body)
        return body, headers | {
            "Webhook-Timestamp": str(int(now.timestamp())),
            "Webhook-Signature": signature,
        }

    def confirmations(self, order_number):
        mails = "".join(file.read_text() for file in (self.folder / "mail").glob("*"))
        return mails.count(f"Subject: Confirmation of order {order_number}")


@pytest.fixture(scope="session")
def inbox():
    received = []

    @Request.application
    def keep(request):
        signed = {name: value for name, value in request.headers if name.lower().startswith("webhook-")}
        received.append((request.json, request.data, signed))
        return Response(status=204)

    server = make_server(LOOPBACK, 0, keep, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://{LOOPBACK}:{server.port}/", received
    server.shutdown()


@pytest.fixture(scope="session")
def shop(inbox, tmp_path_factory):
    assert OSCAR_PYTHON.exists(), "Run these tests with `make oscar`, which installs Oscar."
    (inbox_url, received), folder, ports = inbox, tmp_path_factory.mktemp("oscar"), Ports.free()
    with Playground(folder / "cuadre", events_url=inbox_url, web_arguments=["--workers", "1"]) as playground:
        shop = Shop(playground, received, folder, ports.first)
        with psycopg.connect(playground.settings["DATABASE_URL"], autocommit=True) as server:
            server.execute("CREATE DATABASE oscar")
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(HERE),
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "SHOP_FOLDER": str(folder),
            "SHOP_DATABASE_URL": shop.database_url,
            **{name: shop.settings[name] for name in ("CUADRE_URL", "CUADRE_API_KEY", "SHOP_WEBHOOK_SECRET")},
        }
        subprocess.run([OSCAR_PYTHON, "-m", "shop.seed"], env=environment, cwd=folder, check=True)
        command = [OSCAR_PYTHON, "-m", "django", "runserver", "--noreload", f"{LOOPBACK}:{ports.first}"]
        ready = partial(is_listening, ports.first)
        # Its log goes to our own output, so a test that fails shows it.
        with Process("oscar", command, log=None, ready=ready, env=environment, cwd=folder):
            yield shop
    ports.release()
    shutil.rmtree(folder)


@pytest.fixture
def new_page(shop, chromium):  # noqa: F811
    """Opens a page in a browser of its own."""
    contexts = []

    def open_page():
        contexts.append(context := chromium.new_context(base_url=shop.url))
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()
