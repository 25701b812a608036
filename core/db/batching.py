"""Lets requests that arrive together share their statements, and so their commit.

Each runs in a greenlet of one thread, and is suspended only at a shared step, until that step has run for
all of them. To its code this is an ordinary call: nothing is answered before its commit.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connections
from greenlet import getcurrent, greenlet

from core.db import timeouts

A = TypeVar("A")
R = TypeVar("R")

_Step = Callable[[Sequence[Any]], Sequence[Any]]
_Resume = tuple["_Member", Callable[[], Any]]


class Apart(Exception):
    """A step raises it for items that must not share a run. The others then run together, and these one by one."""

    def __init__(self, places: Collection[int]) -> None:
        self.places = places


class _Member(greenlet):
    """Runs one work after another. A new greenlet for each would map and unmap a stack."""

    def run(self, work: Callable[[], None]) -> None:
        assert self.parent
        while True:
            work()
            del work
            work = self.parent.switch(None)


def shared(step: Callable[[Sequence[A]], Sequence[R]]) -> Callable[[A], R]:
    """Call a step with one item, though it takes many.

    It must fail whole, as one statement or a transaction does. It must also recognise what it has stored,
    since it may be run again after a commit whose answer was lost.
    """

    def call(item: A) -> R:
        member = getcurrent()
        # The members share a connection, so one with a transaction open must not be suspended.
        if isinstance(member, _Member) and member.parent and not connections["default"].in_atomic_block:
            return member.parent.switch(step, item)
        return step([item])[0]

    return call


class Batcher:
    """It belongs to the thread that first uses it."""

    def __init__(self) -> None:
        self._idle: list[_Member] = []

    def run(self, works: Iterable[Callable[[], None]], limits: timeouts.Timeouts = timeouts.REQUEST) -> None:
        """Run each to its end. None may raise."""
        with timeouts.limited(limits):
            self._run_together(works)

    def _run_together(self, works: Iterable[Callable[[], None]]) -> None:
        ready: list[_Resume] = []
        for work in works:
            member = self._idle.pop() if self._idle else _Member()
            ready.append((member, partial(member.switch, work)))
        while ready:
            waiting = defaultdict(list)
            for member, resume in ready:
                if asked := resume():
                    step, item = asked
                    waiting[step].append((member, item))
                else:
                    self._idle.append(member)
            ready = [each for step, members in waiting.items() for each in _run(step, members)]


def _run(step: _Step, members: Sequence[tuple[_Member, Any]]) -> list[_Resume]:
    """A step that fails is run for each half, until only those at fault get the error."""
    try:
        results = step([item for _, item in members])
    except Apart as apart:
        rest = [each for place, each in enumerate(members) if place not in apart.places]
        groups = [rest, *([members[place]] for place in apart.places)]
        return [resume for group in groups if group for resume in _run(step, group)]
    except Exception as error:
        if timeouts.is_lock_timeout(error):
            timeouts.stop_waiting_for_locks()
        if len(members) == 1 or _database_is_lost(error):
            return [(member, partial(member.throw, error)) for member, _ in members]
    else:
        return [
            (member, partial(member.switch, result))
            for (member, _), result in zip(members, results, strict=True)
        ]
    half = len(members) // 2
    return _run(step, members[:half]) + _run(step, members[half:])


def _database_is_lost(error: Exception) -> bool:
    link = connections["default"].connection
    return isinstance(error, OperationalError | InterfaceError) and (link is None or link.closed)
