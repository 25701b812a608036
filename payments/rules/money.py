"""Books money that has moved, and adds it up.

Every succeeded capture, refund, reversal and recovery is split in two. What fits the payment's bounds goes
to `merchant_payable` and counts in its totals. The rest is stray, and goes to `suspense`. The split looks
only at net totals, so the same movements end in the same balances in any order.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from ledger.drafts import Account, EntryDraft, JournalDraft
from payments.models import Dispute, DisputeJournal, Kind, Operation, Origin
from payments.rules.aggregate import PaymentAggregate

# Whether it adds to or takes from what the provider owes us.
DIRECTION: dict[str, int] = {
    Kind.CAPTURE: 1,
    Kind.CAPTURE_REVERSAL: -1,
    Kind.CAPTURE_RECOVERY: 1,
    Kind.REFUND: -1,
    Kind.REFUND_REVERSAL: 1,
    Kind.REFUND_RECOVERY: -1,
}


class Totals(NamedTuple):
    captured: int
    # Net of refunds that came back, which are refundable again.
    refunded: int
    # Net of recoveries. `captured` stays gross.
    reversed: int

    @property
    def kept(self) -> int:
        return self.captured - self.refunded - self.reversed


def _operations_of(aggregate: PaymentAggregate, part: Operation | None) -> Sequence[Operation]:
    """One capture and what follows from it, or else all of the payment's."""
    if part is None:
        return aggregate.operations
    # A refund acts on the capture, and the refund's reversal on the refund.
    parents = {part.id, *(each.id for each in aggregate.children(part, Kind.REFUND))}
    return [each for each in aggregate.operations if each is part or each.parent_id in parents]


def totals(aggregate: PaymentAggregate, part: Operation | None = None) -> Totals:
    sums = dict.fromkeys(DIRECTION, 0)
    for operation in _operations_of(aggregate, part):
        if operation.kind in sums:
            sums[operation.kind] += operation.booked_amount
    return Totals(
        captured=sums[Kind.CAPTURE],
        refunded=sums[Kind.REFUND] - sums[Kind.REFUND_REVERSAL] + sums[Kind.REFUND_RECOVERY],
        reversed=sums[Kind.CAPTURE_REVERSAL] - sums[Kind.CAPTURE_RECOVERY],
    )


def reserved(
    aggregate: PaymentAggregate, part: Operation | None = None, *, besides: Operation | None = None
) -> int:
    """Refunds that are still open, and failed ones that the provider may yet make good."""
    operations = _operations_of(aggregate, part)
    refunds = [
        each for each in operations if each.kind == Kind.REFUND and each.is_open and each is not besides
    ]
    return sum(
        each.amount for each in refunds if not each.of_stray and aggregate.get(each.parent_id).booked_amount
    ) + sum(each.booked_amount for each in operations if each.reserved)


def disputed(
    aggregate: PaymentAggregate, attempt_id: str, status: str, *, with_inquiries: bool = False
) -> int:
    """Inquiries and fraud warnings count only if asked for, since they take no money and stop no refund."""
    return sum(
        each.amount
        for each in aggregate.disputes
        if (each.attempt_id, each.status) == (attempt_id, status) and (with_inquiries or each.is_chargeback)
    )


def is_disputed(aggregate: PaymentAggregate, capture: Operation, *, with_inquiries: bool = False) -> bool:
    """Whether an open dispute may be about this capture. One that names another part is not."""
    return any(
        (each.attempt_id, each.status) == (capture.attempt_id, Dispute.Status.OPEN)
        and (with_inquiries or each.is_chargeback)
        and (not capture.is_part or each.capture_id in ("", capture.id))
        for each in aggregate.disputes
    )


def _chargebacks(
    aggregate: PaymentAggregate, attempt_id: str, *statuses: str, only_in_books: bool = False
) -> Counter[str]:
    """By the id of the capture that they name, which is empty for those that name none."""
    found: Counter[str] = Counter()
    for each in aggregate.disputes:
        counts = each.status in statuses and each.is_chargeback and not (only_in_books and each.before_books)
        if counts and each.attempt_id == attempt_id:
            found[each.capture_id] += each.amount
    return found


