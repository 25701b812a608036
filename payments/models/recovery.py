from django.contrib.postgres.fields import ArrayField
from django.db import models


class Recovery(models.Model):
    """One restore from a backup. Until it has ended, no command is accepted and no job runs."""

    started_at = models.DateTimeField()
    since = models.DateTimeField(help_text="What happened after this may be missing from the backup.")
    paused_lanes = ArrayField(models.CharField(), help_text="Those that it paused, and will resume.")
    ended_at = models.DateTimeField(null=True)
    cause = models.TextField(
        db_default="", help_text="How Cuadre noticed the restore. Empty if `cuadre recover` came first."
    )
    nothing_lost = models.BooleanField(db_default=False, help_text="It was ended as a planned move.")

    def __str__(self) -> str:
        return f"Recovery since {self.since:%Y-%m-%d %H:%M}"


class HighWaterMark(models.Model):
    """One row, by which a restore is noticed: see payments/restore_guard/detection.py."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    identity = models.TextField(help_text="The cluster, database and table that this row was written in.")
    reached_at = models.DateTimeField(help_text="It only rises, and is copied to outside the database.")

    class Meta:
        constraints = [models.CheckConstraint(name="one_high_water_mark", condition=models.Q(id=1))]
