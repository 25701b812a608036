"""The pace of one channel: its rate limit, and its back-off while the other side is in trouble."""

import math
import time

from core.outbox.handlers import Limits

# A channel in trouble still gets this many calls a second, which is how its recovery is noticed.
PROBES_PER_SECOND = 2.0
# Where the back-off of a channel with no rate limit starts from.
UNLIMITED_PER_SECOND = 5000.0
# Unused allowance is kept this long. More would let a burst pass the provider's limit.
BURST_SECONDS = 0.25


class Pace:
    """A token bucket whose rate falls by a tenth with each refusal, and rises by one with each success."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._rate = math.inf
        self._tokens = math.inf
        self._filled_at = time.monotonic()

    def allowance(self, limits: Limits) -> int:
        ceiling = min(limits.calls_per_second, UNLIMITED_PER_SECOND)
        if ceiling == 0:
            return 0
        self._rate = min(self._rate, ceiling)
        now = time.monotonic()
        earned = self._tokens + (now - self._filled_at) * self._rate
        self._tokens, self._filled_at = min(earned, max(self._rate * BURST_SECONDS, 1.0)), now
        return max(0, min(int(self._tokens), limits.in_flight - self.in_flight))

    def started(self) -> None:
        self._tokens -= 1
        self.in_flight += 1

    def finished(self, *, overloaded: bool) -> None:
        self.in_flight -= 1
        self._rate = max(self._rate * 0.9, PROBES_PER_SECOND) if overloaded else self._rate + 1
