"""The commands of docker-compose.yml as plain processes, and the deployment guide's commands against them."""

import json
import os
import re
import secrets
import subprocess
import sys
from functools import partial
from pathlib import Path

import psycopg
import pytest
import yaml

from config.launcher import postgres, programs
from config.launcher.ports import LOOPBACK, Ports, is_listening
from config.launcher.process import Process, stop_together
from core.models import Lane
from sandbox.demo.storefront import PATIENCE_SECONDS, eventually
from tests.deployment.conftest import SMALL_WEB, plain_owner
from tests.deployment.manual import ROOT, block

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
OURS = {name: each for name, each in SERVICES.items() if each.get("build", {}).get("target") == "service"}
WORKERS = [name for name, each in OURS.items() if each["command"][0] == "worker"]


def interpolated(text, variables):
    """Compose writes `${NAME:-default}` and `${NAME:?error}` as the shell does."""
    return subprocess.check_output(["/bin/sh", "-c", f'printf %s "{text}"'], env=variables, text=True)


class Host:
    """Only the addresses differ from Compose's, and PostgreSQL is the tests' own."""

    def __init__(self, folder, ports, new_database):
        self.folder, self.new_database = folder, new_database
        self.port, self.redis_port = ports.first, ports.first + 1
        installed = programs.installed_postgres()
        path = [Path(sys.executable).parent, installed[max(installed)], os.environ["PATH"]]
        self.environment = {"PATH": os.pathsep.join(map(str, path))}
        self.shell(block("deployment.md", "openssl rand").partition("docker compose")[0])
        self.variables = dict(line.split("=") for line in (folder / ".env").read_text().split())
        self.variables["CUADRE_PORT"] = str(self.port)
        given = self.environment_of("web")
        redis_url = given["REDIS_URL"].replace("@redis:6379", f"@{LOOPBACK}:{self.redis_port}")
        self.environment |= self.variables | given | {"DATABASE_URL": new_database(), "REDIS_URL": redis_url}
        self.processes = {}

    def environment_of(self, service):
        written = SERVICES[service]["environment"]
        return {name: interpolated(value, self.variables) for name, value in written.items()}

    def run(self, *command, **environment):
        options = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": 2 * PATIENCE_SECONDS}
        return subprocess.run(command, env=self.environment | environment, **options)

    def shell(self, script, **environment):
        done = self.run("bash", "-e", "-c", script, **environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def launch(self, name, command, **options):
        log, environment = self.folder / f"{name}.log", self.environment_of(name) | self.environment
        process = Process(name, command, log=log, cwd=self.folder, env=environment, **options)
        self.processes[name] = process
        process.launch()
        return process

    def up(self):
        *shell, redis = (word.replace("$$", "$") for word in SERVICES["redis"]["command"])
        redis = redis.replace("redis-server", programs.installed_redis())
        command = [*shell, f"{redis} --bind {LOOPBACK} --port {self.redis_port}"]
        self.launch("redis", command, ready=partial(is_listening, self.redis_port)).wait_until_ready()
        self.shell(" ".join(["cuadre", *OURS["migrate"]["command"]]))
        here = ["--host", LOOPBACK, "--port", str(self.port), *SMALL_WEB]
        for name in [*WORKERS, "beat"]:
            self.launch(name, ["cuadre", *OURS[name]["command"]])
        web = self.launch(
            "web", ["cuadre", *OURS["web"]["command"], *here], ready=partial(is_listening, self.port)
        )
        web.wait_until_ready()

    def stop(self, names):
        stop_together([self.processes[name] for name in names if name in self.processes])

    def is_healthy(self, service):
        _, *command = SERVICES[service]["healthcheck"]["test"]
        return self.run(*(word.replace(":8000", f":{self.port}") for word in command)).returncode == 0


@pytest.fixture
def host(tmp_path, postgres_url):
    ports = Ports.free(2)
    with plain_owner(postgres_url) as new_database:
        host = Host(tmp_path, ports, new_database)
        try:
            host.up()
            yield host
        finally:
            host.stop(OURS)
            host.stop(["redis"])
            ports.release()


def test_from_an_empty_host_to_a_payment_and_back_from_a_backup(host, sandbox_controls):
    assert {*host.processes} == {*OURS, "redis"} - {"migrate"}
    # Beat's check covers every lane.
    for service in ("web", "beat"):
        eventually(f"the health of {service}", partial(host.is_healthy, service))

    stripe, url = sandbox_controls.create_account("stripe"), host.environment["CUADRE_URL"]
    first, afterwards = block("deployment.md", "--no-input").split("\n\n")
    first = first.replace("=sk_test_…", f"={stripe.credentials['secret_key']}").replace(
        "…", secrets.token_hex(8)
    )
    first = first.replace("https://shop.example", f"http://{LOOPBACK}:1")
    printed = host.shell(
        f"{first} --api-base {stripe.api_base}", CUADRE_PRIVATE_ENDPOINT_NETWORKS="127.0.0.0/8"
    )
    [key], [webhook_url] = re.findall(r"ck_test_\w+", printed), re.findall(rf"{url}/provider/\S+", printed)
    stripe.configure_webhooks(webhook_url)
    (host.folder / "secret.txt").write_text(stripe.credentials["webhook_secret"])
    host.shell(afterwards.replace("acct_…", webhook_url.rpartition("/")[2]))

    # The backup is taken before the payment, so that the restore has to bring it back.
    host.shell('pg_dump --format=custom --file cuadre.dump "$DATABASE_URL"')
    create, read = block("deployment.md", "$KEY").replace("http://127.0.0.1:8000", url).split("sleep 3\n")
    payment = json.loads(host.shell(create, KEY=key))
    eventually(
        "the payment", lambda: json.loads(host.shell(read, KEY=key))["data"][0]["status"] == "captured"
    )
    eventually("its webhook", lambda: stripe.webhook_stats()["delivered"])

    host.stop(OURS)
    assert [name for name, each in host.processes.items() if "Traceback" in each.log.read_text()] == []
    restored = host.new_database()
    host.shell(block("recovery.md", "pg_restore"), DATABASE_URL=restored)
    with psycopg.connect(restored) as database:
        assert database.execute("SELECT id, status FROM payments_payment").fetchall() == [
            (payment["id"], "captured")
        ]
    assert [charge["captured"] for charge in stripe.books()] == [7200]


def test_each_lane_has_a_worker_whose_health_check_is_of_that_lane():
    assert sorted(WORKERS) == sorted([*Lane.values, "upkeep"])
    assert OURS["beat"]["healthcheck"] == OURS["upkeep"]["healthcheck"]
    for lane in WORKERS:
        assert OURS[lane]["command"] == ["worker", "--lane", lane]
        assert OURS[lane]["healthcheck"]["test"] == ["CMD", "cuadre", "check_workers", "--lane", lane]


def test_postgres_is_tuned_as_the_private_one_that_the_figures_were_measured_on():
    tuned = dict(re.findall(r"-c (\w+)=(\S+)", SERVICES["postgres"]["command"]))
    assert tuned
    assert tuned.items() <= postgres.SETTINGS.items()
