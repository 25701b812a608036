from django.conf import settings
from django.db import models
from django.db.models import F, Q

from core.db.fields import KeyField
from core.db.triggers import fixed, never_deleted
from core.models.cases import Case
from core.models.merchants import Merchant


class ApprovalPolicy(models.Model):
    """When a merchant needs a second person. Without a row, the defaults hold. See core/cases/approvals.py."""

    merchant = models.OneToOneField(Merchant, models.PROTECT, primary_key=True, related_name="+")
    required = models.BooleanField(default=True, help_text="Only a one-person shop should turn this off.")
    refund_limits = models.JSONField(
        default=dict,
        blank=True,
        help_text="Per currency, the most that one person may refund, in minor units.",
    )

    class Meta:
        verbose_name_plural = "approval policies"


class Sponsorship(models.Model):
    """The sponsor could be using the user's account. See core/cases/sponsors.py."""

    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="sponsorships", db_index=False
    )
    sponsor = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="sponsored_once", fields=["user", "sponsor"])]


class Status(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"
    STALE = "stale"


# A request about a case that has changed since can never be approved, whether or not anyone has tried.
WAITING = Q(status=Status.PENDING) & (Q(case=None) | Q(case__version=F("case_version")))


class Approval(models.Model):
    """One operator's request that another let an action run, exactly as it was previewed."""

    Status = Status

    id = KeyField(primary_key=True)
    action = KeyField()
    arguments = models.JSONField()
    title = models.TextField()
    subject = KeyField(db_index=True)
    merchant = models.ForeignKey(Merchant, models.PROTECT, null=True, related_name="+")
    case = models.ForeignKey(Case, models.PROTECT, null=True, related_name="approvals")
    case_version = models.IntegerField(null=True)
    preview = models.JSONField()
    digest = KeyField(help_text="Of the action, its preview and the facts that the preview rests on.")
    reason = models.TextField()
    requested_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    requested_at = models.DateTimeField()

    status = KeyField(choices=Status, default=Status.PENDING.value)
    decided_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    decided_at = models.DateTimeField(null=True)
    note = models.TextField(blank=True, help_text="The second person's reason, or why it went stale.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_pending_request", fields=["digest"], condition=Q(status=Status.PENDING)
            ),
            models.CheckConstraint(
                name="approved_by_another",
                condition=~Q(status=Status.APPROVED)
                | Q(decided_by__isnull=False) & ~Q(decided_by=F("requested_by")),
            ),
        ]
        triggers = [never_deleted(), fixed("action", "arguments", "preview", "digest", "requested_by_id")]

    def __str__(self) -> str:
        return self.id

    @property
    def current_status(self) -> str:
        """Its status, which is stale as soon as its case has changed."""
        overtaken = self.status == Status.PENDING and self.case and self.case.version != self.case_version
        return Status.STALE if overtaken else self.status
