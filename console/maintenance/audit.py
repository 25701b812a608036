"""Checks the rules of money across the whole database, by another path than the code that keeps them."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple

from django.db import connection

from console.maintenance import audit_rules as rules
from core import db
from core.db import replica
from core.ids import first_id_at
from ledger import checks as ledger_checks
from ledger import projection
from ledger.checks import EXAMPLES, examples, for_ids, in_slices, slices
from ledger.control_totals import ControlTotals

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


def _statement(faults: dict[str, str], rows: str) -> str:
    """Try every fault's condition in one reading. `rows` are a slice of a table, with what they are held against."""
    conditions = [f"({condition})" for condition in faults.values()]
    return f"SELECT subject, {', '.join(conditions)} FROM ({rows}) checked WHERE {' OR '.join(conditions)}"


def _sentences(faults: dict[str, str], found: Iterable[Any]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for subject, *verdicts in found:
        for fault in compress(faults, verdicts):
            seen[fault] += 1
            if seen[fault] <= EXAMPLES:
                yield f"{subject} {fault}."


def _faults(table: str, faults: dict[str, str], rows: str = "", *, scope: Scope) -> Iterator[str]:
    rows = rows or f"SELECT id AS subject, * FROM {table} WHERE id >= $1 AND id < $2"
    return _sentences(faults, scope.rows(table, _statement(faults, rows)))


def _books(scope: Scope) -> Iterator[str]:
    """Compare payments, operations, entries and the projection with each other."""
    if scope == EVERYTHING:
        yield from _all_books()
        return
    yield from _faults("payments_payment", rules.PAYMENT_FAULTS, rules.PAYMENTS, scope=scope)
    if scope.since:
        yield from islice(ledger_checks.wrong_totals(projection.slices(scope.since)), EXAMPLES)
        yield from islice(ledger_checks.bad_journals(first_id_at("jrn", scope.since)), EXAMPLES)
    yield from _faults("payments_operation", rules.OPERATION_FAULTS, rules.OPERATIONS, scope=scope)


def _all_books() -> Iterator[str]:
    """The same for all history, of which only the part after a doubtful control total is compared row by row."""
    totals = ControlTotals()

    def faulty_payments() -> Iterator[Any]:
        for bounds in slices("payments_payment"):
            yield from db.run(_statement(rules.PAYMENT_FAULTS, rules.PAYMENTS), *bounds)
            # The operations of these payments are in PostgreSQL's memory now.
            totals.add_operations(rules.OPERATION_TOTALS, *bounds)

    yield from _sentences(rules.PAYMENT_FAULTS, faulty_payments())
    doubts = totals.compare_with_entries()
    yield from islice(ledger_checks.wrong_totals(doubts.projection), EXAMPLES)
    if doubts.first_journal is not None:
        yield from islice(ledger_checks.bad_journals(doubts.first_journal), EXAMPLES)
    if doubts.first_operation is not None:
        sql = _statement(rules.OPERATION_FAULTS, rules.OPERATIONS)
        yield from _sentences(
            rules.OPERATION_FAULTS, in_slices("payments_operation", sql, doubts.first_operation)
        )


def _shared_orders(scope: Scope) -> Iterator[str]:
    # This reads every payment, so an audit of changes trusts the unique index for as long as it is there.
    if scope.ids is not None or (scope.since and db.run(rules.ORDER_INDEX)):
        return
    for (payment_id,) in examples(rules.SHARED_ORDERS):
        yield f"{payment_id} shares its order with another live payment."


def _of_ledger(check: ledger_checks.Check, scope: Scope) -> Iterable[str]:
    return islice(check(scope.since), EXAMPLES) if scope.ids is None else ()


# The longest come first, so that the connections finish together.
CHECKS: tuple[Callable[..., Iterable[str]], ...] = (
    partial(_of_ledger, ledger_checks.broken_chains),
    _books,
    partial(_of_ledger, ledger_checks.incomplete_chains),
    partial(_of_ledger, ledger_checks.missing_triggers),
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
