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
_OPERATION_ID = re.compile(r"op_[0-9a-f]+")


@dataclass(slots=True)
class File:
    """All that anybody recorded about one order."""

    # The clients'
    answers: list[Row] = field(default_factory=list)
    # The buyer's, on the providers' hosted pages
    tries: list[Row] = field(default_factory=list)
    # The providers'. Each charge and each of its refunds has `operations`, the ids in its tags.
    charges: list[Row] = field(default_factory=list)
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


_OF_PAYMENT = "LEFT JOIN payments_payment payment ON payment.id = payment_id"
_CUADRE = {
    "payments": 'SELECT "order", id, status, currency, captured_amount, refunded_amount FROM payments_payment',
    "operations": f"""
        SELECT "order", operation.id, payment_id, parent_id, kind, operation.status, operation.amount, origin,
            operation.attempt_id, hosted, idempotency_key AS key, provider, calls @> '[{{"http": 500}}]' AS met_500
        FROM payments_operation operation {_OF_PAYMENT}
        JOIN core_provideraccount account ON account.id = operation.account_id""",
    "events": f'SELECT "order", event.id, type FROM payments_event event {_OF_PAYMENT}',
    "balances": f"""
        SELECT "order", account, entry.currency,
            sum(CASE direction WHEN 'debit' THEN entry.amount ELSE -entry.amount END)::bigint AS debit
        FROM ledger_entry entry JOIN ledger_journal journal ON journal.id = journal_id
        LEFT JOIN payments_operation operation ON operation.id = operation_id {_OF_PAYMENT} GROUP BY 1, 2, 3""",
    "cases": f'SELECT "order", reason, subject, summary FROM core_case {_OF_PAYMENT} WHERE resolved_at IS NULL',
}
_SHOP = {
    "shipments": 'SELECT "order", amount, currency FROM shipments',
    "heard": 'SELECT "order", id, type, pushes FROM events',
}


def gather(folder: Path, settings: Mapping[str, str]) -> dict[str, File]:
    files: defaultdict[str, File] = defaultdict(File)

    def keep(record: str, rows: Any) -> None:
        for row in rows:
            getattr(files[row.pop("order") or NO_ORDER], record).append(row)

    keep("answers", _lines(folder / "answers.jsonl"))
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
    for charge in _charges(settings):
        keep("charges", [charge | {"order": next(filter(None, map(orders.get, charge["operations"])), None)}])
    return files


def _lines(path: Path) -> Iterator[Row]:
    with path.open() as lines:
        yield from map(json.loads, lines)


def _charges(settings: Mapping[str, str]) -> Iterator[Row]:
    for provider in settings["SANDBOX_PROVIDERS"].split(","):
        url = f"{settings['SANDBOX_URL']}/controls/accounts/{settings[f'{provider.upper()}_SANDBOX_ACCOUNT']}"
        unheard = set(_control(f"{url}/unheard_charges"))
        for charge in _control(f"{url}/books"):
            for tagged in (charge, *charge["refunds"]):
                tagged["operations"] = _OPERATION_ID.findall(" ".join(tagged.pop("metadata").values()))
            yield charge | {"provider": provider, "unheard": charge["id"] in unheard}


def _control(url: str) -> Any:
    with build_opener(ProxyHandler({})).open(url, data=b"{}") as answer:
        return json.load(answer)
