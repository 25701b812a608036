"""A database that the first release really wrote, with the providers and the shop that it talked to."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import time_machine

from sandbox.controls import Controls
from sandbox.server import running
from tests.deployment.conftest import scratch_database
from tests.fixtures.disaster import connected_to

FIRST_RELEASE = "edc505d"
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
