import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from django.core.management.base import CommandError
from django.core.management.commands import migrate
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState

from core.models import ProviderAccount
from payments.subscriptions import missing_events

# A process that has just stopped stays in PostgreSQL's list for a moment.
CLOSING_SECONDS = 2

# The first release gives its connections no name, so any unnamed one that may write to the ledger counts.
# Tools such as psql and pg_dump name themselves. A new database has no ledger, and so matches nobody.
_OTHER_PROCESSES = """
SELECT pid, usename, coalesce(host(client_addr), 'this machine') FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND application_name IN ('', current_setting('application_name'))
    AND has_table_privilege(usesysid, to_regclass('ledger_journal'), 'INSERT')
ORDER BY pid
"""


class Command(migrate.Command):
    help = "Bring the schema up to date. If anything has to change, Cuadre's other processes must be stopped."

    def handle(self, *args: Any, **options: Any) -> None:
        only_looks = options["plan"] or options["check_unapplied"]
        if not only_looks and _has_pending_migrations():
            _refuse_while_others_are_connected()
        with ExitStack() as self._transaction:
            is_new = not only_looks and not MigrationRecorder(connection).has_table()
            with rebuilding_fewer_models() if is_new else nullcontext():
                super().handle(*args, **options)
        if not only_looks and not _has_pending_migrations():
            for missing in missing_events(ProviderAccount.objects.all()):
                account = missing.account
                self.stderr.write(f"The account {account} of {account.merchant} needs more events. {missing}")

    def migration_progress_callback(self, action: str, migration: Any = None, fake: bool = False) -> None:
        """Commit each migration together with the record that it ran.

        Django records one that has deferred SQL, such as a new index, only after committing it. If it
        were interrupted between the two, every later run would fail on what the first had made.
        """
        if action == "apply_start" and migration.atomic:
            self._transaction.enter_context(transaction.atomic())
        elif action == "apply_success":
            self._transaction.close()
        super().migration_progress_callback(action, migration, fake)


@contextmanager
def rebuilding_fewer_models() -> Iterator[None]:
    """Spare a new installation over half of its migrating time.

    After a new model, or a change that touches no relation, Django builds again the classes of the model and of
    its neighbours. The schema needs only the model's own. A data migration still gets all of them anew,
    because the state is marked as delayed. This replaces a private method of Django 5.2.
    """
    usual = vars(ProjectState)["_find_reload_model"]

    def find(state: Any, app_label: str, name: str, delay: bool = False) -> Any:
        if not delay and name in state.apps.all_models[app_label]:
            return usual(state, app_label, name)
        state.is_delayed = True
        proxies = (key for key, model in state.models.items() if f"{app_label}.{name}" in model.bases)
        return {(app_label, name), *proxies}

    ProjectState._find_reload_model = find  # type: ignore[attr-defined]
    try:
        yield
    finally:
        ProjectState._find_reload_model = usual  # type: ignore[attr-defined]


def _has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _refuse_while_others_are_connected() -> None:
    deadline = time.monotonic() + CLOSING_SECONDS
    while others := _other_connections():
        if time.monotonic() > deadline:
            raise CommandError(
                "Nothing was migrated, because other processes are still connected to the database:\n"
                + "".join(f"  PostgreSQL process {pid}: {role} from {host}\n" for pid, role, host in others)
                + "Stop web, the workers and beat on every host, and run `cuadre migrate` again.\n"
                "PgBouncer keeps their connections open after they stop: run RECONNECT in its console."
            )
        time.sleep(0.1)


def _other_connections() -> list[tuple[int, str, str]]:
    with connection.cursor() as cursor:
        cursor.execute(_OTHER_PROCESSES)
        return list(cursor.fetchall())
