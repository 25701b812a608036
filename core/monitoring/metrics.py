"""Counters and histograms. A process counts in memory, and adds its counts to PostgreSQL every few seconds.

So the totals are those of all processes on all hosts, and outlive them. A label's value is one word from
a bounded set, and never a caller's own text.
"""

import math
import os
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from core import db
from core.background import Chore

# What a `kill -9` can lose of the counts.
FLUSH_SECONDS = 5

_ADD = """
INSERT INTO core_sample AS sample (name, labels, part, value)
SELECT name, labels, part, value FROM json_populate_recordset(NULL::core_sample, {rows})
ON CONFLICT (name, labels, part) DO UPDATE SET value = sample.value + excluded.value
"""

_lock = threading.Lock()
_unsaved: defaultdict[tuple[str, tuple[str, ...], str], float] = defaultdict(float)
METRICS: dict[str, "Metric"] = {}


class Metric:
    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.name, self.meaning, self.labels = name, meaning, labels
        METRICS[name] = self


class Counter(Metric):
    def add(self, *labels: str, count: int = 1) -> None:
        with _lock:
            _unsaved[self.name, labels, ""] += count
        if not flusher.started:
            flusher.start()


class Histogram(Metric):
    def __init__(self, name: str, meaning: str, *labels: str, bounds: Sequence[float]) -> None:
        super().__init__(name, meaning, *labels)
        self._bounds = (*bounds, math.inf)
        self.buckets = (*(str(float(bound)) for bound in bounds), "+Inf")

    def observe(self, seconds: float, *labels: str) -> None:
        bucket = self.buckets[bisect_left(self._bounds, seconds)]
        with _lock:
            _unsaved[self.name, labels, bucket] += 1
            _unsaved[self.name, labels, "sum"] += max(seconds, 0.0)
        if not flusher.started:
            flusher.start()


def flush() -> None:
    with _lock:
        taken = dict(_unsaved)
        _unsaved.clear()
    # In one order, so that two processes cannot deadlock.
    rows = [
        {"name": name, "labels": " ".join(labels), "part": part, "value": value}
        for (name, labels, part), value in sorted(taken.items())
    ]
    try:
        db.write(db.Write(_ADD, rows))
    except Exception:
        with _lock:
            for key, value in taken.items():
                _unsaved[key] += value
        raise


def _forked() -> None:
    global _lock
    _lock = threading.Lock()
    _unsaved.clear()


os.register_at_fork(after_in_child=_forked)
flusher = Chore(flush, FLUSH_SECONDS, at_exit=True)

# The service levels, 200 and 300 ms, are bounds so that they can be read exactly.
_REQUEST_BOUNDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 10)
_HOUR = 3600

REQUESTS = Counter("cuadre_requests", "API and webhook requests.", "method", "route", "status")
REQUEST_SECONDS = Histogram(
    "cuadre_request_seconds", "Time to answer a request.", "method", "route", bounds=_REQUEST_BOUNDS
)
PROVIDER_CALLS = Counter("cuadre_provider_calls", "Calls to providers.", "provider", "account", "outcome")
PROVIDER_CALL_SECONDS = Histogram(
    "cuadre_provider_call_seconds",
    "Time that a provider call took.",
    "provider",
    bounds=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20),
)
DECLINES = Counter("cuadre_declines", "Declined tries to pay, on hosted pages too.", "provider", "account")
WEBHOOKS = Counter(
    "cuadre_webhooks",
    "Webhooks that were stored, were duplicates or had a bad signature.",
    "provider",
    "account",
    "outcome",
)
WEBHOOK_LAG_SECONDS = Histogram(
    "cuadre_webhook_lag_seconds",
    "Time from a webhook's arrival to its first reading.",
    bounds=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300, _HOUR),
)
CAPTURE_DELAY_SECONDS = Histogram(
    "cuadre_authorization_to_capture_seconds",
    "Time from a payment's authorization to its capture.",
    bounds=(1, 10, 60, 600, *(hours * _HOUR for hours in (1, 6, 24, 72, 168, 720))),
)
DELIVERIES = Counter("cuadre_deliveries", "Tries to deliver an event to a shop.", "outcome")
REJECTED_JOURNALS = Counter("cuadre_rejected_journals", "Writes that the ledger's rules refused.")
