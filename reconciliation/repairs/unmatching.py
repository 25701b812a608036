"""Undoes a match by hand, as an action with a preview, a reason and a second person."""

from functools import partial

from django.db.models import QuerySet

from core.cases import approvals
from core.cases.approvals import ActionContext, ActionPlan, Arguments, Preview
from core.cases.operators import Refused
from core.locks import lock_reconciliation
from core.models import Case, ProviderAccount
from payments.accounts import load_account
from reconciliation import posting
from reconciliation.importing import removal, undo_plans
from reconciliation.matching import review
from reconciliation.matching.discrepancies import describe
from reconciliation.models import Deposit, Match, Payout, ProvisionalBooking, Repair
from reconciliation.payouts import deposits

UNDO_MATCH = "match.undo"


def matches_by_hand() -> QuerySet[Repair]:
    return Repair.objects.filter(type=Repair.Type.MATCH)


def case_that_matched(payout: Payout) -> Case | None:
    """A match of several payouts has one repair, on the case of any of them."""
    together = deposits.matched_together(Deposit.objects.filter(payout=payout))
    keys = [f"payout:{each}" for each in together.values_list("payout", flat=True)]
    repair = matches_by_hand().filter(source_key__in=keys).first()
    return repair.case if repair else None


@approvals.action(UNDO_MATCH)
def plan_match_undo(arguments: Arguments) -> ActionPlan:
    case = Case.objects.get(id=arguments["case"])
    lock_reconciliation(str(case.merchant_id))
    repair = matches_by_hand().filter(case=case).first()
    if repair is None:
        raise Refused("No match by hand stands on this case. It may have been undone already.")
    account = load_account(repair.account_id)
    kind, _, name = repair.source_key.partition(":")
    if kind == "payout":
        payout = Payout.objects.get(id=name)
        what, day = f"the payout {payout.reference} from its bank line", payout.day
        unmatch = partial(removal.unmatch, Deposit.objects.filter(payout=payout))
    else:
        removal.lock_payments(account, [int(name)])
        match = Match.objects.select_related("row").get(row=int(name))
        if not ProvisionalBooking.objects.filter(match=match).exists():
            raise Refused(
                "The payment now has this row's own reference, so the row would match it again by itself."
            )
        what, day = f"{describe(match.row)} from the operation {match.operation_id}", match.row.effective_date
        unmatch = partial(_reopen, account, match.row_id)

    def run(context: ActionContext) -> str:
        unmatch(removal.Undoing(context.actor, f"Undo of a match by hand: {context.reason}"))
        review.request(account)
        return "The match is undone. Whatever is still unexplained gets a new case."

    effects = undo_plans.rehearsed(account.merchant_id, partial(unmatch, removal.Undoing("system", "")))
    return ActionPlan(
        action=UNDO_MATCH,
        title="Undo a match by hand",
        permission=undo_plans.PERMISSION,
        subject=case.id,
        merchant_id=account.merchant_id,
        preview=Preview(
            will=[f"Part {what}.", *effects],
            will_not=[undo_plans.NO_DELETION],
            warnings=undo_plans.closed_month_warning(account.merchant_id, day),
            needs_approval=True,
            facts=repair.id,
        ),
        run=run,
    )


def _reopen(account: ProviderAccount, row_id: int, undoing: removal.Undoing) -> None:
    posting.post_rows(
        account, removal.store_anew(account, [row_id], undoing), first=True, actor=undoing.actor
    )
