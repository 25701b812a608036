"""What became of each row of a file, counted and listed."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef, QuerySet

from core import db
from ledger.models import Journal
from reconciliation import row_ranges
from reconciliation.formats import RowKind
from reconciliation.importing import load
from reconciliation.matching import mismatches
from reconciliation.models import Deposit, Import, MatchState, RepeatedRow, ReportRow

# A provider's row that was added has its MatchState as its outcome.
DEPOSIT, OTHER_LINE, REPEATED = "deposit", "other_line", "repeated"
LABELS = {state.value: str(state.label) for state in MatchState} | {
    DEPOSIT: "Matched to a payout",
    OTHER_LINE: "Other lines, left alone",
    REPEATED: "Here already",
}

# Of each row that the file added. It has the id that it was staged under, and so has a repeat.
ADDED_OUTCOMES = f"""
SELECT id, CASE WHEN kind <> 'bank_line' THEN (SELECT state FROM reconciliation_match WHERE row_id = line.id)
    WHEN EXISTS (SELECT FROM reconciliation_deposit WHERE line_id = line.id) THEN '{DEPOSIT}'
    ELSE '{OTHER_LINE}' END AS outcome
FROM reconciliation_reportrow line WHERE file_id = $1
"""
# The same, counted, for a provider's report. Its ids are mostly consecutive, so the matches are read by ranges.
_OWN_IDS = "(SELECT range_agg(int8range(id, id + 1)) FROM reconciliation_reportrow WHERE file_id = $1)"
_OWN_MATCHES = row_ranges.rows(_OWN_IDS, "reconciliation_match", "row_id")
_COUNT_STATES = f"SELECT state, count(*) FROM {_OWN_MATCHES} own GROUP BY 1"
_COUNT_LINES = f"SELECT outcome, count(*) FROM ({ADDED_OUTCOMES}) found GROUP BY 1"


class Summary(NamedTuple):
    # The rows that the file added, by their present outcome.
    states: dict[str, int]
    # The open cases of the accounts that it serves, by Mismatch.
    mismatches: dict[str, int]


def summary(file: Import) -> Summary:
    states = db.run(_COUNT_LINES if file.is_statement else _COUNT_STATES, file.id)
    cases = mismatches.open_cases().filter(account__in=load.served(file))
    return Summary(dict(states), dict(cases.values_list("reason").annotate(count=Count("*"))))


def labelled(counts: dict[str, int]) -> list[tuple[str, str, int]]:
    """Each outcome that some row has, with its label and its count."""
    return [(name, label, counts[name]) for name, label in LABELS.items() if counts.get(name)]


def rows(file: Import, outcome: str) -> QuerySet[ReportRow]:
    """The stored rows that the file brought with this outcome or, without one, all of them."""
    added = ReportRow.objects.filter(file=file)
    repeated = RepeatedRow.objects.filter(file=file).values("row")
    if outcome in ("", REPEATED):
        return ReportRow.objects.filter(
            id__in=repeated if outcome else repeated.union(added.values("id"), all=True)
        )
    if outcome in (DEPOSIT, OTHER_LINE):
        is_deposit = Exists(Deposit.objects.filter(line=OuterRef("id")))
        return added.filter(is_deposit if outcome == DEPOSIT else ~is_deposit, kind=RowKind.BANK_LINE)
    return added.filter(match__state=outcome)


def journals(file: Import, times: list[datetime]) -> QuerySet[Journal]:
    """`times` is the file's `posted_at`, or its `undo_posted_at`."""
    return Journal.objects.filter(merchant=file.merchant_id, posted_at__in=times)
