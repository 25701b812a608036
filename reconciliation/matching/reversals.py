"""A reversal that the report booked as a chargeback before its webhook came, which booked it again."""

from core import db
from core.models import ProviderAccount
from ledger.drafts import Account
from ledger.posting import post
from reconciliation import posting
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.models import Match, MatchState, Posting, Unreported

# Far longer than a webhook is retried, or waits for a person.
LATE_BY_DAYS = 30

# Reports have passed these reversals, so no row of their own is still to come.
_TWICE = f"""
SELECT operation.id, line.id, line.gross, line.currency, line.effective_date FROM reconciliation_unreported listed,
    LATERAL (
        SELECT * FROM payments_operation WHERE id = listed.operation_id AND kind = 'capture_reversal'
            AND rank <> 0 LIMIT 1) operation,
    LATERAL (
        SELECT * FROM reconciliation_reportrow
        WHERE account_id = $1 AND effective_date >= operation.created_at::date - {LATE_BY_DAYS}
            AND kind = 'chargeback' AND (gross, currency) = (-operation.amount, operation.currency) OFFSET 0) line,
    LATERAL (SELECT * FROM reconciliation_match WHERE row_id = line.id LIMIT 1) match
WHERE listed.account_id = $1 AND match.state = 'booked' AND match.payment_id = operation.payment_id
    AND NOT EXISTS (
        SELECT FROM payments_operation other WHERE other.payment_id = operation.payment_id AND other.kind = 'capture'
            AND other.id <> operation.parent_id AND other.provider_reference = nullif(line.payment_reference, '')
        OFFSET 0)
ORDER BY 1, 2
"""


def replace_chargebacks(account: ProviderAccount, actor: str) -> int:
    """Match each such row to its operation and take its chargeback back. Returns the number of journals."""
    if not TRAITS[account.provider].mixes_reversals:
        return 0
    journals, used = [], set[object]()
    for operation_id, row_id, gross, currency, day in db.run(_TWICE, account.id):
        if used & {operation_id, row_id}:
            continue
        used |= {operation_id, row_id}
        Match.objects.filter(row=row_id).update(state=MatchState.MATCHED, operation_id=operation_id)
        Unreported.objects.filter(operation_id=operation_id).delete()
        key, kind = f"rows:{row_id}:reversal", "chargeback"
        lines = posting.move(gross, currency, Account.CHARGEBACKS, Account.PROCESSOR_RECEIVABLE)
        journals.append(posting.draft(account, key, kind, lines, day, actor, memo="Booked as a reversal"))
        Posting.objects.create(
            source_key=key, account=account, kind=kind, effective_date=day, row_ids=[row_id]
        )
    post(journals)
    return len(journals)
