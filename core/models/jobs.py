from django.db import models

from core.db.fields import KeyField


def kind_of_job(column: str) -> models.Func:
    """In SQL, of the job whose id is in that column."""
    return models.Func(column, models.Value(":"), 1, function="split_part", output_field=models.TextField())


class Lane(models.TextChoices):
    CALLS = "calls", "Provider calls"
    RECEIPTS = "receipts", "Receipts"
    EFFECTS = "effects", "Deliveries and mail"
    IMPORTS = "imports", "Imports"


class Job(models.Model):
    """One piece of work in the outbox. It is ready when it has no `due` and no lease, and is deleted when done.

    No index may name a column that a claim sets, and the table's pages are kept half empty. PostgreSQL then writes
    the claimed row beside the old one and touches no index (a HOT update).
    """

    id = KeyField(primary_key=True, help_text="`kind:subject`, so the same work is never queued twice.")
    lane = KeyField(choices=Lane)
    channel = KeyField(help_text="The provider account or endpoint whose pace this job shares.")
    rank = models.BigIntegerField(help_text="The lowest ready rank of a channel goes first.")
    due = models.DateTimeField(null=True, help_text="When its wait ends.")
    since = models.DateTimeField(help_text="Since when it has been trying to run.")
    leased_until = models.DateTimeField(null=True, help_text="Set while a worker holds it.")
    again = models.BooleanField(db_default=False, help_text="It was queued again while it ran.")
    claims = models.IntegerField(db_default=0, help_text="Fences off a worker whose lease ran out.")
    faults = models.IntegerField(db_default=0, help_text="Exceptions in a row.")
    crashes = models.IntegerField(db_default=0, help_text="Leases in a row that ran out with no result.")
    error = models.TextField(db_default="")

    class Meta:
        indexes = [
            models.Index(name="job_ready", fields=["lane", "channel", "rank"], condition=models.Q(due=None)),
            models.Index(name="job_waiting", fields=["lane", "due"], condition=models.Q(due__isnull=False)),
            models.Index(
                name="job_retrying", fields=["lane", "channel", "due"], condition=~models.Q(error="")
            ),
        ]


class LaneState(models.Model):
    lane = KeyField(primary_key=True, choices=Lane)
    paused = models.BooleanField(default=False)
    heartbeat_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.lane


class DrainSlot(models.Model):
    """The right to run one of a lane's drains, across all hosts. See core/outbox/standby.py."""

    id = KeyField(primary_key=True, help_text="`lane:number`.")
    lane = KeyField(choices=Lane)
    holder = KeyField()
    standby = models.BooleanField(help_text="Its holder started without a wake-up.")
    until = models.DateTimeField(help_text="By the database's clock.")

    class Meta:
        default_permissions = ()
