from reconciliation.models.finance import Closing, FrozenFile, FrozenPiece, LedgerCode
from reconciliation.models.imports import AccountState, BankAccount, Chunk, Import
from reconciliation.models.payouts import Batch, Payout
from reconciliation.models.repairs import Repair
from reconciliation.models.rows import Match, Mismatch, Posting, ReportRow, StagedRow, State, Unreported

__all__ = [
    "AccountState",
    "BankAccount",
    "Batch",
    "Chunk",
    "Closing",
    "FrozenFile",
    "FrozenPiece",
    "Import",
    "LedgerCode",
    "Match",
    "Mismatch",
    "Payout",
    "Posting",
    "Repair",
    "ReportRow",
    "StagedRow",
    "State",
    "Unreported",
]
