from django.db import models

from core.db.fields import KeyField, unchecked
from core.db.triggers import never_deleted
from core.models import Merchant, ProviderAccount
from reconciliation.models.rows import ReportRow


class Batch(models.Model):
    """Rows that the provider settles together. `members` are their matches, the payout's own included."""

    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    named_account = KeyField(blank=True)
    reference = KeyField(help_text="`Row.payout`.")
    currency = KeyField()
    rows = models.BigIntegerField(db_default=0, help_text="How many, without payout rows.")
    net = models.BigIntegerField(db_default=0, help_text="Their sum, which its payouts should equal.")
    corrected = models.BigIntegerField(db_default=0, help_text="What repairs booked for rows that it lacks.")
    last_day = models.DateField()
    arrival = models.DateField(null=True)

    class Meta:
        verbose_name_plural = "batches"
        constraints = [
            models.UniqueConstraint(
                name="batch_once", fields=["account", "reference", "currency", "named_account"]
            )
        ]

    def __str__(self) -> str:
        return self.reference


class Payout(models.Model):
    """Money on its way to the bank or, with a negative amount, back from it.

    It is in transit unless it is `outside` or has a `matched_by`. A payout and its return that are both in
    transit cancel out.
    """

    id = KeyField(primary_key=True)
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked(db_index=True))
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked(db_index=True))
    row = models.OneToOneField(
        ReportRow,
        null=True,
        related_name="+",
        help_text="Empty while only its members are known.",
        **unchecked(),
    )
    batch = models.ForeignKey(Batch, models.PROTECT, null=True, related_name="payouts")
    returns = models.OneToOneField("self", models.PROTECT, null=True, related_name="returned_by")
    reference = KeyField(help_text="The provider's id for it, or its batch number.")
    bank_reference = KeyField(blank=True)
    amount = models.BigIntegerField()
    currency = KeyField()
    day = models.DateField()
    arrival = models.DateField(help_text="When it is due at the bank.")
    outside = models.BooleanField(
        default=False, help_text="It left before `books_from`: no deposit is sought."
    )
    booked = models.BigIntegerField(default=0, help_text="What its journals took from the receivable.")
    postings = models.IntegerField(default=0, help_text="Its journals' source keys are `ID:1`, `ID:2`, …")
    deposit = models.OneToOneField(
        ReportRow, null=True, related_name="deposit_of", help_text="Booked as `ID:deposit`.", **unchecked()
    )
    matched_by = KeyField(
        blank=True, help_text="`reference`, `amount`, `hand`, or `correction` if it was written off."
    )

    class Meta:
        triggers = [never_deleted()]

    def __str__(self) -> str:
        return self.reference
