from django.db import models
from django.utils import timezone

from core.db.fields import KeyField
from core.db.triggers import append_only
from core.models.merchants import Merchant


class AuditEntry(models.Model):
    at = models.DateTimeField(default=timezone.now)
    actor = KeyField(help_text="An operator's user name, an API key's id, or `system`.")
    action = KeyField()
    subject = KeyField(db_index=True)
    merchant = models.ForeignKey(Merchant, models.PROTECT, null=True, related_name="+")
    reason = models.TextField(blank=True)
    detail = models.JSONField(default=dict)

    class Meta:
        verbose_name_plural = "audit entries"
        triggers = [append_only()]

    def __str__(self) -> str:
        return f"{self.action} {self.subject}"
