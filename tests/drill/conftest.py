"""Finds every point at which a step can die, by watching its commits and outside calls, and strikes at each.

A point is known by the code that led to it, so a new commit or call in the product is struck without being listed.
"""

import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import psycopg
import pytest
from django.conf import settings
from django.db import connection
from psycopg.pq import TransactionStatus

from core.http import outbound

PRODUCT = tuple(str(Path(settings.BASE_DIR, name)) for name in ("core", "ledger", "payments", "webhooks"))
KILLED, CUT_OFF = "killed", "cut off"
BEFORE_COMMIT, AFTER_COMMIT, BEFORE_CALL, AFTER_CALL = (
    "before commit",
    "after commit",
    "before call",
    "after call",
)
# A killed process hears nothing more. One that is cut off from PostgreSQL lives on, and cannot tell
# whether its commit went through.
FATES = {
    BEFORE_COMMIT: (KILLED,),
    AFTER_COMMIT: (KILLED, CUT_OFF),
    BEFORE_CALL: (KILLED,),
    AFTER_CALL: (KILLED,),
}


class Killed(BaseException):
    """Passes every `except Exception`, as a `kill -9` would."""


class Crashes:
    def __init__(self):
        # Each is (step, moment, fate, the code that led there, how often that had before).
        self.struck = set()
        self._step = self._dead = self._thread = None
        self._passed = Counter()

    def during(self, step, work):
        """Run `work`, and strike at its first point that was never struck. Returns None if it was killed."""
        self._step, self._thread, self._passed = step, threading.current_thread(), Counter()
        try:
            with suppress(Killed):
                return work()
        finally:
            self._step = self._dead = None

    def moments(self, step):
        return {(moment, fate) for name, moment, fate, *_ in self.struck if name == step}

    @property
    def watching(self):
        if self._thread is not threading.current_thread():
            return False
        if self._dead:
            raise Killed
        return self._step is not None

    def reach(self, moment):
        if not self.watching:
            return
        place = moment, _product_stack()
        self._passed[place] += 1
        for fate in FATES[moment]:
            if (point := (self._step, moment, fate, place[1], self._passed[place])) not in self.struck:
                self.struck.add(point)
                self._step, self._dead = None, fate == KILLED
                if self._dead:
                    # What PostgreSQL does for a dead client. The connection is kept only to save time.
                    connection.connection.rollback()
                    raise Killed
                connection.connection.close()
                raise psycopg.OperationalError("the connection is lost")


def _product_stack():
    frame, stack = sys._getframe(), []
    while frame := frame.f_back:
        if frame.f_code.co_filename.startswith(PRODUCT):
            stack.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
    return tuple(stack)


@pytest.fixture
def crashes(monkeypatch):
    crashes = Crashes()
    execute, commit, submit = psycopg.Cursor.execute, psycopg.Connection.commit, outbound.submit

    def watched_commit(self):
        # A transaction has an id only once it has written.
        wrote = crashes.watching and self.pgconn.exec_(b"SELECT pg_current_xact_id_if_assigned()").get_value(
            0, 0
        )
        if wrote:
            crashes.reach(BEFORE_COMMIT)
        commit(self)
        if wrote:
            crashes.reach(AFTER_COMMIT)

    def watched_execute(self, *args, **options):
        link = self.connection
        if not (
            crashes.watching and link.autocommit and link.pgconn.transaction_status == TransactionStatus.IDLE
        ):
            return execute(self, *args, **options)
        # A lone statement commits by itself. Its transaction is spelled out, to get between the two.
        link.pgconn.exec_(b"BEGIN")
        try:
            execute(self, *args, **options)
        except psycopg.Error:
            link.pgconn.exec_(b"ROLLBACK")
            raise
        watched_commit(link)
        return self

    def watched_submit(make, done):
        if not crashes.watching:
            return submit(make, done)
        crashes.reach(BEFORE_CALL)
        answer = SimpleQueue()
        submit(make, answer.put)
        result = answer.get()
        crashes.reach(AFTER_CALL)
        return done(result)

    monkeypatch.setattr(psycopg.Cursor, "execute", watched_execute)
    monkeypatch.setattr(psycopg.Connection, "commit", watched_commit)
    monkeypatch.setattr(outbound, "submit", watched_submit)
    return crashes
