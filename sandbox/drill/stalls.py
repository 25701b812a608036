"""Faults in which one thing is stuck. Each lasts until the `calls` lane has been seen to go on without it."""

import time
from contextlib import suppress

import psycopg

from config.launcher.service import CUADRE
from sandbox.drill.stage import Stage

# How long each tries for its worst moment, and how often it looks.
AIM_SECONDS, AIM_POLL_SECONDS = 5, 0.05
# A little over a job's lease, so that the other worker takes the jobs of the frozen one.
FROZEN_SECONDS = 33
# Long enough for the calls of the locked payments to be answered.
LOCKED_SECONDS = 5

_LOCK_HOLDER = "drill"
_IN_A_TRANSACTION = f"""
SELECT 1 FROM pg_stat_activity
WHERE state = 'idle in transaction' AND backend_xid IS NOT NULL AND application_name <> '{_LOCK_HOLDER}'
    AND state_change < now() - interval '{AIM_POLL_SECONDS / 2} seconds'
"""
# An update, since a second request for the order then waits on the unique index as well.
_LOCK_BUSY_PAYMENTS = """
UPDATE payments_payment SET version = version WHERE id IN (
    SELECT id FROM payments_payment
    WHERE id IN (SELECT payment_id FROM payments_operation WHERE resolved_at IS NULL ORDER BY id DESC LIMIT 3)
    FOR UPDATE SKIP LOCKED)
"""


def freeze_worker(stage: Stage) -> None:
    """It keeps its locks and leases while a second worker stands in, and then goes on where it stopped."""
    _freeze_in_a_transaction(stage)
    until = time.time() + FROZEN_SECONDS
    stand_in = stage.add("worker-stand-in", CUADRE, "worker", "--single-process")
    try:
        stage.wait_for_work(since=until, lane="calls")
    finally:
        stage["worker"].thaw()
        stand_in.stop()
        del stage.processes[stand_in.role]


def _freeze_in_a_transaction(stage: Stage) -> None:
    deadline = time.monotonic() + AIM_SECONDS
    while True:
        stage["worker"].freeze()
        time.sleep(AIM_POLL_SECONDS)
        with suppress(psycopg.OperationalError):
            if time.monotonic() > deadline or stage.sql(_IN_A_TRANSACTION):
                return
        stage["worker"].thaw()
        time.sleep(AIM_POLL_SECONDS)


def hold_lock(stage: Stage) -> None:
    """As someone would who left a transaction open in psql, on payments that have a call under way."""
    with (
        # Another fault may end the session, and the lock with it.
        suppress(psycopg.OperationalError),
        psycopg.connect(stage.database.url, application_name=_LOCK_HOLDER, connect_timeout=5) as session,
    ):
        deadline = time.monotonic() + AIM_SECONDS
        while not session.execute(_LOCK_BUSY_PAYMENTS).rowcount and time.monotonic() < deadline:
            time.sleep(AIM_POLL_SECONDS)
        stage.wait_for_work(since=time.time() + LOCKED_SECONDS, lane="calls")
        session.rollback()
