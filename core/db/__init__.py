"""Prepared statements and batch writes for the paths that every payment takes. Elsewhere, use the ORM."""

import select
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import compress
from operator import itemgetter, ne
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
import psycopg
from django.conf import settings
from django.db import DatabaseError, IntegrityError, InterfaceError, connections, models, transaction
from django.db.models.base import ModelState
from psycopg.types.json import set_json_loads

from core.db import timeouts
from core.db.fields import TypedJSONField

M = TypeVar("M", bound=models.Model)

# How many statements a connection keeps prepared. Writes differ in their columns, so there are many.
STATEMENTS_KEPT = 250
# For `id = ANY($1)`. With the array in plain sight, PostgreSQL plans the statement again for every short one.
ANY_GIVEN = "ANY((SELECT $1::text[])::text[])"
_PING_SECONDS = 1
_PROBE = timeouts.Timeouts(lock_seconds=3, idle_seconds=20, answer_seconds=5)


def prepare_connection(connection: Any, **_: Any) -> None:
    # The cursor takes psycopg's own loaders, which are in C. Django's wrap them in Python.
    cursor = psycopg.RawCursor(connection.connection)
    for name in ("timestamptz", "jsonb"):
        loader = psycopg.adapters.get_loader(psycopg.adapters.types[name].oid, psycopg.pq.Format.TEXT)
        assert loader
        cursor.adapters.register_loader(name, loader)
    set_json_loads(orjson.loads, cursor)
    connection.prepared_cursor = cursor
    connection.connection.prepared_max = STATEMENTS_KEPT
    connection.guard = timeouts.Guard(connection.connection)
    if _guarded not in connection.execute_wrappers:
        # First, since Django takes a temporary wrapper off the end.
        connection.execute_wrappers.insert(0, _guarded)
    # This comes last because it can fail, and Django keeps the connection even then.
    # A plan that is cached while a table is tiny would stay a sequential scan as the table grows,
    # in triggers too.
    # Behind a transaction pool nothing is prepared, and the setting would stay with some other client.
    if not settings.TRANSACTION_POOLING:
        connection.connection.execute("SET enable_seqscan = off", prepare=False)


