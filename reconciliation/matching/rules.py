"""What a row means, given everything known of its payment. Pure: examination.py loads and stores.

A row names its operation by the provider's reference or by our tag. An amount only chooses within its payment.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from payments import tags
from payments.models import Attempt, Kind, Operation
from payments.providers.facts import About, Fact, FactOutcome
from payments.rules.aggregate import PaymentAggregate
from payments.rules.money import DIRECTION
from reconciliation.formats import RowKind
from reconciliation.formats.providers.traits import Traits, lifecycle_news
from reconciliation.models import MatchState, Mismatch, ReportRow

Figure = tuple[int, str]

# The movement that each kind of row is about, and what it says of it.
NEWS: dict[str, tuple[About, FactOutcome]] = {
    RowKind.CAPTURE: (About.CAPTURE, FactOutcome.SUCCEEDED),
    RowKind.UNCAPTURED: (About.CAPTURE, FactOutcome.SUCCEEDED),
    RowKind.CAPTURE_REVERSAL: (About.CAPTURE, FactOutcome.REVERSED),
    RowKind.REFUND: (About.REFUND, FactOutcome.SUCCEEDED),
    RowKind.REFUND_REVERSAL: (About.REFUND, FactOutcome.REVERSED),
}
_DISPUTES = (RowKind.CHARGEBACK, RowKind.CHARGEBACK_REVERSAL)
_UNCLEAR = (RowKind.UNKNOWN, RowKind.REVERSAL)


class RowMatch(NamedTuple):
    state: MatchState
    operation_id: str = ""
    mismatch: str = ""
    # A fact that would end an operation which is still open. The row is judged again after it.
    resolves: Fact | None = None


def figure_of(operation: Operation) -> Figure:
    return DIRECTION[operation.kind] * operation.amount, operation.currency


def has_confirmed_figure(operation: Operation, figure: Figure) -> bool:
    """The provider's figure was confirmed, and the difference is an operation of its own."""
    return (operation.confirmed_amount, operation.confirmed_currency) == (abs(figure[0]), figure[1])


def _open(mismatch: Mismatch, operation: Operation | None = None) -> RowMatch:
    return RowMatch(MatchState.OPEN, operation.id if operation else "", mismatch)


def is_nameless_refund(row: ReportRow) -> bool:
    """Some exports give a refund no id, or only its charge's."""
    return row.kind == RowKind.REFUND and row.reference in ("", row.charge_id)


def fact_of(
    row: ReportRow, traits: Traits, news: tuple[About, FactOutcome], amount: int, at: datetime
) -> Fact:
    (about, outcome), part = news, ""
    reference, alias, parent = "" if is_nameless_refund(row) else row.reference, "", row.charge_id
    if about is About.CAPTURE and row.charge_id:
        reference, alias, parent = row.payment_reference, row.charge_id, ""
    elif not traits.names_attempts and outcome is FactOutcome.REVERSED:
        reference, part = row.payment_reference, row.reference if about is About.CAPTURE else ""
    elif not traits.names_attempts and about is About.REFUND:
        parent = row.payment_reference
    return Fact(
        about,
        outcome,
        tag=row.tag,
        attempt_reference=row.payment_reference if traits.names_attempts else "",
        reference=reference,
        alias=alias,
        capture_reference=parent,
        amount=abs(amount) or None,
        currency=row.payment_currency,
        occurred_at=at,
        part=part,
        anonymous=row.tag == row.payment_tag,
    )


