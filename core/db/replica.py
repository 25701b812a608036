"""The optional read replica, for long reads whose results only people see.

It is used only once it has replayed all that the primary had committed when the read began. So a reader never
sees older books than the primary would have shown, and a replica that lags or is down costs only a short wait.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any, TypeVar

from django.conf import settings
from django.db import InterfaceError, OperationalError, connections

from core import db
from core.db import timeouts

T = TypeVar("T")

log = logging.getLogger(__name__)

# How long a read waits for the replica to catch up, before it goes to the primary.
WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.02
_PROBE = timeouts.Timeouts(lock_seconds=1, idle_seconds=20, answer_seconds=2)

# Positions in the WAL compare only within one cluster and one timeline. After a failover, a replica that still
# follows the old primary can be further on, and yet lack the new one's commits. A WAL file is named by its timeline.
_COMMITTED = """
SELECT system_identifier, current_database()::text, ('x' || left(pg_walfile_name(flushed), 8))::bit(32)::int,
    flushed::text
FROM pg_control_system(), pg_current_wal_flush_lsn() flushed
"""
_REPLAYED = """
SELECT pg_is_in_recovery() AND (system_identifier, current_database()::text, timeline_id) = ($1, $2, $3),
    pg_last_wal_replay_lsn() >= $4::pg_lsn
FROM pg_control_system(), pg_control_checkpoint()
"""


class _Thread(threading.local):
    # The thread's own connection, while the replica's stands in for it.
    primary: Any = None


_thread = _Thread()


def read(work: Callable[[], T]) -> T:
    """Run `work`, which must only read. If the replica fails meanwhile, it runs again on the primary."""
    with _caught_up() as replica:
        if replica:
            try:
                with _on(replica):
                    return work()
            except (OperationalError, InterfaceError):
                _warn("failed during a read")
    return work()


def stream(pieces: Iterator[T]) -> Iterator[T]:
    """Like `read`, for a generator. What was sent cannot be taken back, so a failure ends it with an error."""
    with _caught_up() as replica:
        while replica:
            # Whatever the caller does between two pieces stays on the primary.
            with _on(replica):
                try:
                    piece = next(pieces)
                except StopIteration:
                    return
            yield piece
    yield from pieces


def on_primary() -> AbstractContextManager[None]:
    """For what is written, or kept for others to use, by code that may run inside `read` or `stream`."""
    return _swapped(_thread.primary or connections["default"], primary=None)


@contextmanager
def another_connection() -> Iterator[Any]:
    """A new connection for another thread, which sees at least what this thread's has seen."""
    is_on_replica = bool(_thread.primary)
    with ExitStack() as stack:
        with on_primary():
            own = connections["default"]
            # The replica's address may lead to several servers, so each connection is checked.
            replica = stack.enter_context(_caught_up()) if is_on_replica else None
        other = replica or stack.enter_context(closing(type(own)(own.settings_dict)))
        other.inc_thread_sharing()
        yield other


def _on(replica: Any) -> AbstractContextManager[None]:
    return _swapped(replica, primary=connections["default"])


@contextmanager
def _swapped(connection: Any, *, primary: Any) -> Iterator[None]:
    """The ORM, transactions and core.db all use the thread's default connection, so they move together."""
    before = connections["default"], _thread.primary
    connections["default"], _thread.primary = connection, primary
    try:
        yield
    finally:
        connections["default"], _thread.primary = before


@contextmanager
def _caught_up() -> Iterator[Any]:
    """A new connection to the replica, or None if the read must stay on the connection that it has."""
    own = connections["default"]
    # Only the primary has what a transaction has written so far.
    if not settings.REPLICA or own.in_atomic_block or _thread.primary:
        yield None
        return
    [committed] = db.run(_COMMITTED)
    with closing(type(own)(own.settings_dict | settings.REPLICA)) as replica:
        with _on(replica), timeouts.limited(_PROBE):
            fault = _wait_for(committed)
        if fault:
            _warn(fault)
        yield None if fault else replica


def _wait_for(committed: tuple[Any, ...]) -> str:
    """Says what is wrong with the replica, if it does not catch up in time."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            [(follows, is_level)] = db.run(_REPLAYED, *committed)
        except (OperationalError, InterfaceError):
            return "does not answer"
        if not follows:
            return "does not follow this primary"
        if is_level:
            return ""
        if time.monotonic() >= deadline:
            return "lags"
        time.sleep(_POLL_SECONDS)


def _warn(fault: str) -> None:
    log.warning(f"the read replica {fault}, so the primary is read")
