"""What the provider already owed when the books began."""

from datetime import timedelta

from django.db.models import Case, F, Sum, When

from core.audit import audit_log
from core.ids import new_id
from core.models import ProviderAccount
from ledger.drafts import Account
from ledger.models import Entry
from ledger.posting import post
from reconciliation import posting
from reconciliation.locks import merchant_lock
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
