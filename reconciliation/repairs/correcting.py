"""Posts the compensating journal that makes the books agree with the provider or the bank."""

from collections import Counter
from collections.abc import Iterable
from datetime import date

from django.db.models import F

from core import db
from ledger.drafts import Account, EntryDraft
from ledger.models import Entry
from ledger.posting import post
from payments.models import Operation
from payments.rules.money import DIRECTION
from reconciliation import posting
from reconciliation.matching import discrepancies
from reconciliation.matching.rules import figure_of
from reconciliation.models import Batch, Match, MatchState, Mismatch, Payout, ReportRow
from reconciliation.payouts import deposits
from reconciliation.posting import move
from reconciliation.repairs.subject import MismatchSubject, booked_operation, close_row

RECEIVABLE, ADJUSTMENTS = Account.PROCESSOR_RECEIVABLE, Account.PROVIDER_ADJUSTMENTS


def correction(subject: MismatchSubject) -> list[EntryDraft]:
    """The entries that make the books agree with the provider or the bank. Empty if none would."""
    if subject.match:
        return _row_correction(subject.match, subject.row)
    if subject.operation:
        amount, currency = figure_of(subject.operation)
        return move(amount, currency, ADJUSTMENTS, RECEIVABLE)
    if payout := subject.payout:
        return move(payout.amount, payout.currency, ADJUSTMENTS, Account.PAYOUTS_IN_TRANSIT)
    if batch := subject.batch:
        return move(discrepancies.shortfall(batch), batch.currency, RECEIVABLE, ADJUSTMENTS)
    return []


def _row_correction(match: Match, row: ReportRow) -> list[EntryDraft]:
    operation = booked_operation(match)
    if operation is None:
        return move(row.payment_amount, row.payment_currency, RECEIVABLE, ADJUSTMENTS)
    unbalanced = match.mismatch == Mismatch.UNBALANCED_LEDGER
    return _missing_entries(operation) if unbalanced else difference(row, operation)


def difference(row: ReportRow, operation: Operation) -> list[EntryDraft]:
    amount, currency = figure_of(operation)
    if currency == row.payment_currency:
        return move(row.payment_amount - amount, currency, RECEIVABLE, ADJUSTMENTS)
    exchange = Account.CURRENCY_CONVERSION
    return move(row.payment_amount, row.payment_currency, RECEIVABLE, exchange) + move(
        amount, currency, exchange, RECEIVABLE
    )


def _missing_entries(operation: Operation) -> list[EntryDraft]:
    sign, currency = DIRECTION[operation.kind], operation.currency
    due = Counter[tuple[Account, str]]()
    due[RECEIVABLE, currency] = sign * operation.amount
    due[Account.MERCHANT_PAYABLE, currency] = -sign * operation.booked_amount
    due[Account.SUSPENSE, currency] = -sign * operation.stray_amount
    for entry in Entry.objects.filter(journal__operation_id=operation.id):
        due[Account(entry.account), entry.currency] -= entry.amount * (
            1 if entry.direction == "debit" else -1
        )
    return [EntryDraft(account, amount, currency) for (account, currency), amount in due.items() if amount]


def correct(subject: MismatchSubject, actor: str, reason: str) -> None:
    match, lines = subject.match, correction(subject)
    operation = booked_operation(match) if match else subject.operation
    post_correction(subject, lines, operation.id if operation else "", actor, reason)
    if match:
        close_row(subject, MatchState.CORRECTED, actor)
    elif subject.payout:
        Payout.objects.filter(id=subject.payout.id).update(matched_by=deposits.WRITTEN_OFF)
    elif subject.batch:
        Batch.objects.filter(id=subject.batch.id).update(
            corrected=F("corrected") + discrepancies.shortfall(subject.batch)
        )


def post_correction(
    subject: MismatchSubject, lines: Iterable[EntryDraft], operation_id: str, actor: str, reason: str
) -> None:
    day: date = subject.row.effective_date if subject.match else posting.today(subject.account)
    [(booked,)] = db.run("SELECT ledger_is_posted($1)", operation_id)
    names = {"operation_id": operation_id, "compensates": operation_id if booked else "", "memo": reason}
    post(
        [
            posting.draft(
                subject.account, f"repair:{subject.case.subject}", "correction", lines, day, actor, **names
            )
        ]
    )
