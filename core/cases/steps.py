"""The steps of a case, each done with its proof, missing or uncertain. They are derived, and never stored."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, StrEnum

from core.cases.kinds import Reason, definition_of
from core.cases.remedies import per_case
from core.models import Case, Job


class Stage(IntEnum):
    RECEIVE = 1
    READ = 2
    MATCH = 3
    CALL = 4
    BOOK = 5
    PUBLISH = 6
    EFFECT = 7


class StepState(StrEnum):
    DONE = "done"
    MISSING = "missing"
    UNCERTAIN = "uncertain"
    # Queued or running, so there is nothing to press.
    UNDER_WAY = "under way"
    # It follows by itself once an earlier step is done.
    WAITING = "waiting"
    SKIPPED = "skipped"


@dataclass(frozen=True, kw_only=True)
class CaseStep:
    stage: Stage
    title: str
    state: StepState
    # What happened, or why not.
    detail: str = ""
    at: datetime | None = None
    # The id of the receipt, journal, event or effect that shows it.
    proof: str = ""
    code_version: str = ""
    # Of a step that is done: what stops it from happening again.
    guard: str = ""
    # The names of the remedies that would complete it. Each gets a button if it applies and is permitted.
    remedies: tuple[str, ...] = ()


StepSource = Callable[[Case], Iterable[CaseStep]]


@per_case
def queued(case: Case) -> bool:
    """Whether the job of its missing step is in the outbox."""
    return bool(case.job) and Job.objects.filter(id=case.job).exists()


def steps_of(case: Case) -> list[CaseStep]:
    sources = definition_of(case).steps
    found = sorted((step for source in sources for step in source(case)), key=lambda step: step.stage)
    parked = case.reason == Reason.TECHNICAL_ERROR and case.job and case.resolved_at is None
    if parked and not any("run_again" in step.remedies for step in found):
        found.append(
            CaseStep(
                stage=Stage.EFFECT,
                title=f"Run the step “{case.job_kind}”",
                state=StepState.UNDER_WAY if queued(case) else StepState.MISSING,
                detail=case.error,
                code_version=case.code_version,
                remedies=("run_again",),
            )
        )
    return found
