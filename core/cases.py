"""Opens and closes cases: whatever cannot be applied safely waits here for a person."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone

from core.ids import new_id
from core.models import Case


class Reason(models.TextChoices):
    UNKNOWN_ORDER = "unknown_order", "Unknown order"
    AMOUNT_CONFLICT = "amount_conflict", "Amount conflict"
    UNSUPPORTED_TYPE = "unsupported_type", "Unsupported type"
    TECHNICAL_ERROR = "technical_error", "Technical error"
    CONTRADICTION = "contradiction", "Contradiction"
    UNRESOLVED_UNKNOWN = "unresolved_unknown", "Unresolved unknown"
    STRAY_MONEY = "stray_money", "Stray money"
    REVERSAL = "reversal", "Reversal"
    DISPUTE = "dispute", "Dispute"
    FAILED_EFFECT = "failed_effect", "Failed effect"
    UNCERTAIN_EFFECT = "uncertain_effect", "Uncertain effect"


class AgeLimit(Enum):
    """How long a case may stay open, by what is held up meanwhile."""

    FULFILMENT = timedelta(hours=1)
    REFUND = timedelta(hours=24)
    NOTICE = timedelta(hours=72)


@dataclass(frozen=True, kw_only=True)
class CaseDraft:
    key: str
    reason: str
    subject: str
    summary: str
    limit: AgeLimit = AgeLimit.FULFILMENT
    queue: str = "red"
    merchant_id: str | None = None
    account_id: str | None = None
    payment_id: str = ""
    job: str = ""
    ours: dict[str, Any] = field(default_factory=dict)
    theirs: dict[str, Any] = field(default_factory=dict)
    amount: int | None = None
    currency: str = ""
    error: str = ""
    # News that a person has dealt with opens no second case when it is repeated. A fault that returns does.
    recurs: bool = False


def open_cases(drafts: Sequence[CaseDraft]) -> None:
    if not drafts:
        return
    once = [draft.key for draft in drafts if not draft.recurs]
    seen = set(Case.objects.filter(key__in=once).values_list("key", flat=True))
    now = timezone.now()
    cases = [
        Case(
            id=new_id("case"),
            opened_at=now,
            due_at=now + draft.limit.value,
            code_version=settings.RELEASE,
            **{name: value for name, value in vars(draft).items() if name not in ("limit", "recurs")},
        )
        for draft in drafts
        if draft.key not in seen
    ]
    Case.objects.bulk_create(cases, ignore_conflicts=True)


def close_cases(keys: Iterable[str], resolution: str, *, actor: str = "system") -> int:
    return Case.objects.filter(key__in=list(keys), resolved_at=None).update(
        resolved_at=timezone.now(), resolved_by=actor, resolution=resolution, version=models.F("version") + 1
    )


def count_open() -> dict[str, int]:
    counts = Case.objects.filter(resolved_at=None).values_list("reason").annotate(count=models.Count("*"))
    return dict(counts)