def _beyond_reversals(
    aggregate: PaymentAggregate, captures: Sequence[Operation], claimed: Counter[str]
) -> int:
    """A provider may also announce a chargeback as a reversal of the capture. That is the same money.

    A chargeback that names no capture may be any reversal that no other explains.
    """
    if not claimed:
        return 0
    gaps = [
        claimed[each.id] - sum(one.amount for one in aggregate.rounds(each).standing) for each in captures
    ]
    return sum(gap for gap in gaps if gap > 0) + max(0, claimed[""] + sum(gap for gap in gaps if gap < 0))


def lost_to_disputes(aggregate: PaymentAggregate, capture: Operation) -> int:
    """What lost disputes took of a capture, or of all the parts with it, and no operation shows already."""
    if not aggregate.disputes:
        return 0
    captures = aggregate.captures if capture.booked_amount else [capture]
    lost = _chargebacks(aggregate, capture.attempt_id, Dispute.Status.LOST)
    return _beyond_reversals(aggregate, captures, lost)


def _left_of_part(aggregate: PaymentAggregate, part: Operation) -> int:
    """A dispute that names no capture counts against the whole payment, and against no one part."""
    lost = _chargebacks(aggregate, part.attempt_id, Dispute.Status.LOST)
    del lost[""]
    return totals(aggregate, part).kept - _beyond_reversals(aggregate, [part], lost)


def left_of(aggregate: PaymentAggregate, capture: Operation) -> int:
    """What the buyer has not had back of a capture, by a refund, a reversal or a lost dispute."""
    left = totals(aggregate).kept - lost_to_disputes(aggregate, capture)
    return min(left, _left_of_part(aggregate, capture)) if capture.is_part else left


def kept_from_merchant(aggregate: PaymentAggregate) -> int:
    """What open and lost chargebacks take of the order's money, though `merchant_payable` still shows it.

    A chargeback counts from its webhook or from its report row, whichever comes first, and never from both.
    """
    if (capture := aggregate.capture) is None:
        return 0
    announced = {each.id for each in aggregate.disputes if each.is_chargeback}
    only_reported = sum(
        each.amount
        for each in aggregate.dispute_journals
        if each.kind == DisputeJournal.Kind.CHARGEBACK
        and each.dispute_id not in announced
        and each.attempt_id in ("", capture.attempt_id)
    )
    claimed = _chargebacks(
        aggregate, capture.attempt_id, Dispute.Status.OPEN, Dispute.Status.LOST, only_in_books=True
    )
    # The journals are already net of what a reversal has booked too.
    kept = _beyond_reversals(aggregate, aggregate.captures, claimed) + max(only_reported, 0)
    now = totals(aggregate)
    return min(kept, now.captured - now.reversed)


def refundable(
    aggregate: PaymentAggregate, capture: Operation | None = None, *, besides: Operation | None = None
) -> int:
    """What is left to refund of the payment, or of one of its parts.

    That is what was captured, less refunds made or under way, reversals and lost disputes.
    """
    if (first := aggregate.capture) is None:
        return 0
    left = totals(aggregate).kept - lost_to_disputes(aggregate, first) - reserved(aggregate, besides=besides)
    if capture and capture.is_part:
        left = min(left, _left_of_part(aggregate, capture) - reserved(aggregate, capture, besides=besides))
    return max(0, left)


def suspense(aggregate: PaymentAggregate) -> Counter[tuple[str, str]]:
    """Stray money by capture id and currency: positive if we hold the buyer's, negative if we paid too much."""
    found: Counter[tuple[str, str]] = Counter()
    for operation in aggregate.operations:
        if operation.stray_amount:
            key = aggregate.capture_behind(operation).id, operation.currency
            found[key] += DIRECTION[operation.kind] * operation.stray_amount
        for currency, amount in operation.write_offs:
            found[operation.id, currency] -= amount
    return found


def may_owe_buyer(aggregate: PaymentAggregate) -> bool:
    """The provider has, or says that it has, money of the buyer's that does not pay for the order."""
    for each in aggregate.operations:
        if each.contested:
            return True
    return max(suspense(aggregate).values(), default=0) > 0


