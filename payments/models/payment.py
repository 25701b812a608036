from datetime import datetime
from typing import Any, NamedTuple, TypedDict

from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Left, Lower
from django_fsm import transition

from core.db.fields import KeyField, StatusField, TypedJSONField, flag, text, unchecked
from core.db.triggers import fixed, never_deleted
from core.models import Merchant, ProviderAccount
from core.models.fast_init import FastInitModel
from payments.providers.facts import Fact, FactSource
from payments.providers.order import OrderDetails


class Status(models.TextChoices):
    CREATED = "created"
    REQUIRES_ACTION = "requires_action"
    AUTHORIZED = "authorized"
    PARTIALLY_CAPTURED = "partially_captured"
    CAPTURED = "captured"
    PARTIALLY_REFUNDED = "partially_refunded"
    REFUNDED = "refunded"
    FAILED = "failed"
    CANCELED = "canceled"
    REVERSED = "reversed"


_UNDECIDED = [Status.CREATED, Status.REQUIRES_ACTION]
_UNCAPTURED = [*_UNDECIDED, Status.AUTHORIZED]
_PAID = [
    Status.PARTIALLY_CAPTURED,
    Status.CAPTURED,
    Status.PARTIALLY_REFUNDED,
    Status.REFUNDED,
    Status.REVERSED,
]
CLOSED = (Status.FAILED, Status.CANCELED, Status.REVERSED, Status.REFUNDED)
LIVE = ~Q(status__in=CLOSED)
# An order has one such payment at most.
HAS_ORDER = LIVE | Q(keeps_order=True)
# Its first attempt, or a new one, has no result yet. Most payments are like this for a second or so.
UNDER_WAY = Q(status=Status.CREATED, method__gt="")
# This much of a payment's id tells its time, to about a second.
SECOND_IN_ID = 12
# The method of an attempt that was imported or recovered without one.
UNKNOWN_METHOD = "unknown"


NEW_METHOD = "new"


class CheckoutOptions(TypedDict, total=False):
    """What the shop asked of a checkout. The first two narrow the buyer's choice."""

    provider_account: str
    payment_method_type: str
    return_url: str
    # The buyer's method is saved: as NEW_METHOD, or in the place of the saved method with this id.
    save_as: str


class WaitingFact(NamedTuple):
    """A fact that came before the step that it follows. It is tried again whenever its payment changes."""

    fact: Fact
    source: FactSource
    since: datetime
    # The key of its case, once it has waited too long.
    case: str = ""

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"fact": self.fact.to_json(), "since": self.since.isoformat()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "WaitingFact":
        fact, since = Fact.from_json(stored["fact"]), datetime.fromisoformat(stored["since"])
        return cls(fact, FactSource(stored["source"]), since, stored.get("case", ""))


