"""Bounds every wait on PostgreSQL: for a lock, in an idle transaction, and for a server that has frozen.

The limits are set on the session, and again only when they change. Behind a transaction pool a session's
settings would stay with some other client, so there each transaction sets its own.
"""

import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import psycopg
from django.conf import settings
from psycopg.errors import LockNotAvailable
from psycopg.pq import ExecStatus, TransactionStatus

from core.background import Chore

T = TypeVar("T")


class Timeouts(NamedTuple):
    # A statement that waits longer for one lock fails.
    lock_seconds: float
    # PostgreSQL ends a session that leaves its transaction idle for longer, which frees its locks.
    idle_seconds: float
    # We drop a connection that leaves one statement unanswered for longer.
    answer_seconds: float = float("inf")


# For commands and migrations, which may rightly wait for long work, or do it inside a transaction.
DEFAULT = Timeouts(lock_seconds=600, idle_seconds=600)
# Requests and jobs share a few threads, so they give up on a lock early and come back later. A frozen
# process loses its locks before the leases of its jobs end.
REQUEST = Timeouts(lock_seconds=0.1, idle_seconds=20, answer_seconds=15)
JOB = Timeouts(lock_seconds=0.25, idle_seconds=20, answer_seconds=30)
IMPORT = DEFAULT._replace(lock_seconds=2)
UPKEEP = Timeouts(lock_seconds=1, idle_seconds=60, answer_seconds=300)
CONSOLE = Timeouts(lock_seconds=8, idle_seconds=60, answer_seconds=300)

# The shortest wait for a lock. PostgreSQL reads zero as no limit.
AT_ONCE_SECONDS = 0.005
CHECK_SECONDS = 0.5
# What may be put in a transaction. Upkeep such as VACUUM may not.
_QUERY = re.compile(r"[\s(]*(SELECT|INSERT|UPDATE|DELETE|WITH)\b", re.IGNORECASE)


class _Thread(threading.local):
    timeouts = DEFAULT


_thread = _Thread()


@contextmanager
def limited(timeouts: Timeouts) -> Iterator[None]:
    """For the transactions that this thread begins meanwhile."""
    outer, _thread.timeouts = _thread.timeouts, timeouts
    try:
        yield
    finally:
        _thread.timeouts = outer


def current() -> Timeouts:
    return _thread.timeouts


def stop_waiting_for_locks() -> None:
    """Until the enclosing `limited` ends. One wait has shown that a lock is stuck, and more would add up."""
    _thread.timeouts = _thread.timeouts._replace(lock_seconds=AT_ONCE_SECONDS)


def is_lock_timeout(error: BaseException) -> bool:
    return isinstance(error.__cause__, LockNotAvailable)


def _setting(scope: str, timeouts: Timeouts) -> str:
    lock, idle = round(timeouts.lock_seconds * 1000), round(timeouts.idle_seconds * 1000)
    # The last is for a client that freezes while it is being sent rows, which does not count as idle.
    values = {"lock_timeout": lock, "idle_in_transaction_session_timeout": idle, "tcp_user_timeout": idle}
    # The planner overrates set-based statements, and compiling one takes longer than running it.
    values["jit"] = 0
    return "; ".join(f"SET {scope} {name} = {value}" for name, value in values.items())


class Guard:
    """Every statement of one connection passes through it."""

    def __init__(self, link: psycopg.Connection[Any]) -> None:
        self._link, self._pooled = link, settings.TRANSACTION_POOLING
        self._on_session: tuple[float, float] | None = None
        self._answer_seconds, self._unanswered_for = DEFAULT.answer_seconds, 0.0
        _guards[id(self)] = self

    def execute(self, execute: Callable[..., T], sql: Any, *arguments: Any) -> T:
        link, timeouts = self._link, _thread.timeouts
        self._answer_seconds, self._unanswered_for = timeouts.answer_seconds, 0.0
        on_server = timeouts.lock_seconds, timeouts.idle_seconds
        if on_server == self._on_session or link.pgconn.transaction_status != TransactionStatus.IDLE:
            return execute(sql, *arguments)
        _watcher.start()
        if not self._pooled:
            # Past psycopg, which might begin a transaction first. Its rollback would undo the settings.
            if link.pgconn.exec_(_setting("SESSION", timeouts).encode()).status == ExecStatus.COMMAND_OK:
                self._on_session = on_server
        elif not link.autocommit:
            link.execute(_setting("LOCAL", timeouts))
        elif _QUERY.match(sql):
            with link.transaction():
                link.execute(_setting("LOCAL", timeouts))
                return execute(sql, *arguments)
        return execute(sql, *arguments)

    def check(self) -> None:
        """A frozen server's kernel still answers keepalives, so only we can end the wait."""
        link = self._link
        waiting = link.pgconn.transaction_status == TransactionStatus.ACTIVE
        # Checks are counted, and not time, so that a process that was itself frozen blames nobody.
        self._unanswered_for = self._unanswered_for + CHECK_SECONDS if waiting else 0.0
        if self._unanswered_for > self._answer_seconds:
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(link.fileno())) as copy:
                # Had it been closed meanwhile, its number might be another socket's by now.
                if not link.closed:
                    copy.shutdown(socket.SHUT_RDWR)


_guards: WeakValueDictionary[int, Guard] = WeakValueDictionary()
os.register_at_fork(after_in_child=_guards.clear)


def drop_unanswered_connections() -> None:
    for reference in _guards.valuerefs():
        if guard := reference():
            guard.check()


_watcher = Chore(drop_unanswered_connections, CHECK_SECONDS)
