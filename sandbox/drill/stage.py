"""What the drill runs on: the playground, over a primary with its standby, with a real mail server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from config.launcher.errors import CannotStart
from config.launcher.ports import LOOPBACK, Ports, is_listening
from config.launcher.process import START_SECONDS, Process
from sandbox.demo.playground import PORTS, Playground
from sandbox.drill.standby import Pair
from sandbox.drill.unguarded import WORKER_GUARDS
from sandbox.providers.stories import REFUND_FAILS_AFTER_SECONDS

POLL_SECONDS = 0.25
# No longer than the quiet turns at the drill's end, which would otherwise leave a debit undecided.
DEBIT_SECONDS = REFUND_FAILS_AFTER_SECONDS
FAILING_DEBITS = 0.25
STANDBY_GUARD = "synchronous-standby"
GUARDS = (*WORKER_GUARDS, STANDBY_GUARD)
# An eighth of it may wait for a checkout page, which is room for all the drill's browsers.
WEB_ARGUMENTS = ("--backpressure", "2048")


class Stage(Playground):
    worker_arguments = ()

    def __init__(self, folder: Path, database: Pair, without: str | None) -> None:
        ports = Ports.free(PORTS + 1)
        self._mail_port, self._without = ports.first + PORTS, without
        self.database = database
        self.mailbox = folder / "mailbox.jsonl"
        settings = {"DATABASE_URL": database.url, "EMAIL_URL": f"smtp://{LOOPBACK}:{self._mail_port}"}
        # Each buyer names an address, as a proxy would.
        super().__init__(
            folder, ports=ports, settings=settings | {"CUADRE_PROXIES": "1"}, web_arguments=WEB_ARGUMENTS
        )

    def start(self) -> None:
        listening = partial(is_listening, self._mail_port)
        self.add("mail", "sandbox.drill.mailbox", str(self._mail_port), str(self.mailbox), ready=listening)
        super().start()
        self.must_run("sandbox.drill.rules", what="Adding the routing rules")
        self.wait_for_work(since=0)
        self.accounts = [self.sandbox_account(provider) for provider in self.providers]
        self.sandbox_account("stripe").control(
            "decide_debits", after_seconds=DEBIT_SECONDS, failing=FAILING_DEBITS
        )
        self.account_ids = [self.settings[f"{provider.upper()}_ACCOUNT"] for provider in self.providers]

    def add(self, role: str, module: str, *arguments: str, **options: Any) -> Process:
        return super().add(role, *self.command_for(role, module, *arguments), **options)

    def command_for(self, role: str, *command: str) -> tuple[str, ...]:
        """The module and the arguments that really run."""
        if role.startswith("worker") and self._without in WORKER_GUARDS:
            return "sandbox.drill.unguarded", str(self._without), *command
        return command

    def wait_for_work(self, *, since: float, lane: str = "%") -> None:
        """Until a worker has served this lane, or any, after a Unix time. Celery exits if its pool dies before that."""
        served = (
            f"SELECT 1 FROM core_lanestate WHERE lane LIKE '{lane}' AND heartbeat_at > to_timestamp({since})"
        )
        deadline = max(since, time.time()) + START_SECONDS
        while time.time() < deadline:
            with suppress(psycopg.OperationalError):
                if self.sql(served):
                    return
            time.sleep(POLL_SECONDS)
        raise CannotStart(f"The worker took no work in {START_SECONDS} seconds.")

    def sql(self, statement: Any) -> Any:
        """The first row of the answer, if there is one. A new connection each time, since faults cut them."""
        with psycopg.connect(self.database.url, autocommit=True, connect_timeout=5) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone() if cursor.description else None


@contextmanager
def staged(kind: type[Stage], folder: Path, *, without: str | None) -> Iterator[Stage]:
    with (
        Pair(folder, synchronous=without != STANDBY_GUARD) as database,
        kind(folder, database, without) as stage,
    ):
        yield stage
