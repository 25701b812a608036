from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from core import db
from core.db.fields import KeyField, text, unchecked
from core.db.triggers import append_only, deleted_only_into, fixed
from core.models import Merchant, ProviderAccount
from reconciliation.formats import RowKind
from reconciliation.models.imports import Import


class RowFields(models.Model):
    """The fields of formats.Row, which says what each means."""

    file = models.ForeignKey(Import, related_name="+", **unchecked())
    line = models.IntegerField()
    occurrence = models.IntegerField(db_default=1, help_text="Its number among a file's rows with this key.")
    day = models.DateField()
    value_day = models.DateField(null=True)
    time = models.DateTimeField(null=True)
    gross = models.BigIntegerField()
    fee = models.BigIntegerField()
    net = models.BigIntegerField()
    payment_amount = models.BigIntegerField()
    key = KeyField()
    own_key = text("The key that its file gave it, if it took another: see importing/twins.py.")
    kind = KeyField(choices=[(kind.value, kind.replace("_", " ").capitalize()) for kind in RowKind])
    type = KeyField()
    currency = KeyField()
    payment_currency = KeyField()
    payment_reference = KeyField(blank=True)
    reference = KeyField(blank=True)
    charge_id = KeyField(blank=True)
    tag = KeyField(blank=True)
    payment_tag = KeyField(blank=True)
    payout = KeyField(blank=True)
    bank_reference = KeyField(blank=True)
    named_account = KeyField(blank=True, help_text="`Row.account`: the account that the file names.")
    text = models.TextField(blank=True)
    details = models.TextField(blank=True, default="", db_default="")

    class Meta:
        abstract = True


# In SQL, the day that a staged row will be stored under. `$6` is the merchant's time zone.
STAGED_DAY = "coalesce((time AT TIME ZONE (':' || $6))::date, day)"


class StagedRow(RowFields):
    """A row that waits until its whole file has proved readable and, in an upload, until that is confirmed."""

    outcome = text("What the preview found would become of it.")

    class Meta:
        indexes = [models.Index(name="staged_in_order", fields=["file", "id"])]

    @staticmethod
    def next_ids(count: int) -> list[int]:
        """A stored row has the id that it was staged under."""
        sequence = "pg_get_serial_sequence('reconciliation_stagedrow', 'id')"
        return [
            each for (each,) in db.run(f"SELECT nextval({sequence}) FROM generate_series(1, $1::int)", count)
        ]


# When a row's file is undone and another also brought it, only its place in the file and its payout change.
_FIXED = """id merchant_id account_id scope key occurrence effective_date day time kind type gross fee net currency
    payment_amount payment_currency payment_reference reference charge_id tag payment_tag bank_reference text details"""


class ReportRow(RowFields):
    """A movement at a provider or a bank, as the first file to hold it said. Only an undo removes it."""

    id = models.BigIntegerField(primary_key=True)
    merchant = models.ForeignKey(Merchant, related_name="+", **unchecked())
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    scope = KeyField(help_text="Where its key is unique: a provider account, or a merchant's bank account.")
    effective_date = models.DateField(help_text="Its day in the merchant's time zone, if it has a time.")
    stored_at = models.DateTimeField(
        null=True, help_text="When it came into the books, if an undo made that differ from its file's time."
    )

    class Meta:
        constraints = [models.UniqueConstraint(name="row_stored_once", fields=["key", "scope", "occurrence"])]
        indexes = [
            models.Index(name="row_of_file", fields=["file"]),
            models.Index(name="row_by_day", fields=["account", "effective_date"]),
            models.Index(name="bank_line_by_day", fields=["merchant", "day"], condition=Q(kind="bank_line")),
            models.Index(
                name="row_by_time_stored",
                fields=["merchant", "stored_at"],
                condition=Q(stored_at__isnull=False),
            ),
        ]
        triggers = [fixed(*_FIXED.split()), *deleted_only_into("reconciliation_undonerow", "id")]

    def __str__(self) -> str:
        return self.key


class UndoneRow(RowFields):
    """A row that an undo took out of the books, kept under its id because journals name it."""

    id = models.BigIntegerField(primary_key=True)
    effective_date = models.DateField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="undone_of_file", fields=["file", "id"])]
        triggers = [append_only()]


