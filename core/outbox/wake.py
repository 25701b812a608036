"""Wake-ups: how a commit gets a Celery worker to drain a lane, without ever waiting for Redis.

Nothing here affects correctness. Jobs are claimed in PostgreSQL, and a worker's standby finds them without
a wake-up.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue

import redis
from celery import current_app
from django.conf import settings

logger = logging.getLogger(__name__)

# How long a dead drain's key keeps wake-ups from being sent.
KEY_SECONDS = 3
# A drain looks for work by itself until a second after its last job, so asking again this soon gains nothing.
COALESCE_SECONDS = 0.5
# Celery drops an expired message by comparing the sender's clock with the worker's, so no expiry is shorter
# than the two may differ. Beyond this, the providers' signatures fail too.
CLOCK_TOLERANCE_SECONDS = 300

# When each lane may next be woken from this process.
_quiet_until: dict[str, float] = {}


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, socket_timeout=1, socket_connect_timeout=1, retry=None)


def wake(lane: str) -> None:
    """Only sets a flag. A background thread publishes, so a frozen Redis cannot slow a request."""
    if time.monotonic() >= _quiet_until.get(lane, 0) and settings.WAKE_WORKERS:
        _quiet_until[lane] = math.inf
        _publisher().put(lane)


@cache
def _publisher() -> SimpleQueue[str]:
    lanes: SimpleQueue[str] = SimpleQueue()

    def publish_forever() -> None:
        while True:
            lane = lanes.get()
            _quiet_until[lane] = time.monotonic() + COALESCE_SECONDS
            publish(lane)

    threading.Thread(target=publish_forever, name="wake", daemon=True).start()
    return lanes


os.register_at_fork(after_in_child=_publisher.cache_clear)
os.register_at_fork(after_in_child=_quiet_until.clear)


def _key(lane: str, slot: int) -> str:
    return f"{settings.REDIS_PREFIX}awake:{lane}:{slot}"


def publish(lane: str, slot: int = 0) -> bool:
    """Ask for a drain, unless one is running or on its way. Slots above zero add drains to a busy lane."""
    try:
        if not client().set(_key(lane, slot), 1, nx=True, ex=KEY_SECONDS):
            return False
        current_app.send_task(
            "core.tasks.drain",
            kwargs={"lane": lane, "slot": slot},
            queue=lane,
            expires=CLOCK_TOLERANCE_SECONDS,
        )
    except Exception as error:
        logger.warning("could not wake lane %s: %s", lane, type(error).__name__)
        time.sleep(1)
        return False
    return True


@contextmanager
def staying_awake(lane: str, slot: int) -> Iterator[None]:
    """While a drain runs it looks for work by itself, so no wake-up is sent for its slot."""
    done = threading.Event()

    def keep_key() -> None:
        while not done.wait(KEY_SECONDS / 3):
            with suppress(redis.RedisError):
                client().set(_key(lane, slot), 1, ex=KEY_SECONDS)

    keeper = threading.Thread(target=keep_key, name="awake", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()
        with suppress(redis.RedisError):
            client().delete(_key(lane, slot))
