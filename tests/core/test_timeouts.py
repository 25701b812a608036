"""Every wait is bounded, on a direct connection and behind PgBouncer in transaction mode."""

import threading

import pytest
from django.db import DatabaseError, OperationalError, connection, connections, transaction

from config.launcher.ports import Ports
from core import db
from core.db import timeouts
from core.db.timeouts import Timeouts
from core.models import Lane, LaneState
from sandbox.demo.storefront import eventually
from tests.deployment.conftest import pgbouncer
from tests.fixtures.locks import holding

SHORT = Timeouts(lock_seconds=0.05, idle_seconds=0.2)
PAUSE = "UPDATE core_lanestate SET paused = true"


@pytest.fixture(params=["direct", "pooled"])
def link(request, db, settings, tmp_path):
    LaneState.objects.create(lane=Lane.CALLS)
    if request.param == "direct":
        yield connection
        connection.close()
        return
    direct, ports = connections["default"], Ports.free()
    request.addfinalizer(ports.release)
    url = "postgres://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**direct.settings_dict)
    settings.TRANSACTION_POOLING = True
    with pgbouncer(tmp_path, ports.first, url):
        connections["default"] = pooled = direct.copy()
        pooled.settings_dict |= {"PORT": ports.first, "NAME": "cuadre"}
        pooled.settings_dict["OPTIONS"]["prepare_threshold"] = None
        try:
            yield pooled
        finally:
            pooled.close()
            connections["default"] = direct


def pause_with_the_orm():
    LaneState.objects.update(paused=True)


def test_no_statement_waits_for_a_lock_without_limit(link):
    with holding(PAUSE), timeouts.limited(SHORT):
        for write in (lambda: db.run(PAUSE), pause_with_the_orm, transaction.atomic(pause_with_the_orm)):
            with pytest.raises(OperationalError) as failure:
                write()
            assert timeouts.is_lock_timeout(failure.value)
    # Even after a rollback, the next transaction has its own limits.
    with transaction.atomic():
        assert (
            db.run("SHOW lock_timeout") == db.run("SHOW idle_in_transaction_session_timeout") == [("10min",)]
        )


def test_no_statement_is_compiled(link):
    assert db.run("SELECT current_setting('jit')") == [("off",)]


def test_a_transaction_that_is_left_idle_loses_its_locks(link):
    with pytest.raises(DatabaseError), timeouts.limited(SHORT), transaction.atomic():
        pause_with_the_orm()
        # It waits for the lock, and so returns only once PostgreSQL has ended the idle session.
        with holding(PAUSE):
            pass
        db.run("SELECT 1")
    assert not LaneState.objects.get().paused


def test_long_work_and_upkeep_that_needs_no_transaction_are_not_cut_short(link):
    with timeouts.limited(SHORT), link.cursor() as cursor:
        with transaction.atomic():
            cursor.execute("SELECT pg_sleep(0.4)")
            pause_with_the_orm()
        cursor.execute("VACUUM core_lanestate")
    assert LaneState.objects.get().paused


def test_a_connection_that_stops_answering_is_dropped(link):
    def keep_checking():
        return timeouts.drop_unanswered_connections() or dropped.is_set()

    dropped, checker = (
        threading.Event(),
        threading.Thread(target=eventually, args=["the drop", keep_checking]),
    )
    checker.start()
    try:
        with timeouts.limited(SHORT._replace(answer_seconds=1)), pytest.raises(OperationalError):
            db.run("SELECT pg_sleep(2)")
    finally:
        dropped.set()
        checker.join()
        connection.close()
