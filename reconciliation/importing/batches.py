"""After an undo, makes batches and their payouts what the remaining files say that they are."""

from django.db.models import F, Q
from django.utils import timezone

from core import db
from core.models import ProviderAccount
from ledger.posting import reverse
from reconciliation.importing import removal
from reconciliation.matching import bulk
from reconciliation.models import Batch, Payout, Repair

# The payout that each row's own file names for it or else, as in load.py, the first later file that names one.
_NAMED = """
SELECT line.id, line.currency, line.effective_date, named.* FROM reconciliation_reportrow line
LEFT JOIN LATERAL (
    SELECT payout, named_account FROM (
        SELECT line.payout, line.named_account, 0 AS id
        UNION ALL SELECT payout, named_account, id FROM reconciliation_repeatedrow
        WHERE row_id = line.id AND NOT disputed
    ) said WHERE payout <> '' ORDER BY id LIMIT 1) named ON true
WHERE line.id = ANY($2::bigint[]) AND line.kind <> 'lifecycle'
"""
_ADD_MISSING = f"""
INSERT INTO reconciliation_batch (account_id, named_account, reference, currency, last_day)
SELECT $1::text, named_account, payout, currency, max(effective_date) FROM ({_NAMED}) named
WHERE payout <> '' GROUP BY 2, 3, 4 ON CONFLICT DO NOTHING
"""
_REGROUP = f"""
WITH moved AS MATERIALIZED (
    SELECT * FROM (
        SELECT id, (SELECT batch_id FROM reconciliation_match WHERE row_id = named.id) AS old_id, (
            SELECT id FROM reconciliation_batch WHERE (account_id, reference, currency, named_account)
                = ($1, named.payout, named.currency, named.named_account)) AS new_id
        FROM ({_NAMED}) named OFFSET 0
    ) placed WHERE old_id IS DISTINCT FROM new_id),
matches AS (
    {bulk.INSERT_MATCH} SELECT id, $1, '', '', '', '', '', new_id, NULL FROM moved
    {bulk.CHANGE_MATCH} batch_id = excluded.batch_id)
SELECT DISTINCT unnest(ARRAY[old_id, new_id]) FROM moved
"""
_RECOUNT = """
WITH counted AS MATERIALIZED (
    SELECT batch_id, count(*) FILTER (WHERE kind <> 'payout') AS rows,
        sum(CASE kind WHEN 'payout' THEN -fee ELSE net END) AS net, max(effective_date) AS last_day,
        max(CASE WHEN payout <> '' THEN value_day ELSE (
            SELECT max(value_day) FROM reconciliation_repeatedrow WHERE row_id = line.id AND payout <> ''
        ) END) AS arrival
    FROM reconciliation_match match,
        LATERAL (SELECT * FROM reconciliation_reportrow WHERE id = match.row_id LIMIT 1) line
    WHERE batch_id = ANY($1::bigint[]) GROUP BY 1)
UPDATE reconciliation_batch batch
SET rows = counted.rows, net = counted.net, last_day = counted.last_day, arrival = counted.arrival
FROM counted WHERE batch.id = batch_id RETURNING batch.id
"""


def regroup(account: ProviderAccount, row_ids: list[int]) -> set[int]:
    """Move each row to the batch that the remaining files name. Returns the batches that lost or gained one."""
    db.run(_ADD_MISSING, account.id, row_ids)
    return {batch_id for (batch_id,) in db.run(_REGROUP, account.id, row_ids) if batch_id}


def recount(account: ProviderAccount, batch_ids: list[int], undoing: removal.Undoing) -> None:
    """A batch that has no row left goes, with its corrections. The next review implies payouts anew."""
    emptied = set(batch_ids) - {batch_id for (batch_id,) in db.run(_RECOUNT, batch_ids)}
    implied = Payout.objects.filter(batch__in=batch_ids, row=None)
    removal.remove_payouts(
        account, implied.filter(Q(batch__in=emptied) | ~Q(amount=F("batch__net"))), undoing
    )
    for payout in Payout.objects.filter(batch__in=emptied).select_related("row"):
        assert payout.row
        payout.batch, payout.reference = None, payout.row.reference or payout.row.payout
        # It counted for nothing while the payout that its batch implied stood in for it.
        payout.amount = payout.amount or -payout.row.gross
        payout.save()
    for repair in Repair.objects.filter(account=account, source_key__startswith="batch:"):
        if int(repair.source_key.split(":")[1]) in emptied:
            reverse(f"repair:{repair.source_key}", *undoing)
            Repair.objects.filter(id=repair.id).update(undone_at=timezone.now())
    removal.close_cases(account, (f"batch:{each}" for each in emptied), undoing)
    Batch.objects.filter(id__in=emptied).delete()
