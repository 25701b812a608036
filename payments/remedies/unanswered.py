"""The case that lists an account's unanswered calls, and the remedy that fails several at once."""

from collections.abc import Iterator

from django import forms

from core.cases.approvals import ActionContext, Preview
from core.cases.operators import Refused
from core.cases.remedies import Inputs, Remedy, per_case
from core.cases.steps import CaseStep, Stage, StepState
from core.locks import lock_rows
from core.models import Case
from payments import outages, repository, tags
from payments.models import Operation, Payment
from payments.remedies.preview import named
from payments.remedies.unknowns import evidence_field
from payments.rules import repairs

# As many as one person can check at the provider. The rest move up as these are resolved.
MAX_LISTED = 200


@per_case
def _listed(case: Case) -> list[Operation]:
    if case.resolved_at:
        return []
    return list(outages.unanswered_calls(case.subject).select_related("payment")[:MAX_LISTED])


def lock_listed(case: Case) -> None:
    lock_rows(Payment.objects.filter(id__in=[each.payment_id for each in _listed(case)]))


def _described(operation: Operation) -> str:
    return f"the {named(operation)} for order {operation.payment.order}"


def steps_of_unanswered(case: Case) -> Iterator[CaseStep]:
    for operation in _listed(case):
        yield CaseStep(
            stage=Stage.CALL,
            title=f"Get the result of {_described(operation)}",
            state=StepState.UNCERTAIN,
            detail=f"The provider would know it by the tag {tags.tag_of(operation.id)}.",
            at=operation.first_sent_at,
            proof=operation.id,
        )


class FailUnanswered(Remedy):
    name = "fail_unanswered"
    label = "Record that they did not take effect"
    hint = "The provider is working again, and you have seen that it has none of these."
    closes = False

    def applies(self, case: Case) -> bool:
        return bool(_listed(case))

    def fields(self, case: Case) -> dict[str, forms.Field]:
        operations = forms.CharField(
            label="Operations",
            widget=forms.Textarea,
            initial="\n".join(each.id for each in _listed(case)),
            help_text="One a line. Remove any that you found at the provider, or did not check.",
        )
        return {"operations": operations, "evidence": evidence_field()}

    def _chosen(self, case: Case, inputs: Inputs) -> list[Operation]:
        wanted = set(inputs["operations"].split())
        if others := wanted - {each.id for each in _listed(case)}:
            raise Refused(
                f"{min(others)} is not among this case's unanswered calls. It may have its answer now."
            )
        return [each for each in _listed(case) if each.id in wanted]

    def preview(self, case: Case, inputs: Inputs) -> Preview:
        return Preview(
            will=[f"Record that {_described(each)} failed." for each in self._chosen(case, inputs)],
            will_not=["Send any of them again.", "Book anything."],
            warnings=["The shop may then try again. If one of them did take effect, its money moves twice."],
            needs_approval=True,
        )

    def run(self, case: Case, inputs: Inputs, context: ActionContext) -> str:
        chosen = self._chosen(case, inputs)
        with repository.changing([each.payment_id for each in chosen], actor=context.actor) as aggregates:
            for each in chosen:
                aggregate = aggregates[each.payment_id]
                if (operation := aggregate.get(each.id)).is_open:
                    repairs.resolve_unknown(
                        aggregate, operation, tags.tag_of(each.id), succeeded=False, reference=""
                    )
        return "They were recorded as failed. The case closes when no call is left."
