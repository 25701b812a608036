"""What the buyer is owed after a refund has failed, and which later refunds repay it.

Every refund that follows the failure counts, whether an operator, the shop or the provider's dashboard sent it.
None of those says what it is for, and to count only some would have a person pay the buyer a second time.
"""

from dataclasses import dataclass, field
from datetime import datetime

from payments.models import Kind, Operation
from payments.rules import money
from payments.rules.aggregate import PaymentAggregate


@dataclass
class Debt:
    """One refund that failed after it had succeeded."""

    reversal: Operation
    # What the buyer has yet to get, and how much of that is in refunds that have no result yet.
    owed: int
    under_way: int = 0
    # The part that went to suspense and is still there. Its stray-money case returns it.
    stray: int = 0
    repayments: list[Operation] = field(default_factory=list)

    @property
    def unsent(self) -> int:
        return max(0, self.owed - self.under_way)

    @property
    def may_be_repaired(self) -> bool:
        """The provider may yet pay the refund by itself, so its amount stays reserved."""
        return self.reversal.reserved

    def was_dismissed_by(self, moment: datetime) -> bool:
        dismissed_at = self.reversal.dismissed_at
        return dismissed_at is not None and dismissed_at <= moment


def debts(aggregate: PaymentAggregate) -> dict[str, Debt]:
    """By the reversal's id. One that the provider made good or an operator dismissed is left out."""
    found: list[Debt] = []
    for operation in aggregate.operations:
        if operation.kind == Kind.REFUND_REVERSAL:
            if operation in aggregate.rounds(aggregate.get(operation.parent_id)).standing:
                found.append(Debt(operation, operation.booked_amount))
        elif (
            found
            and operation.kind == Kind.REFUND
            and aggregate.capture_behind(operation) is aggregate.capture
        ):
            _count(operation, found)
    for debt in found:
        capture, reversal = aggregate.capture_behind(debt.reversal), debt.reversal
        left = money.totals(aggregate).kept - money.lost_to_disputes(aggregate, capture)
        debt.owed = max(0, min(debt.owed, left))
        debt.stray = max(
            0, min(reversal.stray_amount, money.suspense(aggregate)[capture.id, reversal.currency])
        )
    return {debt.reversal.id: debt for debt in found if not debt.reversal.dismissed_at}


def _count(refund: Operation, earlier: list[Debt]) -> None:
    """It repays the debt that it was sent for, or else one of its own amount, or else the newest."""
    if refund.of_stray:
        return
    rest = refund.amount if refund.is_open else refund.booked_amount
    standing = [debt for debt in reversed(earlier) if not debt.was_dismissed_by(refund.created_at)]
    standing.sort(key=lambda debt: (debt.reversal.id != refund.repays_id, debt.unsent != rest))
    for debt in standing:
        if part := min(rest, debt.unsent):
            rest -= part
            debt.repayments.append(refund)
            if refund.is_open:
                debt.under_way += part
            else:
                debt.owed -= part


def repayable(aggregate: PaymentAggregate) -> int:
    """What the buyer is owed for all failed refunds, as far as it can be sent now."""
    unsent = sum(debt.unsent for debt in debts(aggregate).values() if not debt.may_be_repaired)
    return min(unsent, money.refundable(aggregate))


def close_repaid(aggregate: PaymentAggregate) -> None:
    for debt in debts(aggregate).values():
        # Only its case can release a reserve, so that stays open even so.
        if not (debt.owed or debt.stray or debt.may_be_repaired):
            key = f"reversal:{debt.reversal.id}"
            aggregate.close_case(key, aggregate.closed_cases.get(key, "The buyer has been repaid."))


def dismiss(aggregate: PaymentAggregate, reversal: Operation) -> None:
    """The buyer was dealt with outside Cuadre, so later refunds no longer count towards this one."""
    reversal.dismissed_at = aggregate.now
