"""The kinds of case. Each app defines its own in its `kinds.py`, and registers them when it starts.

Code that opens a case names its kind. The console then titles, explains, remedies and closes the case from
that kind's definition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from django.db import models

from core.models import Case

if TYPE_CHECKING:
    from core.cases.remedies import Remedy
    from core.cases.steps import StepSource


class CaseKind(StrEnum):
    """The kinds in the red queue. Those in the mismatch queue are reconciliation's `Mismatch` values."""

    UNMATCHED_WEBHOOK = auto()
    UNSUPPORTED_WEBHOOK = auto()
    AMOUNT_CONFLICT = auto()
    CONTRADICTION = auto()
    WAITING_FACT = auto()
    UNANSWERED_CALLS = auto()
    UNRESOLVED_OPERATION = auto()
    MISTYPED_REFERENCE = auto()
    EXPIRED_HOLD = auto()
    UNCANCELED_HOLD = auto()
    STRAY_MONEY = auto()
    HELD_FOR_STRAY_MONEY = auto()
    HELD_FOR_AMOUNT = auto()
    REVERSAL = auto()
    DISPUTE = auto()
    FAILED_EFFECT = auto()
    UNCERTAIN_EFFECT = auto()
    REFUSED_CREDENTIALS = auto()
    FORBIDDEN_OPERATION = auto()
    PARKED_JOB = auto()
    PARKED_WEBHOOK = auto()
    PARKED_CALL = auto()
    PARKED_LOOK_UP = auto()
    PARKED_WATCH = auto()
    PARKED_EFFECT = auto()
    PARKED_IMPORT = auto()


class Reason(models.TextChoices):
    """What the API, the metrics and the runbooks group cases by. Several kinds can share one."""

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


class Over(NamedTuple):
    """The case's cause is gone, and nothing is left for a person to see."""

    resolution: str


class StillOpen(NamedTuple):
    """What an open case should say now. The amount and the kind stay as they are unless they are given."""

    summary: str
    amount: int | None = None
    kind: str = ""


@dataclass(frozen=True, kw_only=True)
class CaseDefinition:
    kind: str
    title: str
    # What such a case means, and what to do first, in a sentence or two.
    meaning: str
    reason: models.TextChoices
    queue: str = "red"
    # The usual limit. A case that holds up something else, such as a refund, is opened with its own.
    limit: AgeLimit = AgeLimit.FULFILMENT
    # Locks whatever live traffic locks before it touches such a case: a receipt, a payment, an effect.
    lock: Callable[[Case], object] = lambda case: None
    steps: Sequence[StepSource] = ()
    # The console offers them in this order.
    remedies: Sequence[Remedy] = ()
    # Compares an open case with the present, and changes nothing: see core/cases/review.py. A kind needs
    # none if the code that opens its cases also restates and closes them, or if only a person may.
    review: Callable[[Case], Over | StillOpen | None] | None = None
    # The kinds of job that are parked in such a case.
    jobs: Sequence[str] = ()
    # Its job is queued afresh from time to time, and any run that works closes the case.
    closes_on_next_run: bool = False


DEFINITIONS: dict[str, CaseDefinition] = {}


def register(*definitions: CaseDefinition) -> None:
    DEFINITIONS.update({definition.kind: definition for definition in definitions})


def definition_of(case: Case) -> CaseDefinition:
    return DEFINITIONS[case.kind]


def for_parked(job_kind: str) -> CaseDefinition:
    own = (definition for definition in DEFINITIONS.values() if job_kind in definition.jobs)
    return next(own, DEFINITIONS[CaseKind.PARKED_JOB])
