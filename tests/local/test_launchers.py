"""`cuadre up` and `cuadre demo`, run as a user runs them."""

import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib import metadata

import psutil
import pytest
import urllib3

from config.launcher.ports import LOOPBACK, Ports
from sandbox.demo.storefront import eventually
from tests.deployment.manual import first_cells


def finish(process):
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def api_key_from(setup):
    """Its notes on standard error come before the JSON."""
    return json.loads(finish(setup)[1].splitlines()[-1])["api_key"]


def wait_until_up(launcher):
    output = ""
    while "Cuadre is up" not in output:
        line = launcher.stdout.readline()
        assert line, output
        output += line


def children(launcher):
    return psutil.Process(launcher.pid).children(recursive=True)


def living(processes, role=None):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found += [process] if role is None or role in process.cmdline() else []
    return found


@pytest.mark.parametrize("module", ["config.cli, config.launcher.command", "config.serving.supervisor"])
def test_the_processes_that_only_wait_load_no_large_library(module):
    listing = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert not {"django", "psycopg", "redis", "celery", "urllib3"}.intersection(loaded)


def test_the_demo_tells_its_stories_on_its_own_data_and_leaves_nothing_behind(cuadre, home):
    status, output = finish(cuadre("demo", "--check", DATABASE_URL="postgres://127.0.0.1:1/real"))

    assert status == 0, output
    assert "Order M-418" in output
    assert "Every story ended as it should." in output
    assert [path.name for path in home.iterdir()] == ["demo.lock"]


def test_the_empty_demo_has_no_payments_and_is_ready_once_its_settings_are_written(cuadre, home):
    demo, env_file = cuadre("demo", "--empty"), home / "demo.env"
    while "The demo is running" not in (line := demo.stdout.readline()):
        assert line
    settings = dict(
        each.split("=", 1) for each in shlex.split(env_file.read_text(), comments=True) if "=" in each
    )
    key = {"Authorization": f"Bearer {settings['CUADRE_API_KEY']}"}

    assert urllib3.request("GET", f"{settings['CUADRE_URL']}/v1/payments", headers=key).json()["data"] == []
    controls = f"{settings['SANDBOX_URL']}/controls/accounts/{settings['STRIPE_SANDBOX_ACCOUNT']}"
    assert urllib3.request("POST", f"{controls}/requests").json() == []
    demo.send_signal(signal.SIGINT)
    assert finish(demo)[0] == 0


def test_up_restarts_a_dead_child_keeps_its_data_through_a_kill_and_stops_everything(cuadre, home):
    spare = Ports.free()
    spare.release()
    first = cuadre("up", "--port", spare.first, CUADRE_PRIVATE_ENDPOINT_NETWORKS="127.0.0.0/8")
    wait_until_up(first)
    # Only the service was told that a shop may be on this machine.
    setup = cuadre("setup", "--merchant", "Shop", "--endpoint", f"http://{LOOPBACK}:1/events", "--json")
    second = cuadre("up")
    assert "already running" in finish(second)[1]
    key = api_key_from(setup)
    for secret in ("up.env", "up/secret.key", "up/encryption.key", "up/postgres/password"):
        assert (home / secret).stat().st_mode & 0o777 == 0o600
    encryption_key = (home / "up" / "encryption.key").read_text()

    [web] = living(children(first), "web")
    web.kill()
    eventually("a new web process", lambda: set(living(children(first), "web")) - {web})

    orphans = children(first)
    first.kill()
    sourced = dict(line.split("=", 1) for line in shlex.split((home / "up.env").read_text()))
    again = cuadre("up", "--port", spare.first, **sourced)
    wait_until_up(again)
    eventually("orphans", lambda: living(orphans), lambda left: not left)
    url = f"http://{LOOPBACK}:{spare.first}/v1/payments"
    assert urllib3.request("GET", url, headers={"Authorization": f"Bearer {key}"}).status == 200
    assert (home / "up" / "encryption.key").read_text() == encryption_key

    started = children(again)
    again.send_signal(signal.SIGTERM)
    assert finish(again)[0] == 0
    assert not living(started)
    assert not (home / "up.env").exists()


def test_up_holds_an_older_copy_of_its_folder_and_not_its_own_restart(cuadre, home, tmp_path):
    spare = Ports.free()
    spare.release()

    @contextmanager
    def up():
        launcher = cuadre("up", "--port", spare.first)
        wait_until_up(launcher)
        yield
        launcher.terminate()
        assert finish(launcher)[0] == 0

    def cancel():
        """A command that gets past the hold finds no such payment."""
        url = f"http://{LOOPBACK}:{spare.first}/v1/payments/pay_{'0' * 27}/cancel"
        headers = {"Authorization": f"Bearer {key}", "Idempotency-Key": "cancel"}
        return urllib3.request("POST", url, json={}, headers=headers, retries=False).json()["code"]

    with up():
        key = api_key_from(cuadre("setup", "--merchant", "Shop", "--json"))
    shutil.copytree(home / "up", tmp_path / "backup")
    with up():
        assert cancel() == "not_found"
    shutil.rmtree(home / "up")
    shutil.copytree(tmp_path / "backup", home / "up")

    with up():
        assert cancel() == "recovering"
        assert finish(cuadre("recover"))[0] == 0
        eventually("the end of the hold", cancel, lambda code: code == "not_found")
        shown = cuadre("shell", "-v0", "-c", "from django.conf import settings; print(settings.MARK_FOLDER)")
        assert finish(shown) == (0, f"{home / 'up.marks'}\n")


@pytest.mark.parametrize("command", ["up", "demo"])
def test_a_port_in_use_is_named(cuadre, command):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        status, output = finish(cuadre(command, "--port", port))
    assert status == 1
    assert f"Cannot listen on port {port}" in output


def test_with_nothing_running_a_command_says_so_and_the_help_lists_only_ours(cuadre, home):
    setup, listing, version = cuadre("setup"), cuadre(), cuadre("--version")

    status, output = finish(setup)
    assert (status, f"nothing is running in {home}" in output) == (1, True)
    listed = {line.split()[0] for line in finish(listing)[1].splitlines() if line.startswith("  ")}
    assert listed == {usage.split()[1] for usage in first_cells("commands.md")}
    assert finish(version) == (0, f"cuadre {metadata.version('cuadre')}\n")


def test_up_names_a_wrong_setting(cuadre):
    spare = Ports.free()
    spare.release()
    status, output = finish(cuadre("up", "--port", spare.first, DATABASE_URL="mysql://127.0.0.1:1/shop"))
    assert status == 1
    assert "DATABASE_URL is not valid" in output
