"""Reads a whole table in short statements. A long one would keep the outbox from being vacuumed."""

from collections.abc import Iterator
from typing import Any

from core import db

# A statement takes about a tenth of a second, and its sums fit in PostgreSQL's default work_mem.
ROWS_PER_SLICE = 10_000

# Keys are compared byte by byte, and this sorts after every one.
_END = "\U0010ffff"


def in_slices(table: str, sql: str) -> Iterator[Any]:
    """The rows that `sql` gives for each range of the table's ids, from $1 to just before $2.

    The ranges leave no gap, so they also cover what refers to an id that the table lacks.
    """
    start = ""
    while start != _END:
        cut = db.run(
            f"SELECT id FROM {table} WHERE id >= $1 ORDER BY id OFFSET $2 LIMIT 1", start, ROWS_PER_SLICE
        )
        end = cut[0][0] if cut else _END
        yield from db.run(sql, start, end)
        start = end