def book(
    aggregate: PaymentAggregate, operation: Operation, at: datetime | None, *, compensates: str = ""
) -> None:
    """Mark a movement as succeeded, and draft its one journal."""
    operation.stray_amount = operation.amount - _part_in_bounds(aggregate, operation)
    operation.succeed(aggregate.now)
    if operation.before_books:
        return
    sign, currency = DIRECTION[operation.kind], operation.currency
    lines = (
        EntryDraft(Account.PROCESSOR_RECEIVABLE, sign * operation.amount, currency),
        EntryDraft(Account.MERCHANT_PAYABLE, -sign * operation.booked_amount, currency),
        EntryDraft(Account.SUSPENSE, -sign * operation.stray_amount, currency),
    )
    aggregate.journals.append(
        JournalDraft(
            source_key=operation.id,
            kind=operation.kind,
            merchant_id=operation.merchant_id,
            provider_account_id=operation.account_id,
            lines=tuple(sorted((line for line in lines if line.amount), key=lambda line: line.amount < 0)),
            actor=operation.actor if aggregate.actor == "system" else aggregate.actor,
            effective_at=min(at or aggregate.now, aggregate.now),
            operation_id=operation.id,
            compensates=compensates,
        )
    )


def _part_in_bounds(aggregate: PaymentAggregate, operation: Operation) -> int:
    if operation.currency != aggregate.payment.currency:
        return 0
    if operation.kind == Kind.CAPTURE:
        attempt = aggregate.attempt_of(operation)
        if attempt is not aggregate.attempt or not attempt.succeeded or aggregate.payment.is_closed:
            return 0
        # No part can be asked for after a cancel, so one of ours came first, even if a recovery hears of it later.
        is_our_part = operation.is_part and operation.origin != Origin.PROVIDER
        if aggregate.cancel_wanted(attempt) and not is_our_part:
            return 0
        captured = totals(aggregate).captured
        return min(operation.amount, attempt.amount - captured) if operation.is_part or not captured else 0

    capture = aggregate.capture_behind(operation)
    if not capture.booked_amount:
        return 0
    now, stray = totals(aggregate), _stray_by_kind(aggregate, capture)
    # Reversals and refunds each clear suspense by themselves, so their order does not matter.
    restored = stray[Kind.CAPTURE_RECOVERY] - stray[Kind.CAPTURE_REVERSAL]
    given_back = stray[Kind.REFUND] + stray[Kind.REFUND_RECOVERY] - stray[Kind.REFUND_REVERSAL]
    if operation.kind == Kind.CAPTURE_REVERSAL:
        # A refund that came back to suspense goes to the buyer with the rest of the capture.
        first, room = capture.stray_amount + restored + max(-given_back, 0), now.captured - now.reversed
    elif operation.kind == Kind.CAPTURE_RECOVERY:
        first, room = -capture.stray_amount - restored, now.reversed
    else:
        owed = capture.stray_amount + max(restored, 0) - given_back
        refund = operation if operation.kind == Kind.REFUND else aggregate.get(operation.parent_id)
        if refund.of_stray:
            return 0
        if operation.kind == Kind.REFUND_REVERSAL:
            first, room = -owed, now.refunded
        else:
            first, room = owed if refund.origin == Origin.PROVIDER else 0, now.captured - now.refunded
    # What is in suspense is cleared first.
    part = min(max(operation.amount - max(first, 0), 0), room)
    if DIRECTION[operation.kind] > 0 and aggregate.order_taken:
        # The payment cannot reopen, but what the buyer was paid twice over is not theirs again.
        return min(part, max(-now.kept, 0))
    return part


def _stray_by_kind(aggregate: PaymentAggregate, capture: Operation) -> Counter[str]:
    found: Counter[str] = Counter()
    for operation in aggregate.operations:
        if operation.currency == capture.currency and aggregate.capture_behind(operation) is capture:
            found[operation.kind] += operation.stray_amount
    return found


def lost_from_suspense(aggregate: PaymentAggregate, capture: Operation) -> int:
    """What lost disputes took of this capture's stray money, and is not yet written off."""
    return max(0, lost_to_disputes(aggregate, capture) - capture.written_off_as_chargeback)


def stray_refundable(
    aggregate: PaymentAggregate, capture: Operation, currency: str, *, besides: Operation | None = None
) -> int:
    refunds = [each for each in aggregate.children(capture, Kind.REFUND) if each is not besides]
    on_its_way = sum(
        each.amount for each in refunds if each.is_open and (each.of_stray or not capture.booked_amount)
    )
    may_be_repaired = sum(
        each.stray_amount
        for refund in refunds
        for each in aggregate.children(refund, Kind.REFUND_REVERSAL)
        if each.reserved
    )
    lost = lost_from_suspense(aggregate, capture)
    return max(0, suspense(aggregate)[capture.id, currency] - on_its_way - may_be_repaired - lost)
