"""What a mismatch is about, and how any repair of it is done once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Q

from core.cases import lifecycle
from core.locks import merchant_lock
from core.models import Case, ProviderAccount
from payments.accounts import load_account
from payments.models import Operation
from reconciliation import posting
from reconciliation.matching import discrepancies, mismatches, per_payment, provisional, review
from reconciliation.matching.rules import RowMatcher
from reconciliation.models import (
    Batch,
    Match,
    MatchState,
    Mismatch,
    Payout,
    ProvisionalBooking,
    Repair,
    ReportRow,
    Unreported,
)


@dataclass
class MismatchSubject:
    """What a mismatch is about. At most one of `match`, `operation`, `payout` and `batch` is set."""

    case: Case

    @cached_property
    def account(self) -> ProviderAccount:
        return load_account(str(self.case.account_id))

    def _id(self, word: str) -> str | None:
        kind, name, *_ = self.case.subject.split(":")
        return name if kind == word else None

    @cached_property
    def match(self) -> Match | None:
        """None also if its row has been undone."""
        row_id = self._id("row")
        return Match.objects.select_related("row__file").filter(row=int(row_id)).first() if row_id else None

    @property
    def row(self) -> ReportRow:
        assert self.match
        return per_payment.as_known(self.match)

    @cached_property
    def matcher(self) -> RowMatcher | None:
        """The row's payment as it stands now. A repair is checked and made on this one read of it."""
        payment_id = self.match.payment_id if self.match else ""
        return per_payment.matchers(self.account, [payment_id]).get(payment_id) if payment_id else None

    @cached_property
    def operation(self) -> Operation | None:
        return Operation.objects.filter(id=self._id("operation") or "").first()

    @cached_property
    def payout(self) -> Payout | None:
        return Payout.objects.filter(id=self._id("payout") or "").first()

    @cached_property
    def batch(self) -> Batch | None:
        return Batch.objects.filter(id=int(self._id("batch") or 0)).first()

    @cached_property
    def is_open(self) -> bool:
        """The case may lag behind a review that is under way, and the last review behind the payment."""
        if match := self.match:
            if (match.state, match.mismatch) != (MatchState.OPEN, self.case.reason):
                return False
            stored = MatchState.OPEN, match.operation_id, match.mismatch
            return self.matcher is None or self.matcher.match_rows()[match.row_id][:3] == stored
        if self.operation:
            return not Match.objects.filter(operation_id=self.operation.id).exists()
        if self.batch:
            return self.case.subject.endswith(
                f":{self.batch.corrected}:{discrepancies.shortfall(self.batch)}"
            )
        return not self.payout.matched_by if self.payout else not self._id("rest")


def carry_out(
    subject: MismatchSubject,
    type: Repair.Type,
    effect: Callable[[], None],
    *,
    actor: str,
    reason: str,
    target: str = "",
) -> bool:
    """Do a repair unless it was done before, and say whether it was done now.

    Its record, its effects and the end of its case and hold commit together.
    """
    case, account = subject.case, subject.account
    with merchant_lock(account.merchant_id):
        details = {"account": account, "case": case, "actor": actor, "reason": reason, "target": target}
        _, new = Repair.objects.get_or_create(source_key=case.subject, type=type, defaults=details)
        if new:
            effect()
            if subject.operation:
                Unreported.objects.filter(operation_id=subject.operation.id).delete()
            _keep_provisional(subject, type, actor)
            lifecycle.close_cases([case.key], f"{type.label}: {reason}", actor=actor)
            mismatches.release(account, [case.key])
            review.request(account)
    return new


def _keep_provisional(subject: MismatchSubject, type: Repair.Type, actor: str) -> None:
    """Record what a late webhook must reverse, and reverse any earlier repair that this one supersedes."""
    bookings = Q(name=subject.case.payment_id)
    if subject.operation and type == Repair.Type.CORRECT:
        provisional.record_write_off(subject.operation)
    elif (
        subject.match and type != Repair.Type.IMPORT and subject.match.mismatch != Mismatch.UNBALANCED_LEDGER
    ):
        provisional.record_rows(Match.objects.filter(row=subject.match.row_id))
        bookings |= Q(match=subject.match)
    provisional.reverse_superseded(subject.account, ProvisionalBooking.objects.filter(bookings), actor)


def close_row(subject: MismatchSubject, state: MatchState, actor: str, **known: str) -> None:
    """The row keeps only an operation that it accounts for. Any other still needs a row of its own."""
    assert subject.match
    operation = booked_operation(subject.match)
    changes = {"state": state, "operation_id": operation.id if operation else ""} | known
    Match.objects.filter(row=subject.row.id).update(**changes)
    posting.post_rows(subject.account, [subject.row.id], first=False, actor=actor)


def booked_operation(match: Match) -> Operation | None:
    """The succeeded operation that an open row is known to report, though they disagree."""
    if match.mismatch not in (Mismatch.UNBALANCED_LEDGER, Mismatch.WRONG_AMOUNT):
        return None
    return Operation.objects.filter(id=match.operation_id, status=Operation.Status.SUCCEEDED).first()
