"""Runs failed steps again: one case, or a group with one error, at a set pace. Never a case that needs a decision."""

import hashlib
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Exists, F, Max, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from core import db
from core.audit import audit_log
from core.cases import steps
from core.cases.approvals import ActionContext, Preview
from core.cases.kinds import CaseDefinition, CaseKind, Reason
from core.cases.operators import Refused, Stale, require_reason
from core.cases.remedies import Inputs, Remedy
from core.models import Case, Job
from core.models.jobs import kind_of_job
from core.outbox import faults
from core.outbox.handlers import HANDLERS

# Steps a second. The default is a tenth of the peak, which leaves the workers to live traffic.
USUAL_RATE = 50
MAX_RATE = 1000

Merchants = Collection[str] | None

_QUEUED = Exists(Job.objects.filter(id=OuterRef("job")))

NOT_REPEATED = [
    "Repeat a step that is already done: no second charge, journal, shipment or mail.",
    "Touch any case that needs a decision.",
]


class Group(NamedTuple):
    """The open technical cases of one kind of job, with one error under one version."""

    kind: str
    error: str
    code_version: str
    cases: int
    # Of those, the ones that a replay has already queued.
    queued: int
    oldest: datetime
    first_case: str
    # A replay stops here, so that it takes no case that opened after its preview.
    last_case: str

    @property
    def key(self) -> str:
        return group_key(self.kind, self.error, self.code_version)

    @property
    def waiting(self) -> int:
        return self.cases - self.queued


def group_key(*shared: str) -> str:
    """A short name for a group, for an address or a command line."""
    return hashlib.sha256("\n".join(shared).encode()).hexdigest()[:10]


def _technical(merchants: Merchants) -> QuerySet[Case]:
    cases = Case.objects.filter(resolved_at=None, reason=Reason.TECHNICAL_ERROR).exclude(job="")
    return cases if merchants is None else cases.filter(merchant_id__in=merchants)


def open_groups(merchants: Merchants = None) -> list[Group]:
    """Oldest first. One bad release is one group, however many cases it opened, and so one alert."""
    grouped = (
        _technical(merchants)
        .values_list(kind_of_job("job"), "error", "code_version")
        .annotate(
            cases=Count("*"),
            queued=Count("id", filter=Q(_QUEUED)),
            oldest=Min("opened_at"),
            first=Min("id"),
            last=Max("id"),
        )
        .order_by("oldest")
    )
    with db.scanning():
        return [Group(*row) for row in grouped]


def members(group: Group, merchants: Merchants = None) -> QuerySet[Case]:
    """Those that a replay would take, oldest first."""
    same = {"job__startswith": f"{group.kind}:", "error": group.error, "code_version": group.code_version}
    return _technical(merchants).filter(~_QUEUED, id__lte=group.last_case, **same).order_by("id")


def preview(group: Group) -> Preview:
    return Preview(
        will=[
            f"Run the step “{group.kind}” again for {group.waiting:,} of these cases, oldest first.",
            "Go on to the steps that follow it, where they are missing, and close each case that works.",
        ],
        will_not=NOT_REPEATED,
        warnings=_same_version(group.code_version),
    )


def _same_version(code_version: str) -> list[str]:
    if code_version != settings.RELEASE:
        return []
    return [
        f"Version {code_version} failed, and is still running. If the fault is in its code, it will fail again."
    ]


def paced(count: int, rate: int) -> list[datetime | None]:
    """When each of so many jobs may start. The outbox keeps the pace, so it outlives whoever asked."""
    if not 1 <= rate <= MAX_RATE:
        raise Refused(f"The rate must be from 1 to {MAX_RATE} a second.")
    now = timezone.now()
    return [now + timedelta(seconds=n / rate) if n else None for n in range(count)]


@transaction.atomic
def replay_group(
    group: Group, *, rate: int, actor: str, reason: str, limit: int | None = None, merchants: Merchants = None
) -> int:
    """Replay the group as it was previewed, or its oldest `limit`. Returns how many steps were queued."""
    reason = require_reason(reason)
    if group.kind not in HANDLERS:
        raise Refused(f"This version has no step named “{group.kind}”.")
    chosen = members(group, merchants)
    # Locked first and read again, since the statement that waited for a rival's lock cannot see its jobs.
    list(chosen.select_for_update(no_key=True).values_list("id"))
    rows = list(chosen.values_list("id", "job", "merchant_id")[: group.waiting])
    if not rows or len(rows) < group.waiting:
        raise Stale("Some of these cases have been replayed or closed since the preview.")
    rows = rows[:limit]
    faults.replay(*(job for _, job, _ in rows), starts=paced(len(rows), rate))
    Case.objects.filter(id__in=[case_id for case_id, _, _ in rows]).update(version=F("version") + 1)
    for merchant_id in {merchant_id for _, _, merchant_id in rows}:
        audit_log.record(
            actor=actor,
            action="replay.group",
            subject=group.kind,
            merchant_id=merchant_id,
            reason=reason,
            error=group.error,
            code_version=group.code_version,
            rate=rate,
            cases=[case_id for case_id, _, merchant in rows if merchant == merchant_id],
        )
    return len(rows)


class RunAgain(Remedy):
    name = "run_again"
    label = "Run the step again"
    hint = "Once its cause is mended. The case closes when the step works."
    closes = False

    def applies(self, case: Case) -> bool:
        return case.job_kind in HANDLERS and not steps.queued(case)

    def preview(self, case: Case, inputs: Inputs) -> Preview:
        return Preview(
            will=[
                f"Run the step “{case.job_kind}” again.",
                "Go on to the steps that follow it, where they are missing, and close this case if it works.",
            ],
            will_not=NOT_REPEATED[:1],
            warnings=_same_version(case.code_version),
        )

    def run(self, case: Case, inputs: Inputs, context: ActionContext) -> str:
        faults.replay(case.job)
        return "The step is running again. The case closes when it works."


RUN_AGAIN = RunAgain()

# What the cases of parked jobs have in common. An app adds what it knows about its own jobs.
parked_kind = partial(
    CaseDefinition,
    title="Technical error",
    meaning="A step keeps failing. It needs a fix and no decision: mend the cause, then run the step again.",
    reason=Reason.TECHNICAL_ERROR,
    remedies=[RUN_AGAIN],
)
PARKED_JOB = parked_kind(kind=CaseKind.PARKED_JOB, closes_on_next_run=True)
