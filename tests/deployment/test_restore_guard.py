"""Nobody says that the database was restored. Cuadre notices, and takes no other event for a restore."""

import shutil
from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core import mail
from django.core.management import CommandError, call_command
from django.db import connection

from config.launcher.redis import Redis
from config.management.commands.migrate import rebuilding_fewer_models
from console.models import Alert
from console.monitoring import alerts
from core import db, ttl_cache
from core.http import outbound
from core.models import AuditEntry, Installation, Lane, Merchant
from core.outbox import lanes
from payments import tags
from payments.models import Payment, Recovery
from payments.restore_guard import detection, hold, marks
from sandbox.demo.storefront import eventually
from sandbox.drill.standby import Pair
from tests.deployment.conftest import plain_owner
from tests.fixtures.api import refusal
from tests.fixtures.database import empty_database
from tests.fixtures.disaster import Disaster, connected_to, postgres
from tests.fixtures.locks import holding
from tests.fixtures.storefront import storefront
from tests.fixtures.world import World, at_once

HELD = (503, "recovering")


@pytest.fixture
def redis(tmp_path, settings):
    with Redis(tmp_path / "redis") as server:
        settings.REDIS_URL = server.url
        yield server


def restart_cuadre():
    connection.close()
    marks._remembered.clear()
    ttl_cache.forget()


def create(world):
    return world.api.post("/v1/payments", world.request(capture="automatic"))


def assert_sells(world):
    order = world.create(capture="automatic")
    world.catch_up()
    assert order.shipments == 1


