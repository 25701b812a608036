from datetime import datetime
from operator import attrgetter
from typing import Any, TypedDict

import orjson
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Case, F, Q, When
from django.db.models.functions import Lower
from django.utils import timezone

from core.db.fields import KeyField, text, unchecked
from core.db.triggers import never_deleted
from core.models import Merchant
from core.models.fast_init import FastInitModel
from payments.models.event_codec import ID_COLUMNS, pack, unpack
from payments.models.payment import Payment
from payments.models.saved_method import SavedMethod


class EventType(models.TextChoices):
    LINK_SHARED = "payment.link_shared"
    REQUIRES_ACTION = "payment.requires_action"
    AUTHORIZED = "payment.authorized"
    EXPIRING = "payment.expiring"
    CAPTURED = "payment.captured"
    PART_CAPTURED = "capture.succeeded"
    HOLD_RELEASED = "payment.hold_released"
    CAPTURE_FAILED = "payment.capture_failed"
    CAPTURE_REVERSED = "payment.capture_reversed"
    CAPTURE_RESTORED = "payment.capture_restored"
    FAILED = "payment.failed"
    ATTEMPT_FAILED = "payment.attempt_failed"
    CANCELED = "payment.canceled"
    CANCEL_FAILED = "payment.cancel_failed"
    DISPUTED = "payment.disputed"
    DISPUTE_CLOSED = "payment.dispute_closed"
    REFUND_SUCCEEDED = "refund.succeeded"
    REFUND_FAILED = "refund.failed"
    REFUND_REVERSED = "refund.reversed"
    METHOD_SAVED = "payment_method.saved"
    METHOD_UPDATED = "payment_method.updated"
    METHOD_REMOVED = "payment_method.removed"


# A payment sends CAPTURED once. One that is captured in parts instead sends PART_CAPTURED once for each part.
SIGNALS_TO_SHIP = (EventType.CAPTURED, EventType.PART_CAPTURED)

_ids_of = attrgetter(*ID_COLUMNS)


class Event(FastInitModel):
    """A business fact for the storefront. Its id follows from the fact, so only `created_at` gives an order."""

    id = KeyField(primary_key=True)
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    payment = models.ForeignKey(Payment, null=True, related_name="events", **unchecked())
    saved_method = models.ForeignKey(
        SavedMethod, null=True, related_name="events", help_text="In place of a payment.", **unchecked()
    )
    operation_id = KeyField(blank=True)
    type = KeyField(choices=EventType)
    version = models.IntegerField(help_text="The payment's, at the time.")
    created_at = models.DateTimeField()
    body = models.BinaryField(help_text="The JSON that every delivery sends, compressed.")

    class Meta:
        constraints = [
            # Other events have NULL in the second column and never collide. This index also finds a payment's events.
            models.UniqueConstraint(
                F("payment"), Case(When(type=EventType.CAPTURED, then=True)), name="ships_once"
            ),
            models.UniqueConstraint(
                name="part_ships_once", fields=["operation_id"], condition=Q(type=EventType.PART_CAPTURED)
            ),
        ]
        indexes = [
            models.Index(name="event_by_time", fields=["created_at"]),
            models.Index(
                name="event_by_saved_method", fields=["saved_method"], condition=Q(saved_method__isnull=False)
            ),
        ]
        triggers = [never_deleted()]

    def json(self) -> bytes:
        return unpack(self.body, _ids_of(self))

    def content(self) -> dict[str, Any]:
        return orjson.loads(self.json())

    def set_content(self, content: dict[str, Any]) -> None:
        self.body = pack(orjson.dumps(content, option=orjson.OPT_UTC_Z), _ids_of(self))

    @property
    def is_past_delivery_retention(self) -> bool:
        return self.created_at < timezone.now() - settings.DELIVERY_RETENTION


class FeedBatch(models.Model):
    """A merchant's events that were committed together, as they stand in its feed. See payments/events/feed.py."""

    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    event_ids = ArrayField(models.TextField())
    last_position = models.BigIntegerField(
        null=True, help_text="Of its last event, once the feed is read. The others count up to it."
    )

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                name="batch_in_feed",
                fields=["merchant", "last_position"],
                condition=Q(last_position__isnull=False),
            )
        ]
        indexes = [
            models.Index(name="batch_not_in_feed", fields=["merchant", "id"], condition=Q(last_position=None))
        ]
        triggers = [never_deleted()]


class Endpoint(models.Model):
    """Where a merchant's events are delivered."""

    id = KeyField(primary_key=True, editable=False)
    merchant = models.ForeignKey(Merchant, models.PROTECT, related_name="endpoints")
    url = models.CharField("URL", max_length=2000)
    event_types = ArrayField(
        models.CharField(choices=EventType), default=list, blank=True, help_text="Empty means all of them."
    )
    active = models.BooleanField(default=True)
    secret = models.BinaryField(help_text="Encrypted.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        triggers = [never_deleted()]

    def __str__(self) -> str:
        return self.url


class OldEndpointSecret(models.Model):
    """A secret that was rotated out. It also signs deliveries until it expires, so the shop can switch."""

    endpoint = models.ForeignKey(Endpoint, models.PROTECT, related_name="old_secrets")
    secret = models.BinaryField(help_text="Encrypted.")
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()


class LoggedTry(TypedDict):
    at: str
    result: str
    release: str


class Effect(FastInitModel):
    """One thing done about an event: its delivery to one endpoint, or the customer's mail.

    The table's pages keep some room, so that a try's result can often be written beside the row, and touch no index.
    """

    MAIL = "mail"
    TRIES_KEPT = 100

    class Status(models.TextChoices):
        PENDING = "pending"
        # Only mail: it may be leaving now, so it is not sent again.
        SENDING = "sending"
        DONE = "done"
        FAILED = "failed"
        UNCERTAIN = "uncertain"
        SKIPPED = "skipped"

    id = KeyField(primary_key=True)
    event = models.ForeignKey(Event, related_name="effects", **unchecked())
    target = KeyField(help_text="An endpoint's id, or `mail`.")
    recipient = models.CharField(
        blank=True,
        default="",
        db_default="",
        help_text="Of a link's mail. Other mail goes to the payment's own address.",
    )
    status = KeyField(choices=Status, default=Status.PENDING.value)
    tries = models.IntegerField(default=0, help_text="Since it was last queued.")
    done_at = models.DateTimeField(null=True)
    # Most have only one try, so the latest is in columns, which take less room than JSON.
    tried_at = models.DateTimeField(null=True)
    result = text("Of the latest try.")
    release = text("That made the latest try.")
    earlier_tries = models.JSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_effect_per_target", fields=["event", "target"])]
        indexes = [models.Index(Lower("recipient"), name="effect_by_recipient", condition=~Q(recipient=""))]

    @property
    def attempts(self) -> list[LoggedTry]:
        """The log of its tries, oldest first."""
        if self.tried_at is None:
            return []
        latest = LoggedTry(at=self.tried_at.isoformat(), result=self.result, release=self.release)
        return [*(self.earlier_tries or ()), latest]

    def log_try(self, result: str, now: datetime) -> None:
        self.earlier_tries = self.attempts[1 - self.TRIES_KEPT :] or None
        self.tried_at, self.result, self.release = now, result, settings.RELEASE
