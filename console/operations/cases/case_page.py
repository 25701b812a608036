"""One case: what happened, what is done and what is missing, the ways out, and who has it."""

from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from console.common.access import may, require
from console.common.forms import OnceField
from console.common.labels import Label, labels_of
from console.common.pages import StaffRequest, action, page, show
from console.common.queues import ACTORS, READERS, WORKERS, find_case, possible_owners
from console.operations.cases.history import history_of
from console.operations.cases.versions import side_by_side
from console.operations.disputes.dispute_list import DisputeRow, rows_of
from console.operations.payments.payment_summary import summarize
from core.cases import approvals, assignment, remedies, steps
from core.cases.kinds import CaseKind, Reason, definition_of
from core.cases.operators import Refused
from core.cases.review import review
from core.cases.steps import CaseStep, StepState
from core.models import Approval, Case, Job
from core.outbox import replay
from core.outbox.queue import job_id
from payments import repository
from payments.remedies.preview import aggregate_of
from payments.rules.disputes import case_key
from payments.rules.money import refundable
from payments.rules.permitted import why_not_refund
from reconciliation.repairs.unmatching import matches_by_hand

CALLS_SHOWN = 6
OTHER_CASES_SHOWN = 10
_NEEDS_A_PERSON = (StepState.MISSING, StepState.UNCERTAIN)


class StepRow(NamedTuple):
    step: CaseStep
    proof: str | Label
    buttons: list[remedies.Remedy]


class CommentForm(forms.Form):
    text = forms.CharField(max_length=4000)
    once = OnceField()


@page("cases/<case_id>/", needs=READERS)
def case(request: StaffRequest, case_id: str) -> HttpResponse:
    user = request.user
    row, queue = find_case(user, case_id)
    if review(row.id):
        row.refresh_from_db()
    approvals.close_lapsed(row)
    offered, waiting = remedies.offered(row), approvals.waiting_on(row)
    permitted = {remedy.name: remedy for remedy in offered if may(user, remedy.permission)}
    listed = steps.steps_of(row)
    definition = definition_of(row)
    context = _about_payment(row) if row.payment_id else {}
    busy = context.get("asking") or any(step.state is StepState.UNDER_WAY for step in listed)
    technical = row.reason == Reason.TECHNICAL_ERROR and row.job and not row.resolved_at
    about = row.payment_id or row.subject
    # Any other proof stays an id, which is what the books and the shop's logs know it by.
    labels = labels_of([about, *(step.proof for step in listed if step.proof.startswith("op_"))], user)
    rows = [StepRow(step, labels.get(step.proof, step.proof), _buttons(step, permitted)) for step in listed]
    return show(
        request,
        "console/cases/case.html",
        title=definition.title,
        crumbs=[queue.crumb],
        case=row,
        definition=definition,
        versions=side_by_side(row),
        about=labels[about],
        next_action=_next_action(listed, waiting, offered, context.get("unanswered")),
        finished=[each for each in rows if each.step.state is StepState.DONE],
        unfinished=[each for each in rows if each.step.state is not StepState.DONE],
        may_act=bool(permitted),
        matched_by_hand=row.resolved_at and matches_by_hand().filter(case=row).exists(),
        ways_out=[(remedy, remedy.name in permitted) for remedy in offered],
        group_key=technical and replay.group_key(row.job_kind, row.error, row.code_version),
        approvals=waiting,
        history=history_of(row),
        owners=possible_owners(row) if may(user, queue.work) and not row.resolved_at else None,
        comment_form=CommentForm() if may(user, *ACTORS) else None,
        busy=busy and not row.resolved_at,
        **context,
    )


def _next_action(
    listed: list[CaseStep],
    waiting: list[Approval],
    offered: list[remedies.Remedy],
    unanswered: DisputeRow | None,
) -> str:
    if waiting:
        return f"Approve or reject “{waiting[0].title}”"
    if unanswered and not unanswered.dispute.is_fraud_warning:
        return f"Answer the {unanswered.dispute.get_stage_display().lower()} at {unanswered.provider}"
    undone = next((step for step in listed if step.state in _NEEDS_A_PERSON), None)
    running = next((step for step in listed if step.state is StepState.UNDER_WAY), None)
    if running and not undone:
        return f"Wait for the step “{running.title}”"
    if not offered:
        return "Wait for the payment's other steps"
    repairs = [remedy for remedy in offered if not remedy.last_resort]
    if undone and len(repairs) == 1:
        return repairs[0].label
    # The page takes no side where a person has to choose.
    return "Choose a way out"


def _buttons(step: CaseStep, permitted: dict[str, remedies.Remedy]) -> list[remedies.Remedy]:
    return [permitted[name] for name in step.remedies if step.state in _NEEDS_A_PERSON and name in permitted]


def _about_payment(row: Case) -> dict[str, Any]:
    aggregate = aggregate_of(row)
    subject = next((each for each in aggregate.operations if each.id == row.subject), None)
    related = [each for each in aggregate.operations if subject and each.attempt_id == subject.attempt_id]
    calls: list[dict[str, Any]] = [
        {**call._asdict(), "kind": each.kind} for each in related for call in each.calls
    ]
    others = Case.objects.filter(payment_id=row.payment_id, queue=row.queue, resolved_at=None).exclude(
        id=row.id
    )
    owed_back = row.kind in (CaseKind.HELD_FOR_STRAY_MONEY, CaseKind.HELD_FOR_AMOUNT)
    disputes = [each for each in aggregate.disputes if each.needs_response and case_key(each) == row.key]
    return {
        "unanswered": rows_of(disputes, [aggregate])[0] if disputes else None,
        "refundable": refundable(aggregate) if owed_back and not why_not_refund(aggregate) else 0,
        "payment": aggregate.payment,
        "payment_summary": summarize(aggregate),
        "calls": sorted(calls, key=lambda call: call["at"], reverse=True)[:CALLS_SHOWN],
        "asking": Job.objects.filter(id=job_id(repository.LOOK_UP, row.subject)).exists(),
        "others": [
            (other, definition_of(other).title) for other in others.order_by("id")[:OTHER_CASES_SHOWN]
        ],
    }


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
        key = form.cleaned_data["once"]
        assignment.comment(row.id, form.cleaned_data["text"], key=key, author=request.user.username)
        return redirect(reverse("admin:case", args=[row.id], fragment=f"comment-{key}"))
    if request.method == "POST":
        messages.warning(request, "The comment was not added. It needs from 1 to 4,000 characters of text.")
    return redirect("admin:case", row.id)