class Payment(FastInitModel):
    """What an order may do next. Its status and totals follow from its operations (rules/recompute.py)."""

    Status = Status

    id = KeyField(primary_key=True)
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    order = KeyField()
    amount = models.BigIntegerField()
    currency = KeyField()
    automatic_capture = models.BooleanField()
    multiple_captures = flag("The shop captures it in parts.")
    customer = text("The shop's own id for the buyer.")
    customer_email = models.CharField(blank=True)
    metadata = models.JSONField(default=dict)
    details: "TypedJSONField[OrderDetails]" = TypedJSONField(sparse=True, default=dict)
    checkout: "TypedJSONField[CheckoutOptions]" = TypedJSONField(sparse=True, default=dict)
    expires_at = models.DateTimeField(
        null=True, help_text="When its link dies. Only a checkout payment has one."
    )
    created_at = models.DateTimeField()

    status = StatusField(choices=Status, default=Status.CREATED.value, protected=True)
    version = models.IntegerField(default=1)
    processing = models.BooleanField(default=True)
    authorized_amount = models.BigIntegerField(default=0)
    captured_amount = models.BigIntegerField(default=0)
    refunded_amount = models.BigIntegerField(default=0)
    pending_refund_amount = models.BigIntegerField(default=0)
    released_amount = models.BigIntegerField(default=0)
    reversed_amount = models.BigIntegerField(default=0)
    disputed_amount = models.BigIntegerField(
        default=0, db_default=0, help_text="What open and lost chargebacks keep from the merchant."
    )
    # An imported payment has it from the start, since its order was dealt with before Cuadre.
    announced = models.BooleanField(default=False, help_text="The shop was told to ship.")
    keeps_order = models.BooleanField(
        default=False, help_text="Though closed, it may hold the buyer's money, so no other may charge them."
    )
    order_in_doubt = models.BooleanField(
        default=False,
        db_default=False,
        help_text="An earlier payment of its order may hold the buyer's money, so this one takes none.",
    )
    has_disputes = flag("It has a dispute, or a dispute's journal. Other payments are spared the queries.")
    waiting: "TypedJSONField[tuple[WaitingFact, ...]]" = TypedJSONField(
        default=tuple,
        parse=lambda stored: tuple(map(WaitingFact.from_json, stored)),
        dump=lambda waiting: [each.to_json() for each in waiting],
    )

    # Copied from the current attempt, for lists and searches. A checkout has none at first, and until then
    # its account is the one that the buyer is offered first.
    attempt_id = KeyField()
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    method = text("The type of payment method. Empty while there is no attempt.")
    next_action = models.JSONField(null=True)
    failure_code = KeyField(blank=True)
    capture_before = models.DateTimeField(null=True)
    card_brand = KeyField(blank=True)
    card_last4 = KeyField(blank=True)
    earlier_tries: "TypedJSONField[tuple[str, ...]]" = TypedJSONField(
        sparse=True,
        default=tuple,
        parse=tuple,
        help_text="For search: the last four digits of its other cards, and references that no operation keeps.",
    )

    class Meta:
        constraints = [
            models.CheckConstraint(name="payment_amount_is_positive", condition=Q(amount__gt=0)),
            models.CheckConstraint(
                name="payment_totals_are_in_bounds",
                condition=Q(
                    authorized_amount__lte=F("amount"),
                    captured_amount__lte=F("authorized_amount") - F("released_amount"),
                    captured_amount__gte=F("refunded_amount") + F("pending_refund_amount"),
                    reversed_amount__range=(0, F("captured_amount")),
                    refunded_amount__gte=0,
                    pending_refund_amount__gte=0,
                    released_amount__gte=0,
                ),
            ),
            models.UniqueConstraint(
                name="one_live_payment_per_order", fields=["order", "merchant"], condition=HAS_ORDER
            ),
        ]
        indexes = [
            models.Index(name="payment_closed_by_order", fields=["order"], condition=Q(status__in=CLOSED)),
            # An account implies its merchant, so this one index serves the list with any of the four filters.
            # PostgreSQL stores the key once for all payments of one second, which it could not with their ids.
            models.Index(
                F("account"), F("status"), F("method"), Left("id", SECOND_IN_ID), name="payment_by_account"
            ),
            # Leaving out those under way spares each payment one of its two entries.
            models.Index(name="payment_by_amount", fields=["amount", "id"], condition=~UNDER_WAY),
            models.Index(name="payment_by_customer", fields=["customer", "id"], condition=~Q(customer="")),
            GinIndex(
                name="payment_by_earlier_try",
                fields=["earlier_tries"],
                condition=Q(earlier_tries__isnull=False),
                fastupdate=False,
            ),
            models.Index(Lower("customer_email"), name="payment_by_email", condition=~Q(customer_email="")),
            models.Index(name="payment_by_last4", fields=["card_last4"], condition=~Q(card_last4="")),
            models.Index(
                name="payment_with_pending_refund",
                fields=["merchant"],
                condition=Q(pending_refund_amount__gt=0),
            ),
            models.Index(
                name="payment_with_chargeback", fields=["merchant"], condition=Q(disputed_amount__gt=0)
            ),
        ]
        triggers = [never_deleted(), fixed("merchant_id", "order", "amount", "currency")]

    @property
    def is_closed(self) -> bool:
        return self.status in CLOSED

    @property
    def is_held(self) -> bool:
        """Some of its hold can still be captured."""
        return self.status in (Status.AUTHORIZED, Status.PARTIALLY_CAPTURED)

    @property
    def held_amount(self) -> int:
        return self.authorized_amount - self.captured_amount - self.released_amount

    @property
    def capture_mode(self) -> str:
        return "automatic" if self.automatic_capture else "multiple" if self.multiple_captures else "manual"

    @property
    def is_checkout(self) -> bool:
        return self.expires_at is not None

    @property
    def locale(self) -> str | None:
        return self.details.get("locale")

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def remember_try(self, *terms: str) -> None:
        """Keep a card's digits or a reference that is about to be lost, so that search still finds them."""
        self.earlier_tries = tuple(sorted({*self.earlier_tries, *terms} - {""}))

    @transition(status, source=[Status.FAILED, *_UNDECIDED], target=Status.CREATED)
    def start_attempt(self) -> None:
        """The only way back: a new attempt, or a hosted page that no longer waits on the buyer."""

    @transition(status, source=Status.CREATED, target=Status.REQUIRES_ACTION)
    def challenge(self) -> None: ...

    @transition(status, source=_UNDECIDED, target=Status.AUTHORIZED)
    def authorize(self) -> None: ...

    @transition(status, source=_UNDECIDED, target=Status.FAILED)
    def fail(self) -> None: ...

    @transition(status, source=[*_UNCAPTURED, Status.FAILED], target=Status.CANCELED)
    def cancel(self) -> None: ...

    @transition(status, source=_UNCAPTURED, target=Status.PARTIALLY_CAPTURED)
    def capture_in_part(self) -> None: ...

    # Steps can be skipped, and among the paid states a new fact, such as a reversal, moves it either way.

    @transition(status, source=_UNCAPTURED + _PAID, target=Status.CAPTURED)
    def capture(self) -> None: ...

    @transition(status, source=_PAID, target=Status.PARTIALLY_REFUNDED)
    def refund_in_part(self) -> None: ...

    @transition(status, source=_PAID, target=Status.REFUNDED)
    def refund_in_full(self) -> None: ...

    @transition(status, source=_UNCAPTURED + _PAID, target=Status.REVERSED)
    def reverse(self) -> None: ...


def of_order(*orders: str) -> Q:
    """Live and closed payments are in separate indexes, and this condition reaches both."""
    return Q(LIVE, order__in=orders) | Q(status__in=CLOSED, order__in=orders)
