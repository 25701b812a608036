"""What goes wrong at one account: an outage, a rate limit and faults aimed at a kind of call."""

import random
import time
from dataclasses import dataclass

# Each is answered in the provider's own words. "400" is a refusal for a reason that no document lists.
STATUS_FAULTS = ("400", "401", "403", "429", "503")
# These strike in front of the idempotency layer, so they hit replays too and are never stored under a key.
NETWORK_FAULTS = frozenset({"request_lost", "response_lost", "slow", "non_json", *STATUS_FAULTS})
# These strike while the provider works on a new request, and are stored under its key like any result.
PROCESSING_FAULTS = frozenset({"500", "500_after_effect", "slow_processing", "decline", "pending"})
OUTAGES = {"503": "503", "429": "429", "drop": "request_lost"}


@dataclass(slots=True)
class Fault:
    name: str
    call: str | None = None  # None: every kind of call
    remaining: int | None = None  # None: without end
    probability: float = 1.0
    dice: random.Random | None = None
    seconds: float = 0.0


class Faults:
    def __init__(self) -> None:
        self.latency_seconds = 0.0
        self.outage: str | None = None
        self.planned: list[Fault] = []
        self.calls_per_second: float | None = None
        self._allowance = 0.0
        self._refilled_at = float("-inf")

    def on_network(self, call: str) -> Fault | None:
        if self.outage:
            return Fault(OUTAGES[self.outage])
        if self._over_rate_limit():
            return Fault("429")
        return self._draw(call, NETWORK_FAULTS)

    def in_processing(self, call: str) -> Fault | None:
        return self._draw(call, PROCESSING_FAULTS)

    def _draw(self, call: str, names: frozenset[str]) -> Fault | None:
        for fault in self.planned:
            if fault.name not in names or fault.call not in (None, call):
                continue
            if fault.dice and fault.dice.random() >= fault.probability:
                continue
            if fault.remaining is not None:
                fault.remaining -= 1
                if not fault.remaining:
                    self.planned.remove(fault)
            return fault
        return None

    def _over_rate_limit(self) -> bool:
        """A token bucket that holds one second's worth of calls."""
        rate = self.calls_per_second
        if rate is None:
            return False
        now = time.monotonic()
        self._allowance = min(max(rate, 1), self._allowance + (now - self._refilled_at) * rate)
        self._refilled_at = now
        if self._allowance < 1:
            return True
        self._allowance -= 1
        return False
