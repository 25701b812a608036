"""Idempotency keys that expire. What a provider does with a repeated key is its own affair."""

from collections import OrderedDict
from dataclasses import dataclass

from sandbox.providers.calls import Reply
from sandbox.providers.clock import Clock


@dataclass(slots=True)
class KeyUse:
    expires_at: float
    fingerprint: object
    reply: Reply | None = None  # None while the first request is in flight


class Keys:
    def __init__(self, clock: Clock, retention_seconds: float) -> None:
        self._clock = clock
        self._retention_seconds = retention_seconds
        self._uses: OrderedDict[str, KeyUse] = OrderedDict()

    def find(self, key: str) -> KeyUse | None:
        now = self._clock.now()
        # One retention for all keys, so the oldest always expires first.
        while self._uses and next(iter(self._uses.values())).expires_at <= now:
            self._uses.popitem(last=False)
        return self._uses.get(key)

    def begin(self, key: str, fingerprint: object) -> KeyUse:
        use = self._uses[key] = KeyUse(self._clock.now() + self._retention_seconds, fingerprint)
        return use

    def forget(self, key: str) -> None:
        self._uses.pop(key, None)