class RepeatedRow(models.Model):
    """Says that a file also brought a row which was stored already."""

    id = models.BigIntegerField(primary_key=True, help_text="The id that it was staged under.")
    file = models.ForeignKey(Import, related_name="+", **unchecked(db_index=True))
    row = models.ForeignKey(ReportRow, related_name="+", **unchecked(db_index=True))
    line = models.IntegerField()
    own_key = text("The key that this file gave it, if that is not the stored one.")
    payout = KeyField(blank=True)
    named_account = KeyField(blank=True)
    value_day = models.DateField(null=True)
    disputed = models.BooleanField(help_text="The file gives it other amounts.")
    version = models.JSONField(
        null=True,
        help_text="The staged row, if the file gives it other amounts, another kind or another day.",
    )

    class Meta:
        default_permissions = ()


class MatchState(models.TextChoices):
    MATCHED = "matched", "Matched to an operation"
    BOOKED = "booked", "Booked from the report"
    OUTSIDE = "outside", "Outside activity"
    # Reserves, balances carried between batches, and lifecycle records.
    NOTED = "noted", "Nothing to book"
    OPEN = "open", "Unexplained"
    CORRECTED = "corrected", "Corrected by a journal"
    ACCEPTED = "accepted", "Accepted with a reason"


class Mismatch(models.TextChoices):
    """The reasons of cases in the mismatch queue."""

    EXTERNAL_ONLY = "external_only", "External only"
    MISSING_EXTERNALLY = "missing_externally", "Missing externally"
    WRONG_AMOUNT = "wrong_amount", "Wrong amount or currency"
    STALE_STATE = "stale_state", "Stale state"
    DUPLICATE_REFERENCE = "duplicate_reference", "Duplicate reference"
    UNBALANCED_LEDGER = "unbalanced_ledger", "Unbalanced ledger"
    MISSING_SETTLEMENT_ITEM = "missing_settlement_item", "Missing settlement item"


class Match(models.Model):
    """What is known about a provider's row. A bank line has none: it has a Deposit for each payout in it."""

    row = models.OneToOneField(ReportRow, primary_key=True, related_name="match", **unchecked())
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    state = KeyField(choices=MatchState)
    mismatch = KeyField(choices=Mismatch, blank=True, help_text="Why it is, or was, open.")
    payment_id = KeyField(blank=True)
    operation_id = KeyField(blank=True, help_text="What it reports, or while it is open, seems to.")
    batch = models.ForeignKey("Batch", null=True, related_name="members", **unchecked())
    outside_payment = KeyField(
        blank=True, help_text="Of an outside capture: the provider's id of its payment."
    )
    learned = models.JSONField(null=True, help_text="Columns that a later file gave while it was open.")

    class Meta:
        verbose_name_plural = "matches"
        indexes = [
            models.Index(name="match_of_operation", fields=["operation_id"], condition=~Q(operation_id="")),
            models.Index(name="match_of_batch", fields=["batch"], condition=Q(batch__isnull=False)),
            models.Index(name="match_open", fields=["account", "row"], condition=Q(state="open")),
            models.Index(name="match_open_on_payment", fields=["payment_id"], condition=Q(state="open")),
            models.Index(name="match_outside", fields=["outside_payment"], condition=~Q(outside_payment="")),
        ]
        triggers = deleted_only_into("reconciliation_undonerow", "row_id")


class Posting(models.Model):
    """The rows that one journal sums. They share an account, a day and a currency."""

    source_key = KeyField(primary_key=True, help_text="The journal's.")
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked())
    kind = KeyField(help_text="The journal's.")
    effective_date = models.DateField()
    row_ids = ArrayField(models.BigIntegerField())

    class Meta:
        indexes = [models.Index(name="posting_by_day", fields=["account", "effective_date"])]
        triggers = [append_only()]


class Overlap(models.Model):
    """The part of a chargeback's row that a capture's reversal or recovery has booked too."""

    match = models.ForeignKey(Match, related_name="+", **unchecked(db_index=True))
    operation_id = KeyField(db_index=True)
    amount = models.BigIntegerField(help_text="Signed as the row is.")

    class Meta:
        default_permissions = ()


class Unreported(models.Model):
    """A movement of ours that no row had named when reports passed its day. It goes when one does."""

    operation_id = KeyField(primary_key=True)
    account = models.ForeignKey(ProviderAccount, related_name="+", **unchecked(db_index=True))
