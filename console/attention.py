"""What is waiting or going wrong now. It is read live, since it matters most when the workers have stopped."""

from datetime import date, datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Count, Exists, Func, Min, OuterRef, Q, QuerySet, Sum, TextField, Value
from django.db.models.functions import Cast, Concat
from django.utils import timezone

from console.access import may, reach, scoped
from console.models import Tally
from console.queue.queues import QUEUES
from core import db
from core.cases import AgeLimit
from core.models import Case, Job, Lane, ProviderAccount
from core.outbox import lanes
from payments.models import Endpoint, Operation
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


def _past_limit(since: datetime) -> bool:
    return timezone.now() - since > AgeLimit.FULFILMENT.value


def _backlog(user: User) -> QuerySet[Job]:
    if reach(user) is None:
        return lanes.backlog()
    channels = [
        key
        for model in (ProviderAccount, Endpoint)
        for key in scoped(user, model).values_list("pk", flat=True)
    ]
    # Receipts share one channel.
    ours = scoped(user, Receipt).filter(id=_part_of(OuterRef("id"), 2))
    return lanes.backlog().filter(Q(channel__in=channels) | Q(Exists(ours), lane=Lane.RECEIPTS))


def _part_of(job_id: Any, number: int) -> Func:
    return Func(job_id, Value(":"), number, function="split_part", output_field=TextField())


def open_cases(user: User) -> list[dict[str, Any]]:
    """Per reason, in the queues that the user may read."""
    readable = [name for name, queue in QUEUES.items() if may(user, *queue.read)]
    rows: QuerySet[Any, Any] = (
        scoped(user, Case).filter(resolved_at=None, queue__in=readable).values("reason")
    )
    return list(
        rows.annotate(
            number=Count("*"),
            unowned=Count("id", filter=Q(owner=None)),
            late=Count("id", filter=Q(due_at__lt=timezone.now())),
            since=Min("opened_at"),
            oldest=Min("id"),
        )
    )


def unprocessed(user: User, cases: list[dict[str, Any]]) -> list[Waiting]:
    """The oldest first. It goes by age and not by number, so that a flood of fresh work hides nothing."""
    found = [
        Waiting(
            each["reason"].replace("_", " ").capitalize(),
            each["number"],
            each["since"],
            each["oldest"],
            late=each["late"] > 0,
            is_case=True,
        )
        for each in cases
    ]
    # The least of "time|id" names the oldest job without a sort.
    dated_id = Concat(Cast("since", TextField()), Value("|"), "id", output_field=TextField())
    with db.scanning():
        jobs = list(
            _backlog(user)
            .annotate(kind=_part_of("id", 1))
            .values_list("kind")
            .annotate(Count("id"), Min("since"), first=Min(dated_id))
        )
    for name, number, since, first in jobs:
        label = _JOB_TYPES.get(name, name.replace("_", " ").capitalize())
        found.append(
            Waiting(label, number, since, first.partition("|")[2].partition(":")[2], _past_limit(since))
        )
    early = scoped(user, Receipt).filter(status=Receipt.Status.WAITING)
    found += _summed("Receipts that came too early", early, "received_at")
    return sorted(found, key=lambda each: each.since)


def unknown_operations(user: User) -> Waiting | None:
    unknown = scoped(user, Operation).filter(status=Operation.Status.UNKNOWN)
    return next(iter(_summed("Unknown operations", unknown, "created_at")), None)


def _summed(label: str, rows: QuerySet[Any], made_at: str) -> list[Waiting]:
    sums = rows.aggregate(number=Count("*"), since=Min(made_at), oldest=Min("id"))
    return [Waiting(label, late=_past_limit(sums["since"]), **sums)] if sums["number"] else []


def provider_health(user: User, since: date) -> list[dict[str, Any]]:
    """Each account's calls from that day on, and the error that most of its waiting calls now have."""
    accounts = scoped(user, ProviderAccount).select_related("merchant").defer("credentials")
    health: dict[str, dict[str, Any]] = {
        each.id: {"account": each, "failed_calls": 0, "answered_calls": 0, "retrying": 0, "error": ""}
        for each in accounts.order_by("merchant__name", "name")
    }
    calls = Tally.objects.filter(account_id__in=health, day__gte=since, measure__endswith="_calls")
    for account_id, measure, count in calls.values_list("account_id", "measure").annotate(Sum("count")):
        health[account_id][measure] = count
    failing = Job.objects.filter(lane=Lane.CALLS, channel__in=health).exclude(error="")
    with db.scanning():
        for account_id, error, count in (
            failing.values_list("channel", "error").annotate(n=Count("*")).order_by("n")
        ):
            health[account_id]["retrying"] += count
            health[account_id]["error"] = error
    return sorted(health.values(), key=lambda each: (-each["retrying"], not each["account"].paused))


def lane_health() -> list[dict[str, Any]]:
    silent_since = timezone.now() - 3 * lanes.HEARTBEAT
    return [
        {
            **status,
            "lane": lane,
            "label": Lane(lane).label,
            "served": bool(status["last_heartbeat"] and status["last_heartbeat"] > silent_since),
        }
        for lane, status in lanes.statuses().items()
    ]
