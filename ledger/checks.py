"""The ledger's rules, checked again from what is stored. Each check yields a sentence per broken rule.

They only read, and whatever they compare comes from one statement, so traffic raises no false alarm.
Given a time `since`, a check passes over the journals and seals that were made before it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from secrets import randbits
from typing import Any

from core import db
from core.ids import first_id_at
from ledger import canonical, projection, seal
from ledger.models import ClosedMonth, Seal

Check = Callable[[datetime | None], Iterator[str]]

# A fault that repeats needs only a few examples. More would fill the memory and the screen.
EXAMPLES = 20
# For the statements that group millions of rows. With the default they spill to disk many times over.
WORK_MEM = "64MB"
# A slice's statement takes about a tenth of a second, and its sums fit in PostgreSQL's default work_mem.
ROWS_PER_SLICE = 10_000

# A seal has the time at which its transaction began, which can be before that of a journal in it.
_LONGEST_SEALING = timedelta(hours=1)

# Keys are compared byte by byte, and this sorts after every one.
_END = "\U0010ffff"

_RULES = Path(__file__).parent / "migrations" / "0001_rules.sql"

_ENABLED_TRIGGERS = """
SELECT tgname::text FROM pg_trigger
WHERE tgenabled IN ('O', 'A') AND tgrelid = to_regclass($1) AND tgname = $2
"""

SIGNED = "CASE direction WHEN 'debit' THEN amount ELSE -amount END"
# One quick reading finds the journals that do not plainly balance in one currency, and only those are summed in full.
_BAD_JOURNALS = f"""
SELECT coalesce(j.id, e.journal_id), entries, uneven, j.id IS NULL
FROM (SELECT id FROM ledger_journal WHERE id >= $1 AND id < $2) j FULL JOIN (
    SELECT journal_id, count(*) > 1 AND sum({SIGNED}) = 0 AND min(currency) = max(currency) AS is_plain
    FROM ledger_entry WHERE journal_id >= $1 AND journal_id < $2 GROUP BY 1
) e ON e.journal_id = j.id, LATERAL (
    SELECT coalesce(sum(entries), 0) AS entries, string_agg(currency, ', ') FILTER (WHERE net <> 0) AS uneven
    FROM (
        SELECT currency, count(*) AS entries, sum({SIGNED}) AS net
        FROM ledger_entry WHERE journal_id = e.journal_id GROUP BY 1
    ) sums
) in_full
WHERE (is_plain AND j.id IS NOT NULL) IS NOT TRUE AND (entries < 2 OR uneven IS NOT NULL OR j.id IS NULL)
"""

# Each journal is in exactly one seal or queue row of its own chain. `$3` is the first id to look at, and `$4`
# the last seal that cannot have it. Grouping millions of ids spills to disk, so it is done only if the sums of
# their hashes differ. `$5` is a random seed, so that nobody can choose ids whose hashes cancel.
_MISPLACED = """
WITH mentions AS NOT MATERIALIZED (
    SELECT id, true AS stored FROM ledger_journal
    WHERE merchant_id = $1 AND book_date >= $2 AND book_date < ($2 + interval '1 month')::date
    UNION ALL SELECT unnest(journal_ids), false FROM ledger_seal WHERE merchant_id = $1 AND month = $2 AND number > $4
    UNION ALL SELECT unnest(journal_ids), false FROM ledger_unsealed WHERE merchant_id = $1 AND month = $2
)
SELECT id, bool_or(stored), count(*) FILTER (WHERE NOT stored) FROM mentions WHERE id >= $3 AND (
    SELECT sum(hashtextextended(id, $5)) FILTER (WHERE stored)
        IS DISTINCT FROM sum(hashtextextended(id, $5)) FILTER (WHERE NOT stored)
    FROM mentions WHERE id >= $3
) GROUP BY 1 HAVING NOT bool_or(stored) OR count(*) <> 2
"""

_UNSEALED_THOUGH_CLOSED = """
SELECT DISTINCT merchant_id, month FROM ledger_unsealed u
WHERE month <= (SELECT max(month) FROM ledger_closedmonth WHERE merchant_id = u.merchant_id)
"""

# Steps through the index from each merchant's month to the next, and reads no other journal.
_CHAINS = """
WITH RECURSIVE booked AS (
    (SELECT merchant_id, book_date FROM ledger_journal ORDER BY 1, 2 LIMIT 1)
    UNION ALL SELECT next.* FROM booked, LATERAL (
        SELECT merchant_id, book_date FROM ledger_journal
        WHERE (merchant_id, book_date) > (
            booked.merchant_id, (date_trunc('month', booked.book_date::timestamp) + '1 month -1 day')::date)
        ORDER BY 1, 2 LIMIT 1
    ) next
)
SELECT merchant_id, date_trunc('month', book_date::timestamp)::date FROM booked
UNION SELECT merchant_id, month FROM ledger_seal
UNION SELECT merchant_id, month FROM ledger_unsealed
UNION SELECT merchant_id, month FROM ledger_closedmonth
ORDER BY 1, 2
"""
_CHAINS_OF_NEW_JOURNALS = """
SELECT DISTINCT merchant_id, date_trunc('month', book_date::timestamp)::date FROM ledger_journal WHERE id >= $1
"""


def missing_triggers(since: datetime | None) -> Iterator[str]:
    for name, table in re.findall(r"TRIGGER (\w+) [A-Z ]+ ON (\w+)", _RULES.read_text()):
        if not db.run(_ENABLED_TRIGGERS, table, name):
            yield f"The trigger {name} on {table} is missing or disabled."


def bad_journals(since: datetime | None) -> Iterator[str]:
    found = in_slices("ledger_journal", _BAD_JOURNALS, _first_journal(since))
    for journal_id, entries, uneven, is_missing in found:
        if entries < 2:
            yield f"Journal {journal_id} has fewer than two entries."
        if uneven:
            yield f"Journal {journal_id} does not balance in {uneven}."
        if is_missing:
            yield f"Journal {journal_id} is missing, though it has entries."


def incomplete_chains(since: datetime | None) -> Iterator[str]:
    first = _first_journal(since)
    for merchant_id, month in db.run(_CHAINS_OF_NEW_JOURNALS, first) if since else db.run(_CHAINS):
        name, (after, _) = _chain(merchant_id, month), _last_seal_before(since, merchant_id, month)
        for journal_id, stored, mentions in examples(
            _MISPLACED, merchant_id, month, first, after, randbits(63)
        ):
            if not stored:
                yield f"{name} names journal {journal_id}, which is not in that month's books."
            elif mentions:
                yield f"{name} names journal {journal_id} {mentions} times."
            else:
                yield f"{name} lacks journal {journal_id}, which is not queued either."
    for merchant_id, month in db.run(_UNSEALED_THOUGH_CLOSED):
        yield f"{_chain(merchant_id, month)} got journals after the month was closed."


def broken_chains(since: datetime | None) -> Iterator[str]:
    for merchant_id, month in db.run(_CHAINS):
        # Read before the seals: the chain of a month that closes meanwhile may still grow.
        closed = ClosedMonth.objects.filter(merchant_id=merchant_id, month=month).first()
        after, previous = _last_seal_before(since, merchant_id, month)
        for number, (head, journals) in enumerate(seal.links(merchant_id, month, after=after), after + 1):
            if canonical.next_head(previous, map(canonical.line, journals)) != head:
                yield f"{_chain(merchant_id, month)} is broken at seal {number}: what it covers has changed."
            previous = head
        if closed and closed.head != previous:
            yield f"{_chain(merchant_id, month)} does not end at the head recorded when the month was closed."


def wrong_totals(since: datetime | None) -> Iterator[str]:
    for piece in projection.slices(since):
        for _, grain, at, _, _, kind, account, currency, debit, credit in projection.differences(piece):
            yield (
                f"The projection of {piece.merchant_id} differs from its entries: {account} ({kind}), in the"
                f" {grain} from {at.isoformat()}, is off by {-debit:+} in debits and {-credit:+} in credits,"
                f" in minor units of {currency}."
            )


def examples(sql: str, *params: Any) -> list[Any]:
    """The first rows of a statement that cannot be cut into slices."""
    # A LIMIT that the planner could see would make it expect an early end, and choose a slower plan.
    with db.scanning():
        db.run(f"SET LOCAL work_mem = '{WORK_MEM}'")
        # Parallel workers would sort what they have grouped, which doubles the work while other checks need the cores.
        db.run("SET LOCAL max_parallel_workers_per_gather = 0")
        db.run("SET LOCAL plan_cache_mode = force_custom_plan")
        return db.run(f"WITH found AS MATERIALIZED ({sql}) SELECT * FROM found LIMIT {EXAMPLES}", *params)


def _first_journal(since: datetime | None) -> str:
    return first_id_at("jrn", since) if since else ""


def _last_seal_before(since: datetime | None, merchant_id: str, month: date) -> tuple[int, str]:
    """The number and head of the last seal that has only older journals, or else of the chain's start."""
    older = Seal.objects.none()
    if since:
        older = Seal.objects.filter(merchant=merchant_id, month=month, sealed_at__lt=since - _LONGEST_SEALING)
    found = older.order_by("-number").values_list("number", "head").first()
    return found or (0, canonical.first_head(merchant_id, month))


