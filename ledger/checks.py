"""The ledger's rules, checked again from what is stored. Each check yields a sentence per broken rule.

They only read, and whatever they compare comes from one statement, so traffic raises no false alarm.
"""

import re
from collections.abc import Iterator
from datetime import date
from itertools import chain
from pathlib import Path

from core import db
from ledger import canonical, projection, seal
from ledger.models import ClosedMonth

# Past this many findings of one statement, more would only fill the memory and the screen.
FINDINGS_PER_QUERY = 1_000

_RULES = Path(__file__).parent / "migrations" / "0001_rules.sql"

_ENABLED_TRIGGERS = """
SELECT tgname::text FROM pg_trigger
WHERE tgenabled IN ('O', 'A') AND tgrelid = to_regclass($1) AND tgname = $2
"""

_BAD_JOURNALS = """
SELECT id, entries, uneven, foreign_entries FROM (
    SELECT coalesce(j.id, e.journal_id) AS id, coalesce(sum(e.entries), 0) AS entries,
        string_agg(e.currency, ', ') FILTER (WHERE e.net <> 0) AS uneven,
        bool_or((j.merchant_id, j.provider_account_id) IS DISTINCT FROM (e.merchant_id, e.provider_account_id))
            AS foreign_entries
    FROM ledger_journal j FULL JOIN (
        SELECT journal_id, merchant_id, provider_account_id, currency, count(*) AS entries,
            sum(CASE direction WHEN 'debit' THEN amount ELSE -amount END) AS net
        FROM ledger_entry GROUP BY 1, 2, 3, 4
    ) e ON e.journal_id = j.id
    GROUP BY 1
) journals WHERE entries < 2 OR uneven IS NOT NULL OR foreign_entries
"""

# Each journal is in exactly one seal or queue row of its own chain.
_MISPLACED = """
SELECT id, merchant_id, month, bool_or(stored), count(*) FILTER (WHERE NOT stored) FROM (
    SELECT id, merchant_id, date_trunc('month', book_date::timestamp)::date AS month, true AS stored
    FROM ledger_journal
    UNION ALL SELECT unnest(journal_ids), merchant_id, month, false FROM ledger_seal
    UNION ALL SELECT unnest(journal_ids), merchant_id, month, false FROM ledger_unsealed
) mentions GROUP BY 1, 2, 3 HAVING NOT bool_or(stored) OR count(*) <> 2
"""

_UNSEALED_THOUGH_CLOSED = """
SELECT DISTINCT merchant_id, month FROM ledger_unsealed u
WHERE month <= (SELECT max(month) FROM ledger_closedmonth WHERE merchant_id = u.merchant_id)
"""

_CHAINS = "SELECT merchant_id, month FROM ledger_seal UNION SELECT merchant_id, month FROM ledger_closedmonth"


def problems() -> Iterator[str]:
    return chain(missing_triggers(), bad_journals(), incomplete_chains(), broken_chains(), wrong_totals())


def missing_triggers() -> Iterator[str]:
    for name, table in re.findall(r"TRIGGER (\w+) [A-Z ]+ ON (\w+)", _RULES.read_text()):
        if not db.run(_ENABLED_TRIGGERS, table, name):
            yield f"The trigger {name} on {table} is missing or disabled."


def bad_journals() -> Iterator[str]:
    for journal_id, entries, uneven, foreign_entries in _findings(_BAD_JOURNALS):
        if entries < 2:
            yield f"Journal {journal_id} has fewer than two entries."
        if uneven:
            yield f"Journal {journal_id} does not balance in {uneven}."
        if entries and foreign_entries:
            yield f"Journal {journal_id} is missing, or has entries of another merchant or provider account."


def incomplete_chains() -> Iterator[str]:
    for journal_id, merchant_id, month, stored, mentions in _findings(_MISPLACED):
        if not stored:
            yield f"{_chain(merchant_id, month)} names journal {journal_id}, which is not in that month's books."
        elif mentions:
            yield f"{_chain(merchant_id, month)} names journal {journal_id} {mentions} times."
        else:
            yield f"{_chain(merchant_id, month)} lacks journal {journal_id}, which is not queued either."
    for merchant_id, month in _findings(_UNSEALED_THOUGH_CLOSED):
        yield f"{_chain(merchant_id, month)} got journals after the month was closed."


def broken_chains() -> Iterator[str]:
    for merchant_id, month in sorted(db.run(_CHAINS)):
        # Read before the seals: the chain of a month that closes meanwhile may still grow.
        closed = ClosedMonth.objects.filter(merchant_id=merchant_id, month=month).first()
        previous = canonical.first_head(merchant_id, month)
        for number, (head, journals) in enumerate(seal.links(merchant_id, month), 1):
            if canonical.next_head(previous, map(canonical.line, journals)) != head:
                yield f"{_chain(merchant_id, month)} is broken at seal {number}: what it covers has changed."
            previous = head
        if closed and closed.head != previous:
            yield f"{_chain(merchant_id, month)} does not end at the head recorded when the month was closed."


def wrong_totals() -> Iterator[str]:
    for piece in projection.slices():
        for _, grain, at, _, _, kind, account, currency, debit, credit in projection.differences(piece):
            yield (
                f"The projection of {piece.merchant_id} differs from its entries: {account} ({kind}), in the"
                f" {grain} from {at.isoformat()}, is off by {-debit:+} in debits and {-credit:+} in credits,"
                f" in minor units of {currency}."
            )


def _findings(sql: str) -> list[tuple]:
    # A LIMIT that the planner could see would make it expect an early end, and choose a slower plan.
    with db.scanning():
        return db.run(f"WITH found AS MATERIALIZED ({sql}) SELECT * FROM found LIMIT {FINDINGS_PER_QUERY}")


def _chain(merchant_id: str, month: date) -> str:
    return f"The chain of {merchant_id} for {month:%Y-%m}"
