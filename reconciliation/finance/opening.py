"""An opening balance as an operator's action, with its preview and its second person."""

from core.cases import approvals
from core.cases.operators import Refused
from core.models import ProviderAccount
from core.money import format_money
from reconciliation.finance.opening_balance import set_opening_balance
from reconciliation.locks import merchant_lock
from reconciliation.models import AccountState

SET_OPENING = "account.state_opening_balance"


def opening_balances(merchant_id: str) -> dict[str, dict[str, int]]:
    """By provider account id, then currency."""
    states = AccountState.objects.filter(account__merchant=merchant_id)
    return dict(states.values_list("account", "opening_balances"))


@approvals.action(SET_OPENING)
def plan_opening(arguments: approvals.Arguments) -> approvals.ActionPlan:
    account = ProviderAccount.objects.select_related("merchant").get(id=arguments["account"])
    currency, amount = arguments["currency"], arguments["amount"]
    # The lock lasts as long as the caller's transaction, in which the plan also runs.
    with merchant_lock(account.merchant_id):
        stated = opening_balances(account.merchant_id).get(account.id, {}).get(currency)
    wanted = format_money(amount, currency)
    if stated == amount:
        raise Refused(f"The opening balance of {account} is {wanted} already.")

    def run(context: approvals.ActionContext) -> str:
        set_opening_balance(account, currency, amount, actor=context.actor, reason=context.reason)
        return f"{account} opens on {account.books_from} with {wanted}."

    return approvals.ActionPlan(
        action=SET_OPENING,
        title=f"Open {account} with {wanted}",
        permission="console.reconcile",
        subject=account.id,
        merchant_id=account.merchant_id,
        preview=approvals.Preview(
            will=[
                f"State that the provider owed {wanted} at the start of {account.books_from}.",
                "Post what the books lack of that, between processor_receivable and outside_activity.",
            ],
            will_not=["Count earlier report rows twice.", "Change what is payable, or any payment."],
            warnings=[] if stated is None else [f"It replaces {format_money(stated, currency)}."],
            needs_approval=True,
            facts=stated,
        ),
        run=run,
    )
