"""The switches that hold back a lane's work, or one provider account's calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from console.common.access import Can, find
from console.common.forms import ReasonForm, carry_out, posted
from console.common.pages import StaffRequest, action
from console.settings import changes
from core.models import Lane, ProviderAccount
from core.outbox import lanes


@action("lanes/<lane>/pause/", needs=Can.REPAIR, installation_wide=True)
def pause_lane(request: StaffRequest, lane: str) -> HttpResponse:
    lead = "Its work waits, for every merchant, and none is lost. Calls that are in flight finish."
    return _switch_lane(request, lane, lead, paused=True)


@action("lanes/<lane>/resume/", needs=Can.REPAIR, installation_wide=True)
def resume_lane(request: StaffRequest, lane: str) -> HttpResponse:
    lead = "The work that has waited runs now, within its rate limits."
    return _switch_lane(request, lane, lead, paused=False)


@action("merchants/accounts/<account_id>/pause/", needs=(Can.CONFIGURE, Can.REPAIR))
def pause_account(request: StaffRequest, account_id: str) -> HttpResponse:
    lead = "Its calls wait, captures and refunds too. Payments are still accepted, and webhooks still read."
    return _switch_account(request, account_id, lead, paused=True)


@action("merchants/accounts/<account_id>/resume/", needs=(Can.CONFIGURE, Can.REPAIR))
def resume_account(request: StaffRequest, account_id: str) -> HttpResponse:
    lead = "The calls that have waited go out now, within its rate limit."
    return _switch_account(request, account_id, lead, paused=False)


def _switch_lane(request: StaffRequest, lane: str, lead: str, *, paused: bool) -> HttpResponse:
    if lane not in Lane.values:
        raise Http404
    switch, facts = partial(lanes.set_paused, lane, paused), [("Lane", Lane(lane).label)]
    return _confirm(request, "lane", paused, switch, reverse("admin:index"), lead=lead, facts=facts)


def _switch_account(request: StaffRequest, account_id: str, lead: str, *, paused: bool) -> HttpResponse:
    row = find(request.user, ProviderAccount, account_id)
    switch, back = (
        partial(changes.change_account, row, {"paused": paused}),
        reverse("admin:account", args=[row.id]),
    )
    facts = [("Account", row), ("Merchant", row.merchant)]
    return _confirm(request, "account", paused, switch, back, lead=lead, facts=facts)


def _confirm(
    request: StaffRequest, what: str, paused: bool, switch: Callable[..., Any], back: str, **context: Any
) -> HttpResponse:
    verb = "Pause" if paused else "Resume"

    def do(given: dict[str, Any]) -> HttpResponse:
        switch(actor=request.user.username, reason=given["reason"])
        messages.success(request, f"The {what} is {verb.lower()}d.")
        return redirect(back)

    form = ReasonForm(posted(request))
    return carry_out(
        request, form, do, title=f"{verb} the {what}", button=verb, danger=paused, back=back, **context
    )
