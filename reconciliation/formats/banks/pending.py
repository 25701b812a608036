"""Finding the lines that a bank lists before it has booked them, by their missing running balance."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from reconciliation.formats.banks.bank import note_pending
from reconciliation.formats.controls import Controls
from reconciliation.formats.rows import Row

# Pending lines are looked for among this many at each end of a file.
LINES_AT_EACH_END = 1000


class Entry(NamedTuple):
    row: Row
    balance: int | None


def booked_only(entries: Iterator[Entry], controls: Controls) -> Iterator[Entry]:
    """The newest lines may be at the top of the file or at its bottom."""
    window = deque(islice(entries, LINES_AT_EACH_END))
    for _ in range(_count_pending(window)):
        note_pending(window.popleft().row.line, controls)
    for entry in entries:
        window.append(entry)
        yield window.popleft()
    for _ in range(_count_pending(reversed(window))):
        note_pending(window.pop().row.line, controls)
    yield from window


def _count_pending(from_one_end: Iterable[Entry]) -> int:
    """How many of the first lines are newer than every balance, so that no balance includes them.

    A blank balance is not enough, since some banks give one only on each day's last line.
    """
    entries = list(from_one_end)
    blank = [each.row for each in takewhile(lambda each: each.balance is None, entries)]
    rest = entries[len(blank) :]
    days_with_balance = {each.row.day for each in rest if each.balance is not None}
    if not blank or not rest or (len(blank) > 1 and len(rest) == 1):
        return 0
    newest, newest_day = rest[0], max(days_with_balance)
    # The last day may be cut short by the window.
    if {each.row.day for each in rest} - days_with_balance - {rest[-1].row.day}:
        return 0
    if len(days_with_balance) == 1 and rest[-1].row.day != newest_day:
        return 0
    every_line_has_one = len(rest) > 1 and all(each.balance is not None for each in rest)
    if every_line_has_one and newest.balance == (rest[1].balance or 0) + newest.row.net:
        # The newest balance moved by its own line alone, so it leaves out the blank lines of its day too.
        return len(list(takewhile(lambda row: row.day >= newest_day, blank)))
    return len(list(takewhile(lambda row: row.day > newest_day, blank)))
