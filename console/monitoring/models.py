from django.db import models

from core.fields import KeyField

FIRING = models.Q(resolved_at=None)


class Alert(models.Model):
    """One spell of one trouble, however many items it touches. See alerts.py."""

    key = KeyField(help_text="What it groups. A key has one firing alert at most.")
    kind = KeyField()
    merchant_id = KeyField(blank=True, help_text="Empty when it concerns the whole installation.")
    summary = models.TextField()
    count = models.IntegerField()
    subject = KeyField(blank=True, help_text="The id of its oldest item.")
    fired_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True)
    announced_at = models.DateTimeField()
    announced_count = models.IntegerField()
    mail_due = models.BooleanField(help_text="Its latest news has yet to go by mail.")
    webhook_due = models.BooleanField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="one_firing_alert", fields=["key"], condition=FIRING)]


class Mark(models.Model):
    """How far in time a recurring task has come, or when its next turn is."""

    name = KeyField(primary_key=True)
    at = models.DateTimeField()

    class Meta:
        default_permissions = ()


class Erasure(models.Model):
    """A payment whose personal data goes as soon as nothing more depends on it. See console/erasure.py."""

    payment_id = KeyField(primary_key=True)
    requested = models.BooleanField(help_text="Somebody asked for it, so its receipts may still have bodies.")
    due = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
