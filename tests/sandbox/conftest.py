"""A Stripe sandbox account for each test, and a receiver for its webhooks."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import stripe

from sandbox.controls import Controls
from sandbox.server import running
from tests.sandbox.stripe_caller import StripeCaller


@pytest.fixture(scope="module")
def controls():
    with running() as url:
        yield Controls(url)


@pytest.fixture
def api(controls, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    account = controls.create_account("stripe")
    account.hold_webhooks()
    return StripeCaller(account)


@pytest.fixture
def receiver():
    """Records `(headers, event)` in `received`, and answers with `statuses` first and then 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(
                (self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
