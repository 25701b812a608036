from django.db import models
from django.utils import timezone

from core.db.fields import KeyField
from core.db.triggers import append_only
from core.models.cases import Case


class CaseComment(models.Model):
    id = KeyField(primary_key=True, help_text="Chosen with the form, so that a double click adds one.")
    case = models.ForeignKey(Case, models.PROTECT, related_name="comments")
    author = KeyField()
    at = models.DateTimeField(default=timezone.now)
    text = models.TextField()

    class Meta:
        triggers = [append_only()]

    def __str__(self) -> str:
        return self.id
