"""The running service as a benchmark sees it: its CPU, its backlog and the targets that it missed."""

import asyncio
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
import psutil
import psycopg

from benchmarks import scratch
from benchmarks.load import Client, request
from sandbox.demo.playground import Playground

# What a payment costs is the CPU of these. The sandbox, the shop and the load share the cores, uncounted.
COUNTED = ("web", "worker", "postgres", "redis")
DRAIN_SECONDS = 900


class Cpu(dict[str, float]):
    """Seconds by process group."""

    def each(self, count: int) -> float:
        return sum(self.values()) * 1000 / count

    def describe(self, count: int) -> str:
        parts = ", ".join(f"{role} {seconds * 1000 / count:.2f}" for role, seconds in self.items() if seconds)
        return f"{self.each(count):.2f} ms CPU each ({parts})"


class Bench:
    def __init__(self, service: Playground, key: str = "CUADRE_API_KEY") -> None:
        self.service = service
        self.client = Client(service.port)
        self.misses: list[str] = []
        self._database = psycopg.connect(service.settings["DATABASE_URL"], autocommit=True)
        self._auth = {"Authorization": f"Bearer {service.settings[key]}"}

    def sql(self, query: Any, *params: Any) -> Any:
        cursor = self._database.execute(query, params or None)
        return cursor.fetchone()[0] if cursor.description else None  # type: ignore[index]

    def get(self, path: str) -> bytes:
        return request("GET", path, self._auth)

    def status_read(self, payment: dict[str, Any]) -> bytes:
        """As the buyer's browser makes it."""
        buyer = {"Authorization": f"Bearer {payment['client_token']}"}
        return request("GET", f"/v1/payments/{payment['id']}/status", buyer)

    def post(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        return request("POST", path, {**self._auth, "Idempotency-Key": secrets.token_hex(16)}, body or {})

    def create(
        self, provider: str = "stripe", capture: str = "automatic", token: str | None = "pm_card_visa"
    ) -> bytes:
        body = {
            "order": f"B-{secrets.token_hex(8)}",
            "amount": 100 + secrets.randbelow(50_000),
            "currency": "EUR",
            "payment_method": token,
            "capture": capture,
            "provider_account": self.service.settings[f"{provider.upper()}_ACCOUNT"],
        }
        return self.post("/v1/payments", body)

    async def create_many(self, count: int, rate: float = 500, **options: Any) -> list[dict[str, Any]]:
        made: list[dict[str, Any]] = []
        await self.client.at_rate(
            rate, count, lambda _: self.create(**options), lambda body: made.append(orjson.loads(body))
        )
        return made

    def count_captured(self, ids: list[str]) -> int:
        return self.sql(
            "SELECT count(*) FROM payments_payment WHERE id = ANY(%s) AND status = 'captured'", ids
        )

    def backlog(self) -> int:
        jobs = self.sql("SELECT count(*) FROM core_job WHERE due IS NULL OR error <> ''")
        return int(jobs) + sum(
            account.webhook_stats()["pending"] for account in self.service.sandbox.accounts()
        )

    async def drained(self) -> float:
        began, quiet = time.monotonic(), 0
        while quiet < 2:
            if time.monotonic() > began + DRAIN_SECONDS:
                raise TimeoutError("the backlog did not drain")
            quiet = 0 if await asyncio.to_thread(self.backlog) else quiet + 1
            await asyncio.sleep(0.25)
        return time.monotonic() - began

    def _processes(self, role: str) -> Iterator[psutil.Process]:
        if role == "postgres":
            server = psutil.Process(self._database.info.backend_pid).parent()
            assert server
            pids = [server.pid, *(child.pid for child in server.children())]
        else:
            pids = self.service[role].pids()
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                yield psutil.Process(pid)

    def _cpu(self) -> dict[str, float]:
        # With the time of children that have ended, such as autovacuum's.
        return {role: sum(sum(each.cpu_times()[:4]) for each in self._processes(role)) for role in COUNTED}

    def memory_mb(self, roles: Sequence[str] = ("web", "worker")) -> float:
        """Pages that processes share are counted once."""
        return sum(each.memory_full_info().pss for role in roles for each in self._processes(role)) / 2**20

    @contextmanager
    def counting_cpu(self) -> Iterator[Cpu]:
        cpu, before = Cpu(), self._cpu()
        yield cpu
        cpu.update({role: seconds - before[role] for role, seconds in self._cpu().items()})

    @asynccontextmanager
    async def paused(self, *lanes: str) -> AsyncIterator[None]:
        for paused in (True, False):
            # A lane has no row until it has first run.
            self.sql(
                "INSERT INTO core_lanestate (lane, paused) SELECT unnest(%s::text[]), %s"
                " ON CONFLICT (lane) DO UPDATE SET paused = excluded.paused",
                list(lanes),
                paused,
            )
            if paused:
                await asyncio.sleep(1.5)
                yield

    def expect(self, holds: bool, target: str) -> None:
        print(f"  {'ok  ' if holds else 'MISS'} {target}")
        if not holds:
            self.misses.append(target)


@contextmanager
def running(history: str | None, *, single_process: bool = False) -> Iterator[Playground]:
    # The load names each buyer's address, as a proxy would.
    settings = {"CUADRE_PROXIES": "1"}
    if history:
        settings |= {**scratch.KEYS, "DATABASE_URL": history}
        with psycopg.connect(history) as database:
            if not database.execute("SELECT FROM core_auditentry WHERE actor = 'seed' LIMIT 1").rowcount:
                raise SystemExit("--history takes only a database that benchmarks.seed has filled.")
            # Each run makes its own merchants and operators, under the same names.
            database.execute("UPDATE core_merchant SET name = id WHERE name LIKE '% shop'")
            database.execute("UPDATE auth_user SET username = 'earlier-' || id")
    with tempfile.TemporaryDirectory(prefix="cuadre-bench-") as folder:
        service = Playground(Path(folder), settings=settings)
        if not single_process:
            service.worker_arguments = ["--beat"]
        with service:
            yield service
