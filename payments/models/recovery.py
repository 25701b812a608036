from django.contrib.postgres.fields import ArrayField
from django.db import models


class Recovery(models.Model):
    """One restore from a backup. Until it has ended, no command is accepted and no job runs."""

    started_at = models.DateTimeField()
    since = models.DateTimeField(help_text="What happened after this may be missing from the backup.")
    paused_lanes = ArrayField(models.CharField(), help_text="Those that it paused, and will resume.")
    ended_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"Recovery since {self.since:%Y-%m-%d %H:%M}"
