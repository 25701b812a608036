"""Reads the next pieces of a long export on other connections, so that PostgreSQL and Python both stay busy."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, TypeVar

from django.db import connections

from core.db import replica, timeouts

T = TypeVar("T")
R = TypeVar("R")

# One export at a time has these, which bounds the connections of a process. Others read on their own.
CONNECTIONS = 2
_turn = threading.Lock()


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, for a function that only reads the database."""
    items = iter(items)
    first = list(islice(items, 2))
    # No other connection sees what a transaction has written so far.
    if len(first) < 2 or connections["default"].in_atomic_block or not _turn.acquire(blocking=False):
        yield from map(read, chain(first, items))
        return
    limits = timeouts.current()

    def read_in_time(item: T) -> R:
        with timeouts.limited(limits):
            return read(item)

    with ExitStack() as stack:
        stack.callback(_turn.release)
        unused = [stack.enter_context(replica.another_connection()) for _ in range(CONNECTIONS)]
        threads = stack.enter_context(
            ThreadPoolExecutor(CONNECTIONS, initializer=_use_one, initargs=(unused,))
        )
        started: deque[Future[R]] = deque()
        for item in chain(first, items):
            started.append(threads.submit(read_in_time, item))
            if len(started) > CONNECTIONS:
                yield started.popleft().result()
        yield from (last.result() for last in started)


def _use_one(unused: list[Any]) -> None:
    connections["default"] = unused.pop()