@dataclass
class RowMatcher:
    """Judges the open rows of one payment, in the order in which they were stored."""

    aggregate: PaymentAggregate
    rows: Sequence[ReportRow]
    traits: Traits
    # What the journals of each operation added to the receivable, by currency.
    booked: Mapping[str, Mapping[str, int]]
    # The operations that other rows have explained.
    claimed: set[str]
    # When each row's money moved.
    times: Mapping[int, datetime]

    def __post_init__(self) -> None:
        for row in self.rows:
            # A code may say only "reversal". If it names a refund and has its amount, that refund came back.
            named = self._named([row.payment_reference], Kind.REFUND) if row.kind in _UNCLEAR else []
            if any(figure_of(each) == (-row.payment_amount, row.payment_currency) for each in named):
                row.kind = RowKind.REFUND_REVERSAL

    def verdicts(self) -> dict[int, RowMatch]:
        found: dict[int, RowMatch] = {}
        # A reversal's own row has the first claim on it.
        for row in sorted(self.rows, key=lambda row: row.kind in _DISPUTES):
            if row.id not in found:
                together = self.together(row)
                verdict = self._judge(together[0], together)
                if verdict.state == MatchState.MATCHED:
                    self.claimed.add(verdict.operation_id)
                found |= {each.id: verdict for each in together}
        return found

    def together(self, row: ReportRow) -> list[ReportRow]:
        """The rows that are one movement between them."""
        if row.kind in (RowKind.CAPTURE, RowKind.UNCAPTURED):
            charge = row.payment_reference, row.charge_id
            same = [each for each in self.rows if (each.payment_reference, each.charge_id) == charge]
            rest = [each for each in same if each.kind == RowKind.UNCAPTURED]
            whole = [each for each in same if each.kind == RowKind.CAPTURE][:1]
            return whole + rest if row in whole + rest else [row]
        undone = [each for each in self.meant(row) if each.failed and each.undone]
        if undone:
            # A refund that failed while pending took the money and put it back. We booked neither.
            for other in self.rows:
                if other.payment_amount == -row.payment_amount and undone[0] in self.meant(other):
                    return [row, other]
        return [row]

    def fact(self, row: ReportRow, news: tuple[About, FactOutcome] | None = None) -> Fact:
        amount = sum(each.payment_amount for each in self.together(row)) or row.payment_amount
        return fact_of(row, self.traits, news or NEWS[row.kind], amount, self.times[row.id])

    def _judge(self, row: ReportRow, together: list[ReportRow]) -> RowMatch:
        figure = sum(each.payment_amount for each in together), row.payment_currency
        if row.kind == RowKind.LIFECYCLE:
            return self._lifecycle(row)
        if row.kind in _DISPUTES:
            kinds = (Kind.CAPTURE_REVERSAL, Kind.CAPTURE_RECOVERY) if self.traits.mixes_reversals else ()
            same_money = [each for each in self._possible_sequels(row) if each.kind in kinds]
            return self._first_fitting(same_money, figure) or RowMatch(MatchState.BOOKED)
        if row.kind not in NEWS:
            # Its code may say only "reversal".
            return self._first_fitting(self._possible_sequels(row), figure) or _open(Mismatch.EXTERNAL_ONLY)
        meant = self.meant(row)
        if not meant:
            return self._unknown_movement(row, figure)
        operation = next((each for each in meant if each.succeeded), meant[-1])
        if operation.failed and not figure[0] and len(together) > 1:
            return RowMatch(MatchState.MATCHED, operation.id)
        if sum(each.succeeded for each in meant) > 1:
            return _open(Mismatch.DUPLICATE_REFERENCE, operation)
        if NEWS[row.kind][1] is FactOutcome.REVERSED:
            # Where each part has an id, an equal amount does not make another part this row's.
            part = self.fact(row).part
            same = [each for each in self.sequels(operation) if not part or each.alias in ("", part)]
            return self._first_fitting(same, figure) or _open(Mismatch.STALE_STATE)
        return self._movement(row, operation, figure)

    def _possible_sequels(self, row: ReportRow) -> list[Operation]:
        """The payment's reversals and recoveries. A row that names one capture is about no other's."""
        operations, named = self.aggregate.operations, self._named([row.payment_reference], Kind.CAPTURE)
        others = {each.id for each in operations if named and each.kind == Kind.CAPTURE and each not in named}
        return [each for each in operations if each.rank and each.parent_id not in others]

    def _movement(self, row: ReportRow, operation: Operation, figure: Figure) -> RowMatch:
        if operation.failed:
            return _open(Mismatch.STALE_STATE, operation)
        if operation.is_open:
            if figure != figure_of(operation):
                return _open(Mismatch.WRONG_AMOUNT, operation)
            return _open(Mismatch.STALE_STATE, operation)._replace(resolves=self.fact(row))
        if verdict := self._first_fitting([operation, *self.sequels(operation)], figure):
            return verdict
        if operation.id in self.claimed:
            return _open(
                Mismatch.STALE_STATE
                if self.aggregate.rounds(operation).standing
                else Mismatch.DUPLICATE_REFERENCE
            )
        if has_confirmed_figure(operation, figure):
            return RowMatch(MatchState.MATCHED, operation.id)
        return _open(Mismatch.WRONG_AMOUNT, operation)

    def _first_fitting(self, operations: Sequence[Operation], figure: Figure) -> RowMatch | None:
        for operation in operations:
            if operation.id not in self.claimed and figure_of(operation) == figure:
                if self.booked.get(operation.id, {}).get(operation.currency) != figure[0]:
                    return _open(Mismatch.UNBALANCED_LEDGER, operation)
                return RowMatch(MatchState.MATCHED, operation.id)
        return None

    def _unknown_movement(self, row: ReportRow, figure: Figure) -> RowMatch:
        attempt = self._attempt(row)
        if attempt and is_nameless_refund(row):
            # Each refund explains one row, so one that we lack is still left over.
            refunds = [each for each in self.aggregate.on(attempt, Kind.REFUND) if each.succeeded]
            return self._first_fitting(refunds, figure) or _open(Mismatch.EXTERNAL_ONLY)
        if row.kind != RowKind.CAPTURE:
            return _open(Mismatch.EXTERNAL_ONLY)
        if attempt is None or self.aggregate.captures_on(attempt):
            return _open(Mismatch.DUPLICATE_REFERENCE)
        if attempt.failed or self.aggregate.is_canceled(attempt):
            return _open(Mismatch.STALE_STATE)
        if not self.aggregate.payment.automatic_capture:
            return _open(Mismatch.EXTERNAL_ONLY)
        if figure != (attempt.amount, attempt.currency):
            return _open(Mismatch.WRONG_AMOUNT)
        return _open(Mismatch.STALE_STATE)._replace(resolves=self.fact(row))

    def _lifecycle(self, row: ReportRow) -> RowMatch:
        news, attempt = lifecycle_news(row.type), self._attempt(row)
        if news is None or attempt is None:
            return RowMatch(MatchState.NOTED)
        if news[0] in (About.CAPTURE, About.REFUND):
            waiting = [each for each in self.meant(row, news[0]) if each.is_open]
        else:
            waiting = [each for each in self.aggregate.on(attempt, news[0]) if each.is_open]
        return RowMatch(MatchState.NOTED, resolves=self.fact(row, news) if waiting else None)

    def sequels(self, operation: Operation) -> list[Operation]:
        """Its reversals and recoveries."""
        return [
            each
            for each in self.aggregate.operations
            if each.parent_id == operation.id and each.rank is not None
        ]

    def _tagged(self, row: ReportRow) -> Operation | None:
        named = [tag.operation_id for tag in map(tags.parse, (row.tag, row.payment_tag)) if tag]
        return next((each for name in named for each in self.aggregate.operations if each.id == name), None)

    def _named(self, names: Collection[str], kind: str = "") -> list[Operation]:
        return [
            each
            for each in self.aggregate.operations
            if kind in ("", each.kind)
            and any(name and name in (each.provider_reference, each.alias) for name in names)
        ]

    def _attempt(self, row: ReportRow) -> Attempt | None:
        """None if our tag is on another of the provider's payments than the one that we know."""
        named = self._named((row.payment_reference, row.charge_id, row.reference))
        if operation := next(iter(named), None):
            return self.aggregate.attempt_of(operation)
        tagged = self._tagged(row)
        attempt = self.aggregate.attempt_of(tagged) if tagged else None
        elsewhere = (
            self.traits.names_attempts and row.payment_reference and attempt and attempt.provider_reference
        )
        return None if elsewhere else attempt

    def meant(self, row: ReportRow, about: About | None = None) -> list[Operation]:
        """The captures or refunds that the row names."""
        if row.kind not in NEWS and about is None:
            return []
        about = about or NEWS[row.kind][0]
        # Where a reversal has an id of its own, it names what it undoes as its payment.
        undoes = not self.traits.names_attempts and row.kind in (
            RowKind.CAPTURE_REVERSAL,
            RowKind.REFUND_REVERSAL,
        )
        own = row.payment_reference if undoes else row.reference or row.charge_id
        own = "" if about is About.REFUND and own == row.charge_id else own
        # A payment with charges succeeds only once, so its own id names its capture too.
        whole = row.payment_reference if row.kind == RowKind.CAPTURE and row.charge_id else ""
        if named := self._named([own], about) or self._named([whole], about):
            return named
        attempt = self._attempt(row)
        if attempt is None:
            return []
        # Only one that has no other id of its own can be this row's.
        shared = {"", attempt.provider_reference}
        nameless = [
            each
            for each in self.aggregate.on(attempt, about)
            if own in shared or {each.provider_reference, each.alias} <= shared
        ]
        tagged = self._tagged(row)
        if tagged in nameless:
            return [tagged]
        return (
            [each for each in nameless if not each.failed and not each.unsent]
            if about is About.CAPTURE
            else []
        )
