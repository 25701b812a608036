"""A private PostgreSQL with a synchronous standby, which can take over again and again."""

import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, LiteralString, Self

import psycopg

from config.launcher.errors import CannotStart
from config.launcher.files import kept_secret, write_private
from config.launcher.ports import LOOPBACK
from config.launcher.postgres import USER, Postgres
from config.launcher.process import POLL_SECONDS, START_SECONDS

SETTINGS = {
    # Recovery replays what was written since the last checkpoint, and these servers crash often.
    "checkpoint_timeout": "30s",
    # Enough for a new standby to catch up on what was written while it was copied.
    "wal_keep_size": "512MB",
    "wal_retrieve_retry_interval": "200ms",
    # A killed server would leave its System V segments behind.
    "dynamic_shared_memory_type": "mmap",
}


class Member(Postgres):
    """One server of the pair, in either role."""

    def __init__(self, folder: Path, password: str) -> None:
        folder.mkdir(mode=0o700, parents=True)
        write_private(folder / "password", password)
        super().__init__(folder)
        self.command = [*self.command, *(f"--{name}={value}" for name, value in SETTINGS.items())]

    def ask(self, sql: LiteralString) -> Any:
        """The first value that a statement returns."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return next((row[0] for row in cursor), None) if cursor.description else None

    def follow(self, primary: "Member") -> None:
        """Start as a standby, from a new copy. A former primary's own data may hold commits that nobody else has."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        copied = subprocess.run(
            [
                self._programs / "pg_basebackup",
                f"--pgdata={self._path}/data",
                f"--dbname=host={LOOPBACK} port={primary.port} user={USER}",
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-manifest",
                "--no-sync",
            ],
            capture_output=True,
            text=True,
            **self.options
            | {"env": self.options["env"] | {"PGPASSWORD": kept_secret(self.folder / "password")}},
        )
        if copied.returncode:
            raise CannotStart(f"PostgreSQL could not be copied to its standby.\n{copied.stderr}")
        self.start()


class Pair:
    """Use it in a `with` block, on a new folder. `url` names both servers, as a deployment's would."""

    def __init__(self, folder: Path, *, synchronous: bool = True) -> None:
        self._folder, self._synchronous = folder, synchronous
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        password = kept_secret(self._folder / "postgres.key")
        with ExitStack() as cleanup:
            self.primary = cleanup.enter_context(Member(self._folder / "postgres-1", password))
            self.standby = Member(self._folder / "postgres-2", password)
            cleanup.callback(self.standby.close)
            self.renew_standby()
            self._cleanup = cleanup.pop_all()
        hosts = f"{LOOPBACK}:{self.primary.port},{LOOPBACK}:{self.standby.port}"
        self.url = f"postgres://{USER}:{password}@{hosts}/postgres?target_session_attrs=read-write"
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def cut_connections(self) -> None:
        self.primary.ask(
            "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    def fail_over(self, *, cut_off_seconds: float) -> None:
        """Cut the primary off from its standby, kill it and promote the standby.

        The primary dies with commits that the standby never saw. Only those that it acknowledged must survive.
        """
        self.standby.freeze()
        self.primary.ask("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
        time.sleep(cut_off_seconds)
        self.primary.kill()
        self.standby.thaw()
        self.primary, self.standby = self.standby, self.primary
        # It works alone until `renew_standby`, as it would under a failover manager.
        self.primary.ask("ALTER SYSTEM RESET synchronous_standby_names")
        self.primary.ask("SELECT pg_reload_conf()")
        if not self.primary.ask("SELECT pg_promote(wait_seconds => 120)"):
            raise CannotStart("The standby was not promoted.")

    def renew_standby(self) -> None:
        self.standby.follow(self.primary)
        self.wait_for_standby()
        if self._synchronous:
            self.primary.ask("ALTER SYSTEM SET synchronous_standby_names = '*'")
            self.primary.ask("SELECT pg_reload_conf()")
            self._wait_until("SELECT sync_state = 'sync' FROM pg_stat_replication")
            self.wait_for_standby()

    def wait_for_standby(self) -> None:
        """Until it has all that the primary has now. A failover before that could lose what was read meanwhile."""
        written = self.primary.ask("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint")
        self._wait_until(f"SELECT flush_lsn - '0/0' >= {written:d} FROM pg_stat_replication")

    def _wait_until(self, condition: Any) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.primary.ask(condition):
            if time.monotonic() > deadline:
                raise CannotStart("\n".join(["The standby did not catch up.", *self.standby.last_logged()]))
            time.sleep(POLL_SECONDS * 3)
