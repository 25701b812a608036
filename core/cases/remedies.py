"""The ways out of a case. Each kind of case lists its own, and `run` is the one way to use any of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ClassVar, TypeVar

from django import forms
from django.contrib.auth.models import User
from django.db.models import F

from core.cases import approvals
from core.cases.approvals import ActionContext, ActionPlan, ActionResult, Arguments, Preview
from core.cases.kinds import DEFINITIONS, definition_of
from core.cases.lifecycle import closing
from core.cases.operators import Refused, Stale
from core.models import Case

T = TypeVar("T")
Inputs = Mapping[str, Any]

REPAIR = "console.repair"
_ACTION = "remedy"


class Remedy:
    name: ClassVar[str]
    # The button's text, and a line under it that says when to choose this one.
    label: ClassVar[str]
    hint: ClassVar[str] = ""
    permission: ClassVar[str] = REPAIR
    # Otherwise the case stays open until the work that the remedy starts has closed it.
    closes: ClassVar[bool] = True
    # It gives up rather than repairs, so it is offered last and quietly.
    last_resort: ClassVar[bool] = False

    def lock_payments(self, case: Case, given: Mapping[str, str]) -> None:
        """Lock the payments that it will change, if its kind of case locks none. See core/locks.py."""

    def applies(self, case: Case) -> bool:
        """Whether it can be used now. It is asked only about open cases whose kind lists it."""
        return True

    def fields(self, case: Case) -> dict[str, forms.Field]:
        """What the operator must fill in, besides a reason. `preview` and `run` get the cleaned values."""
        return {}

    def preview(self, case: Case, inputs: Inputs) -> Preview:
        """Change nothing. Raise Refused if these inputs will not do."""
        raise NotImplementedError

    def run(self, case: Case, inputs: Inputs, context: ActionContext) -> str:
        """Do what the preview said, through the functions of live traffic, and say what was done."""
        raise NotImplementedError


class Dismiss(Remedy):
    """Closes a case and repairs nothing. A subclass says when that is safe, and warns of what is left."""

    label = "Dismiss"
    hint = "Close the case, and leave things as they are."
    last_resort = True

    def warnings(self, case: Case) -> list[str]:
        raise NotImplementedError

    def preview(self, case: Case, inputs: Inputs) -> Preview:
        return Preview(will=[], will_not=["Book, send or ship anything."], warnings=self.warnings(case))

    def run(self, case: Case, inputs: Inputs, context: ActionContext) -> str:
        return "Dismissed."


def find(case: Case, name: str) -> Remedy | None:
    """It may be another kind's, since the case can have changed its kind after the operator chose."""
    definitions = (definition_of(case), *DEFINITIONS.values())
    return next((remedy for each in definitions for remedy in each.remedies if remedy.name == name), None)


def per_case(load: Callable[[Case], T]) -> Callable[[Case], T]:
    """Let remedies and steps share one read. It lasts as long as the instance, and `run` loads its own."""

    @wraps(load)
    def loaded(case: Case) -> T:
        kept = vars(case).setdefault("_loaded", {})
        if load not in kept:
            kept[load] = load(case)
        return kept[load]

    return loaded


def _is_listed(remedy: Remedy, case: Case) -> bool:
    return any(each.name == remedy.name for each in definition_of(case).remedies)


def _applies(remedy: Remedy, case: Case) -> bool:
    return case.resolved_at is None and _is_listed(remedy, case) and remedy.applies(case)


def require_applies(remedy: Remedy, case: Case) -> None:
    if case.resolved_at:
        raise Stale(f"This case was already closed by {case.resolved_by}.")
    if not _applies(remedy, case):
        raise Stale(f"“{remedy.label}” does not apply to this case as it now stands.")


def offered(case: Case) -> list[Remedy]:
    found = [remedy for remedy in definition_of(case).remedies if _applies(remedy, case)]
    return sorted(found, key=lambda remedy: remedy.last_resort)


def form_for(remedy: Remedy, case: Case, given: Mapping[str, str] | None = None) -> forms.Form:
    form = forms.Form(given)
    form.fields.update(remedy.fields(case))
    return form


def plan(case_id: str, name: str, given: Mapping[str, str]) -> ActionPlan:
    """The preview, and the digest to hand to `run`. `given` is what was typed into the remedy's fields."""
    return approvals.plan(_ACTION, {"case": case_id, "remedy": name, "given": dict(given)})


def run(
    case_id: str, name: str, given: Mapping[str, str], *, operator: User, reason: str, seen: str
) -> ActionResult:
    """Carry out a remedy as it was previewed, or ask for its approval. Raises Refused."""
    arguments = {"case": case_id, "remedy": name, "given": dict(given)}
    return approvals.submit(_ACTION, arguments, operator=operator, reason=reason, seen=seen)


@approvals.action(_ACTION)
def _plan(arguments: Arguments) -> ActionPlan:
    case = Case.objects.get(id=arguments["case"])
    remedy = find(case, arguments["remedy"])
    if remedy is None:
        raise Stale("This version has no such remedy.")
    if _is_listed(remedy, case):
        definition_of(case).lock(case)
        remedy.lock_payments(case, arguments["given"])
    case = Case.objects.select_for_update(no_key=True).get(id=case.id)
    require_applies(remedy, case)
    form = form_for(remedy, case, arguments["given"])
    if not form.is_valid():
        raise Refused(" ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items()))
    preview = remedy.preview(case, form.cleaned_data)
    return ActionPlan(
        action=f"remedy.{remedy.name}",
        title=remedy.label,
        permission=remedy.permission,
        subject=case.id,
        merchant_id=case.merchant_id,
        case=case,
        preview=replace(
            preview,
            will=[*preview.will, *(["Close this case."] if remedy.closes else [])],
            warnings=[*preview.warnings, *_cancellations(case, preview)],
            facts=[preview.facts, arguments["given"]],
        ),
        run=partial(_carry_out, remedy, case, form.cleaned_data),
    )


def _cancellations(case: Case, preview: Preview) -> list[str]:
    """Asking for approval cancels nothing, so rival requests can wait side by side until one of them runs."""
    return [
        f"This cancels {approvals.describe(each)}, which rests on the case as it stands now."
        for each in ([] if preview.needs_approval else approvals.waiting_on(case))
    ]


def _carry_out(remedy: Remedy, case: Case, inputs: Inputs, context: ActionContext) -> str:
    done = remedy.run(case, inputs, context)
    # By its id, since the rules may have closed it already and opened another under its key.
    if remedy.closes:
        Case.objects.filter(id=case.id, resolved_at=None).update(**closing(done, context.actor))
    Case.objects.filter(id=case.id).update(version=F("version") + 1)
    return done
