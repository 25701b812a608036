"""Opens and closes cases: whatever cannot be applied safely waits here for a person."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, NamedTuple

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


class ReasonText(NamedTuple):
    """How the console names and explains a reason."""

    queue: str
    label: str
    # What such a case means, and what to do first, in a sentence or two.
    meaning: str


_MEANINGS = {
    Reason.UNKNOWN_ORDER: "A genuine notice matches none of our payments, so nothing was booked or shipped. "
    "Find its reference at the provider, and see whose it is.",
    Reason.AMOUNT_CONFLICT: "The provider's figure is not the one that we asked for. Find out which is true, "
    "and whether the order should ship for it.",
    Reason.UNSUPPORTED_TYPE: "This version cannot tell whether the notice moves money. It is stored, "
    "and a later version can read it again.",
    Reason.TECHNICAL_ERROR: "A step keeps failing. It needs a fix and no decision: mend the cause, "
    "then run the step again.",
    Reason.CONTRADICTION: "The provider's notice does not fit what it told us before. A notice alone never "
    "changes the books: the provider's present word does, or yours.",
    Reason.UNRESOLVED_UNKNOWN: "Only the provider knows the result. Time alone never decides it, "
    "so everything stays reserved until there is evidence.",
    Reason.STRAY_MONEY: "Money was taken, held or paid back that does not fit the order. "
    "It ships nothing, and stays outside the payment's totals.",
    Reason.REVERSAL: "The provider undid a movement that it had confirmed. The books already show that. "
    "What is left is to settle with the buyer.",
    Reason.DISPUTE: "The buyer asked their bank for the money back. Contest it at the provider. "
    "The money that it moves is booked from the provider's report.",
    Reason.FAILED_EFFECT: "The payment itself is in order, and a message about it did not arrive. "
    "Only that message needs sending.",
    Reason.UNCERTAIN_EFFECT: "A mail may have left. Sending it again could give the customer two, "
    "so look for it in the mail server's log first.",
}
# An app with a queue of its own adds its reasons here when it starts.
REASONS: dict[str, ReasonText] = {
    reason.value: ReasonText("red", str(reason.label), meaning) for reason, meaning in _MEANINGS.items()
}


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


def restate(draft: CaseDraft) -> None:
    """Open a case or, if its step was run again and ended otherwise, say so. It keeps its age and owner."""
    news = {
        name: getattr(draft, name) for name in ("reason", "summary", "error", "theirs", "amount", "currency")
    }
    news["code_version"] = settings.RELEASE
    outdated = Case.objects.filter(key=draft.key, resolved_at=None).exclude(
        reason=draft.reason, summary=draft.summary, code_version=settings.RELEASE
    )
    outdated.update(version=models.F("version") + 1, **news)
    open_cases([draft])


def close_cases(keys: Iterable[str], resolution: str, *, actor: str = "system") -> int:
    return Case.objects.filter(key__in=list(keys), resolved_at=None).update(
        resolved_at=timezone.now(), resolved_by=actor, resolution=resolution, version=models.F("version") + 1
    )


def count_open() -> dict[str, int]:
    counts = Case.objects.filter(resolved_at=None).values_list("reason").annotate(count=models.Count("*"))
    return dict(counts)
