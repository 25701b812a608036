"""Finding the header of a bank's own CSV or XLSX, and proposing what its columns mean."""

from dataclasses import dataclass, replace

from reconciliation.formats.banks.bank_heading import UNIT, stated_account, stated_currency
from reconciliation.formats.banks.bank_words import COLUMN_NAMES, TEXT_COLUMN
from reconciliation.formats.banks.directions import direction_column
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Mapping
from reconciliation.formats.reading.columns import Header, folded, headers
from reconciliation.formats.reading.dates import looks_like_date
from reconciliation.formats.reading.tables import Table


@dataclass(frozen=True)
class Proposal:
    """A bank table's header, and a mapping for it. A role in doubt is left empty."""

    columns: list[str]
    mapping: Mapping
    # What the file says of itself. Each is empty if it does not say.
    account: str
    currency: str


def proposal_for(header: Header, mapping: Mapping) -> Proposal:
    if mapping.amount and not mapping.direction:
        mapping = replace(mapping, direction=direction_column(header, mapping.amount, despite_minus=False))
    columns = [cell for cell in header.cells if cell]
    return Proposal(columns, mapping, stated_account(header, mapping), stated_currency(header, mapping))


def is_complete(mapping: Mapping) -> bool:
    has_sides = bool(mapping.debit and mapping.credit)
    return (
        bool(mapping.date)
        and bool(mapping.amount) != has_sides
        and bool(mapping.debit) == bool(mapping.credit)
    )


def _labelled(table: Table, line: int, cells: list[str]) -> Header:
    """A column without a name of its own is "column 3", so that a mapping can name every one."""
    names = [folded(cell) for cell in cells]
    last = max((place for place, name in enumerate(names) if name), default=len(names))
    labels = [
        cell if place > last or (name and name not in names[:place]) else f"column {place + 1}"
        for place, (cell, name) in enumerate(zip(cells, names, strict=True))
    ]
    return Header(table, line, labels, written=cells)


def candidates(table: Table) -> list[Header]:
    """The records that could be a bank table's header, and last a numbered one for a table that has none."""
    found = [
        _labelled(table, header.line, header.cells)
        for header in headers(table)
        if sum(map(bool, header.cells)) > 1 and not any(map(looks_like_date, header.cells))
    ]
    rows = [(line, cells) for line, cells in table.head if len(cells) == table.usual_width > 1]
    first = next((line for line, cells in rows if any(map(looks_like_date, cells))), None)
    if first is not None:
        found.append(_labelled(table, first - 1, [""] * table.usual_width))
    return found


def propose(header: Header) -> Mapping:
    names = [folded(UNIT.sub("", cell[:200])) for cell in header.written]
    roles = {}
    for role, known in COLUMN_NAMES.items():
        best = next((name for name in known if name in names), "")
        if best and names.count(best) == 1:
            roles[role] = header.cells[names.index(best)]
    if "date" not in roles and "value_date" in roles:
        roles["date"] = roles.pop("value_date")
    if "amount" in roles:
        roles = {role: name for role, name in roles.items() if role not in ("debit", "credit")}
    else:
        roles.pop("direction", None)
    taken = set(roles.values())
    text = [
        cell
        for cell, name in zip(header.cells, names, strict=True)
        if TEXT_COLUMN.search(name) and cell not in taken
    ]
    return Mapping.from_json(roles | {"text": text})


def locate(tables: list[Table], mapping: Mapping | None) -> tuple[Header, Mapping] | None:
    """The first header that has the mapping's columns or, without a mapping, that suggests a complete one."""
    for table in tables:
        for header in candidates(table):
            if mapping is None and is_complete(proposed := propose(header)):
                return header, proposed
            if mapping and header.has(*map(folded, mapping.columns())):
                return header, mapping
    return None


def likeliest_header(tables: list[Table]) -> Header | None:
    """For a table whose names suggest nothing: the full-width record just above its first dated row."""
    for table in tables:
        found = candidates(table)
        if found and not any((numbered := found.pop()).written):
            above = [header for header in found if header.line <= numbered.line]
            return (
                above[-1] if above and 2 * sum(map(bool, above[-1].written)) > table.usual_width else numbered
            )
    return None


def unmapped(header: Header, mapping: Mapping | None) -> Unreadable:
    columns = ", ".join(repr(cell[:40]) for cell in header.cells[:40] if cell)
    missing = [name for name in mapping.columns() if not header.has(folded(name))] if mapping else []
    if missing:
        cause = f"the mapping names {', '.join(map(repr, missing))}, but the columns are {columns}"
    else:
        cause = (
            f"this is no provider's report, and the date and amount are not clear among the columns {columns}"
        )
    fix = "For a bank statement, say which columns hold the date and the amount"
    return Unreadable(cause, fix, line=header.line, option="mapping")
