"""Which way the money moves, in a bank's table whose amounts have no sign."""

import re

from reconciliation.formats.banks.bank_words import CREDIT_MARKS, DEBIT_MARKS, LIKELY_DEBIT_MARKS, label_of
from reconciliation.formats.options import Mapping
from reconciliation.formats.reading.columns import Header, folded

MINUS = re.compile(r"[-(\u2212\u2013]|(?<![A-Z])(?:DR|DB|D|S)(?![A-Z$])")
PLUS = re.compile(r"\+|(?<![A-Z])(?:CR|C|H)(?![A-Z$])")

_SIGNS = dict.fromkeys(DEBIT_MARKS | LIKELY_DEBIT_MARKS | {"-"}, -1) | dict.fromkeys(CREDIT_MARKS | {"+"}, 1)


def mark_in(cell: str) -> str:
    return folded(cell) or cell.replace("\u2212", "-")


def signs_of_marks(mapping: Mapping) -> dict[str, int]:
    """-1 for a debit and 1 for a credit. What a person said of a mark comes before its usual meaning."""
    debits, credits = map(mark_in, mapping.debit_marks), map(mark_in, mapping.credit_marks)
    return _SIGNS | dict.fromkeys(debits, -1) | dict.fromkeys(credits, 1)


def direction_column(header: Header, amount_column: str, *, despite_minus: bool) -> str:
    """The column, whatever its name, that says debit or credit where the amounts do not. Empty if none does.

    `despite_minus` also finds one beside a few negative amounts, as long as no debit is among them.
    """
    place = header.index(folded(amount_column))
    rows = [
        cells
        for cells in header.first_dated_rows()
        if len(cells) > place and cells[place] and not any(map(label_of, cells))
    ]
    negative = [cells for cells in rows if MINUS.search(cells[place])]
    if negative and not despite_minus:
        return ""
    known = {}
    for column, name in enumerate(header.cells):
        marks = [mark for mark in _marks(rows, column) if mark in _SIGNS]
        has_debits = any(_SIGNS[mark] < 0 for mark in marks)
        debits_are_signed = any(_SIGNS.get(mark) == -1 for mark in _marks(negative, column))
        agrees_with_signs = negative and (debits_are_signed or not has_debits)
        if 2 * len(marks) > len(rows) and _are_clear(set(marks)) and not agrees_with_signs:
            known[name] = len(marks), sum(mark not in LIKELY_DEBIT_MARKS for mark in marks)
    return max(known, key=known.__getitem__, default="")


def _marks(rows: list[list[str]], column: int) -> list[str]:
    return [mark_in(cells[column]) for cells in rows if column < len(cells)]


def _are_clear(marks: set[str]) -> bool:
    """A column that only ever says "C" may mean "cleared", and one that only says "Payment" may mean either."""
    has_both_ways = len({_SIGNS[mark] for mark in marks}) == 2
    return has_both_ways or any(len(mark) > 1 for mark in marks - LIKELY_DEBIT_MARKS)
