"""Undoes an import a slice at a time, so that the books end as if the file had never come.

Each step commits its reversals with the removal of their rows, and finds its work in what is left. So any
process can go on from where another was killed.
"""

from collections import Counter
from datetime import timedelta

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from core import db
from core.cases.operators import Refused
from core.models import ProviderAccount
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.importing import batches, followers, load, removal, repeats
from reconciliation.matching import review
from reconciliation.models import Import, Match, RepeatedRow, ReportRow

Status = Import.Status

# As many as the import took at a time, so that most of its journals are reversed whole.
ROWS_PER_STEP = load.ROWS_PER_STEP
# A fetch brings the older rows of each payout in its window, and a payout follows its rows within this time.
_FETCH_REACHES_BACK = timedelta(days=45)
# Two formats may date one movement in different zones.
_DAY = timedelta(days=1)

# The row becomes that of the first other file which says the same of it.
_HAND_OVER = """
WITH heir AS (DELETE FROM reconciliation_repeatedrow WHERE id = ANY($1::bigint[]) RETURNING *)
UPDATE reconciliation_reportrow stored SET file_id = heir.file_id, line = heir.line, own_key = heir.own_key,
    payout = heir.payout, named_account = heir.named_account, value_day = heir.value_day,
    stored_at = coalesce(stored.stored_at, $3)
FROM heir WHERE stored.id = heir.row_id AND stored.id = ANY($2::bigint[])
"""


def _standing_repeats() -> QuerySet[RepeatedRow]:
    return RepeatedRow.objects.exclude(file__status=Status.UNDOING)


def rows_that_stay(file: Import) -> QuerySet[ReportRow]:
    """Of a file whose undo has begun: the rows that another file also brought."""
    return ReportRow.objects.filter(
        Exists(_standing_repeats().filter(row=OuterRef("id"), version__isnull=True)), file=file
    )


def require_undoable(file: Import) -> None:
    """Call it under the merchant's lock. Raises Refused."""
    if file.status in (Status.UNDOING, Status.UNDONE):
        raise Refused(f"{file.name} was undone already, by {file.undone_by}.")
    if file.status in (Status.MATCHING, Status.REVIEWING):
        raise Refused(f"{file.name} is still being imported. Undo it once that has finished.")
    if file.status != Status.DONE:
        raise Refused(f"Nothing from {file.name} has been booked, so there is nothing to undo.")
    for other in (file, *_unrecorded_overlaps(file)):
        repeats.recall(other)


def _unrecorded_overlaps(file: Import) -> list[Import]:
    if not (file.first_day and file.last_day):
        return []
    near = Q(first_day__lte=file.last_day + _DAY, last_day__gte=file.first_day - _DAY)
    near |= Q(origin=Import.Origin.FETCH, first_day__lte=file.last_day + _FETCH_REACHES_BACK)
    later = Import.objects.filter(
        near,
        account__in=load.served(file),
        repeats_recorded=False,
        status=Status.DONE,
        finished_at__gte=file.created_at,
    )
    found = later.exclude(id=file.id).select_related("account__merchant")
    return [each for each in found if each.is_statement == file.is_statement]


def begin(file: Import, *, actor: str, reason: str) -> None:
    """From here on nothing can refuse it. The caller queues its job."""
    file.status, file.undone_by, file.undo_reason = Status.UNDOING, actor, reason
    file.undone_at = timezone.now()
    file.save()


def step(file: Import) -> None:
    """Call it under the merchant's lock, and save the file."""
    undoing = removal.Undoing(file.undone_by, f"Undo of {file.name}: {file.undo_reason}")
    if repeated := dict(RepeatedRow.objects.filter(file=file).values_list("id", "row")[:ROWS_PER_STEP]):
        RepeatedRow.objects.filter(id__in=removal.among(repeated)).delete()
        _regroup(file, list(repeated.values()))
    elif row_ids := list(ReportRow.objects.filter(file=file).values_list("id", flat=True)[:ROWS_PER_STEP]):
        staying = _hand_over(file, row_ids)
        _remove(file, [each for each in row_ids if each not in staying], undoing)
        _regroup(file, list(staying))
        file.rows_kept += len(staying)
        file.rows_removed += len(row_ids) - len(staying)
    else:
        followers.bring_back(file, undoing)
        batches.recount(file.account, file.batches_to_recount, undoing)
        file.status, file.batches_to_recount = Status.UNDONE, []
        # Every account's, since the undo has held their reviews up.
        for account in ProviderAccount.objects.filter(merchant=file.merchant_id):
            review.request(account)


def _regroup(file: Import, row_ids: list[int]) -> None:
    if row_ids and not file.is_statement and TRAITS[file.account.provider].has_batches:
        file.batches_to_recount = sorted({*file.batches_to_recount, *batches.regroup(file.account, row_ids)})


def _hand_over(file: Import, row_ids: list[int]) -> set[int]:
    """Returns the rows that stay."""
    same = (
        _standing_repeats()
        .filter(row__in=removal.among(row_ids), version__isnull=True)
        .order_by("row", "id")
        .distinct("row")
    )
    heirs = list(same.values_list("id", "row", "file"))
    staying = [row_id for _, row_id, _ in heirs]
    db.run(_HAND_OVER, [repeat_id for repeat_id, *_ in heirs], staying, file.finished_at)
    for file_id, count in Counter(file_id for *_, file_id in heirs).items():
        Import.objects.filter(id=file_id).update(rows_added=F("rows_added") + count)
    return set(staying)


def _remove(file: Import, row_ids: list[int], undoing: removal.Undoing) -> None:
    """Where another file gave one of these rows other amounts, or another day, its version now comes in."""
    members = Match.objects.filter(row__in=removal.among(row_ids), batch__isnull=False).values_list(
        "batch", flat=True
    )
    file.batches_to_recount = sorted({*file.batches_to_recount, *members.distinct()})
    versions = list(_standing_repeats().filter(row__in=removal.among(row_ids)).order_by("id"))
    removal.remove_rows(file.account, row_ids, undoing)
    others = Import.objects.filter(id__in={each.file_id for each in versions})
    for other in others.select_related("account__merchant").order_by("id"):
        load.admit_again(other, [each.version for each in versions if each.file_id == other.id])
        other.save()
