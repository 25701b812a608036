"""A payment with all its operations, and what the rules have decided about it so far."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, cast

from core.cases.lifecycle import CaseDraft
from core.ids import id_after
from ledger.drafts import HoldDraft, JournalDraft
from payments.models import (
    Attempt,
    Capture,
    Dispute,
    DisputeJournal,
    EventType,
    Kind,
    Operation,
    Origin,
    Payment,
)
from payments.models.operation import OPERATION_TYPES
from payments.providers.capabilities import Capabilities, MethodPolicy
from payments.providers.facts import TokenFact

# The actor of whatever is rebuilt after a restore.
RECOVERY_ACTOR = "recovery"


class FactResult(StrEnum):
    """What became of a fact. There is no way for one to be dropped."""

    APPLIED = "applied"
    OLD_NEWS = "old_news"
    WAITING = "waiting"
    PARKED = "parked"
    FILED = "filed"
    UNMATCHED = "unmatched"


class ProviderInfo(NamedTuple):
    """What the rules know about a provider account."""

    name: str
    capabilities: Capabilities
    failing: bool = False


class PendingEvent(NamedTuple):
    type: EventType
    operation: Operation | None


class EventDraft(NamedTuple):
    type: EventType
    operation_id: str
    version: int
    body: dict[str, Any]


class Rounds(NamedTuple):
    """A movement's reversals and recoveries, without the corrections of its figure. A pair shares a rank."""

    reversals: list[Operation]
    recoveries: list[Operation]

    @property
    def standing(self) -> list[Operation]:
        """The reversals that have not been made good."""
        recovered = {each.rank for each in self.recoveries}
        return [each for each in self.reversals if each.rank not in recovered]


REVERSAL_OF: dict[str, Kind] = {Kind.CAPTURE: Kind.CAPTURE_REVERSAL, Kind.REFUND: Kind.REFUND_REVERSAL}
RECOVERY_OF: dict[str, Kind] = {Kind.CAPTURE: Kind.CAPTURE_RECOVERY, Kind.REFUND: Kind.REFUND_RECOVERY}


