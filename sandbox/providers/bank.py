"""The merchant's bank account, where payouts arrive, and its camt.053 statement."""

from datetime import UTC, date, datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from iso4217 import Currency

from sandbox.providers.books import major_units

NAMESPACE = "urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"
# The example that the IBAN registry gives for Spain.
IBAN = "ES9121000418450200051332"


class Movement(NamedTuple):
    id: str
    day: date
    amount: int
    currency: str
    text: str
    reference: str | None


class Bank:
    def __init__(self, name: str) -> None:
        self._name = name
        self._movements: list[Movement] = []

    def book(self, at: float, amount: int, currency: str, text: str, reference: str | None = None) -> None:
        """`amount` is in ISO 4217 minor units, and negative for a payout that went back."""
        day = datetime.fromtimestamp(at, UTC).date()
        movement_id = f"{self._name}-{len(self._movements) + 1}"
        self._movements.append(Movement(movement_id, day, amount, currency, text, reference))

    def statement(self, at: float) -> str:
        """Every movement so far, in one statement per currency."""
        if not self._movements:
            raise ValueError("The bank has nothing to show: make a payout first.")
        created = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
        document = Element("Document", xmlns=NAMESPACE)
        message = SubElement(document, "BkToCstmrStmt")
        header = SubElement(message, "GrpHdr")
        _add(header, "MsgId", self._movements[-1].id)
        _add(header, "CreDtTm", created)
        for currency in sorted({movement.currency for movement in self._movements}):
            movements = [movement for movement in self._movements if movement.currency == currency]
            _add_statement(message, movements, created)
        indent(document)
        return tostring(document, encoding="UTF-8", xml_declaration=True).decode()


def _add_statement(message: Element, movements: list[Movement], created: str) -> None:
    currency = movements[0].currency
    statement = SubElement(message, "Stmt")
    _add(statement, "Id", movements[-1].id)
    _add(statement, "CreDtTm", created)
    account = SubElement(statement, "Acct")
    _add(account, "Id/IBAN", IBAN)
    _add(account, "Ccy", currency)
    days = [movement.day for movement in movements]
    closing = sum(movement.amount for movement in movements)
    for code, amount, day in (("OPBD", 0, min(days)), ("CLBD", closing, max(days))):
        balance = SubElement(statement, "Bal")
        _add(balance, "Tp/CdOrPrtry/Cd", code)
        _add_amount(balance, amount, currency)
        _add(balance, "Dt/Dt", day.isoformat())
    for movement in movements:
        entry = SubElement(statement, "Ntry")
        _add_amount(entry, movement.amount, currency)
        _add(entry, "Sts", "BOOK")
        _add(entry, "BookgDt/Dt", movement.day.isoformat())
        _add(entry, "ValDt/Dt", movement.day.isoformat())
        _add(entry, "AcctSvcrRef", movement.id)
        _add(entry, "BkTxCd/Prtry/Cd", "NTRF")
        details = _add(entry, "NtryDtls/TxDtls")
        _add(details, "Refs/EndToEndId", movement.reference or "NOTPROVIDED")
        _add(details, "RmtInf/Ustrd", movement.text)


def _add_amount(parent: Element, amount: int, currency: str) -> None:
    _add(parent, "Amt", major_units(abs(amount), Currency(currency).exponent or 0)).set("Ccy", currency)
    _add(parent, "CdtDbtInd", "DBIT" if amount < 0 else "CRDT")


def _add(parent: Element, path: str, text: str | None = None) -> Element:
    for name in path.split("/"):
        parent = SubElement(parent, name)
    parent.text = text
    return parent
