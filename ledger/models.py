"""The ledger's tables. Their triggers are in migrations/0001_rules.sql, and one is replaced in 0004."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.functions import TransactionNow
from django.db import models

from core.db.fields import KeyField, unchecked
from core.models import Merchant, ProviderAccount
from core.money import MAX_AMOUNT
from ledger.drafts import Account


class Direction(models.TextChoices):
    DEBIT = "debit"
    CREDIT = "credit"


class OfProviderAccount(models.Model):
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    provider_account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())

    class Meta:
        abstract = True


class Journal(OfProviderAccount):
    """One movement of money. Write it through ledger/posting.py."""

    id = KeyField(primary_key=True)
    source_key = KeyField(unique=True, help_text="The operation, report row or repair that it books.")
    kind = KeyField()
    operation_id = KeyField(blank=True, db_default="", db_index=True)
    actor = KeyField()
    posted_at = models.DateTimeField(db_default=TransactionNow())
    effective_date = models.DateField(help_text="The day the money moved, in the merchant's time zone.")
    book_date = models.DateField(help_text="The effective date or, if that was closed, the first open day.")
    compensates = models.ForeignKey("self", to_field="source_key", null=True, related_name="+", **unchecked())
    memo = models.TextField(blank=True, db_default="")
    xact = models.BigIntegerField(
        db_default=models.Func(template="pg_current_xact_id()::text::bigint"),
        editable=False,
        help_text="The one transaction that may give it entries.",
    )

    class Meta:
        indexes = [
            models.Index(name="journal_posted", fields=["merchant", "posted_at"]),
            models.Index(name="journal_booked", fields=["merchant", "book_date"]),
        ]

    def __str__(self) -> str:
        return self.id


class Entry(models.Model):
    """One line of a journal, whose merchant and provider account it shares."""

    pk = models.CompositePrimaryKey("journal", "id")
    journal = models.ForeignKey(Journal, related_name="entries", **unchecked())
    id = models.BigIntegerField(
        help_text="PostgreSQL numbers it, which keeps the order of a journal's lines."
    )
    account = KeyField(choices=Account)
    direction = KeyField(choices=Direction)
    amount = models.BigIntegerField()
    currency = KeyField()

    class Meta:
        verbose_name_plural = "entries"
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(name="entry_amount", condition=models.Q(amount__range=(1, MAX_AMOUNT))),
            models.CheckConstraint(name="entry_side", condition=models.Q(direction__in=Direction.values)),
        ]


class Hold(OfProviderAccount):
    """What one cause held for a time. A change of amount releases the row and places another."""

    key = KeyField()
    currency = KeyField()
    amount = models.BigIntegerField()
    reason = models.TextField()
    placed_at = models.DateTimeField(db_default=TransactionNow())
    released_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_open_hold", fields=["key"], condition=models.Q(released_at=None)
            ),
            models.CheckConstraint(name="hold_amount", condition=models.Q(amount__gt=0)),
            models.CheckConstraint(name="hold_currency", condition=models.Q(currency__regex="^[A-Z]{3}$")),
        ]
        indexes = [models.Index(name="hold_released", fields=["merchant", "released_at"])]


class Sums(OfProviderAccount):
    posted_at = models.DateTimeField()
    book_date = models.DateField()
    kind = KeyField()
    account = KeyField(choices=Account)
    currency = KeyField()
    # Sums of amounts can pass 64 bits.
    debit = models.DecimalField(max_digits=38, decimal_places=0)
    credit = models.DecimalField(max_digits=38, decimal_places=0)

    class Meta:
        abstract = True


class Tail(Sums):
    """The entries of one statement, summed by a trigger, until the projection takes them in."""

    recheck = ArrayField(KeyField(), null=True, help_text="Journals that the statement did not balance.")

    class Meta:
        indexes = [models.Index(name="tail_of_merchant", fields=["merchant"])]
        # Every entry passes through here, and a check per sum is cheaper than one per entry.
        constraints = [
            models.CheckConstraint(name="entry_account", condition=models.Q(account__in=Account.values)),
            models.CheckConstraint(name="entry_currency", condition=models.Q(currency__regex="^[A-Z]{3}$")),
        ]


class Total(Sums):
    """The projection: what was posted in the second, minute, hour, day or month that starts at `posted_at`.

    Every entry counts once in each grain. In a month's row, `book_date` is the first of its month.
    """

    pk = models.CompositePrimaryKey(
        "merchant", "grain", "posted_at", "book_date", "provider_account", "kind", "account", "currency"
    )
    grain = KeyField()

    class Meta:
        indexes = [
            models.Index(
                name="total_booked", fields=["merchant", "book_date"], condition=models.Q(grain="day")
            )
        ]


class OfMonth(models.Model):
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    month = models.DateField(help_text="Its first day.")

    class Meta:
        abstract = True


class Unsealed(OfMonth):
    """Journals that wait for a seal. A trigger queues them, so they appear when they commit."""

    journal_ids = ArrayField(KeyField())

    class Meta:
        indexes = [models.Index(name="unsealed_in_order", fields=["merchant", "month", "id"])]


class Seal(OfMonth):
    """One link in the hash chain of a merchant's month."""

    number = models.IntegerField()
    journal_ids = ArrayField(KeyField())
    head = KeyField()
    sealed_at = models.DateTimeField(db_default=TransactionNow())

    class Meta:
        constraints = [
            models.UniqueConstraint(name="chain_has_no_fork", fields=["merchant", "month", "number"])
        ]


class ClosedMonth(OfMonth):
    """No journal is booked in this month, or before it, any more."""

    head = KeyField(help_text="The last head of the month's chain.")
    time_zone = models.CharField(max_length=64)
    closed_by = KeyField()
    closed_at = models.DateTimeField(db_default=TransactionNow())

    class Meta:
        constraints = [
            models.UniqueConstraint(name="month_closes_once", fields=["merchant", "month"]),
            models.CheckConstraint(name="month_is_its_first_day", condition=models.Q(month__day=1)),
        ]
