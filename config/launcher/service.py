"""The whole service as real processes: PostgreSQL, Redis, web and a worker."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NoReturn, Self

from config.launcher.errors import CannotStart
from config.launcher.files import kept_secret
from config.launcher.ports import LOOPBACK, Ports
from config.launcher.postgres import Postgres
from config.launcher.process import Process, stop_together
from config.launcher.redis import Redis

logger = logging.getLogger(__name__)

CUADRE = "config.cli"
SECRET_FILES = {
    "CUADRE_SECRET_KEY": "secret.key",
    "CUADRE_ENCRYPTION_KEYS": "encryption.key",
    "CUADRE_METRICS_TOKEN": "metrics.token",
}
SHARED_SETTINGS = ("CUADRE_URL", "DATABASE_URL", "REDIS_URL", *SECRET_FILES)
WATCH_SECONDS = 0.5
# A child that cannot start is tried again no more often than this.
RESTART_SECONDS = 5


class Service:
    """Use it in a `with` block. `service["worker"]` is a Process, to stop, kill, freeze or start.

    `settings` are environment variables for Cuadre. Whichever of DATABASE_URL, REDIS_URL and the
    secrets they leave out is made in `folder`, and is found there again by the next run.
    """

    # Without these, beat and each lane get a process, which can be killed alone. That takes 260 MB more.
    worker_arguments: Sequence[str] = ("--beat", "--single-process")

    def __init__(
        self,
        folder: Path,
        *,
        ports: Ports | None = None,
        host: str = LOOPBACK,
        settings: Mapping[str, str] | None = None,
        web_arguments: Sequence[str] = (),
        log_to_files: bool = True,
    ) -> None:
        self.folder = folder.absolute()
        self._ports = ports or Ports.free()
        self.port = self._ports.first
        reachable = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
        self.url = f"http://[{reachable}]:{self.port}" if ":" in host else f"http://{reachable}:{self.port}"
        self._is_ready = partial(is_ready, reachable, self.port)
        self.settings = {"CUADRE_URL": self.url, **(settings or {})}
        self.processes: dict[str, Process] = {}
        self._web_arguments = ["--host", host, "--port", str(self.port), *web_arguments]
        self._log_to_files = log_to_files
        self._revived_at: dict[str, float] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __getitem__(self, role: str) -> Process:
        return self.processes[role]

    def start(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._cleanup.callback(self._ports.release)
        for name, file in SECRET_FILES.items():
            if name not in self.settings:
                self.settings[name] = kept_secret(self.folder / file)
        self.before_database()
        if "DATABASE_URL" not in self.settings:
            self.processes["postgres"] = postgres = Postgres(self.folder / "postgres")
            self.settings["DATABASE_URL"] = self._cleanup.enter_context(postgres).url
        if "REDIS_URL" not in self.settings:
            self.processes["redis"] = redis = Redis(self.folder / "redis")
            self.settings["REDIS_URL"] = self._cleanup.enter_context(redis).url
        migrate = ("migrate", "--no-input", "--skip-checks")
        self.must_run(CUADRE, *migrate, what="Migrating the database", pass_warnings_on=True)
        self.add("web", CUADRE, "web", *self._web_arguments, ready=self._is_ready)
        self.before_workers()
        self.add("worker", CUADRE, "worker", *self.worker_arguments)
        if "--beat" not in self.worker_arguments:
            self.add("beat", CUADRE, "beat")
        self.wait_until_ready()

    def before_database(self) -> None:
        """For a subclass: launch what needs no database, so that it starts while that is being migrated."""

    def before_workers(self) -> None:
        """For a subclass: the database is migrated, and no process takes its jobs yet."""

    def stop(self) -> None:
        """Cuadre's own processes first, while the servers and the sandbox can still answer their last calls."""
        with self._cleanup:
            ours = [process for process in self.processes.values() if CUADRE in process.command]
            stop_together(ours)

    def add(
        self,
        role: str,
        module: str,
        *arguments: str,
        ready: Callable[[], bool] = lambda: True,
        settings: Mapping[str, str] | None = None,
    ) -> Process:
        """Launch one more Python module, such as a second worker: `add("worker-2", CUADRE, "worker")`."""
        process = self.processes[role] = Process(
            role,
            _python(module, *arguments),
            log=self.folder / f"{role}.log" if self._log_to_files else None,
            ready=ready,
            env=self._environment() | dict(settings or {}),
            cwd=self.folder,
        )
        self._cleanup.callback(process.close)
        process.launch()
        return process

    def wait_until_ready(self) -> None:
        for process in self.processes.values():
            process.wait_until_ready()

    def run(self, module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run a Python module to its end, with this service's settings."""
        return subprocess.run(
            _python(module, *arguments),
            env=self._environment(),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def must_run(self, module: str, *arguments: str, what: str, pass_warnings_on: bool = False) -> str:
        done = self.run(module, *arguments)
        if done.returncode:
            # A traceback's last block holds the error itself.
            cause = done.stderr.strip().rpartition("\n    ")[2]
            raise CannotStart(f"{what} failed.\n{cause.lstrip('^~').strip()}")
        if pass_warnings_on:
            sys.stderr.write(done.stderr)
        return done.stdout

    def cuadre(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self.run(CUADRE, *arguments)

    def revive(self) -> None:
        """Launch again whatever is not running. Nothing else does, so a killed process stays dead."""
        for role, process in self.processes.items():
            if not process.pid and time.monotonic() >= self._revived_at.get(role, 0) + RESTART_SECONDS:
                logger.warning("The %s process exited. Starting it again.", role)
                self._revived_at[role] = time.monotonic()
                try:
                    process.launch()
                except (CannotStart, OSError) as error:
                    logger.warning("%s", error)

    def supervise(self) -> NoReturn:
        while True:
            time.sleep(WATCH_SECONDS)
            self.revive()

    def _environment(self) -> dict[str, str]:
        # With a home of their own, the children never join another service that runs on this machine.
        own = {"DJANGO_SETTINGS_MODULE": "config.settings", "CUADRE_HOME": str(self.folder)}
        # Whoever runs a launcher as root has chosen to, and needs no warning at every start.
        quiet = {"PYTHONWARNINGS": "ignore:You're running the worker with superuser privileges"}
        return {**quiet, **os.environ, **own, **self.settings}


def is_ready(host: str, port: int) -> bool:
    """Whether the web server at this address can reach its database."""
    try:
        with closing(HTTPConnection(host, port, timeout=5)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _python(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *arguments]
