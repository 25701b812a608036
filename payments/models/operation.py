from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import F, Q
from django_fsm import FSMField, transition

from core.db.fields import KeyField, unchecked
from core.db.triggers import fixed, never_deleted
from core.models import Merchant, ProviderAccount
from core.models.fast_init import FastInitModel
from payments.models.payment import Payment


class Kind(models.TextChoices):
    AUTHORIZE = "authorize"
    AUTHENTICATE = "authenticate"
    CAPTURE = "capture"
    CANCEL = "cancel"
    REFUND = "refund"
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


class Status(models.TextChoices):
    PENDING = "pending"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


_OPEN = [Status.PENDING, Status.UNKNOWN]
OPEN = Q(status__in=_OPEN)
# Raise it whenever the body or the steps of a request change, and keep the old ones for older operations.
REVISION = 2


class Operation(FastInitModel):
    """One request to a provider, whose idempotency key is this id. An authorization is also its attempt."""

    Status = Status

    id = KeyField(primary_key=True)
    payment = models.ForeignKey(Payment, models.PROTECT, related_name="operations")
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    attempt_id = KeyField()
    parent_id = KeyField(blank=True, help_text="What a refund, reversal or recovery acts on.")
    kind = KeyField(choices=Kind)
    amount = models.BigIntegerField()
    currency = KeyField()
    given = models.JSONField(default=dict, help_text="What the caller sent.")
    created_at = models.DateTimeField()
    revision = models.SmallIntegerField(
        default=REVISION, db_default=1, help_text="Fixes its request's body and steps across upgrades."
    )

    origin = KeyField(choices=Origin)
    actor = KeyField()
    idempotency_key = KeyField(blank=True)
    request_digest = KeyField(blank=True)

    status = FSMField(choices=Status, default=Status.PENDING.value, protected=True)
    queued = models.BooleanField(default=False, help_text="An attempt that waits for the last one to end.")
    tries = models.IntegerField(default=0)
    checked_at = models.DateTimeField(null=True, help_text="When a harmless call cleared its first send.")
    prepared = models.BooleanField(
        default=False,
        db_default=False,
        help_text="An attempt that was created first, and is confirmed second.",
    )
    first_sent_at = models.DateTimeField(null=True, help_text="Empty proves that nothing was ever sent.")
    accepted_at = models.DateTimeField(null=True, help_text="The provider has it, and a result will follow.")
    resolved_at = models.DateTimeField(null=True)
    long_unknown = models.BooleanField(
        default=False, db_default=False, help_text="It is listed in its account's case of unanswered calls."
    )
    given_up_as = KeyField(
        blank=True,
        default="",
        db_default="",
        help_text="Of an attempt that we cancel because it cannot pay: the payment's failure code afterwards.",
    )
    provider_reference = KeyField(blank=True)
    alias = KeyField(blank=True, help_text="The provider's second id for it.")
    stray_amount = models.BigIntegerField(default=0, help_text="The part that is booked to suspense.")
    failure_code = KeyField(blank=True)
    failure_detail = models.CharField(blank=True)
    notes = models.JSONField(default=dict, help_text="What the rules remember about it.")
    calls = models.JSONField(default=list, help_text="The log of its provider calls.")

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="operation_amount_is_positive",
                condition=Q(amount__gt=0, stray_amount__range=(0, F("amount"))),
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
                condition=OPEN & Q(kind__in=[Kind.CAPTURE, Kind.CANCEL]),
            ),
            models.UniqueConstraint(
                name="captured_once",
                fields=["payment"],
                condition=Q(kind=Kind.CAPTURE, status=Status.SUCCEEDED, stray_amount__lt=F("amount")),
            ),
        ]
        indexes = [
            models.Index(
                name="operation_by_reference",
                fields=["provider_reference"],
                condition=~Q(provider_reference=""),
            ),
            models.Index(name="operation_by_alias", fields=["alias"], condition=~Q(alias="")),
            models.Index(name="operation_unknown", fields=["id"], condition=Q(status=Status.UNKNOWN)),
        ]
        triggers = [never_deleted(), fixed("payment_id", "kind", "amount", "currency")]

    def __str__(self) -> str:
        return self.id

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
    def booked_amount(self) -> int:
        """The part that counts in the payment's totals."""
        return self.amount - self.stray_amount if self.succeeded else 0

    def note(self, **notes: Any) -> None:
        # A new dictionary, since a change is found by comparing with the one that was loaded.
        self.notes = self.notes | notes

    @transition(status, source=Status.PENDING, target=Status.UNKNOWN)
    def lose_track(self) -> None: ...

    @transition(status, source=_OPEN, target=Status.SUCCEEDED)
    def succeed(self, now: datetime) -> None:
        self.resolved_at = now

    @transition(status, source=_OPEN, target=Status.FAILED)
    def fail(self, now: datetime, code: str, detail: str = "") -> None:
        self.resolved_at, self.failure_code, self.failure_detail = now, code, detail
