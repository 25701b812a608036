from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import pgtrigger
from django.db import models
from django.db.models import F, Q
from django_fsm import transition

from core.db.fields import KeyField, StatusField, TypedJSONField, flag, unchecked
from core.db.triggers import fixed, never_deleted
from core.models import Merchant, ProviderAccount
from core.models.fast_init import FastInitModel
from payments.models.operation_fields import AttemptFields, Expiry, MovementFields, Shipment
from payments.models.payment import Payment
from payments.providers.requests import Params


class Kind(models.TextChoices):
    AUTHORIZE = "authorize"
    AUTHENTICATE = "authenticate"
    CAPTURE = "capture"
    CANCEL = "cancel"
    REFUND = "refund"
    # The request that made a payment link. It keeps that request's idempotency key, and the API does not show it.
    CHECKOUT = "checkout"
    # These are never sent: they record what the provider did afterwards.
    CAPTURE_REVERSAL = "capture_reversal"
    CAPTURE_RECOVERY = "capture_recovery"
    REFUND_REVERSAL = "refund_reversal"
    REFUND_RECOVERY = "refund_recovery"


class Origin(models.TextChoices):
    API = "api"
    OPERATOR = "operator"
    PROVIDER = "provider"
    # Cuadre's own tidying, such as canceling an abandoned challenge.
    SYSTEM = "system"
    # It happened before Cuadre, and `cuadre import_payments` took it over.
    IMPORT = "import"


class Status(models.TextChoices):
    PENDING = "pending"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


_SEQUELS = [Kind.CAPTURE_REVERSAL, Kind.CAPTURE_RECOVERY, Kind.REFUND_REVERSAL, Kind.REFUND_RECOVERY]
_OPEN = [Status.PENDING, Status.UNKNOWN]
OPEN = Q(status__in=_OPEN)
# Raise it whenever the body or the steps of a request change, and keep the old ones for older operations.
REVISION = 4


# The payment's lock puts racing parts in turn. Open parts count only when one is added, because the provider's own
# capture may take their room afterwards, and must still be booked.
_PARTS_FIT_THE_HOLD = pgtrigger.Trigger(
    name="parts_fit_the_hold",
    when=pgtrigger.After,
    operation=pgtrigger.Insert | pgtrigger.UpdateOf("status", "stray_amount", "final"),
    condition=pgtrigger.Condition("NEW.final IS NOT NULL AND NEW.status <> 'failed'"),
    declare=[("TG_NAME", "name")],
    func="""
    PERFORM FROM payments_payment WHERE id = NEW.payment_id AND multiple_captures FOR NO KEY UPDATE;
    IF NOT FOUND OR (SELECT amount FROM payments_payment WHERE id = NEW.payment_id) < (
        SELECT sum(amount - stray_amount) FROM payments_operation
        WHERE payment_id = NEW.payment_id AND kind = 'capture'
            AND (status = 'succeeded' OR status <> 'failed' AND NEW.status <> 'succeeded' AND TG_OP = 'INSERT')
    ) THEN
        RAISE EXCEPTION 'the parts of % do not fit its hold', NEW.payment_id
            USING ERRCODE = 'check_violation', CONSTRAINT = 'parts_fit_the_hold';
    END IF;
    RETURN NULL;
    """,
)


class CallRecord(NamedTuple):
    """One call in an operation's log. It is stored as an array, since the names would take a third of its room."""

    at: datetime
    step: str
    # 0 if there was no reply.
    http: int
    ms: int
    result: str
    digest: str
    release: str


