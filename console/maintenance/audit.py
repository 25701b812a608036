"""Checks the rules of money across the whole database, by another path than the code that keeps them."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from django.db import connection

from console.maintenance import audit_rules as rules
from core import db
from core.db import replica
from core.ids import first_id_at
from ledger import checks as ledger_checks
from ledger.checks import EXAMPLES, examples, for_ids, in_slices

# The tables whose changes daily_audit.py follows. It checks any other table whole.
ID_PREFIXES = {
    "payments_payment": "pay",
    "payments_operation": "op",
    "payments_dispute": "dsp",
    "payments_effect": "eff",
    "webhooks_receipt": "rcp",
}


class Scope(NamedTuple):
    """Which rows to check: all of them, those made `since` a time, or some `ids` of each table."""

    since: datetime | None = None
    ids: Mapping[str, Sequence[str]] | None = None

    def rows(self, table: str, sql: str) -> Iterable[Any]:
        if self.ids is not None:
            return for_ids(sql, self.ids.get(table, ()))
        prefix = ID_PREFIXES.get(table)
        return in_slices(table, sql, first_id_at(prefix, self.since) if prefix and self.since else "")


EVERYTHING = Scope()


def _faults(table: str, faults: dict[str, str], rows: str = "", *, scope: Scope) -> Iterator[str]:
    """Try every fault's condition in one reading. `rows` are a slice of the table, with what they are held against."""
    rows = rows or f"SELECT id AS subject, * FROM {table} WHERE id >= $1 AND id < $2"
    conditions = [f"({condition})" for condition in faults.values()]
    sql = f"SELECT subject, {', '.join(conditions)} FROM ({rows}) checked WHERE {' OR '.join(conditions)}"
    seen: Counter[str] = Counter()
    for subject, *verdicts in scope.rows(table, sql):
        for fault in compress(faults, verdicts):
            seen[fault] += 1
            if seen[fault] <= EXAMPLES:
                yield f"{subject} {fault}."


def _shared_orders(scope: Scope) -> Iterator[str]:
    # This reads every payment, so an audit of changes trusts the unique index for as long as it is there.
    if scope.ids is not None or (scope.since and db.run(rules.ORDER_INDEX)):
        return
    for (payment_id,) in examples(rules.SHARED_ORDERS):
        yield f"{payment_id} shares its order with another live payment."


def _of_ledger(check: ledger_checks.Check, scope: Scope) -> Iterable[str]:
    return check(scope.since) if scope.ids is None else ()


# The longest come first, so that the connections finish together.
CHECKS: tuple[Callable[..., Iterable[str]], ...] = (
    *(partial(_of_ledger, check) for check in ledger_checks.CHECKS),
    partial(_faults, "payments_operation", rules.OPERATION_FAULTS, rules.OPERATIONS),
    partial(_faults, "payments_payment", rules.PAYMENT_FAULTS, rules.PAYMENTS),
    _shared_orders,
    partial(_faults, "payments_dispute", rules.DISPUTE_FAULTS),
    partial(_faults, "payments_savedmethod", rules.METHOD_FAULTS),
    partial(_faults, "payments_providertoken", rules.TOKEN_FAULTS),
    partial(_faults, "payments_consent", rules.CONSENT_FAULTS),
    partial(_faults, "payments_effect", rules.EFFECT_FAULTS),
    partial(_faults, "webhooks_receipt", rules.RECEIPT_FAULTS),
)


def problems(connections: int = 1, scope: Scope = EVERYTHING) -> Iterator[str]:
    """One sentence for each thing that breaks a rule. With one connection, it is the caller's own."""

    def run(*checks: Callable[..., Iterable[str]]) -> list[str]:
        return replica.read(lambda: [problem for check in checks for problem in check(scope=scope)])

    def take_turns(waiting: Iterator[Callable[..., Iterable[str]]]) -> dict[object, list[str]]:
        with closing(connection):
            return {check: run(check) for check in waiting}

    if connections == 1:
        yield from run(*CHECKS)
    else:
        with ThreadPoolExecutor(connections) as pool:
            # The threads share one iterator, so each takes the next check when it is free.
            found = ChainMap(*pool.map(take_turns, [iter(CHECKS)] * connections))
        for check in CHECKS:
            yield from found[check]
