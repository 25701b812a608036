"""Finding the header of a bank's own CSV or XLSX, and proposing what its columns mean."""

import re
from dataclasses import dataclass

from reconciliation.formats.columns import Header, folded, headers
from reconciliation.formats.dates import looks_like_date
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Mapping
from reconciliation.formats.tables import Table

# Folded column names, the most telling first.
NAMES = {
    "date": "bookingdate bookeddate postingdate posteddate postdate dateposted completeddate datecompleted "
    "buchungstag buchungsdatum buchung boekingsdatum boekdatum fechacontable datacontabile datecomptable "
    "datedecomptabilisation bokforingsdag date datum fecha data dato transactiondate txndate transactiedatum "
    "fechaoperacion fechadeoperacion foperacion dateoperation datedoperation dataoperazione dataoperacji",
    "value_date": "valuedate wertstellung valutadatum wertstellungvaluta rentedatum fechavalor fvalor "
    "datevaleur datedevaleur datavaluta datavalor",
    "amount": "amount transactionamount betrag umsatz bedrag transactiebedrag importe monto montant "
    "importo valor belopp belob kwota value",
    "direction": "debitcredit creditdebit debitorcredit creditordebit creditdebitindicator drcr crdr dc cd "
    "sollhaben sollhabenkennzeichen sh afbij direction",
    "debit": "debit debits debitamount withdrawal withdrawals withdrawalamount moneyout paidout outflow soll "
    "belastung ausgang af debe cargo cargos debito addebiti uscite",
    "credit": "credit credits creditamount deposit deposits depositamount moneyin paidin inflow haben "
    "gutschrift eingang bij haber abono abonos credito accrediti entrate",
    "fee": "fee",
    "currency": "currency ccy currencycode wahrung munt muntsoort moneda divisa devise moeda waluta",
    "balance": "balance runningbalance runningbal closingbalance saldo saldonachbuchung kontostand "
    "saldonamutatie saldonatrn solde",
    "reference": "bankreference transactionid transactionreference operationnumber transferwiseid fitid "
    "volgnr",
    "account": "auftragskonto ibanauftragskonto ibanbban rekening ownaccount",
    "status": "status state",
    "counterparty": "counterparty counterpartyname payee payer payername name partnername "
    "beguenstigterzahlungspflichtiger auftraggeberempfanger auftraggeberbegunstigter namezahlungsbeteiligter "
    "zahlungspflichtiger naamtegenpartij naamomschrijving",
}
TEXT = re.compile(
    "descri|detail|memo|narrati|label|libelle|reference|referenz|referencia|remittance|particulars|purpose|text"
    "|verwendungszweck|omschrijving|mededeling|concepto|causale"
)
DEBIT_WORDS = frozenset(
    {"d", "db", "dr", "dbit", "debit", "debito", "s", "soll", "af", "debe", "out", "withdrawal"}
)
CREDIT_WORDS = frozenset(
    {"c", "cr", "crdt", "credit", "credito", "h", "haben", "bij", "haber", "in", "deposit"}
)
# A currency after a column's name, as in "Amount (EUR)" or "Betrag in €".
UNIT = re.compile(
    r"(?:\s+(?:in|en))?(?:\s*[(\[\uff08]\s*([A-Za-z]{3}|[€£$])\s*[)\]\uff09]|[\s_]+([A-Z]{3}|[€£$]))\s*$"
)


@dataclass(frozen=True)
class Proposal:
    """A bank table's header, and the mapping that its names suggest. A role in doubt is left empty."""

    columns: list[str]
    mapping: Mapping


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
    for role, known in NAMES.items():
        best = next((name for name in known.split() if name in names), "")
        if best and names.count(best) == 1:
            roles[role] = header.cells[names.index(best)]
    if "date" not in roles and "value_date" in roles:
        roles["date"] = roles.pop("value_date")
    if "amount" in roles:
        roles = {role: name for role, name in roles.items() if role not in ("debit", "credit")}
        if flag := roles.get("direction") or _flag_column(header, header.cells.index(roles["amount"])):
            roles["direction"] = flag
    else:
        roles.pop("direction", None)
    taken = set(roles.values())
    text = [
        cell
        for cell, name in zip(header.cells, names, strict=True)
        if TEXT.search(name) and cell not in taken
    ]
    return Mapping(**roles, text=tuple(text))


def _flag_column(header: Header, amount: int) -> str:
    """The column, whatever its name, that says debit or credit beside amounts that have no sign."""
    rows = [
        cells
        for line, cells in header.table.head
        if line > header.line and len(cells) > amount and cells[amount] and any(map(looks_like_date, cells))
    ]
    if any(re.search("[-(\u2212]", cells[amount]) for cells in rows):
        return ""
    for place, name in enumerate(header.cells):
        words = [folded(cells[place]) for cells in rows if place < len(cells)]
        if 2 * sum(word in DEBIT_WORDS | CREDIT_WORDS for word in words) > len(rows):
            return name
    return ""


def locate(tables: list[Table], mapping: Mapping | None) -> tuple[Header, Mapping] | None:
    """The first header that has the mapping's columns or, without a mapping, that suggests a complete one."""
    for table in tables:
        for header in candidates(table):
            if mapping is None and is_complete(proposed := propose(header)):
                return header, proposed
            if mapping and header.has(*map(folded, _named(mapping))):
                return header, mapping
    return None


def _named(mapping: Mapping) -> list[str]:
    return [name for role, name in vars(mapping).items() if role != "text" and name] + list(mapping.text)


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
    missing = [name for name in _named(mapping) if not header.has(folded(name))] if mapping else []
    if missing:
        cause = f"the mapping names {', '.join(map(repr, missing))}, but the columns are {columns}"
    else:
        cause = (
            f"this is no provider's report, and the date and amount are not clear among the columns {columns}"
        )
    fix = 'For a bank statement, name its columns (--mapping \'{"date": "...", "amount": "..."}\')'
    return Unreadable(cause, fix, line=header.line, option="mapping")
