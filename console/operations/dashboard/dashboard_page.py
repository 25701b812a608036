"""The first page."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponse
from django.utils import timezone

from console.common import task_leases
from console.common.access import Can, may, reach
from console.common.forms import Filters
from console.common.pages import Menu, StaffRequest, page, show
from console.common.queues import MISMATCH, RED
from console.monitoring import backlog
from console.operations.dashboard import charts, daily_counts, open_work
from core.models import Mode


@page("", needs=(), menu=Menu("Operations", "Dashboard", "monitor_heart", order=10))
def index(request: StaffRequest) -> HttpResponse:
    user = request.user
    if not may(user, Can.VIEW_PAYMENTS):
        return show(
            request, "console/base.html", title="Cuadre", lead="Your roles do not include viewing payments."
        )
    filters = Filters(request)
    merchants = [each for each in filters.merchants if each.id in filters.merchant_ids]
    # Test money is never added to real money.
    charted = [each for each in merchants if each.mode == Mode.LIVE] or merchants
    by_money = may(user, Can.READ_LEDGER)
    cases, jobs = open_work.open_cases(user), backlog.sum_jobs(open_work.waiting_jobs(user))
    lane_health = open_work.lane_health() if reach(user) is None else []
    return show(
        request,
        "console/dashboard.html",
        title="Dashboard",
        now=timezone.now(),
        waiting=open_work.unprocessed(user, cases, jobs),
        cases={name: sum(each[name] for each in cases) for name in ("number", "unowned", "overdue")},
        mismatches=sum(each["number"] for each in cases if each["queue"] == MISMATCH.name),
        queue_of={name: _queue_with(cases, name) for name in ("unowned", "overdue")},
        unknown=open_work.unknown_operations(user),
        lanes=lane_health,
        unserved=[each["label"] for each in lane_health if not each["served"]],
        accounts=open_work.provider_health(
            user, charts.today_of(filters.merchants) - timedelta(days=1), jobs
        ),
        filters=filters,
        charts=charts.charts(charted, request.GET.get("currency", ""), by_money=by_money),
        only_live=len(charted) < len(merchants),
        by_money=by_money,
        counted_to=task_leases.get(daily_counts.COUNTED_TO),
    )


def _queue_with(cases: list[dict[str, Any]], measure: str) -> str:
    """A tile counts both queues and can open only one, which must not be the empty one."""
    holding = {each["queue"] for each in cases if each[measure]}
    return f"admin:{(MISMATCH if holding == {MISMATCH.name} else RED).page}"