class Operation(AttemptFields, MovementFields, FastInitModel):
    """One request to a provider, whose idempotency key is this id, or one thing that the provider did itself."""

    Status = Status

    id = KeyField(primary_key=True)
    payment = models.ForeignKey(Payment, related_name="operations", **unchecked(db_index=True))
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    attempt_id = KeyField()
    kind = KeyField(choices=Kind)
    amount = models.BigIntegerField()
    currency = KeyField()
    params: "TypedJSONField[Params]" = TypedJSONField(default=dict, help_text="What the caller sent.")
    created_at = models.DateTimeField()
    revision = models.SmallIntegerField(
        default=REVISION, db_default=1, help_text="Fixes its request's body and steps across upgrades."
    )

    origin = KeyField(choices=Origin)
    actor = KeyField()
    idempotency_key = KeyField(blank=True)
    request_digest = KeyField(blank=True)

    status = StatusField(choices=Status, default=Status.PENDING.value, protected=True)
    tries = models.IntegerField(default=0)
    calls: "TypedJSONField[Sequence[CallRecord]]" = TypedJSONField(
        default=list,
        parse=lambda stored: [CallRecord(datetime.fromisoformat(at), *rest) for at, *rest in stored],
        dump=lambda calls: [[at.isoformat(), *rest] for at, *rest in calls],
        help_text="The log of its provider calls.",
    )
    checked_at = models.DateTimeField(null=True, help_text="When a harmless call cleared its first send.")
    first_sent_at = models.DateTimeField(null=True, help_text="Empty proves that nothing was ever sent.")
    sent_by_tag = flag("A cancel that was first sent before the attempt's reference was known.")
    accepted_at = models.DateTimeField(null=True, help_text="The provider has it, and a result will follow.")
    long_unknown = flag("It is listed in its account's case of unanswered calls.")
    overdue = flag("Its result has not come in time, so it has a case of its own.")
    resolved_at = models.DateTimeField(null=True)
    failure_code = KeyField(blank=True)
    failure_detail = models.CharField(blank=True)

    provider_reference = KeyField(blank=True)
    reference_is_typed = flag("An operator typed the reference, and the provider has not confirmed it.")
    alias = KeyField(blank=True, help_text="The provider's second id for it.")
    conflicts: "TypedJSONField[tuple[str, ...]]" = TypedJSONField(
        sparse=True,
        default=tuple,
        parse=tuple,
        help_text="The keys of the cases that disagreeing facts opened.",
    )
    held: "TypedJSONField[Mapping[str, int]]" = TypedJSONField(
        sparse=True, default=dict, help_text="How much of the merchant's balance it holds, by currency."
    )

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="operation_amount_is_positive",
                condition=Q(amount__gt=0, stray_amount__range=(0, F("amount"))),
            ),
            models.CheckConstraint(
                name="operation_fields_suit_its_kind",
                condition=(Q(kind=Kind.AUTHORIZE) | Q(method="", contested=False, hold_expires_at=None))
                & (Q(kind__in=_SEQUELS, rank__isnull=False) | ~Q(kind__in=_SEQUELS) & Q(rank=None))
                & (Q(kind__in=[Kind.REFUND, *_SEQUELS]) ^ Q(parent_id="")),
            ),
            models.UniqueConstraint(
                name="one_request_per_key",
                fields=["merchant", "idempotency_key"],
                condition=~Q(idempotency_key=""),
            ),
            models.UniqueConstraint(
                name="one_open_attempt", fields=["payment", "queued"], condition=OPEN & Q(kind=Kind.AUTHORIZE)
            ),
            models.UniqueConstraint(
                name="one_open_capture_or_cancel",
                fields=["attempt_id"],
                condition=OPEN & Q(kind__in=[Kind.CAPTURE, Kind.CANCEL], final=None),
            ),
            models.UniqueConstraint(
                name="captured_once",
                fields=["payment"],
                condition=Q(
                    kind=Kind.CAPTURE, status=Status.SUCCEEDED, stray_amount__lt=F("amount"), final=None
                ),
            ),
        ]
        indexes = [
            models.Index(
                name="operation_by_reference",
                fields=["provider_reference"],
                condition=~Q(provider_reference=""),
            ),
            models.Index(name="operation_by_alias", fields=["alias"], condition=~Q(alias="")),
            models.Index(
                name="operation_by_page", fields=["page_reference"], condition=~Q(page_reference="")
            ),
            models.Index(name="operation_unknown", fields=["id"], condition=Q(status=Status.UNKNOWN)),
        ]
        triggers = [
            never_deleted(),
            fixed("payment_id", "kind", "amount", "currency", when=pgtrigger.After),
            _PARTS_FIT_THE_HOLD,
        ]

    @property
    def is_open(self) -> bool:
        return self.resolved_at is None

    @property
    def succeeded(self) -> bool:
        return self.resolved_at is not None and not self.failure_code

    @property
    def failed(self) -> bool:
        return bool(self.failure_code)

    @property
    def unsent(self) -> bool:
        return self.is_open and self.first_sent_at is None and self.accepted_at is None

    @property
    def is_part(self) -> bool:
        """It is a capture of a payment that is captured in parts."""
        return self.final is not None

    @property
    def booked_amount(self) -> int:
        """The part that counts in the payment's totals."""
        return self.amount - self.stray_amount if self.succeeded else 0

    @transition(status, source=Status.PENDING, target=Status.UNKNOWN)
    def lose_track(self) -> None: ...

    @transition(status, source=_OPEN, target=Status.SUCCEEDED)
    def succeed(self, now: datetime) -> None:
        self.resolved_at = now

    @transition(status, source=_OPEN, target=Status.FAILED)
    def fail(self, now: datetime, code: str, detail: str = "") -> None:
        self.resolved_at, self.failure_code, self.failure_detail = now, code, detail


class Attempt(Operation):
    """One try at paying, with one method at one account. Its authorization is the operation itself.

    A payment's attempts follow one another, and each starts only once the previous one can take no money.
    """

    class Meta:
        proxy = True

    @property
    def was_challenged(self) -> bool:
        return self.challenged_at is not None

    @property
    def is_unopened_page(self) -> bool:
        """Nobody has been given its URL, so it can take no money, whatever the provider has made of it."""
        return self.hosted and self.challenged_at is None

    def set_hold(self, expires_at: datetime, *, is_guess: bool) -> None:
        if self.expiry in (Expiry.ASKED, Expiry.OVERDUE) and expires_at != self.hold_expires_at:
            # The provider is asked again when the new deadline comes.
            self.expiry = Expiry.WARNED
        self.hold_expires_at, self.hold_is_guess = expires_at, is_guess


class Capture(Operation):
    """Money that was taken. Each refund and reversal belongs to one capture, through its `parent_id`."""

    class Meta:
        proxy = True

    @property
    def is_withheld(self) -> bool:
        """Whether the signal to ship waits for a person."""
        return self.shipment == Shipment.WITHHELD


OPERATION_TYPES: dict[str, type[Operation]] = {Kind.AUTHORIZE: Attempt, Kind.CAPTURE: Capture}
