"""Rows that a file brought after another had. They are stored once, and noted so that an undo knows what stays."""

from core import db
from core.cases.operators import Refused
from reconciliation.formats import Options, Unreadable
from reconciliation.importing import staging
from reconciliation.models import Import, RepeatedRow
from reconciliation.models.rows import STAGED_DAY

DISPUTES_NAMED = 5
_DISPUTED = "is stored already with other amounts, which stand"

# Both take `parameters`.
SLICE = "reconciliation_stagedrow WHERE file_id = $1 AND id > $2 AND id <= $3"
SCOPE = """CASE WHEN kind <> 'bank_line' THEN $5 ELSE
    $4 || ':' || coalesce(nullif(upper(regexp_replace(named_account, '\\s', '', 'g')), ''), $7) END"""

_RECORD = f"""
WITH noted AS (
    INSERT INTO reconciliation_repeatedrow
        (id, file_id, row_id, line, own_key, payout, named_account, value_day, disputed, version)
    SELECT staged.id, $1, stored.id, staged.line, staged.own_key, staged.payout, staged.named_account,
        staged.value_day, disputed,
        CASE WHEN disputed OR (staged.kind, staged.effective_date) <> (stored.kind, stored.effective_date)
            THEN to_jsonb(staged) END
    FROM (SELECT *, {SCOPE} AS scope, {STAGED_DAY} AS effective_date FROM {SLICE}) staged,
    LATERAL (
        SELECT *, (currency, gross, net) <> (staged.currency, staged.gross, staged.net) AS disputed
        FROM reconciliation_reportrow
        WHERE key = staged.key AND scope = staged.scope AND occurrence = staged.occurrence LIMIT 1) stored
    WHERE stored.id <> staged.id RETURNING disputed)
SELECT count(*) FILTER (WHERE disputed) FROM noted
"""


def parameters(file: Import, after: int, last: int) -> tuple[str | int, ...]:
    """Those of a statement about the file's staged rows between two ids."""
    zone = file.account.merchant.time_zone
    return file.id, after, last, file.merchant_id, file.account_id, zone, file.bank_account


def record(file: Import, after: int, last: int) -> None:
    """Note which of these staged rows were stored before. The caller saves the file."""
    [(disputed,)] = db.run(_RECORD, *parameters(file, after, last))
    if disputed:
        restate_disputes(file)


def restate_disputes(file: Import) -> None:
    """Name, among a report's failed checks, its rows that are stored with other amounts. The caller saves it."""
    if file.is_statement:
        return
    disputed = RepeatedRow.objects.filter(file=file, disputed=True).order_by("id")
    named = disputed.values_list("line", "row__key")[:DISPUTES_NAMED]
    file.failed_checks = [each for each in file.failed_checks if not each.endswith(_DISPUTED)]
    file.failed_checks += [f"line {line}: {key[:80]} {_DISPUTED}" for line, key in named]
    file.rows_disputed = disputed.count()


def recall(file: Import) -> None:
    """Read a file again if it was imported before repeats were noted. Call it under the merchant's lock."""
    if file.repeats_recorded or not file.rows_repeated:
        return
    try:
        # The first release never asked about a table's oldest row.
        options = Options.from_json({"oldest_row": "movement", "oldest_sign": "in"} | file.options)
        reader = staging.Reader(file, options)
        while (taken := reader.take()).rows:
            staging.copy(taken)
    except Unreadable as fault:
        raise Refused(
            f"{file.name} shares rows with other files, and cannot be read again to find out which: {fault.cause}."
        ) from None
    for number in range(staging.slices_to_number(file)):
        staging.number_slice(file, number)
    RepeatedRow.objects.filter(file=file).delete()
    db.run(_RECORD, *parameters(file, 0, 2**63 - 1))
    RepeatedRow.objects.filter(file=file, row__file=file).delete()
    staging.discard_all(file)
    file.repeats_recorded = True
    file.save(update_fields=["repeats_recorded"])
