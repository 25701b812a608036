"""One reading of the ledger that tells the full audit where to look.

Three rules compare the entries with something: with each other, with the projection, and with their operations.
Row by row, each would read the ledger again. So both sides of each rule are first summed as hashes, which cancel
where they agree, and the audit compares rows only from the first place where they do not. That may be a fault, or
just traffic between two statements. The hashes have a new random seed each time, so nobody can choose rows whose
differences cancel.
"""

from collections import Counter
from datetime import datetime
from secrets import randbits
from typing import Any, NamedTuple

from core import db
from ledger import projection
from ledger.checks import SIGNED, slices

# This much of an operation's id is the same for about four minutes.
OPERATION_PERIOD = "left({}, 9)"
_HOUR = "date_bin('1 hour', posted_at, '2000-01-01Z')"


def hashed(seed: str, *texts: str) -> str:
    """SQL for one hash of several texts."""
    for text in texts:
        seed = f"hashtextextended({text}, {seed})"
    return seed


def booked(owner: str, account: str, debit: str) -> str:
    """SQL for the hash of one entry of an operation. It is short enough for a few to be added in 64 bits."""
    return f"({hashed(f'{owner} # ({debit})', account)} >> 2)"


def _place(seed: str) -> str:
    """A hash of the columns that a journal and a row of the projection have in common."""
    second = f"hashfloat8extended(floor(date_part('epoch', posted_at)), {seed})"
    return hashed(second, "merchant_id", "book_date::text", "provider_account_id", "kind")


def _posted(place: str, direction: str, amount: str) -> str:
    return f"{hashed(place, 'account', 'currency', direction)}::numeric * {amount}"


# `$3` is the seed. An empty entry, or a missing entry or journal, counts as 1, which nothing cancels.
_ENTRIES = f"""
SELECT hour, period, sum(coalesce({hashed("journal", "currency")}::numeric * nullif({SIGNED}, 0), 1)),
    coalesce(sum({_posted("place", "direction", "amount")}), 0),
    sum(coalesce({booked(hashed("owner", "currency"), "account", SIGNED)}, 1))
FROM (
    SELECT id, {_HOUR} AS hour,
        CASE source_key WHEN operation_id THEN {OPERATION_PERIOD.format("source_key")} END AS period,
        {hashed("$3", "id")} AS journal, {_place("$3")} AS place,
        {hashed("$3", "source_key", "merchant_id", "provider_account_id")} AS owner
    FROM ledger_journal WHERE id >= $1 AND id < $2
) journals FULL JOIN (
    SELECT journal_id, account, direction, amount, currency FROM ledger_entry WHERE journal_id >= $1 AND journal_id < $2
) entries ON journal_id = id GROUP BY 1, 2
"""
_PROJECTED = f"""
SELECT hour, sum({_posted("place", "'debit'", "debit")} + {_posted("place", "'credit'", "credit")})
FROM (SELECT *, {_HOUR} AS hour, {_place("$4")} AS place FROM ({projection.SECONDS}) stored OFFSET 0) placed GROUP BY 1
"""


class Doubts(NamedTuple):
    """What must be compared row by row. An id is where to start, or None if the rule holds throughout."""

    first_journal: str | None
    first_operation: str | None
    projection: list[projection.Slice]


class ControlTotals:
    def __init__(self) -> None:
        self._seed = randbits(63)
        self._unbooked = Counter[str]()

    def add_operations(self, sql: str, start: str, end: str) -> None:
        """`sql` gives each period of some operations, with the sum of what they should have `booked`."""
        for period, due in db.run(sql, start, end, self._seed):
            self._unbooked[period] += int(due)

    def compare_with_entries(self) -> Doubts:
        uneven, unprojected = Counter[str](), Counter[datetime]()
        for start, end in slices("ledger_journal"):
            for hour, period, net, posted, found in db.run(_ENTRIES, start, end, self._seed):
                uneven[start] += int(net)
                unprojected[hour] += int(posted)
                if period is not None:
                    self._unbooked[period] -= int(found)
        # Only the finest grain sums the entries. Each of the others is small, and sums the one before.
        pieces = list(projection.slices())
        seconds = [piece for piece in pieces if piece.grain == "second"]
        for merchant_id, since, until, _ in seconds:
            for hour, stored in db.run(_PROJECTED, merchant_id, since, until, self._seed):
                unprojected[hour] -= int(stored)
        first = _first(unprojected)
        doubted = [piece for piece in pieces if piece.grain != "second" or (first and first < piece.end)]
        return Doubts(_first(uneven), _first(self._unbooked), doubted)


def _first(differences: Counter[Any]) -> Any:
    return min((place for place, difference in differences.items() if difference), default=None)
