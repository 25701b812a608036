"""One case: what happened, what is done and what is missing, the ways out, and who has it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import redirect

from console.common.access import may, require
from console.common.forms import OnceField
from console.common.pages import StaffRequest, action, page, show
from console.common.queues import ACTORS, READERS, WORKERS, find_case, possible_owners
from console.operations.cases.versions import side_by_side
from console.operations.payments.payment_summary import summarize
from core.cases import assignment, remedies, steps
from core.cases.kinds import CaseKind, Reason, definition_of
from core.cases.operators import Refused
from core.cases.review import review
from core.cases.steps import StepState
from core.models import AuditEntry, Case, Job
from core.models.approvals import WAITING
from core.outbox import replay
from core.outbox.queue import job_id
from payments import repository
from payments.remedies.preview import aggregate_of
from payments.rules.money import refundable
from payments.rules.permitted import why_not_refund

CALLS_SHOWN = 6
OTHER_CASES_SHOWN = 10


class CommentForm(forms.Form):
    text = forms.CharField(max_length=4000)
    once = OnceField()


@page("cases/<case_id>/", needs=READERS)
def case(request: StaffRequest, case_id: str) -> HttpResponse:
    user = request.user
    row, queue = find_case(user, case_id)
    if review(row.id):
        row.refresh_from_db()
    offered = remedies.offered(row)
    permitted = {remedy.name: remedy for remedy in offered if may(user, remedy.permission)}
    listed = steps.steps_of(row)
    definition = definition_of(row)
    context = _about_payment(row) if row.payment_id else {}
    busy = context.get("asking") or any(step.state is StepState.UNDER_WAY for step in listed)
    technical = row.reason == Reason.TECHNICAL_ERROR and row.job and not row.resolved_at
    return show(
        request,
        "console/cases/case.html",
        title=definition.title,
        crumbs=[queue.crumb],
        case=row,
        definition=definition,
        versions=side_by_side(row),
        steps=[(step, _buttons(step, permitted)) for step in listed],
        done=sum(step.state is StepState.DONE for step in listed),
        ways_out=[(remedy, remedy.name in permitted) for remedy in offered],
        group_key=technical and replay.group_key(row.job_kind, row.error, row.code_version),
        approvals=row.approvals.filter(WAITING).select_related("requested_by"),
        history=_history(row),
        owners=possible_owners(row) if may(user, queue.work) and not row.resolved_at else None,
        comment_form=CommentForm() if may(user, *ACTORS) else None,
        busy=busy and not row.resolved_at,
        **context,
    )


def _buttons(step: steps.CaseStep, permitted: dict[str, remedies.Remedy]) -> list[remedies.Remedy]:
    undone = step.state in (StepState.MISSING, StepState.UNCERTAIN)
    return [permitted[name] for name in step.remedies if undone and name in permitted]


def _about_payment(row: Case) -> dict[str, Any]:
    aggregate = aggregate_of(row)
    subject = next((each for each in aggregate.operations if each.id == row.subject), None)
    related = [each for each in aggregate.operations if subject and each.attempt_id == subject.attempt_id]
    calls: list[dict[str, Any]] = [{**call, "kind": each.kind} for each in related for call in each.calls]
    others = Case.objects.filter(payment_id=row.payment_id, queue=row.queue, resolved_at=None).exclude(
        id=row.id
    )
    owed_back = row.kind in (CaseKind.HELD_FOR_STRAY_MONEY, CaseKind.HELD_FOR_AMOUNT)
    return {
        "refundable": refundable(aggregate) if owed_back and not why_not_refund(aggregate) else 0,
        "payment": aggregate.payment,
        "payment_summary": summarize(aggregate),
        "calls": sorted(calls, key=lambda call: call["at"], reverse=True)[:CALLS_SHOWN],
        "asking": Job.objects.filter(id=job_id(repository.LOOK_UP, row.subject)).exists(),
        "others": [
            (other, definition_of(other).title) for other in others.order_by("id")[:OTHER_CASES_SHOWN]
        ],
    }


def _history(row: Case) -> list[dict[str, Any]]:
    said = [
        {"at": each.at, "who": each.author, "text": each.text, "comment_id": each.id}
        for each in row.comments.all()
    ]
    done = [
        {"at": entry.at, "who": entry.actor, "did": _deed(entry), "text": entry.reason}
        for entry in AuditEntry.objects.filter(subject=row.id)
    ]
    return sorted(said + done, key=lambda item: item["at"])


def _deed(entry: AuditEntry) -> str:
    detail = entry.detail
    if entry.action == "case.assign":
        if detail["owner"] == entry.actor:
            return "claimed it"
        return f"gave it to {detail['owner']}" if detail["owner"] else "left it without an owner"
    verbs = {
        "approval.request": "asked for approval of",
        "approval.approved": "approved",
        "approval.rejected": "rejected",
        "approval.withdrawn": "withdrew",
        "approval.cancel": "canceled the request for",
        "approval.stale": "could no longer approve",
    }
    return f"{verbs.get(entry.action, 'used')} “{detail.get('title', entry.action)}”"


@action("cases/<case_id>/assign/", needs=WORKERS)
def assign_case(request: StaffRequest, case_id: str) -> HttpResponse:
    row, queue = find_case(request.user, case_id)
    require(request.user, queue.work)
    if request.method == "POST":
        form = forms.Form(request.POST)
        form.fields.update(
            owner=forms.ModelChoiceField(possible_owners(row), required=False),
            seen=forms.IntegerField(required=False),
        )
        if not form.is_valid():
            raise BadRequest("That person cannot work this case.")
        given = form.cleaned_data
        try:
            assignment.assign(
                row.id, given["owner"], seen_owner_id=given["seen"], actor=request.user.username
            )
        except Refused as refusal:
            messages.warning(request, str(refusal))
    return redirect("admin:case", row.id)


@action("cases/<case_id>/comment/", needs=ACTORS)
def comment_on_case(request: StaffRequest, case_id: str) -> HttpResponse:
    row, _ = find_case(request.user, case_id)
    form = CommentForm(request.POST)
    if form.is_valid():
        assignment.comment(
            row.id, form.cleaned_data["text"], key=form.cleaned_data["once"], author=request.user.username
        )
    elif request.method == "POST":
        messages.warning(request, "The comment was not added. It needs from 1 to 4,000 characters of text.")
    return redirect("admin:case", row.id)
