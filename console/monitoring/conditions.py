"""What is wrong now. It goes by age and never by number, so a flood of fresh work hides nothing."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from console.common import task_leases
from console.models import TaskLease
from core import db
from core.cases.kinds import CaseKind, Reason
from core.db.clock import database_now
from core.models import Case, Lane, LaneState, ProviderAccount
from core.outbox import lanes
from core.text import duration
from payments import declines, outages
from payments.models import Dispute, Operation
from payments.models.dispute import NEEDS_RESPONSE
from payments.restore_guard.hold import why_held
from reconciliation.matching import mismatches

# Each kind's title, which is also the heading of its runbook in docs/monitoring.md.
KINDS = {
    "restored_database": "Restored database",
    "database_down": "Database down",
    "dead_worker": "Dead worker",
    "dead_beat": "Dead beat",
    "wrong_clock": "Wrong clock",
    "old_backlog": "Old backlog",
    "old_unknown": "Old unknown operations",
    "refused_credentials": "Refused credentials",
    "decline_rate": "High decline rate",
    "parked_work": "Parked work",
    "overdue_case": "Overdue cases",
    "high_risk_mismatch": "High-risk mismatch",
    "unclaimed_dispute": "Unclaimed dispute",
    "dispute_deadline": "Dispute deadline",
}
# Work that flows is done in seconds, and retries bridge a restart or a short outage well within this.
TOO_OLD = timedelta(minutes=15)
# How long before a dispute's deadline its reminder goes out. It outlasts a weekend.
DEADLINE_NEAR = timedelta(days=3)
# A host's clock may differ this much from the database's without an alert.
TOLERATED_SKEW = timedelta(seconds=10)
IN_DOUBT_SINCE = Coalesce("first_sent_at", "created_at")
# When the timed tasks last came back. The lanes then get a minute to be woken.
_RESUMED = "upkeep_resumed"

# These have an alert of their own, which names the oldest, so a bad release raises one and not two.
_PARKED = Q(reason=Reason.TECHNICAL_ERROR) & ~Q(job="")


class AlertCondition(NamedTuple):
    kind: str
    # What tells it from others of its kind.
    group: str
    summary: str
    number: int = 1
    subject: str = ""
    merchant_id: str = ""
    # When its latest item joined it. Set it only where every item must be announced as soon as it comes.
    grew_at: datetime | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.group}"


def heartbeats() -> dict[str, datetime | None]:
    seen = dict(LaneState.objects.values_list("lane", "heartbeat_at"))
    return {lane: seen.get(lane) for lane in Lane.values} | {
        task_leases.UPKEEP: task_leases.get(task_leases.UPKEEP)
    }


def note_upkeep() -> None:
    now = database_now()
    if _is_silent(task_leases.get(task_leases.UPKEEP)):
        task_leases.put(_RESUMED, now)
    task_leases.put(task_leases.UPKEEP, now)


def _is_silent(last: datetime | None) -> bool:
    return last is None or last < database_now() - lanes.SILENCE


def silent_lanes() -> list[str]:
    """Those that no worker has served for a minute. Upkeep is among them if no timed task has run."""
    return [lane for lane, at in heartbeats().items() if _is_silent(at)]


def current() -> list[AlertCondition]:
    now = timezone.now()
    silent = silent_lanes()
    return [
        *_restore(),
        *_silence(silent),
        *_clocks(),
        *_backlog(now, silent),
        *_unknowns(now),
        *_credentials(),
        *_declines(now),
        *_cases(now),
        *_disputes(now),
    ]


def _restore() -> Iterator[AlertCondition]:
    if summary := why_held():
        yield AlertCondition("restored_database", "", summary)


def _silence(silent: list[str]) -> Iterator[AlertCondition]:
    unserved = [lane for lane in silent if lane != task_leases.UPKEEP]
    if unserved and _is_silent(task_leases.get(_RESUMED)):
        summary = f"No worker has served {', '.join(unserved)} for a minute."
        yield AlertCondition("dead_worker", "", summary, len(unserved))
    if task_leases.UPKEEP in silent:
        summary = "No timed task has run for a minute. Beat, the upkeep worker or Redis is down."
        yield AlertCondition("dead_beat", "", summary)


def _clocks() -> Iterator[AlertCondition]:
    recent = TaskLease.objects.filter(
        name__startswith=task_leases.WRONG_CLOCK, at__gt=database_now() - lanes.SILENCE
    )
    for note in recent:
        host = note.name.removeprefix(task_leases.WRONG_CLOCK)
        summary = f"The clocks of {host} and the database differ by more than {duration(TOLERATED_SKEW)}."
        yield AlertCondition("wrong_clock", host, summary)


def _summed(rows: QuerySet[Any], since: Any, *groups: str) -> list[dict[str, Any]]:
    # Ids sort by time.
    return list(rows.values(*groups).annotate(number=Count("*"), first=Min(since), oldest=Min("id")))


def _oldest(subject: str, since: datetime) -> str:
    """A summary is stored with ids, and is shown and sent with their labels (console/common/labels.py)."""
    return f"The oldest has waited {duration(timezone.now() - since)}: {subject}."


def _backlog(now: datetime, silent: list[str]) -> Iterator[AlertCondition]:
    # An unknown operation's job waits with it, and is left to that alert.
    in_doubt = Operation.objects.filter(status=Operation.Status.UNKNOWN).values_list("id", flat=True)
    old = lanes.backlog().filter(since__lt=now - TOO_OLD).exclude(lane__in=silent)
    old = old.exclude(id__in=[f"send:{each}" for each in in_doubt])
    with db.scanning():
        found = [
            (group, old.filter(lane=group["lane"]).order_by("since").first())
            for group in _summed(old, "since", "lane")
        ]
    for group, job in found:
        if job:
            subject = job.id.partition(":")[2]
            summary = f"Old jobs in the lane “{Lane(job.lane).label}”: {group['number']}. {_oldest(subject, job.since)}"
            cause = f" Its error: {job.error}." if job.error else ""
            yield AlertCondition("old_backlog", job.lane, summary + cause, group["number"], subject)


def _unknowns(now: datetime) -> Iterator[AlertCondition]:
    unknown = Operation.objects.filter(status=Operation.Status.UNKNOWN).alias(since=IN_DOUBT_SINCE)
    for group in _summed(
        unknown.filter(since__lt=now - TOO_OLD), IN_DOUBT_SINCE, "merchant_id", "account_id"
    ):
        yield _about("old_unknown", group["account_id"], f"Unknown outcomes at {group['account_id']}", group)


def _credentials() -> Iterator[AlertCondition]:
    with db.scanning():
        waiting = dict(outages.refused_jobs().values_list("channel").annotate(number=Count("*")))
    for key, name, merchant_id in ProviderAccount.objects.filter(id__in=waiting).values_list(
        "id", "name", "merchant_id"
    ):
        summary = f"The provider refuses the credentials of {name}. Calls that wait: {waiting[key]}."
        yield AlertCondition("refused_credentials", key, summary, waiting[key], key, merchant_id)


def _declines(now: datetime) -> Iterator[AlertCondition]:
    for key, number in declines.jumps(now):
        account = ProviderAccount.objects.get(id=key)
        summary = f"Declines at {account.name} in the last ten minutes: {number}. "
        summary += "It may be card testing, or a fault in the account."
        yield AlertCondition("decline_rate", key, summary, number, key, account.merchant_id)


def _cases(now: datetime) -> Iterator[AlertCondition]:
    cases = Case.objects.filter(resolved_at=None)
    for group in _summed(cases.filter(_PARKED), "opened_at", "error"):
        digest = hashlib.sha256(group["error"].encode()).hexdigest()[:16]
        yield _about("parked_work", digest, f"Steps parked with the error “{group['error']}”", group)
    overdue = cases.filter(due_at__lt=now).exclude(_PARKED)
    for group in _summed(overdue, "opened_at", "merchant_id", "queue"):
        what = f"Cases past their age limit in the {group['queue']} queue"
        yield _about("overdue_case", f"{group['queue']}:{group['merchant_id']}", what, group)
    for group in _summed(mismatches.high_risk(), "opened_at", "merchant_id", "account_id"):
        what = f"Mismatches that hold money at {group['account_id']}"
        yield _about("high_risk_mismatch", group["account_id"], what, group)


def _disputes(now: datetime) -> Iterator[AlertCondition]:
    unclaimed = Case.objects.filter(queue="red", kind=CaseKind.DISPUTE, resolved_at=None, owner=None)
    for merchant_id, number, newest, grew_at in unclaimed.values_list("merchant_id").annotate(
        Count("id"), Max("id"), Max("opened_at")
    ):
        summary = f"Disputes and fraud warnings that nobody has claimed: {number}. The newest is {newest}."
        yield AlertCondition("unclaimed_dispute", merchant_id, summary, number, newest, merchant_id, grew_at)
    due = Dispute.objects.filter(NEEDS_RESPONSE, respond_by__lt=now + DEADLINE_NEAR)
    for merchant_id, number, first, last in due.values_list("merchant_id").annotate(
        Count("id"), Min("respond_by"), Max("respond_by")
    ):
        # The latest is the news, since each of the others was announced in its turn.
        for subject in due.filter(merchant_id=merchant_id, respond_by=last).values_list(
            "payment_id", flat=True
        )[:1]:
            others = f" With it, {number} are due, the first {_by(first, now)}." if number > 1 else ""
            summary = f"A dispute must be answered at the provider {_by(last, now)}: {subject}.{others}"
            grew_at = last - DEADLINE_NEAR
            yield AlertCondition(
                "dispute_deadline", merchant_id, summary, number, subject, merchant_id, grew_at
            )


def _by(deadline: datetime, now: datetime) -> str:
    return f"by {deadline.astimezone(UTC):%Y-%m-%d %H:%M} UTC{', which has passed' if deadline < now else ''}"


def _about(kind: str, key: str, what: str, group: dict[str, Any]) -> AlertCondition:
    summary = f"{what}: {group['number']}. {_oldest(group['oldest'], group['first'])}"
    return AlertCondition(
        kind, key, summary, group["number"], group["oldest"], group.get("merchant_id") or ""
    )
