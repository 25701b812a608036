"""What the provider already owed when the books began."""

from datetime import timedelta

from django.db.models import Case, F, Sum, When

from core.audit import audit_log
from core.cases import approvals
from core.cases.operators import Refused
from core.ids import new_id
from core.locks import merchant_lock
from core.models import ProviderAccount
from core.money import format_money
from ledger.drafts import Account
from ledger.models import Entry
from ledger.posting import post
from reconciliation import posting
from reconciliation.matching import review
from reconciliation.models import AccountState


def set_opening_balance(
    account: ProviderAccount, currency: str, amount: int, *, actor: str, reason: str
) -> int:
    """State the provider's balance at the start of `books_from`, and return what had to be booked for it.

    It stands for all earlier activity, imported or not: only the difference from what earlier rows have
    booked is posted, and they book nothing afterwards. So stating it again, or differently, is safe.
    """
    with merchant_lock(account.merchant_id):
        earlier = Entry.objects.filter(
            journal__merchant=account.merchant_id,
            journal__provider_account=account,
            journal__effective_date__lt=account.books_from,
            account=Account.PROCESSOR_RECEIVABLE,
            currency=currency,
        )
        signed = Case(When(direction="debit", then=F("amount")), default=-F("amount"))
        missing = amount - int(earlier.aggregate(total=Sum(signed))["total"] or 0)
        if lines := posting.move(missing, currency, Account.PROCESSOR_RECEIVABLE, Account.OUTSIDE_ACTIVITY):
            eve = account.books_from - timedelta(days=1)
            post([posting.draft(account, new_id("open"), "opening_balance", lines, eve, actor, memo=reason)])
        state, _ = AccountState.objects.get_or_create(account=account)
        state.opening_balances[currency] = amount
        state.save()
        audit_log.record(
            actor=actor,
            action="account.opening_balance",
            subject=account.id,
            merchant_id=account.merchant_id,
            reason=reason,
            amount=amount,
            currency=currency,
        )
        review.request(account)
    return missing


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
