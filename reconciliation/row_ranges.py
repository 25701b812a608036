"""Names a set of report rows in SQL by its ranges of consecutive ids.

The rows of a slice mostly form one range, and reading a range costs a third of looking up each id. A lone id is
a range of one, so scattered rows cost what they would anyway.
"""

from collections.abc import Iterable
from itertools import pairwise


def ranges(row_ids: Iterable[int]) -> str:
    """The value of the parameter that `rows` is given."""
    ids = sorted(row_ids)
    gaps = "".join(f"{last}],[{first}," for last, first in pairwise(ids) if first - last > 1)
    return f"{{[{ids[0]},{gaps}{ids[-1]}]}}" if ids else "{}"


def rows(parameter: str, table: str = "reconciliation_reportrow", key: str = "id") -> str:
    """A subquery for the rows that a parameter names."""
    return f"""(
        SELECT found.* FROM unnest({parameter}::int8multirange) span, LATERAL (
            SELECT * FROM {table} WHERE {key} >= lower(span) AND {key} < upper(span) OFFSET 0) found)"""


def staged_rows(parameter: str, import_id: str) -> str:
    """The same for staged rows. With their file named, either of the table's indexes finds a range at once."""
    return rows(parameter, f"(SELECT * FROM reconciliation_stagedrow WHERE file_id = {import_id}) staged")
