"""Open-loop HTTP load on loopback. A request's time counts from when it was due, so queueing shows."""

import asyncio
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

MAX_CONNECTIONS = 256
TICK_SECONDS = 0.002


def request(method: str, path: str, headers: dict[str, str], body: bytes | dict | None = None) -> bytes:
    data = orjson.dumps(body) if isinstance(body, dict) else body or b""
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(data), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + data


@dataclass
class Timings:
    milliseconds: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    def percentile(self, percent: int) -> float:
        return statistics.quantiles(self.milliseconds, n=100, method="inclusive")[percent - 1]

    @property
    def all_succeeded(self) -> bool:
        return all(200 <= status < 300 for status in self.statuses)

    def __str__(self) -> str:
        refused = "" if self.all_succeeded else f", statuses {dict(self.statuses)}"
        rate = len(self.milliseconds) / self.seconds
        return f"{rate:.0f}/s, median {self.percentile(50):.1f} ms, p99 {self.percentile(99):.1f} ms{refused}"


class Client:
    """A few lines over sockets, because a full HTTP client would take a fifth of the cores being measured."""

    def __init__(self, port: int, connections: int = MAX_CONNECTIONS) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._room = asyncio.Semaphore(connections)

    async def send(self, data: bytes) -> tuple[int, bytes]:
        head, body = await self._exchange(data)
        return int(head[9:12]), body

    async def redirect(self, data: bytes) -> str:
        """Where the answer sends a browser, if anywhere."""
        head, _ = await self._exchange(data)
        assert int(head[9:12]) < 400, head
        found = re.search(rb"(?i)\nlocation: (\S+)", head)
        return found[1].decode() if found else ""

    async def _exchange(self, data: bytes) -> tuple[bytes, bytes]:
        async with self._room:
            while self._idle and self._idle[-1][0].at_eof():
                self._idle.pop()[1].close()
            connection = (
                self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
            )
            reader, writer = connection
            writer.write(data)
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]
            body = await reader.readexactly(int(length))
            self._idle.append(connection)
            return head, body

    async def at_rate(
        self,
        rate: float,
        count: int,
        make: Callable[[int], bytes],
        keep: Callable[[bytes], None] = lambda body: None,
    ) -> Timings:
        timings, began = Timings(), time.monotonic()

        async def one(number: int) -> None:
            status, body = await self.send(make(number))
            timings.milliseconds.append((time.monotonic() - began - number / rate) * 1000)
            timings.statuses[status] += 1
            if status < 300:
                keep(body)

        async with asyncio.TaskGroup() as group:
            for number in range(count):
                if (early := began + number / rate - time.monotonic()) > 0:
                    await asyncio.sleep(max(early, TICK_SECONDS))
                group.create_task(one(number))
        timings.seconds = time.monotonic() - began
        return timings
