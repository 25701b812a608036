"""What is waiting or going wrong now. It is read live, since it matters most when the workers have stopped."""

from collections import Counter
from datetime import date, datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Count, Exists, Min, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Substr
from django.utils import timezone

from console.common.access import may, reach, scoped
from console.common.queues import QUEUES
from console.models import DailyCount
from console.monitoring import backlog
from core import db
from core.cases.kinds import AgeLimit
from core.models import Case, Job, Lane, ProviderAccount
from core.models.jobs import kind_of_job
from core.outbox import lanes
from core.outbox.queue import job_id
from payments.models import Endpoint, Kind, Operation
from payments.models.operation import OPEN
from webhooks.inbox import READ
from webhooks.models import Receipt

_JOB_TYPES = {
    "send": "Provider calls to make",
    "look_up": "Look-ups to make",
    "watch": "Payments to check",
    "read_receipt": "Receipts to read",
    "confirm_receipt": "Receipts to confirm",
    "deliver": "Deliveries to the shop",
    "mail": "Mail to customers",
}
# The limits of the cases that they would become. Any other kind may be holding up an order.
_LIMITS = {"mail": AgeLimit.NOTICE, "refund": AgeLimit.REFUND}
# Work that flows is done in seconds.
SLOW_SECONDS = 60


class Waiting(NamedTuple):
    """All the unprocessed items of one type."""

    type: str
    number: int
    since: datetime
    oldest: str
    late: bool
    is_case: bool = False

    @property
    def tone(self) -> str:
        slow = (timezone.now() - self.since).total_seconds() > SLOW_SECONDS
        return "bad" if self.late else "warn" if slow or self.is_case else "plain"


def _past_limit(since: datetime, kind: str) -> bool:
    return timezone.now() - since > _LIMITS.get(kind, AgeLimit.FULFILMENT).value


def waiting_jobs(user: User) -> QuerySet[Job]:
    if reach(user) is None:
        return lanes.backlog()
    channels = [
        key
        for model in (ProviderAccount, Endpoint)
        for key in scoped(user, model).values_list("pk", flat=True)
    ]
    # Receipts share one channel.
    ours = scoped(user, Receipt).filter(id=Substr(OuterRef("id"), len(job_id(READ, "")) + 1))
    return lanes.backlog().filter(Q(channel__in=channels) | Q(lane=Lane.RECEIPTS) & Q(Exists(ours)))


def open_cases(user: User) -> list[dict[str, Any]]:
    """Per reason, in the queues that the user may read."""
    readable = [name for name, queue in QUEUES.items() if may(user, *queue.read)]
    return backlog.sum_cases(scoped(user, Case).filter(queue__in=readable))


def unprocessed(user: User, cases: list[dict[str, Any]], jobs: list[backlog.Jobs]) -> list[Waiting]:
    """The oldest first. It goes by age and not by number, so that a flood of fresh work hides nothing."""
    found = [
        Waiting(
            each["reason"].replace("_", " ").capitalize(),
            each["number"],
            each["since"],
            each["oldest"],
            late=each["overdue"] > 0,
            is_case=True,
        )
        for each in cases
    ]
    oldest = backlog.oldest_by_kind(jobs)
    named = waiting_jobs(user).filter(since__in=oldest.values()).values_list(kind_of_job("id"), "since")
    with db.scanning():
        first = {(kind, since): key for kind, since, key in named.annotate(Min("id"))}
    for kind, since in oldest.items():
        label = _JOB_TYPES.get(kind, kind.replace("_", " ").capitalize())
        number = sum(each.number for each in jobs if each.kind == kind)
        # The oldest may have been done since it was counted.
        subject = first.get((kind, since), "").partition(":")[2]
        found.append(Waiting(label, number, since, subject, _past_limit(since, kind)))
    early = scoped(user, Receipt).filter(status=Receipt.Status.WAITING)
    found += _summed("Receipts that came too early", early, "received_at")
    # The payment's condition reaches an index that holds only these.
    refunds = scoped(user, Operation).filter(OPEN, kind=Kind.REFUND, payment__pending_refund_amount__gt=0)
    found += _summed("Refunds not yet confirmed", refunds, "created_at", Kind.REFUND)
    return sorted(found, key=lambda each: each.since)


def unknown_operations(user: User) -> Waiting | None:
    unknown = scoped(user, Operation).filter(status=Operation.Status.UNKNOWN)
    return next(iter(_summed("Unknown operations", unknown, "created_at")), None)


def _summed(label: str, rows: QuerySet[Any], made_at: str, kind: str = "") -> list[Waiting]:
    sums = rows.aggregate(number=Count("*"), since=Min(made_at), oldest=Min("id"))
    return [Waiting(label, late=_past_limit(sums["since"], kind), **sums)] if sums["number"] else []


def provider_health(user: User, since: date, jobs: list[backlog.Jobs]) -> list[dict[str, Any]]:
    """Each account's calls from that day on, and the error that most of its waiting calls now have."""
    accounts = scoped(user, ProviderAccount).select_related("merchant").defer("credentials")
    health: dict[str, dict[str, Any]] = {
        each.id: {"account": each, "failed_calls": 0, "answered_calls": 0, "retrying": 0, "error": ""}
        for each in accounts.order_by("merchant__name", "name")
    }
    calls = DailyCount.objects.filter(account_id__in=health, day__gte=since, measure__endswith="_calls")
    for account_id, measure, count in calls.values_list("account_id", "measure").annotate(Sum("count")):
        health[account_id][measure] = count
    errors = Counter[tuple[str, str]]()
    for group in jobs:
        if group.error and group.channel in health and group.lane == Lane.CALLS:
            errors[group.channel, group.error] += group.number
    for (account_id, error), count in reversed(errors.most_common()):
        health[account_id]["retrying"] += count
        health[account_id]["error"] = error
    return sorted(health.values(), key=lambda each: (-each["retrying"], not each["account"].paused))


def lane_health() -> list[dict[str, Any]]:
    silent_since = timezone.now() - lanes.SILENCE
    return [
        {
            **status,
            "lane": lane,
            "label": Lane(lane).label,
            "served": bool(status["last_heartbeat"] and status["last_heartbeat"] > silent_since),
        }
        for lane, status in lanes.statuses().items()
    ]