def _chain(merchant_id: str, month: date) -> str:
    return f"The chain of {merchant_id} for {month:%Y-%m}"


def _first_problems(check: Check, since: datetime | None) -> Iterator[str]:
    return islice(check(since), EXAMPLES)


# The longest come first.
CHECKS: tuple[Check, ...] = tuple(
    partial(_first_problems, check)
    for check in (broken_chains, wrong_totals, bad_journals, incomplete_chains, missing_triggers)
)


def problems() -> Iterator[str]:
    for check in CHECKS:
        yield from check(None)


def in_slices(table: str, sql: str, start: str = "") -> Iterator[Any]:
    """The rows that `sql` gives for each range of the table's ids, from $1 to just before $2.

    One long statement would keep the outbox from being vacuumed. The ranges leave no gap, so they also cover
    what refers to an id that the table lacks.
    """
    while start != _END:
        cut = db.run(
            f"SELECT id FROM {table} WHERE id >= $1 ORDER BY id OFFSET $2 LIMIT 1", start, ROWS_PER_SLICE
        )
        end = cut[0][0] if cut else _END
        yield from db.run(sql, start, end)
        start = end


def for_ids(sql: str, ids: Sequence[str]) -> list[Any]:
    """The rows that a statement for `in_slices` gives for these ids, each as a range of its own."""
    # No text sorts between an id and the same id followed by the lowest character.
    each = sql.replace("$1", "wanted.low").replace("$2", "(wanted.low || chr(1))")
    return db.run(
        f"SELECT found.* FROM unnest($1::text[]) wanted(low), LATERAL ({each} OFFSET 0) found", list(ids)
    )
