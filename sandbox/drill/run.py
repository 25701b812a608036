"""One drill, from the first order to the verdict."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import psycopg
import uvloop

from config.launcher.errors import CannotStart
from sandbox.demo.storefront import WentWrong
from sandbox.drill import faults, restore, settling
from sandbox.drill.client import Client
from sandbox.drill.customers import story_of
from sandbox.drill.faults import Blow, Fault
from sandbox.drill.settling import STALL_SECONDS, Stalled
from sandbox.drill.stage import Stage

REQUEST_SECONDS = 10
CONNECTIONS, BROWSERS = 64, 256
# New orders wait beyond these, so that a slow machine takes longer and does not drown. Every open order polls.
MOST_OPEN_ORDERS, MOST_READY_JOBS = 2000, 6000
# Requests that are unanswered and pages that are loading. With many more, pages get a 503 and are reloaded, which
# takes the cores from the worker that they all wait for. With far fewer, Cuadre's batches are small and cost more.
MOST_WAITING = 200
# They also wait once this much traffic is unanswered, or the next faults would strike a service that is down.
UNANSWERED_SECONDS = 5
# After a wait, the traffic makes up for no more than this.
CATCH_UP_SECONDS = 3
TICK_SECONDS = 0.02
PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class Plan:
    kinds: Mapping[str, Fault]
    payments: int
    faults: int
    seed: int
    per_second: float


class Drill:
    def __init__(self, stage: Stage, plan: Plan) -> None:
        self._stage, self._plan = stage, plan
        self._began = time.monotonic()
        self._started = self._ready_jobs = 0
        self._open: set[asyncio.Task[None]] = set()
        self._struck: Counter[str] = Counter()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def run(self) -> bool:
        """Say whether it passed."""
        troubles = []
        try:
            uvloop.run(self._play())
        except* (Stalled, CannotStart, WentWrong) as group:
            troubles += _messages(group)
        troubles += [
            f"The {role} process exited by itself."
            for role, each in self._stage.processes.items()
            if not each.pid
        ]
        self._say("Auditing.")
        print("\nFaults")
        for name, times in sorted(self._struck.items()):
            print(f"  {times:>9,}  {name}")
        audited = self._stage.run("sandbox.drill.auditor", str(self._stage.folder))
        print(audited.stdout + audited.stderr)
        own = self._stage.cuadre("audit")
        print("cuadre audit", *(own.stdout + own.stderr).splitlines(), sep="\n  ")
        passed = not (troubles or audited.returncode or own.returncode)
        print(
            "",
            *troubles,
            f"{'PASSED' if passed else 'FAILED'}: {self._started:,} orders and {self._struck.total():,} faults "
            f"in {time.monotonic() - self._began:.0f} seconds, with seed {self._plan.seed}.",
            sep="\n",
        )
        return passed

    async def _play(self) -> None:
        stage = self._stage
        # A thread for each fault that can be under way, and one for the watch.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(self._plan.kinds)))
        timeout = aiohttp.ClientTimeout(sock_read=REQUEST_SECONDS)
        shops, buyers = (aiohttp.TCPConnector(limit=limit) for limit in (CONNECTIONS, BROWSERS))
        with (
            (stage.folder / "answers.jsonl").open("wb") as answers,
            (stage.folder / "tries.jsonl").open("wb") as tries,
        ):
            async with (
                aiohttp.ClientSession(connector=shops, timeout=timeout) as session,
                aiohttp.ClientSession(connector=buyers, timeout=timeout) as browsers,
            ):
                client = Client(
                    session, browsers, stage.url, stage.settings["CUADRE_API_KEY"], answers, tries
                )
                if self._plan.faults:
                    self._say("Restoring a backup under the running service.")
                    await restore.strike(stage, client)
                    self._say("Cuadre held the restored database, alerted, and was recovered.")
                async with asyncio.TaskGroup() as tasks:
                    watch = tasks.create_task(self._watch(client))
                    await self._trade(client, tasks)
                    await self._settle(client)
                    watch.cancel()
        self._say(f"Drained. The clients retried {client.counts['retries']:,} requests.")

    async def _trade(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        stage, plan = self._stage, self._plan
        blows, due = faults.plan(list(plan.kinds), plan.faults, plan.payments, plan.seed), time.monotonic()
        async with asyncio.TaskGroup() as striking:
            for number in range(plan.payments):
                for blow in blows.get(number, ()):
                    # The traffic waits for the target's turn, so that every fault finds it still going.
                    await self._turns[plan.kinds[blow.name].target].acquire()
                    striking.create_task(self._strike(blow))
                await self._wait_for_room(client)
                due = max(due + 1 / plan.per_second, time.monotonic() - CATCH_UP_SECONDS)
                # Even when late it lets the last order send its request, which the next wait for room counts.
                early = due - time.monotonic()
                await asyncio.sleep(max(early, TICK_SECONDS) if early > 0 else 0)
                story = story_of(plan.seed, number)(
                    client, stage.account_ids, plan.seed, number, stage.shop_url
                )
                order = tasks.create_task(story.play())
                self._open.add(order)
                order.add_done_callback(self._open.discard)
                self._started += 1

    async def _strike(self, blow: Blow) -> None:
        fault = self._plan.kinds[blow.name]
        await asyncio.to_thread(fault.strike, self._stage, blow)
        self._struck[blow.name] += 1
        self._turns[fault.target].release()

    async def _wait_for_room(self, client: Client) -> None:
        since = time.monotonic()
        while (
            len(self._open) > MOST_OPEN_ORDERS
            or self._ready_jobs > MOST_READY_JOBS
            or client.unanswered + client.loading_pages > MOST_WAITING
            or client.unanswered > self._plan.per_second * UNANSWERED_SECONDS
        ):
            if time.monotonic() > since + STALL_SECONDS:
                raise Stalled(f"There was no room for a new order for {STALL_SECONDS} seconds.")
            await asyncio.sleep(TICK_SECONDS)

    async def _settle(self, client: Client) -> None:
        self._say("The faults are over. Draining.")
        for account in self._stage.accounts:
            account.clear_faults()
        await asyncio.to_thread(settling.drain, self._stage, clients_are_done=False)
        client.patient = False
        if self._open and (await asyncio.wait(self._open, timeout=STALL_SECONDS))[1]:
            raise Stalled("The API did not answer after the faults had ended.")
        await asyncio.to_thread(settling.drain, self._stage)
        self._say("Passing the deadlines of what is still open.")
        await asyncio.to_thread(settling.pass_deadlines, self._stage)

    async def _watch(self, client: Client) -> None:
        while True:
            for _ in range(PROGRESS_SECONDS):
                await asyncio.sleep(1)
                with suppress(psycopg.OperationalError):
                    counting = "SELECT count(*) FROM core_job WHERE due IS NULL AND leased_until IS NULL"
                    [self._ready_jobs] = await asyncio.to_thread(self._stage.sql, counting)
            self._say(
                f"{self._started:,} of {self._plan.payments:,} orders, {len(self._open):,} open; "
                f"{self._struck.total()} of {self._plan.faults} faults; "
                f"{client.counts['acknowledged']:,} requests acknowledged; {self._ready_jobs:,} jobs ready"
            )

    def _say(self, news: str) -> None:
        print(f"{time.monotonic() - self._began:6.0f} s  {news}", flush=True)


def _messages(error: BaseException) -> list[str]:
    if isinstance(error, BaseExceptionGroup):
        return [message for each in error.exceptions for message in _messages(each)]
    return [str(error)]
