from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from core.db.fields import KeyField
from core.db.triggers import append_only
from core.models import Merchant, ProviderAccount
from ledger.drafts import Account


class LedgerCode(models.Model):
    """What the merchant's own accounting system calls one of our accounts."""

    account = models.ForeignKey(ProviderAccount, models.PROTECT, related_name="+", db_index=False)
    ledger_account = KeyField(choices=Account)
    code = models.CharField(max_length=60, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_code", fields=["account", "ledger_account"])]


class Closing(models.Model):
    """What was known when a month was closed. It commits with the ledger's ClosedMonth."""

    merchant = models.ForeignKey(Merchant, models.PROTECT, related_name="+", db_index=False)
    month = models.DateField(help_text="Its first day.")
    at = models.DateTimeField(default=timezone.now, help_text="Files that end later count in the next month.")
    warnings = models.JSONField(help_text="What the person who closed it confirmed.")

    class Meta:
        constraints = [models.UniqueConstraint(name="one_closing", fields=["merchant", "month"])]
        triggers = [append_only()]


class FrozenFile(models.Model):
    """An export of a closed month, as every download gives it."""

    merchant = models.ForeignKey(Merchant, models.PROTECT, related_name="+", db_index=False)
    month = models.DateField()
    name = KeyField(help_text="Such as `journals.csv`.")
    size = models.BigIntegerField()
    sha256 = KeyField()
    pieces = ArrayField(KeyField(), help_text="The keys of its FrozenPieces, in order.")

    class Meta:
        constraints = [models.UniqueConstraint(name="frozen_once", fields=["merchant", "month", "name"])]
        triggers = [append_only()]


class FrozenPiece(models.Model):
    """Named by its content, so it can be stored ahead of its file, and again after a crash."""

    sha256 = KeyField(primary_key=True, help_text="Of its bytes before compression.")
    data = models.BinaryField(help_text="Compressed.")

    class Meta:
        triggers = [append_only()]
