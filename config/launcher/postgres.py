"""A private PostgreSQL on loopback, with its data in one folder."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from config.launcher import programs
from config.launcher.errors import CannotStart
from config.launcher.files import kept_secret
from config.launcher.ports import LOOPBACK, Ports
from config.launcher.process import POLL_SECONDS, STOP_SECONDS, Process

USER = "cuadre"
LINUX = sys.platform == "linux"

SETTINGS = {
    "listen_addresses": LOOPBACK,
    # A socket's path may have only about 100 characters.
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": "200",
    "shared_buffers": "256MB",
    "work_mem": "16MB",
    "maintenance_work_mem": "128MB",
    # A container's /dev/shm is 64 MB, which a parallel query overflows.
    "dynamic_shared_memory_type": "sysv" if LINUX else "posix",
    "random_page_cost": "1.1",
    # Each checkpoint makes every page be logged whole once more, so under load they should be rare.
    "max_wal_size": "8GB",
    "checkpoint_timeout": "10min",
    # In a large database those whole pages are nearly half of the WAL.
    "wal_compression": "on",
    "log_checkpoints": "off",
    # Every payment leaves dead rows in the outbox and in its own tables.
    "autovacuum_naptime": "15s",
    "autovacuum_vacuum_scale_factor": "0.05",
    "timezone": "UTC",
    "log_timezone": "UTC",
}


class Postgres(Process):
    """It keeps its port until `close`, and its data and password for as long as the folder exists."""

    # PostgreSQL's fast shutdown. On SIGTERM it would wait for every client to leave.
    stop_signal = signal.SIGINT

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._programs = self._choose_programs()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        password = kept_secret(self.folder / "password")
        self._end_leftover()
        owner = self._hand_over()
        # The server's user may not be allowed through the folder's parents, as under /root.
        # A path through an open descriptor passes none of them, and is short however deep the folder is.
        self._descriptor = os.open(self.folder, os.O_RDONLY)
        self._path = f"/proc/self/fd/{self._descriptor}" if LINUX else str(self.folder)
        self._ports = Ports.free()
        self.port = self._ports.first
        self.url = f"postgres://{USER}:{password}@{LOOPBACK}:{self.port}/postgres"
        settings = [f"--{name}={value}" for name, value in SETTINGS.items()]
        super().__init__(
            "postgres",
            [self._programs / "postgres", "-D", f"{self._path}/data", f"--port={self.port}", *settings],
            log=self.folder.with_name(f"{self.folder.name}.log"),
            ready=self._answers,
            cwd="/",
            env={"PATH": os.defpath, "LC_ALL": "C"},
            pass_fds=[self._descriptor],
            **owner,
        )

    def launch(self) -> None:
        if not self.pid:
            self._end_leftover()
            if not (self.folder / "data").exists():
                self._create()
        super().launch()

    def close(self) -> None:
        super().close()
        self._ports.release()
        os.close(self._descriptor)

    def _choose_programs(self) -> Path:
        installed = programs.installed_postgres()
        written_by = self.folder / "data" / "PG_VERSION"
        if written_by.exists():
            major = int(written_by.read_text())
            if major not in installed:
                what = f"PostgreSQL {major}, which wrote the data in {self.folder},"
                raise programs.missing(what, apt=f"postgresql-{major}", brew=f"postgresql@{major}")
            return installed[major]
        if not installed:
            what = f"PostgreSQL {programs.OLDEST_POSTGRES} or newer"
            raise programs.missing(what, apt="postgresql", brew="postgresql@17")
        return installed[max(installed)]

    def _hand_over(self) -> dict[str, Any]:
        """PostgreSQL refuses to run as root. Give the folder to another user, and return Popen's options."""
        if os.geteuid() != 0:
            return {}
        try:
            user = pwd.getpwnam("postgres")
        except KeyError:
            user = pwd.getpwnam("nobody")
        # All of it, since a copy that root made of the folder belongs to root.
        if self.folder.stat().st_uid != user.pw_uid:
            for path in [*self.folder.rglob("*"), self.folder]:
                os.lchown(path, user.pw_uid, user.pw_gid)
        return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def _create(self) -> None:
        # Under another name first, so that a run that is killed halfway leaves no half-made data.
        shutil.rmtree(self.folder / "draft", ignore_errors=True)
        made = subprocess.run(
            [
                self._programs / "initdb",
                f"--pgdata={self._path}/draft",
                f"--username={USER}",
                f"--pwfile={self._path}/password",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
                f"--lc-ctype={'C.UTF-8' if LINUX else 'en_US.UTF-8'}",
                "--data-checksums",
            ],
            capture_output=True,
            text=True,
            **self.options,
        )
        if made.returncode:
            raise CannotStart(f"PostgreSQL could not create its data in {self.folder}.\n{made.stderr}")
        (self.folder / "draft").rename(self.folder / "data")

    def _end_leftover(self) -> None:
        """Wait out what a killed run left at work in this data. The caller is the folder's only user."""
        data = (self.folder / "data").resolve()
        if not (data / "postmaster.pid").exists():
            return
        deadline = time.monotonic() + STOP_SECONDS
        while leftovers := _servers_in(data):
            if time.monotonic() > deadline:
                raise CannotStart(f"An earlier PostgreSQL (pid {leftovers[0].pid}) is still using {data}.")
            for leftover in leftovers:
                with suppress(psutil.NoSuchProcess):
                    leftover.send_signal(self.stop_signal)
            time.sleep(POLL_SECONDS * 3)
        # PostgreSQL would take a zombie, or a new process with the old pid, for a running server.
        (data / "postmaster.pid").unlink(missing_ok=True)

    def _answers(self) -> bool:
        address = f"--dbname=postgres://{USER}@{LOOPBACK}:{self.port}/postgres"
        asked = subprocess.run([self._programs / "pg_isready", "--quiet", address], env=self.options["env"])
        return asked.returncode == 0


def _servers_in(data: Path) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["name", "cwd"])
        if process.info["name"] == "postgres" and process.info["cwd"] == str(data)
    ]
