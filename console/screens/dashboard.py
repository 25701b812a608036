"""The first page, and the switches that pause work."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from console import attention, charts
from console.access import Can, may, reach
from console.forms import Filters, ReasonForm, carry_out, posted
from console.models import TallyMark
from console.pages import Menu, StaffRequest, action, page, show
from core.models import Lane, Mode
from core.outbox import lanes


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
    cases = attention.open_cases(user)
    waiting = attention.unprocessed(user, cases)
    lane_health = attention.lane_health() if reach(user) is None else []
    return show(
        request,
        "console/dashboard.html",
        title="Dashboard",
        now=timezone.now(),
        waiting=waiting,
        cases={name: sum(each[name] for each in cases) for name in ("number", "unowned", "late")},
        unknown=attention.unknown_operations(user),
        lanes=lane_health,
        unserved=[each["label"] for each in lane_health if not each["served"]],
        accounts=attention.provider_health(user, charts.today_of(filters.merchants) - timedelta(days=1)),
        filters=filters,
        charts=charts.charts(charted, request.GET.get("currency", ""), by_money=by_money),
        only_live=len(charted) < len(merchants),
        by_money=by_money,
        mark=TallyMark.objects.first(),
    )


@action("lanes/<lane>/pause/", needs=Can.REPAIR, installation_wide=True)
def pause_lane(request: StaffRequest, lane: str) -> HttpResponse:
    lead = "Its work waits, for every merchant, and none is lost. Calls that are in flight finish."
    return _switch(request, lane, "Pause", lead)


@action("lanes/<lane>/resume/", needs=Can.REPAIR, installation_wide=True)
def resume_lane(request: StaffRequest, lane: str) -> HttpResponse:
    return _switch(request, lane, "Resume", "The work that has waited runs now, within its rate limits.")


def _switch(request: StaffRequest, lane: str, verb: str, lead: str) -> HttpResponse:
    if lane not in Lane.values:
        raise Http404

    def do(given: dict[str, Any]) -> HttpResponse:
        lanes.set_paused(lane, verb == "Pause", actor=request.user.username, reason=given["reason"])
        messages.success(request, f"The lane is {verb.lower()}d.")
        return redirect("admin:index")

    return carry_out(
        request,
        ReasonForm(posted(request)),
        do,
        title=f"{verb} the lane: {Lane(lane).label}",
        lead=lead,
        button=verb,
        danger=verb == "Pause",
        back=reverse("admin:index"),
    )
