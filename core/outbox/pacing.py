"""How fast a drain goes: each channel's rate limit and back-off, its share of a batch, and the time between batches."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping

from core.outbox.handlers import Limits
from core.outbox.queue import Claimed

# A channel in trouble still gets this many calls a second, which is how its recovery is noticed.
PROBES_PER_SECOND = 2.0
# Where the back-off of a channel with no rate limit starts from.
UNLIMITED_PER_SECOND = 5000.0
# Unused allowance is kept this long. More would let a burst pass the provider's limit.
BURST_SECONDS = 0.25

QUIET_TICK_SECONDS = 0.02
BUSY_TICK_SECONDS = 0.2
# From this many jobs a second on, a lane has the longest tick.
BUSY_PER_SECOND = 50
# The time over which a lane's rate is averaged.
AVERAGED_SECONDS = 0.5


class Pace:
    """A token bucket whose rate falls by a tenth with each refusal, and rises by one with each success."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._rate = math.inf
        self._tokens = math.inf
        self._filled_at = time.monotonic()

    def allowance(self, limits: Limits, answered: int = 0) -> int:
        """Calls that are `answered`, and only wait to be stored, no longer occupy the other side."""
        ceiling = min(limits.calls_per_second, UNLIMITED_PER_SECOND)
        if ceiling == 0:
            return 0
        self._rate = min(self._rate, ceiling)
        now = time.monotonic()
        earned = self._tokens + (now - self._filled_at) * self._rate
        self._tokens, self._filled_at = min(earned, max(self._rate * BURST_SECONDS, 1.0)), now
        return max(0, min(int(self._tokens), limits.in_flight - self.in_flight + answered))

    def started(self) -> None:
        self._tokens -= 1
        self.in_flight += 1

    def finished(self, *, overloaded: bool) -> None:
        self.in_flight -= 1
        self._rate = max(self._rate * 0.9, PROBES_PER_SECOND) if overloaded else self._rate + 1


def share_out(
    room: int, allowances: Mapping[str, int], claim: Callable[[dict[str, int]], list[Claimed]]
) -> list[Claimed]:
    """Claim an equal share of a batch for each channel. What some leave unused is shared among the others."""
    wanting = {channel: allowance for channel, allowance in allowances.items() if allowance > 0}
    jobs: list[Claimed] = []
    while wanting and (left := room - len(jobs)) > 0:
        served = random.sample(list(wanting), min(len(wanting), left))
        quotas = {channel: min(wanting[channel], left // len(served)) for channel in served}
        claimed = claim(quotas)
        jobs += claimed
        counts = Counter(job.channel for job in claimed)
        for channel, quota in quotas.items():
            wanting[channel] -= quota
            if counts[channel] < quota or not wanting[channel]:
                del wanting[channel]
    return jobs


class Tempo:
    """The time between a drain's turns, which is its tick.

    A quiet lane looks often, so that a lone buyer does not wait. A busy one lets a batch gather, since a small batch
    costs nearly as much as a large one.
    """

    def __init__(self, longest: float = BUSY_TICK_SECONDS) -> None:
        self._longest, self._per_second = longest, 0.0
        self._counted_at = time.monotonic()

    def count(self, jobs: int) -> None:
        now = time.monotonic()
        fading = math.exp((self._counted_at - now) / AVERAGED_SECONDS)
        self._per_second, self._counted_at = self._per_second * fading + jobs / AVERAGED_SECONDS, now

    @property
    def tick(self) -> float:
        return max(QUIET_TICK_SECONDS, self._longest * min(self._per_second / BUSY_PER_SECOND, 1))

    @property
    def is_busy(self) -> bool:
        return self.tick > QUIET_TICK_SECONDS