@dataclass(eq=False)
class PaymentAggregate:
    payment: Payment
    operations: list[Operation]
    now: datetime
    provider_of: Callable[[str], ProviderInfo]
    # Of a closed payment: another has its order, or has paid it since. So this one cannot reopen.
    order_taken: bool = False
    # Another has it now, so this one cannot keep it either.
    order_held: bool = False
    # Of a failed checkout: another payment has taken its order since, so its link is dead for good.
    link_replaced: bool = False
    actor: str = "system"
    disputes: list[Dispute] = field(default_factory=list)
    dispute_journals: list[DisputeJournal] = field(default_factory=list)

    # What the decisions add. The repository commits it all with the payment.
    journals: list[JournalDraft] = field(default_factory=list)
    holds: dict[str, HoldDraft] = field(default_factory=dict)
    cases: dict[str, CaseDraft] = field(default_factory=dict)
    closed_cases: dict[str, str] = field(default_factory=dict)
    # Over before they could be stored. Each is opened and closed at once, for the record.
    past_cases: list[CaseDraft] = field(default_factory=list)
    events: list[EventDraft] = field(default_factory=list)
    look_ups: list[Operation] = field(default_factory=list)
    # Each decline's attempt and failure code. A hosted attempt can have several.
    declines: list[tuple[Attempt, str]] = field(default_factory=list)
    # What providers have stored for attempts that save their method, each with its account's id.
    tokens: list[tuple[str, TokenFact]] = field(default_factory=list)
    # Events that wait for the payment to be recomputed, since they show it as it then stands.
    pending_events: list[PendingEvent] = field(default_factory=list)

    def get(self, operation_id: str) -> Operation:
        for operation in self.operations:
            if operation.id == operation_id:
                return operation
        raise KeyError(operation_id)

    def dispute(self, reference: str) -> Dispute | None:
        return next((each for each in self.disputes if each.provider_reference == reference), None)

    def on(self, attempt: Attempt, *kinds: str) -> list[Operation]:
        return [each for each in self.operations if each.attempt_id == attempt.id and each.kind in kinds]

    def open_on(self, attempt: Attempt, *kinds: str) -> Operation | None:
        return next((each for each in self.on(attempt, *kinds) if each.is_open), None)

    @property
    def attempt(self) -> Attempt:
        """The current one, of a payment that is known to have one."""
        return cast(Attempt, self.get(self.payment.attempt_id))

    @property
    def current_attempt(self) -> Attempt | None:
        """A checkout payment has none until its buyer chooses a method."""
        return self.attempt if self.payment.attempt_id else None

    @property
    def attempts(self) -> list[Attempt]:
        return [each for each in self.operations if isinstance(each, Attempt)]

    @property
    def return_url(self) -> str:
        """The shop's page that the buyer ends on, if it has named one."""
        named = self.attempt.params.get("return_url") if self.payment.attempt_id else None
        return named or self.payment.checkout.get("return_url", "")

    def attempt_of(self, operation: Operation) -> Attempt:
        return cast(Attempt, self.get(operation.attempt_id))

    @property
    def queued_attempt(self) -> Attempt | None:
        return next((each for each in self.attempts if each.queued and each.is_open), None)

    @property
    def capture(self) -> Capture | None:
        """The capture that pays the order, or the first of its parts."""
        return next(
            (each for each in self.operations if isinstance(each, Capture) and each.booked_amount), None
        )

    @property
    def captures(self) -> list[Capture]:
        """Those that pay the order. Only a payment that is captured in parts has more than one."""
        return [each for each in self.operations if isinstance(each, Capture) and each.booked_amount]

    def captures_on(self, attempt: Attempt) -> list[Capture]:
        return [cast(Capture, each) for each in self.on(attempt, Kind.CAPTURE) if each.succeeded]

    def has_nameless_parts(self, attempt: Operation) -> bool:
        """Its captures all go by the attempt's own ids, so no reference tells one from another."""
        return self.payment.multiple_captures and self.capabilities(attempt).sums_captures

    def cancel_wanted(self, attempt: Attempt) -> bool:
        """The merchant asked to cancel. Whatever the provider then says, this attempt pays for nothing."""
        return any(each.origin in (Origin.API, Origin.OPERATOR) for each in self.on(attempt, Kind.CANCEL))

    def is_given_up(self, attempt: Attempt) -> bool:
        """Nothing more is sent to make it pay. Our own cancel, once refused, leaves its challenge open."""
        return self.cancel_wanted(attempt) or any(not each.failed for each in self.on(attempt, Kind.CANCEL))

    def is_canceled(self, attempt: Attempt) -> bool:
        return any(each.succeeded for each in self.on(attempt, Kind.CANCEL))

    def children(self, parent: Operation, kind: str) -> Iterator[Operation]:
        return (each for each in self.operations if each.parent_id == parent.id and each.kind == kind)

    def rounds(self, movement: Operation) -> Rounds:
        reversals, recoveries = (
            [each for each in self.children(movement, kinds[movement.kind]) if each.rank]
            for kinds in (REVERSAL_OF, RECOVERY_OF)
        )
        return Rounds(reversals, recoveries)

    def capture_behind(self, operation: Operation) -> Capture:
        """Of a movement of money: the capture that it belongs to, which may be itself."""
        return (
            self.capture_behind(self.get(operation.parent_id))
            if operation.parent_id
            else cast(Capture, operation)
        )

    def capabilities(self, operation: Operation) -> Capabilities:
        return self.provider_of(operation.account_id).capabilities

    def policy(self, attempt: Attempt) -> MethodPolicy:
        """A charge that was made outside Cuadre has no known method, and counts as a card's."""
        return self.capabilities(attempt).methods[attempt.method or "card"]

    def holds_first(self, attempt: Attempt) -> bool:
        """Whether an automatic payment is held and then captured by us, to get the provider's word on it."""
        if not self.payment.automatic_capture or not attempt.method or attempt.revision < 2:
            return False
        return self.capabilities(attempt).captures_unannounced and self.policy(attempt).delayed_capture

    def charges_at_once(self, attempt: Attempt) -> bool:
        """Whether the provider is asked to take the money with the authorization."""
        return self.payment.automatic_capture and not self.holds_first(attempt)

    def add(self, kind: Kind, origin: Origin, attempt: Attempt | None, **fields: Any) -> Operation:
        # Operations are loaded in the order of their ids, and the last one may be from a host with a faster clock.
        last = max((each.id for each in self.operations), default="")
        payment, operation_id = self.payment, fields.pop("id", None) or id_after("op", last)
        usual = {"amount": payment.amount, "currency": payment.currency}
        if attempt:
            usual["account_id"] = attempt.account_id
        if payment.multiple_captures and kind == Kind.CAPTURE:
            usual["final"] = False
        operation = OPERATION_TYPES.get(kind, Operation)(
            id=operation_id,
            payment_id=payment.id,
            merchant_id=payment.merchant_id,
            attempt_id=attempt.id if attempt else operation_id,
            kind=kind,
            origin=origin,
            actor=self.actor,
            created_at=self.now,
            **(usual | fields),
        )
        self.operations.append(operation)
        return operation

    def add_attempt(self, origin: Origin, **fields: Any) -> Attempt:
        fields.setdefault("method", fields.get("params", {}).get("payment_method_type", ""))
        return cast(Attempt, self.add(Kind.AUTHORIZE, origin, None, **fields))

    def emit(self, event_type: EventType, operation: Operation | None = None) -> None:
        self.pending_events.append(PendingEvent(event_type, operation))

    def open_case(self, key: str, operation: Operation, **fields: Any) -> None:
        about: dict[str, Any] = {
            "subject": operation.id,
            "amount": operation.amount,
            "currency": operation.currency,
        }
        self.cases[key] = CaseDraft(
            key=key,
            merchant_id=operation.merchant_id,
            account_id=operation.account_id,
            payment_id=self.payment.id,
            **(about | fields),
        )

    def close_case(self, key: str, resolution: str) -> None:
        self.cases.pop(key, None)
        self.closed_cases[key] = resolution

    def can_look_up(self, operation: Operation) -> bool:
        if self.capabilities(operation).look_up:
            return True
        has_page = isinstance(operation, Attempt) and operation.is_open and operation.page_reference
        return bool(has_page) and self.policy(cast(Attempt, operation)).page_look_up

    def look_up(self, operation: Operation) -> None:
        if self.can_look_up(operation):
            self.look_ups.append(operation)
