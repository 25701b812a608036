"""Rows that contradict themselves. None is stored, so a later file can still bring the right figures."""

from datetime import date, timedelta
from typing import TypedDict

from django.db.models import Q

from reconciliation.formats import Row, Unreadable
from reconciliation.formats.limits import MAX_NOTES
from reconciliation.formats.report import left_out_check
from reconciliation.models import Import, ReportRow

# Two formats may date one movement in different zones.
DAY = timedelta(days=1)


class LeftOutRow(TypedDict):
    """Enough to recognise the row when it comes again. Its key may hold the amount that was wrong."""

    check: str
    key: str
    day: str
    kind: str
    reference: str
    payment_reference: str


def noted(file: Import, found: list[Row]) -> list[LeftOutRow]:
    """The file's list, with these rows added. Raises Unreadable if they are many."""
    if len(file.left_out) + len(found) > MAX_NOTES:
        cause = f"{found[-1].contradiction}, and over {MAX_NOTES} rows disagree like this"
        raise Unreadable(cause, "Download it again, with every fee column", line=found[-1].line)
    return file.left_out + [
        LeftOutRow(
            check=left_out_check(row),
            key=row.key,
            day=row.day.isoformat(),
            kind=row.kind,
            reference=row.reference,
            payment_reference=row.payment_reference,
        )
        for row in found
    ]


def mended_checks(file: Import) -> set[str]:
    """The failed checks of the rows that another file has brought."""
    return {row["check"] for row in file.left_out if _is_stored(file.account_id, row)}


def _is_stored(account_id: str, row: LeftOutRow) -> bool:
    same = Q(key=row["key"], scope=account_id)
    if row["reference"] or row["payment_reference"]:
        day = date.fromisoformat(row["day"])
        same |= Q(
            account=account_id,
            effective_date__range=(day - DAY, day + DAY),
            kind=row["kind"],
            reference=row["reference"],
            payment_reference=row["payment_reference"],
        )
    return ReportRow.objects.filter(same).exists()
