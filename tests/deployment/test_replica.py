"""A real streaming replica serves the long reads, and never shows older books than the primary has."""

import shutil

import pytest
from django.core.management import call_command
from django.db import InternalError, connection, transaction

from config import environment
from console.common.pages import PAGES
from core import db, ttl_cache
from core.db import replica
from core.db.read_ahead import read_ahead
from core.models import Merchant
from ledger.models import Journal
from reconciliation.finance import closing, exports, outstanding
from reconciliation.models import Payout
from sandbox.drill.standby import Pair
from tests.fixtures.console import url
from tests.fixtures.disaster import connected_to, postgres
from tests.fixtures.finance import download, move_to, sell, table

MARCH = {"month": "2026-03"}


@pytest.fixture(scope="module")
def migrated_pair(tmp_path_factory, django_db_setup, django_db_blocker):
    folder = tmp_path_factory.mktemp("pair")
    # Restoring the empty tables is several times quicker than migrating.
    postgres("pg_dump", "--format=custom", f"--file={folder}/dump")
    with Pair(folder, synchronous=False) as pair, django_db_blocker.unblock(), connected_to(pair.url):
        postgres("pg_restore", "--single-transaction", "--no-owner", f"{folder}/dump")
        yield pair
    shutil.rmtree(folder)


@pytest.fixture
def standby(migrated_pair, db, settings, monkeypatch):
    """The replica. It is given all the time that it needs, until a test pauses it."""
    standby = migrated_pair.standby
    settings.REPLICA = environment.database(standby.url) | {"OPTIONS": {}}
    monkeypatch.setattr(replica, "WAIT_SECONDS", 60)

    def pause():
        assert replica.read(is_replica)
        standby.ask("SELECT pg_wal_replay_pause()")
        while standby.ask("SELECT pg_get_wal_replay_pause_state()") != "paused":
            pass
        monkeypatch.setattr(replica, "WAIT_SECONDS", 0)

    standby.pause = pause
    yield standby
    standby.ask("SELECT pg_wal_replay_resume()")


def is_replica():
    return db.run("SELECT pg_is_in_recovery()")[0][0]


@pytest.fixture
def read_from(monkeypatch):
    """Collects whether each statement about journals or payments ran on the replica."""
    seen, execute = [], db.timeouts.Guard.execute

    def noting(guard, run, sql, *arguments):
        if "ledger_journal" in sql or "ledger_total" in sql or "payments_payment" in sql:
            seen.append(guard._link.info.parameter_status("in_hot_standby") == "on")
        return execute(guard, run, sql, *arguments)

    def during(work):
        seen.clear()
        return work(), set(seen)

    monkeypatch.setattr(db.timeouts.Guard, "execute", noting)
    return during


def test_exports_the_audit_and_heavy_pages_are_read_from_it(standby, settled, staff, read_from):
    month, client = settled.march, staff("administrator")

    for kind in ("matched", "trial_balance"):
        assert read_from(lambda kind=kind: download(month, kind))[1] == {True}
    # Sealing comes first, on the primary.
    assert True in read_from(lambda: download(month, "bundle", "zip"))[1]
    assert read_from(lambda: call_command("audit", "--connections=1"))[1] == {True}
    for _ in range(2):
        assert True in read_from(lambda: call_command("audit", "--daily", "--connections=1"))[1]
    listed, servers = read_from(client.get(url("download_payments")).getvalue)
    assert (listed.count(b"\n"), servers) == (4, {True})

    book = settled.account.id, str(month), "EUR"
    arguments = {
        "figure": (*book, "captures"),
        "aged_items": (*book, "unreported"),
        "payout": [Payout.objects.get().id],
    }
    for name in [name for name, page in PAGES.items() if page.heavy]:
        assert client.get(url(name, *arguments.get(name, ())), MARCH).status_code == 200, name
    assert True in read_from(lambda: client.get(url("journals"), MARCH))[1]
    assert read_from(lambda: sell(settled))[1] == {False}


def test_one_that_lags_is_passed_over_so_that_no_stale_month_is_shown_or_frozen(standby, shop, staff, caplog):
    sell(shop, 1000)
    standby.pause()
    late = sell(shop, 2000)
    assert standby.ask("SELECT count(*) FROM ledger_journal") == 1

    assert [row["debit"] for row in table(shop.march, "journals") if row["debit"]] == ["10.00", "20.00"]
    assert late.id in staff("support").get(url("payments")).content.decode()
    assert "the read replica lags" in caplog.text
    before = download(shop.march, "journals")
    move_to(shop, 2026, 4, 3, 9)
    closing.close(shop.march, actor="ana", confirmed=outstanding.warnings(shop.march))
    assert download(shop.march, "journals") == before


def test_a_month_that_a_page_on_the_replica_freezes_is_read_from_the_primary(standby, shop, read_from):
    sell(shop)
    move_to(shop, 2026, 4, 3, 9)
    closing.close(shop.march, actor="ana", confirmed=outstanding.warnings(shop.march))

    assert read_from(lambda: download(shop.march, "journals"))[1] == {False}
    assert replica.read(lambda: exports.published_statements(shop.march))
    assert {"journals.csv", "statement.csv"} <= set(exports.frozen(shop.march))


def test_transactions_and_the_caches_that_payments_use_never_read_it(standby, shop):
    with transaction.atomic():
        assert not replica.read(is_replica)
    assert replica.read(lambda: (is_replica(), ttl_cache.cached(is_replica)())) == (True, False)
    between = [(piece, is_replica()) for piece in replica.stream(is_replica() for _ in range(2))]
    assert between == [(True, False)] * 2
    assert replica.read(lambda: list(read_ahead(lambda _: is_replica(), range(3)))) == [True] * 3
    assert list(read_ahead(lambda _: is_replica(), range(3))) == [False] * 3
    with pytest.raises(InternalError, match="read-only"):
        replica.read(lambda: Merchant.objects.update(name="Other"))


def test_the_primary_is_read_if_it_fails_midway_is_down_or_is_no_replica(standby, shop, settings, caplog):
    def cut_off():
        if is_replica():
            db.run("SELECT pg_terminate_backend(pg_backend_pid())")
        return Journal.objects.count()

    sell(shop)
    assert (replica.read(cut_off), "failed during a read" in caplog.text) == (1, True)
    standby.stop()
    try:
        assert (replica.read(is_replica), "does not answer" in caplog.text) == (False, True)
    finally:
        standby.start()
    settings.REPLICA = settings.REPLICA | {"PORT": connection.connection.info.port}
    assert (replica.read(is_replica), "does not follow" in caplog.text) == (False, True)
