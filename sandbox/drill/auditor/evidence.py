"""Gathers each party's own record, and sorts all of it by order."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import psycopg
from psycopg.rows import dict_row

Row = dict[str, Any]

# Where a record goes that names no order of ours.
NO_ORDER = "(no order)"
RESOLVED = ("succeeded", "failed")
_OPERATION_ID = re.compile(r"op_[0-9a-z]+")


@dataclass(slots=True)
class File:
    """All that anybody recorded about one order."""

    # The clients'
    answers: list[Row] = field(default_factory=list)
    removals: list[Row] = field(default_factory=list)
    # The buyer's, on the providers' hosted pages
    tries: list[Row] = field(default_factory=list)
    # The providers'. Each charge and each of its refunds has `operations`, the ids in its tags.
    charges: list[Row] = field(default_factory=list)
    # What they store for the customer whose first order this is
    stored: list[Row] = field(default_factory=list)
    # The shop's
    shipments: list[Row] = field(default_factory=list)
    heard: list[Row] = field(default_factory=list)
    # The mail server's
    mails: list[Row] = field(default_factory=list)
    # Cuadre's
    payments: list[Row] = field(default_factory=list)
    operations: list[Row] = field(default_factory=list)
    events: list[Row] = field(default_factory=list)
    balances: list[Row] = field(default_factory=list)
    cases: list[Row] = field(default_factory=list)
    methods: list[Row] = field(default_factory=list)

    @property
    def request(self) -> Row:
        """What the shop sent to create the payment."""
        return next((each["body"] for each in self.answers if each["path"] == "/v1/payments"), {})


_OF_PAYMENT = "LEFT JOIN payments_payment payment ON payment.id = payment_id"
_CUADRE = {
    "payments": """
        SELECT "order", id, status, currency, authorized_amount, captured_amount, refunded_amount
        FROM payments_payment""",
    "operations": f"""
        SELECT "order", operation.id, payment_id, parent_id, kind, operation.status, operation.amount, origin,
            operation.attempt_id, hosted, idempotency_key AS key, provider,
            calls @? 'strict $[*] ? (@[2] == 500)' AS met_500,  -- A call's third value is its HTTP status.
            operation.method, (SELECT name FROM payments_routingruleversion
                               WHERE id = (params ->> 'routing_rule')::bigint) AS rule
        FROM payments_operation operation {_OF_PAYMENT}
        JOIN core_provideraccount account ON account.id = operation.account_id""",
    "events": f'SELECT "order", event.id, type FROM payments_event event {_OF_PAYMENT} WHERE payment_id IS NOT NULL',
    "balances": f"""
        SELECT "order", account, entry.currency,
            sum(CASE direction WHEN 'debit' THEN entry.amount ELSE -entry.amount END)::bigint AS debit
        FROM ledger_entry entry JOIN ledger_journal journal ON journal.id = journal_id
        LEFT JOIN payments_operation operation ON operation.id = operation_id {_OF_PAYMENT} GROUP BY 1, 2, 3""",
    "cases": f'SELECT "order", reason, subject, summary FROM core_case {_OF_PAYMENT} WHERE resolved_at IS NULL',
    "methods": """
        SELECT customer AS "order", method.id, status, reference AS token,
            (SELECT count(*) FROM payments_event WHERE saved_method_id = method.id AND type = 'payment_method.saved')
                AS times_announced
        FROM payments_savedmethod method
        LEFT JOIN payments_providertoken token ON token.method_id = method.id AND retired_at IS NULL""",
}
_SHOP = {
    "shipments": 'SELECT "order", amount, currency FROM shipments',
    "heard": 'SELECT "order", id, type, operation, pushes FROM events',
}


def gather(folder: Path, settings: Mapping[str, str]) -> dict[str, File]:
    files: defaultdict[str, File] = defaultdict(File)

    def keep(record: str, rows: Any) -> None:
        for row in rows:
            getattr(files[row.pop("order") or NO_ORDER], record).append(row)

    for answer in _lines(folder / "answers.jsonl"):
        keep("removals" if "removal" in answer else "answers", [answer])
    keep("tries", _lines(folder / "tries.jsonl"))
    keep(
        "mails", (mail | {"order": mail["to"].partition("@")[0]} for mail in _lines(folder / "mailbox.jsonl"))
    )
    with closing(sqlite3.connect(settings["SHOP_DATABASE"])) as shop:
        shop.row_factory = sqlite3.Row
        for record, query in _SHOP.items():
            keep(record, map(dict, shop.execute(query)))
    with psycopg.connect(settings["DATABASE_URL"], row_factory=dict_row) as cuadre:
        cuadre.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        for record, query in _CUADRE.items():
            keep(record, cuadre.execute(query.encode()))
    orders = {operation["id"]: order for order, file in files.items() for operation in file.operations}
    resolved = {
        each["id"] for file in files.values() for each in file.operations if each["status"] in RESOLVED
    }
    for provider in settings["SANDBOX_PROVIDERS"].split(","):
        url = f"{settings['SANDBOX_URL']}/controls/accounts/{settings[f'{provider.upper()}_SANDBOX_ACCOUNT']}"
        unused = {"order": None, "provider": provider, "saves": 0, "unheard": False, "resolved": True}
        stored = {each["id"]: each | unused for each in _control(f"{url}/stored_methods")}
        for charge in _charges(url):
            order = next(filter(None, map(orders.get, charge["operations"])), "")
            if method := stored.get(charge["stored"]):
                method["resolved"] &= resolved.issuperset(charge["operations"])
                if not charge["off_session"]:
                    # It belongs to the customer whose charge stored it first.
                    method["order"] = method["order"] or order.partition(".")[0]
                    method["saves"] += 1
                    method["unheard"] |= charge["unheard"]
            keep(
                "charges",
                [charge | {"order": order, "provider": provider, "stored_for": method and method["order"]}],
            )
        keep("stored", stored.values())
    return files


def _lines(path: Path) -> Iterator[Row]:
    with path.open() as lines:
        yield from map(json.loads, lines)


def _charges(url: str) -> Iterator[Row]:
    unheard = set(_control(f"{url}/unheard_charges"))
    for charge in _control(f"{url}/books"):
        for tagged in (charge, *charge["refunds"]):
            tagged["operations"] = _OPERATION_ID.findall(" ".join(tagged.pop("metadata").values()))
        yield charge | {"unheard": charge["id"] in unheard}


def _control(url: str) -> Any:
    with build_opener(ProxyHandler({})).open(url, data=b"{}") as answer:
        return json.load(answer)
