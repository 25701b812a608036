from django.db import models

from core.db.fields import KeyField


class Sample(models.Model):
    """One figure, summed over every process that ever ran. core/monitoring/metrics.py keeps it."""

    pk = models.CompositePrimaryKey("name", "labels", "part")
    name = KeyField()
    labels = KeyField(help_text="The labels' values, joined by spaces.")
    part = KeyField(help_text="Of a histogram: a bucket's upper bound, or `sum`.")
    value = models.FloatField()

    class Meta:
        default_permissions = ()
