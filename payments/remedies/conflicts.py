"""Two versions of one thing, and payments that are held back from the shop until someone has looked."""

from django import forms

from core.cases.kinds import CaseKind
from core.cases.operators import Refused
from core.cases.remedies import Dismiss, Inputs, per_case
from core.models import Case
from core.money import format_money
from payments import tags
from payments.providers.facts import Fact, FactOutcome
from payments.remedies.preview import Repair, aggregate_of, copy_of, named, subject_of
from payments.remedies.unknowns import evidence_field
from payments.rules import matcher, money, repairs
from payments.rules.aggregate import FactResult, PaymentAggregate
from payments.rules.schedule import CallType


@per_case
def if_accepted(case: Case) -> FactResult:
    """What would become of the provider's version today. OLD_NEWS means that the books already agree."""
    if case.kind == CaseKind.WAITING_FACT:
        return FactResult.WAITING
    aggregate = copy_of(case)
    result = repairs.accept(aggregate, aggregate.get(case.subject), Fact.from_json(case.theirs))
    # Lifting a hold is a decision too.
    return FactResult.APPLIED if result is FactResult.OLD_NEWS and aggregate.holds else result


class AcceptTheirs(Repair):
    name = "accept_theirs"
    label = "Accept the provider's version"
    hint = "The provider's own records agree with its webhook."
    done = "The provider's version was accepted."

    def applies(self, case: Case) -> bool:
        return if_accepted(case) is FactResult.APPLIED

    def repair(self, aggregate: PaymentAggregate, case: Case, inputs: Inputs) -> FactResult:
        return repairs.accept(aggregate, aggregate.get(case.subject), Fact.from_json(case.theirs))

    def warnings(self, case: Case, inputs: Inputs) -> list[str]:
        answers = [
            call.result
            for call in subject_of(case).calls
            if call.step == CallType.LOOK_UP and call.http == 200 and call.at >= case.opened_at
        ]
        if not answers:
            return ["Only the webhook says so. Check it in the provider's own records first."]
        return [f"Asked since, the provider answered “{answers[-1]}”, and the books already follow that."]


class KeepOurs(Repair):
    name = "keep_ours"
    label = "Keep our version"
    hint = "The webhook is wrong or out of date."
    done = "Our version was kept."

    def applies(self, case: Case) -> bool:
        return if_accepted(case) is not FactResult.OLD_NEWS

    def repair(self, aggregate: PaymentAggregate, case: Case, inputs: Inputs) -> None:
        repairs.keep_ours(aggregate, aggregate.get(case.subject), case.key)

    def warnings(self, case: Case, inputs: Inputs) -> list[str]:
        warnings = [
            "If the webhook is right, the books stay wrong until the provider's report is reconciled."
        ]
        if (operation := subject_of(case)).is_open:
            warnings.append(
                f"The {named(operation)} still has no result. If none comes, it gets a case of its own."
            )
        return warnings


class MatchRestoration(Repair):
    name = "match_restoration"
    label = "Say which one the provider made good"
    hint = (
        "The provider confirms that this webhook repairs one of the failed captures or refunds that we know."
    )
    done = "The repair was booked."

    def _choices(self, case: Case) -> list[tuple[str, str]]:
        aggregate, fact = aggregate_of(case), Fact.from_json(case.theirs)
        attempt = matcher.attempt_meant(aggregate, matcher.tagged(aggregate, fact), fact)
        if attempt is None or fact.outcome is not FactOutcome.RESTORED:
            return []
        failed = matcher.restorable(aggregate, attempt, fact)
        return [(each.id, f"The {named(each)}, {each.provider_reference}") for each in failed]

    def applies(self, case: Case) -> bool:
        return bool(self._choices(case))

    def fields(self, case: Case) -> dict[str, forms.Field]:
        operation = forms.ChoiceField(
            label="It repairs", choices=self._choices(case), widget=forms.RadioSelect
        )
        return {"operation": operation, "evidence": evidence_field()}

    def repair(self, aggregate: PaymentAggregate, case: Case, inputs: Inputs) -> FactResult:
        result = repairs.link(aggregate, Fact.from_json(case.theirs), tags.tag_of(inputs["operation"]))
        if result is not FactResult.APPLIED:
            raise Refused(
                "This webhook cannot be booked as that repair. Record it from the reversal's own case."
            )
        return result

    def warnings(self, case: Case, inputs: Inputs) -> list[str]:
        return ["If it repairs an equal one made in the provider's dashboard, this one has still failed."]


class DismissConflict(Dismiss):
    name = "dismiss_conflict"
    hint = "The books have since come to agree with the provider. Nothing is left to decide."

    def applies(self, case: Case) -> bool:
        return if_accepted(case) is FactResult.OLD_NEWS

    def warnings(self, case: Case) -> list[str]:
        return []


class Ship(Repair):
    """The other way out is to give the money back, which closes the case by itself. It cannot be dismissed."""

    name = "ship"
    label = "Tell the shop to ship"
    hint = "The order should go out as it is paid. If it should not, refund it."
    done = "The shop was told to ship."

    def repair(self, aggregate: PaymentAggregate, case: Case, inputs: Inputs) -> None:
        repairs.ship(aggregate, aggregate.get(case.subject))

    def warnings(self, case: Case, inputs: Inputs) -> list[str]:
        aggregate = aggregate_of(case)
        payment, warnings = aggregate.payment, []
        # A refund that is on its way and a lost dispute count as gone.
        if short := payment.amount - money.refundable(aggregate):
            warnings.append(f"The order ships {format_money(short, payment.currency)} short of its price.")
        if case.kind == CaseKind.HELD_FOR_STRAY_MONEY:
            warnings.append("The buyer may still have paid twice. That stays held, in a case of its own.")
        return warnings
