from functools import cached_property

from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from core import crypto
from core.db.fields import KeyField, unchecked
from core.db.triggers import never_deleted
from core.models import ProviderAccount
from webhooks.codec import WEBHOOK_CODEC

SET_ASIDE = Q(status__in=["waiting", "filed", "parked"])


class Receipt(models.Model):
    """One verified webhook from a provider, stored before it is acknowledged. Any other is never stored."""

    class Status(models.TextChoices):
        RECEIVED = "received"
        APPLIED = "applied"
        OLD_NEWS = "old_news"
        WAITING = "waiting"
        FILED = "filed"
        PARKED = "parked"

    id = KeyField(primary_key=True)
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    event_id = KeyField(help_text="The key that duplicates share.")
    type = KeyField(blank=True)
    object_reference = KeyField(blank=True)
    live = models.BooleanField(null=True)
    received_at = models.DateTimeField()

    status = KeyField(choices=Status, db_default=Status.RECEIVED)
    reason = models.CharField(blank=True, db_default="", help_text="Why it was filed or parked.")
    payment_id = KeyField(blank=True, db_default="")
    read_at = models.DateTimeField(null=True)
    code_version = KeyField(blank=True, db_default="", help_text="The release that read it.")

    class Meta:
        constraints = [models.UniqueConstraint(name="one_receipt_per_event", fields=["event_id", "account"])]
        indexes = [
            models.Index(name="receipt_by_payment", fields=["payment_id"], condition=~Q(payment_id="")),
            models.Index(name="receipt_filed_by", fields=["code_version", "id"], condition=Q(status="filed")),
            models.Index(name="receipt_set_aside", fields=["status", "id"], condition=SET_ASIDE),
            # For search. The reference of any other receipt leads to its payment.
            models.Index(name="receipt_by_reference", fields=["object_reference"], condition=SET_ASIDE),
        ]
        triggers = [never_deleted()]

    def __str__(self) -> str:
        return self.id

    @cached_property
    def body(self) -> bytes | memoryview | None:
        """Still sealed: see `open_body`. None once it is erased."""
        return ReceiptBody.objects.filter(id=self.id).values_list("body", flat=True).first()


class ReceiptBody(models.Model):
    """In a table of its own, so that erasing old bodies empties whole pages, which new ones then fill."""

    id = KeyField(primary_key=True, help_text="Its receipt's.")
    body = models.BinaryField(help_text="Compressed and encrypted.")

    class Meta:
        default_permissions = ()


class UnmatchedWebhook(models.Model):
    """A receipt in an open case about a payment that we do not have. See webhooks/unmatched.py."""

    receipt = models.OneToOneField(Receipt, primary_key=True, related_name="+", **unchecked())
    case_key = KeyField(db_index=True)
    facts = models.JSONField(help_text="What it reports, so that a preview needs no call to the provider.")

    class Meta:
        default_permissions = ()
        indexes = [GinIndex(name="unmatched_by_fact", fields=["facts"], opclasses=["jsonb_path_ops"])]


def seal_body(receipt_id: str, body: bytes) -> bytes:
    # Compressed first: PostgreSQL cannot compress ciphertext, and would move it to a second table.
    return crypto.encrypt(WEBHOOK_CODEC.compress(body), owner=receipt_id)


def open_body(receipt: Receipt) -> bytes | None:
    if receipt.body is None:
        return None
    return WEBHOOK_CODEC.decompress(crypto.decrypt(receipt.body, owner=receipt.id))
