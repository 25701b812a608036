"""Sums of the work that waits and of the open cases, for the dashboard and the metrics."""

from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, Min, Q, QuerySet
from django.utils import timezone

from core import db
from core.models import Case, Job
from core.models.jobs import kind_of_job


class Jobs(NamedTuple):
    """Those of one kind that wait in one channel with one error, or with none."""

    kind: str
    lane: str
    channel: str
    error: str
    number: int
    since: datetime


def sum_jobs(jobs: QuerySet[Job]) -> list[Jobs]:
    """In one reading of the outbox, which an outage can fill."""
    grouped = jobs.values_list(kind_of_job("id"), "lane", "channel", "error").annotate(
        number=Count("*"), oldest=Min("since")
    )
    with db.scanning():
        return [Jobs(*row) for row in grouped]


def oldest_by_kind(groups: list[Jobs]) -> dict[str, datetime]:
    return {each.kind: each.since for each in sorted(groups, key=lambda each: each.since, reverse=True)}


def sum_cases(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    """The open ones, per queue and reason."""
    rows: QuerySet[Any, Any] = cases.filter(resolved_at=None).values("queue", "reason")
    return list(
        rows.annotate(
            number=Count("*"),
            unowned=Count("id", filter=Q(owner=None)),
            overdue=Count("id", filter=Q(due_at__lt=timezone.now())),
            since=Min("opened_at"),
            oldest=Min("id"),
        )
    )
