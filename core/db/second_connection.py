"""Lets long work read on a second connection while it writes on its own, so that it uses two cores.

with second_connection():
    result = meanwhile(read)
    write()
    use(result())
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from django.conf import settings
from django.db import connections

from core import db
from core.db import timeouts

T = TypeVar("T")


class _SecondThread(ThreadPoolExecutor):
    """Django gives each thread a connection of its own, and opens it at the first query."""

    is_used = False


_thread: ContextVar[_SecondThread | None] = ContextVar("second_thread", default=None)


@contextmanager
def second_connection() -> Iterator[None]:
    """The connection is opened when `meanwhile` first needs it, and is closed at the end of the block."""
    with _SecondThread(1) as thread:
        token = _thread.set(thread)
        try:
            yield
        finally:
            _thread.reset(token)
            if thread.is_used:
                thread.submit(connections.close_all)


def _has_written() -> bool:
    return db.run("SELECT pg_current_xact_id_if_assigned() IS NOT NULL")[0][0]


def meanwhile(read: Callable[[], T]) -> Callable[[], T]:
    """Start `read`, which must write nothing, and return a function that waits for its result.

    It runs at once, on this connection, in three cases:
    - There is no `second_connection`.
    - This transaction has written something, which no other connection would see.
    - We are behind a transaction pool. Its other connections may all be waiting for this transaction's locks.
    """
    thread, limits = _thread.get(), timeouts.current()
    if not thread or settings.TRANSACTION_POOLING or _has_written():
        result = read()
        return lambda: result
    thread.is_used = True
    return thread.submit(timeouts.limited(limits)(read)).result
