"""The copies of the high-water mark that a restore cannot take back: in Redis, in a folder and in memory.

A store holds a set of marks, of which the highest counts. A writer adds its own and removes only lower ones,
so writers need no lock, and a slow one never lowers the mark.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import redis
from django.conf import settings

logger = logging.getLogger(__name__)

# The mark of a database that has committed none yet, and of a store that has none.
NEVER = datetime.fromtimestamp(0, UTC)
# After a time-out Redis is left alone for this long, so that a frozen one does not slow every batch of calls.
REST_SECONDS = 10
REDIS_SECONDS = 0.5
# A store that keeps failing is logged this often.
QUIET_SECONDS = 60
# It sorts as text, and is a valid file name.
_FORMAT = "%Y%m%dT%H%M%S.%f%z"

# The highest that this process has read or written, by installation.
_remembered: dict[str, datetime] = {}
_quiet_until: dict["Store", float] = {}


class Store(Protocol):
    def names(self, installation: str) -> list[str]: ...

    def add(self, installation: str, name: str) -> None: ...


class RedisStore:
    """Its key has only the installation's tag, since a restored database often has a new address."""

    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(
            url, socket_timeout=REDIS_SECONDS, socket_connect_timeout=REDIS_SECONDS, retry=None
        )
        self._rests_until = 0.0

    def names(self, installation: str) -> list[str]:
        with self._unless_resting():
            names: Any = self._redis.zrange(self._key(installation), 0, -1)
        return [name.decode() for name in names]

    def add(self, installation: str, name: str) -> None:
        key, commands = self._key(installation), self._redis.pipeline(transaction=False)
        commands.zadd(key, {name: 0})
        commands.zremrangebyrank(key, 0, -2)
        with self._unless_resting():
            commands.execute()

    def _key(self, installation: str) -> str:
        return f"cuadre-mark:{installation}"

    @contextmanager
    def _unless_resting(self) -> Iterator[None]:
        if time.monotonic() < self._rests_until:
            raise redis.TimeoutError
        try:
            yield
        except redis.TimeoutError:
            self._rests_until = time.monotonic() + REST_SECONDS
            raise


class FolderStore:
    """Each mark is the name of an empty file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self, installation: str) -> list[str]:
        (folder := self._folder / installation).mkdir(parents=True, exist_ok=True)
        return os.listdir(folder)

    def add(self, installation: str, name: str) -> None:
        lower = [each for each in self.names(installation) if each < name]
        (self._folder / installation / name).touch()
        for each in lower:
            (self._folder / installation / each).unlink(missing_ok=True)


def remembered(installation: str) -> datetime:
    return _remembered.get(installation, NEVER)


def read(installation: str) -> bool:
    """Remember the highest mark in any store, and say whether one of them answered."""
    answered = False
    for store in _stores(settings.REDIS_URL, settings.MARK_FOLDER):
        with _unless_unreachable(store):
            for name in store.names(installation):
                # Anything else in there, such as a file manager's own file, is no mark.
                with suppress(ValueError):
                    _remember(installation, datetime.strptime(name, _FORMAT))  # noqa: DTZ007
            answered = True
    return answered


def write(installation: str, mark: datetime) -> None:
    """Only after the commit of `mark` has been acknowledged, since a failover may lose any other."""
    _remember(installation, mark)
    for store in _stores(settings.REDIS_URL, settings.MARK_FOLDER):
        with _unless_unreachable(store):
            store.add(installation, mark.astimezone(UTC).strftime(_FORMAT))


def _remember(installation: str, mark: datetime) -> None:
    _remembered[installation] = max(mark.astimezone(UTC), remembered(installation))


@cache
def _stores(redis_url: str, folder: Path | None) -> list[Store]:
    return [RedisStore(redis_url), *([FolderStore(folder)] if folder else [])]


@contextmanager
def _unless_unreachable(store: Store) -> Iterator[None]:
    """Payments go on without it, since an outage of Redis must not stop them."""
    try:
        yield
    except (redis.RedisError, OSError) as error:
        if time.monotonic() >= _quiet_until.get(store, 0):
            _quiet_until[store] = time.monotonic() + QUIET_SECONDS
            logger.warning("the high-water mark's %s failed: %s", type(store).__name__, type(error).__name__)
