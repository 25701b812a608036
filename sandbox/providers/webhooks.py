"""One account's outgoing webhooks: held for a test, or sent with retries, and signed as they leave."""

import asyncio
import random
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from sandbox.providers.books import Charge
from sandbox.providers.clock import DAY_SECONDS, Clock

# Per account. Enough for 500 a second at 125 ms each, without flooding a slow receiver.
MAX_IN_FLIGHT = 64
# Far quicker than a real provider's back-off, so that a drill sees the retry. The last delay repeats.
RETRY_SECONDS = (1, 2, 4, 8, 15, 30)
GIVE_UP_SECONDS = 3 * DAY_SECONDS
# The noisy story keeps a payment's events until it has been quiet this long, to have several to reverse.
NOISY_QUIET_SECONDS = 2
NOISY_COPIES = 3
# The longest that a reordered delivery waits while later ones overtake it.
REORDER_SECONDS = 2

Signer = Callable[[bytes], tuple[dict[str, str], bytes]]


class Event(NamedTuple):
    id: str
    type: str
    body: bytes
    # The caller's own reference, for an event about a charge that does not exist yet.
    reference: str = ""


@dataclass(slots=True)
class Chaos:
    dice: random.Random
    drop: float
    duplicate: float
    reorder: float


class Webhooks:
    def __init__(self, clock: Clock, session: aiohttp.ClientSession, sign: Signer) -> None:
        self.url: URL | None = None
        self.secrets: list[str] = []
        self.subscribed: frozenset[str] = frozenset({"*"})
        self.held = False
        self.chaos: Chaos | None = None
        self.counts: Counter[str] = Counter()
        # The charges of which some event was never sent, by id or else by the caller's reference.
        self.unheard: set[str] = set()
        self._clock = clock
        self._session = session
        self._sign = sign
        # Each item is a run of events to send one after the other, and how often it has failed.
        self._queue: deque[tuple[list[Event], int]] = deque()
        self._noisy: dict[str, list[Event]] = {}
        self._senders: set[asyncio.Task[None]] = set()
        self._unfinished = 0

    def emit(self, event: Event, charge: Charge | None = None) -> None:
        """Deliver an event if it is subscribed to, as the story of its charge says."""
        if not (self.url or self.held) or not (event.type in self.subscribed or "*" in self.subscribed):
            return
        if charge and charge.story.silent:
            self.unheard.add(charge.id)
            return
        if charge and charge.story.noisy:
            events = self._noisy.setdefault(charge.id, [])
            events.append(event)
            self._clock.after(NOISY_QUIET_SECONDS, self._release_if_quiet, charge.id, event)
        elif self.chaos:
            self._emit_unreliably(event, charge, self.chaos)
        else:
            self._enqueue([event])

    def take(self) -> list[dict[str, Any]]:
        """Hand over everything that waits to be sent, signed now."""
        for charge_id in list(self._noisy):
            self._release(charge_id)
        events = [event for run, _ in self._queue for event in run]
        self._queue.clear()
        self._unfinished -= len(events)
        return [{"id": event.id, "type": event.type, **self.signed(event.body)} for event in events]

    def signed(self, body: bytes) -> dict[str, Any]:
        headers, body = self._sign(body)
        return {"url": self.url and str(self.url), "headers": headers, "body": body.decode()}

    def stats(self) -> dict[str, int]:
        pending = self._unfinished + NOISY_COPIES * sum(map(len, self._noisy.values()))
        return {"pending": pending} | {
            name: self.counts[name] for name in ("delivered", "failed_tries", "dropped", "abandoned")
        }

    def wake(self) -> None:
        if self.url and not self.held:
            for _ in range(min(len(self._queue), MAX_IN_FLIGHT - len(self._senders))):
                self._senders.add(asyncio.create_task(self._drain()))

    def stop(self) -> None:
        for sender in self._senders:
            sender.cancel()

    def _emit_unreliably(self, event: Event, charge: Charge | None, chaos: Chaos) -> None:
        if chaos.dice.random() < chaos.drop:
            self.counts["dropped"] += 1
            self.unheard.add(charge.id if charge else event.reference)
            return
        for _ in range(2 if chaos.dice.random() < chaos.duplicate else 1):
            self._unfinished += 1
            if chaos.dice.random() >= chaos.reorder:
                self._push([event], 0)
            elif self.held:
                self._queue.insert(chaos.dice.randrange(len(self._queue) or 1), ([event], 0))
            else:
                self._clock.after(chaos.dice.uniform(0, REORDER_SECONDS), self._push, [event], 0)

    def _release_if_quiet(self, charge_id: str, event: Event) -> None:
        if (events := self._noisy.get(charge_id)) and events[-1] is event:
            self._release(charge_id)

    def _release(self, charge_id: str) -> None:
        self._enqueue(event for event in reversed(self._noisy.pop(charge_id)) for _ in range(NOISY_COPIES))

    def _enqueue(self, events: Iterable[Event]) -> None:
        run = list(events)
        self._unfinished += len(run)
        self._push(run, 0)

    def _push(self, run: list[Event], failures: int) -> None:
        self._queue.append((run, failures))
        self.wake()

    async def _drain(self) -> None:
        try:
            while self._queue and (url := self.url) and not self.held:
                run, failures = self._queue.popleft()
                while run and await self._post(url, run[0]):
                    del run[0]
                    self._unfinished -= 1
                    self.counts["delivered"] += 1
                if run:
                    self._retry(run, failures + 1)
        finally:
            # Not in a done callback: until that ran, `wake` would count a sender that takes no more work.
            self._senders.discard(asyncio.current_task())

    async def _post(self, url: URL, event: Event) -> bool:
        headers, body = self._sign(event.body)
        try:
            async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                await response.read()
                return 200 <= response.status < 300
        except (aiohttp.ClientError, TimeoutError):
            return False

    def _retry(self, run: list[Event], failures: int) -> None:
        self.counts["failed_tries"] += 1
        if failures * RETRY_SECONDS[-1] > GIVE_UP_SECONDS:
            self._unfinished -= len(run)
            self.counts["abandoned"] += len(run)
        else:
            self._clock.after(RETRY_SECONDS[min(failures, len(RETRY_SECONDS)) - 1], self._push, run, failures)