def end_hold(*arguments):
    call_command("recover", "--nothing-lost", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


class TestADump:
    def test_nothing_is_charged_refunded_or_shipped_again_and_an_alert_names_the_command(
        self, world, tmp_path
    ):
        disaster, paid = Disaster(world, tmp_path), world.paid()
        # The backup shows it as never sent.
        paid.refund(amount=1000)
        with disaster.losing(from_dump=True):
            disaster.ask(disaster.pay(capture="automatic"), "refunds", amount=3000)
        before = world.at_provider(), len(world.shop.received), len(world.sandbox.requests("refund"))
        world.jump(hours=25)
        restart_cuadre()

        world.work()
        for path, body, key, _ in disaster.requests:
            assert refusal(world.api.post(path, body, key=key)) == HELD
        world.work()
        alerts.watch()

        assert (
            world.at_provider(),
            len(world.shop.received),
            len(world.sandbox.requests("refund")),
        ) == before
        assert "`cuadre recover`" in Alert.objects.get(kind="restored_database").summary
        with pytest.raises(CommandError, match="`cuadre recover`"):
            call_command("audit", "--connections", "1")

        disaster.recover()
        disaster.repeat_every_request()
        assert world.at_provider() == before[0]
        assert_sells(world)

    def test_it_is_noticed_under_a_connection_that_stayed_open(self, stripe_world, tmp_path, monkeypatch):
        disaster = Disaster(stripe_world, tmp_path)
        monkeypatch.setattr(ttl_cache, "STALE_SECONDS", 1.0)
        postgres("pg_dump", "--format=custom", f"--file={disaster.backup}")
        assert_sells(stripe_world)
        backend = db.run("SELECT pg_backend_pid()")

        postgres("pg_restore", "--clean", "--single-transaction", str(disaster.backup))
        stripe_world.clock.shift(1)

        assert (refusal(create(stripe_world)), db.run("SELECT pg_backend_pid()")) == (HELD, backend)
        disaster.recover()

    def test_processes_that_notice_together_begin_one_recovery(self, stripe_world, tmp_path):
        with (disaster := Disaster(stripe_world, tmp_path)).losing(from_dump=True):
            pass
        assert at_once(*[hold.is_recovering] * 4) == [True] * 4
        assert Recovery.objects.count() == 1
        disaster.recover()

    @pytest.mark.parametrize("started_first", [True, False])
    def test_after_a_planned_move_everything_goes_on_and_no_mail_is_skipped(
        self, stripe_world, tmp_path, redis, started_first
    ):
        Merchant.objects.update(sends_mail=True)
        ttl_cache.forget()
        lanes.set_paused(Lane.IMPORTS, True, actor="test")
        queued = stripe_world.create(capture="automatic", customer_email="ana@example.com")
        with Disaster(stripe_world, tmp_path).losing(from_dump=True):
            pass
        if started_first:
            assert refusal(create(stripe_world)) == HELD

        assert "its identity has changed" in end_hold("--reason", "Moved to the new server")
        stripe_world.catch_up()

        assert (queued.shipments, len(mail.outbox)) == (1, 1)
        assert [lane for lane, status in lanes.statuses().items() if status["paused"]] == ["imports"]
        entry = AuditEntry.objects.get(action="recovery.end")
        assert (entry.reason, entry.actor.startswith("shell:")) == ("Moved to the new server", True)

    @pytest.mark.parametrize(
        ("arguments", "problem"),
        [
            (["--nothing-lost"], "Give a reason"),
            (["--nothing-lost", "--reason", "Moved", "--vouch", "acct_1"], "takes no --record"),
            (["--nothing-lost", "--reason", "Moved"], "is not held"),
            (["--reason", "Moved"], "goes with --nothing-lost"),
        ],
    )
    def test_a_mistaken_command_changes_nothing(self, db, arguments, problem):
        with pytest.raises(CommandError, match=problem):
            call_command("recover", *arguments)
        assert not Recovery.objects.exists()


@pytest.fixture(scope="module")
def migrated_pair(tmp_path_factory, django_db_setup, django_db_blocker):
    folder = tmp_path_factory.mktemp("pair")
    with Pair(folder) as pair:
        with django_db_blocker.unblock(), connected_to(pair.url):
            call_command("migrate", verbosity=0)
        yield pair
    shutil.rmtree(folder)


class TestAServerWithTheSameIdentity:
    @pytest.fixture
    def pair(self, migrated_pair):
        yield migrated_pair
        migrated_pair.standby.stop()
        migrated_pair.renew_standby()

    @pytest.fixture
    def world(self, db, pair, redis, sandbox_controls, clock):
        """Its Redis holds the mark."""
        with connected_to(pair.url), storefront() as shop:
            empty_database()
            detection.accept_this_database()
            yield World("stripe", sandbox_controls, shop, clock)

    def leave_standby_behind(self, pair):
        pair.primary.ask("ALTER SYSTEM RESET synchronous_standby_names")
        pair.primary.ask("SELECT pg_reload_conf()")
        pair.standby.stop()

    def promote_standby(self, pair):
        pair.primary.kill()
        pair.primary, pair.standby = pair.standby, pair.primary
        pair.primary.start()
        pair.primary.ask("SELECT pg_promote()")
        connection.close()

    def lose_a_sale(self, pair, world):
        assert_sells(world)
        self.leave_standby_behind(pair)
        assert_sells(world)
        self.promote_standby(pair)

    def assert_held_until_recovered(self, world):
        assert refusal(create(world)) == HELD
        assert "lacks commits" in Recovery.objects.get(ended_at=None).cause
        call_command("recover", stdout=StringIO())
        assert Payment.objects.filter(merchant=world.merchant).count() == world.at_provider()[0]
        assert_sells(world)

    def test_a_restart_a_crash_and_a_synchronous_failover_hold_nothing(self, pair, world):
        def crash():
            pair.primary.kill()
            pair.primary.start()

        def restart():
            pair.primary.stop()
            pair.primary.start()

        def fail_over():
            pair.wait_for_standby()
            pair.fail_over(cut_off_seconds=0)

        assert_sells(world)
        for event in (restart, crash, fail_over):
            event()
            restart_cuadre()
            assert_sells(world)

    def test_a_lagging_standby_is_held_at_the_first_request(self, pair, world):
        self.lose_a_sale(pair, world)
        restart_cuadre()
        self.assert_held_until_recovered(world)

    def test_a_process_that_kept_running_notices_without_redis(self, pair, world, redis):
        self.lose_a_sale(pair, world)
        redis.kill()
        self.assert_held_until_recovered(world)

    def test_a_mark_that_was_unreachable_holds_nothing_until_it_can_be_read(
        self, pair, world, redis, settings
    ):
        self.lose_a_sale(pair, world)
        restart_cuadre()
        settings.REDIS_URL = "redis://127.0.0.1:1"
        assert_sells(world)

        # The worker's connection is the same, and its last check is recent.
        queued, sent = world.create(), world.at_provider()
        settings.REDIS_URL = redis.url
        world.work()

        assert (queued.status, world.at_provider()) == ("created", sent)
        assert refusal(create(world)) == HELD
        call_command("recover", stdout=StringIO())

    def test_a_point_in_time_recovery_is_held_however_far_its_wal_has_since_grown(self, pair, world):
        assert_sells(world)
        pair.standby.ask("ALTER SYSTEM SET recovery_target_name = 'before'")
        pair.standby.ask("ALTER SYSTEM SET recovery_target_action = 'pause'")
        self.leave_standby_behind(pair)
        pair.primary.ask("SELECT pg_create_restore_point('before')")
        assert_sells(world)
        pair.standby.start()
        eventually("the target", lambda: pair.standby.ask("SELECT pg_is_wal_replay_paused()"))
        self.promote_standby(pair)
        pair.primary.ask("ALTER SYSTEM RESET ALL")
        pair.primary.ask("SELECT pg_switch_wal()")

        restart_cuadre()
        self.assert_held_until_recovered(world)


class TestTheMark:
    def test_it_covers_a_call_before_the_call_leaves(self, stripe_world, redis, monkeypatch):
        detection.accept_this_database()
        stripe_world.create()
        [(created_at,)] = db.run("SELECT clock_timestamp()")
        submit, kept = outbound.submit, []

        def look_and_submit(*call):
            marks._remembered.clear()
            detection.read_marks()
            kept.append(marks.remembered(tags.installation()))
            submit(*call)

        monkeypatch.setattr(outbound, "submit", look_and_submit)
        stripe_world.work(Lane.CALLS)
        assert kept[0] > created_at

    @pytest.mark.parametrize("mishap", ["empty", "kill", "freeze"])
    def test_sales_go_on_when_it_is_missing_or_unreachable(self, stripe_world, redis, mishap):
        detection.accept_this_database()
        assert_sells(stripe_world)
        getattr(redis, mishap)()
        restart_cuadre()
        assert_sells(stripe_world)
        redis.kill()

    def test_sales_go_on_while_its_row_is_locked(self, stripe_world, redis):
        detection.accept_this_database()
        with holding("SELECT FROM payments_highwatermark FOR UPDATE"):
            assert_sells(stripe_world)

    def test_sales_go_on_when_its_folder_cannot_be_written(self, stripe_world, settings, tmp_path):
        (tmp_path / "a file").touch()
        settings.MARK_FOLDER = tmp_path / "a file"
        assert_sells(stripe_world)

    def test_a_slow_writer_does_not_lower_it_and_another_installation_has_its_own(
        self, redis, settings, tmp_path
    ):
        early, late = (datetime(2027, 3, 1, hour, tzinfo=UTC) for hour in (9, 10))
        for settings.REDIS_URL, settings.MARK_FOLDER in [
            (redis.url, None),
            ("redis://127.0.0.1:1", tmp_path),
        ]:
            for mark in (early, late, early):
                marks.write("ours", mark)
            marks._remembered.clear()
            assert (marks.read("ours"), marks.read("theirs")) == (True, True)
            assert (marks.remembered("ours"), marks.remembered("theirs")) == (late, marks.NEVER)


def test_an_upgrade_holds_nothing_and_a_backup_from_before_it_is_noticed(db, postgres_url, redis, tmp_path):
    backup = tmp_path / "first-release.dump"
    with plain_owner(postgres_url) as new_database, rebuilding_fewer_models():
        with connected_to(new_database()):
            for app in ("payments", "core"):
                call_command("migrate", app, "0001", verbosity=0)
            Installation.objects.create(tag="0123abcd")
            postgres("pg_dump", "--format=custom", f"--file={backup}")
            call_command("migrate", verbosity=0)
            assert (hold.is_recovering(), hold.may_send(), tags.installation()) == (False, True, "0123abcd")
        with connected_to(new_database()):
            postgres("pg_restore", "--single-transaction", "--no-owner", str(backup))
            call_command("migrate", verbosity=0)
            restart_cuadre()
            assert hold.is_recovering()