def _guarded(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    with context["connection"].wrap_database_errors:
        return context["connection"].guard.execute(execute, sql, params, many, context)


def drop_closed_connection() -> None:
    """Let go of a connection that the other side closed while it was idle. It costs no round trip."""
    connection = connections["default"]
    if (link := connection.connection) is None:
        return
    if not link.closed:
        # An idle connection is sent nothing but its farewell.
        socket = select.poll()
        socket.register(link.fileno(), select.POLLIN)
        if not socket.poll(0):
            return
    connection.close()


def drop_unresponsive_connection(usual: timeouts.Timeouts) -> None:
    """Let go of a connection that does not answer at once, as after a failover.

    It asks under the caller's `usual` limits, so that the session's settings need not change.
    """
    if connections["default"].connection is not None:
        try:
            with timeouts.limited(usual._replace(answer_seconds=_PING_SECONDS)):
                run("SELECT 1")
        except (DatabaseError, InterfaceError):
            connections["default"].close()


def is_writable() -> bool:
    """Whether a migrated primary answers."""
    try:
        with timeouts.limited(_PROBE):
            [(read_only,)] = run(
                "SELECT pg_is_in_recovery() FROM (SELECT count(*) FROM core_installation) migrated"
            )
    except (DatabaseError, InterfaceError):
        return False
    return not read_only


@contextmanager
def scanning() -> Iterator[None]:
    """A transaction for set-based work, in which the planner may read whole tables."""
    with transaction.atomic(), connections["default"].cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = on")
        yield


def run(sql: str, *params: Any, binary: bool = False) -> list[Any]:
    """Run one prepared statement, with $1-style parameters, and return its rows. `binary` suits long bytes."""
    connection: Any = connections["default"]
    if connection.connection is None:
        connection.ensure_connection()
    with connection.wrap_database_errors:
        cursor = connection.prepared_cursor
        execute = partial(cursor.execute, binary=True) if binary else cursor.execute
        connection.guard.execute(execute, sql, params)
        return cursor.fetchall() if cursor.pgresult.nfields else []


def integers(values: Sequence[int | None]) -> str:
    """For a parameter such as `$1::bigint[]`. psycopg would convert a long list one item at a time, in Python."""
    return f"{{{orjson.dumps(list(values)).decode()[1:-1]}}}"


def violated_constraint(error: IntegrityError) -> str:
    cause = error.__cause__
    return (cause.diag.constraint_name or "") if isinstance(cause, psycopg.Error) else ""


def to_json(rows: Sequence[Any]) -> str:
    """Rows as one parameter of a statement. Bytes are written in PostgreSQL's notation for `bytea`."""
    return orjson.dumps(rows, default=lambda binary: f"\\x{binary.hex()}").decode()


class Write(NamedTuple):
    """A statement that reads its rows from the JSON array `{rows}`."""

    sql: str
    rows: Sequence[Any]


def write(*writes: Write) -> list[Any]:
    """Make several writes as one statement, which is atomic. They must not depend on their order.

    The last may be a SELECT, whose rows are returned.
    """
    wanted = [each for each in writes if each.rows]
    if not wanted:
        return []
    sql = _joined(*[each.sql for each in wanted])
    return run(sql, *[to_json(each.rows) for each in wanted])


@lru_cache(maxsize=STATEMENTS_KEPT)
def _joined(*statements: str) -> str:
    *first, last = (sql.replace("{rows}", f"${n}::json") for n, sql in enumerate(statements, 1))
    parts = ", ".join(f"w{n} AS ({sql})" for n, sql in enumerate(first))
    return f"WITH {parts} {last}" if first else last


class Table(Generic[M]):
    """Moves model instances to and from their table in batches, without the ORM's query compiler.

    A write names only the columns that it needs, since each column costs time in Python and in PostgreSQL.
    """

    def __init__(
        self, model: type[M], *, fixed: Iterable[str] = (), proxies: Mapping[str, type[M]] | None = None
    ) -> None:
        """`fixed` names the columns that an update leaves alone. `proxies` are the classes to load, by `kind`."""
        self.model, self._proxies, self.name = model, proxies, model._meta.db_table
        fields = model._meta.concrete_fields
        self._typed = [
            (field.attname, field, field.get_default())
            for field in fields
            if isinstance(field, TypedJSONField)
        ]
        self._names = [field.attname for field in fields]
        self._changing = [name for name in self._names if name not in (*fixed, "id")]
        # Filling a copy of this is faster than growing a new dict.
        self._blank: dict[str, Any] = dict.fromkeys([*self._names, "_state"])
        self._if_left_out = {field.attname: _value_if_left_out(field) for field in fields}
        # JSON is selected as text and parsed in `load`, which spares three calls in Python for each value.
        self._json = [field.attname for field in fields if isinstance(field, models.JSONField)]
        self.columns = ", ".join(
            f'{self.name}."{name}"{"::text" if name in self._json else ""}' for name in self._names
        )

    def select(self, condition: str, *params: Any) -> list[M]:
        return [self.load(row) for row in run(f"SELECT {self.columns} FROM {self.name} {condition}", *params)]

    def get(self, key: str) -> M:
        """Raises the model's DoesNotExist."""
        for found in self.select("WHERE id = $1", key):
            return found
        raise self.model.DoesNotExist(key)  # type: ignore[attr-defined]

    def load(self, row: Sequence[Any]) -> M:
        state = ModelState()
        state.adding, state.db = False, "default"
        values = self._blank.copy()
        values.update(zip(self._names, row, strict=False), _state=state)
        for name in self._json:
            values[name] = values[name] and orjson.loads(values[name])
        for name, field, empty in self._typed:
            values[name] = field.parse(values[name]) if values[name] else empty
        instance = object.__new__(
            self._proxies.get(values["kind"], self.model) if self._proxies else self.model
        )
        instance.__dict__ = values
        return instance

    def inserting(self, instances: Iterable[M]) -> Write:
        rows = [vars(each) for each in instances]
        names = _differing(self._names, [(row, self._if_left_out) for row in rows])
        return Write(_insert(self.model, names), self._stored(rows, names))

    def update(self, instances: Iterable[M]) -> None:
        self._update([vars(each) for each in instances], tuple(self._changing))

    def update_changed(self, changes: Iterable[tuple[M, Mapping[str, Any]]]) -> None:
        """Each instance comes with a copy of its `vars` from when its row was locked."""
        pairs = [(vars(instance), before) for instance, before in changes]
        self._update([now for now, _ in pairs], _differing(self._changing, pairs))

    def _update(self, rows: list[dict[str, Any]], names: tuple[str, ...]) -> None:
        if rows and names:
            run(_update(self.model, names), to_json(self._stored(rows, ("id", *names))))

    def _stored(self, rows: list[dict[str, Any]], names: tuple[str, ...]) -> list[dict[str, Any]]:
        stored = [{name: row[name] for name in names} for row in rows]
        for name, field, _ in self._typed:
            if name in names:
                for row in stored:
                    row[name] = field.to_stored(row[name])
        return stored


def _value_if_left_out(field: Any) -> Any:
    """What an instance is loaded with if its INSERT left this column out. No value equals NOT_PROVIDED."""
    if field.db_default is not models.NOT_PROVIDED or not field.null:
        return field.db_default
    return field.get_default() if isinstance(field, TypedJSONField) else None


def _differing(
    names: Sequence[str], pairs: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]
) -> tuple[str, ...]:
    """Those of the names whose value differs within any pair. It compares a whole column at a time."""
    if not pairs:
        return ()
    values = itemgetter(*names)
    columns = (zip(*map(values, rows), strict=True) for rows in zip(*pairs, strict=True))
    return tuple(compress(names, map(ne, *columns)))


def _given(model: type[models.Model], names: Iterable[str], rows: str) -> str:
    """A query for these columns of the JSON array `rows`."""
    types = {field.attname: field.db_type(connections["default"]) for field in model._meta.concrete_fields}
    typed = ", ".join(f'"{name}" {types[name]}' for name in names)
    return f"SELECT * FROM json_to_recordset({rows}) AS given({typed})"


@lru_cache(maxsize=STATEMENTS_KEPT)
def _insert(model: type[models.Model], names: tuple[str, ...]) -> str:
    listed = ", ".join(f'"{name}"' for name in names)
    return f"INSERT INTO {model._meta.db_table} ({listed}) {_given(model, names, '{rows}')}"


@lru_cache(maxsize=STATEMENTS_KEPT)
def _update(model: type[models.Model], names: tuple[str, ...]) -> str:
    changes = ", ".join(f'"{name}" = given."{name}"' for name in names)
    # The second condition bounds the scan by the index, whichever join the planner picks.
    return (
        f"WITH given AS ({_given(model, ('id', *names), '$1::json')})"
        f" UPDATE {model._meta.db_table} t SET {changes} FROM given"
        " WHERE t.id = given.id AND t.id = ANY(ARRAY(SELECT id FROM given))"
    )
