"""Two web groups, two worker groups and two beats, between the guide's nginx and a PgBouncer."""

import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import psycopg
import pytest
import urllib3

from config.launcher import programs
from config.launcher.ports import LOOPBACK, Ports, is_listening
from config.launcher.process import Process, stop_together
from config.launcher.service import CUADRE
from sandbox.demo.playground import Playground
from tests.deployment.manual import blocks

SMALL_WEB = ("--workers", "1")


@contextmanager
def scratch_database(server_url):
    name = f"cuadre_deployed_{secrets.token_hex(4)}"
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def plain_owner(server_url):
    """Yields a maker of empty databases, whose owner has no other right."""
    role, password = f"cuadre_owner_{secrets.token_hex(4)}", secrets.token_hex(16)
    with psycopg.connect(server_url, autocommit=True) as server, ExitStack() as made:
        server.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
        made.callback(server.execute, f"DROP ROLE {role}")

        def new_database():
            url = urlsplit(made.enter_context(scratch_database(server_url)))
            server.execute(f"ALTER DATABASE {url.path[1:]} OWNER TO {role}")
            return url._replace(netloc=f"{role}:{password}@{url.hostname}:{url.port}").geturl()

        yield new_database


def server(name, folder, port, *arguments):
    command = [programs.installed(name), *arguments]
    return Process(name, command, log=folder / f"{name}.log", ready=partial(is_listening, port))


def pgbouncer(folder, port, database_url):
    """Fewer connections than clients, taken in turn, so that no client keeps meeting the same one."""
    to = urlsplit(database_url)
    password = f"password={to.password}" if to.password else ""
    (config := folder / "pgbouncer.ini").write_text(
        f"[databases]\ncuadre = host={to.hostname} port={to.port} dbname={to.path[1:]} user={to.username} {password}\n"
        f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 5\nserver_round_robin = 1\n"
    )
    return server("pgbouncer", folder, port, *(["--user=nobody"] if os.geteuid() == 0 else []), config)


def nginx(folder, port, web_ports):
    certificate = ["-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "tls.key", "-out", "tls.crt"]
    names = ["-subj", "/CN=cuadre", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run(["openssl", "req", *certificate, *names], cwd=folder, check=True, capture_output=True)
    [site], web = blocks("deployment.md", "nginx"), iter(web_ports)
    site = re.sub(r"server [\d.]+:8000", lambda _: f"server {LOOPBACK}:{next(web)}", site)
    site = site.replace("listen 443", f"listen {LOOPBACK}:{port}").replace("/etc/cuadre", str(folder))
    spools = "".join(
        f"{kind}_temp_path spool;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}}\n"
        f"http {{ access_log access.log; {spools}\n{site} }}"
    )
    return server("nginx", folder, port, "-p", folder, "-e", "stderr", "-c", "nginx.conf")


def answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200


class Deployment(Playground):
    worker_arguments = ()

    def __init__(self, folder, database_url):
        # After the playground's three: the second web, nginx and PgBouncer.
        ports = Ports.free(6)
        self.second_port, proxy_port, pool_port = range(ports.first + 3, ports.first + 6)
        self.direct_database_url, self.public_url = database_url, f"https://{LOOPBACK}:{proxy_port}"
        self.proxies = [
            nginx(folder, proxy_port, [ports.first, self.second_port]),
            pgbouncer(folder, pool_port, database_url),
        ]
        settings = {
            "CUADRE_URL": self.public_url,
            "DATABASE_URL": f"postgres://cuadre@{LOOPBACK}:{pool_port}/cuadre",
            "CUADRE_TRANSACTION_POOLING": "true",
            # So that the sandbox, the shop and curl trust the proxy.
            "SSL_CERT_FILE": str(folder / "tls.crt"),
            "CURL_CA_BUNDLE": str(folder / "tls.crt"),
        }
        super().__init__(folder, ports=ports, settings=settings, web_arguments=SMALL_WEB)

    def start(self):
        for proxy in self.proxies:
            self._cleanup.enter_context(proxy)
        super().start()
        answering = partial(answers, f"http://{LOOPBACK}:{self.second_port}/readyz")
        self.add("web-2", CUADRE, "web", "--port", str(self.second_port), *SMALL_WEB, ready=answering)
        self.add("worker-2", CUADRE, "worker")
        self.add("beat-2", CUADRE, "beat")
        self.wait_until_ready()

    def restart(self, roles):
        """One host's processes, as an upgrade does it."""
        stop_together([self[role] for role in roles])
        for role in roles:
            self[role].launch()
        self.wait_until_ready()


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres_url):
    if missing := [name for name in ("nginx", "pgbouncer", "openssl") if not programs.installed(name)]:
        pytest.skip(f"{' and '.join(missing)} must be installed")
    folder = tmp_path_factory.mktemp("deployment")
    with ExitStack() as stack:
        yield stack.enter_context(Deployment(folder, stack.enter_context(scratch_database(postgres_url))))
    shutil.rmtree(folder)
