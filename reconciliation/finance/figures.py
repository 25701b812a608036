"""The figures of a statement. Each is a sum of entries."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from django.db import models

from core.models import ProviderAccount
from ledger.balances import Turnover, turnover
from ledger.drafts import Account


class StatementLine(models.TextChoices):
    # What moves the receivable, in the order shown.
    BROUGHT_IN = "brought_in", "Balance brought in"
    CAPTURES = "captures", "Captures"
    REFUNDS = "refunds", "Refunds"
    REVERSALS = "reversals", "Reversals"
    STRAY = "stray", "Stray money"
    OUTSIDE = "outside", "Outside activity"
    CONVERSIONS = "conversions", "Currency conversions"
    FEES = "fees", "Fees"
    CHARGEBACKS = "chargebacks", "Chargebacks"
    ADJUSTMENTS = "adjustments", "Adjustments"
    FINANCING = "financing", "Financing"
    TRANSFERS = "transfers", "Transfers"
    TAX = "tax", "Tax withheld"
    CORRECTIONS = "corrections", "Corrections"
    PAYOUTS = "payouts", "Payouts"
    # What moves the money in transit.
    SENT = "sent", "Paid out"
    DEPOSITED = "deposited", "Deposited at the bank"
    TRANSIT_CORRECTIONS = "transit_corrections", "Bank differences and corrections"
    # Every entry of an account.
    RECEIVABLE = "receivable", "Movements at the provider"
    TRANSIT = "transit", "Movements in transit"


_LINE_OF_KIND = {"opening_balance": StatementLine.BROUGHT_IN, "correction": StatementLine.CORRECTIONS}
_LINE_OF_ACCOUNT = {
    Account.SUSPENSE: StatementLine.STRAY,
    Account.OUTSIDE_ACTIVITY: StatementLine.OUTSIDE,
    Account.CURRENCY_CONVERSION: StatementLine.CONVERSIONS,
    Account.PROVIDER_FEES: StatementLine.FEES,
    Account.CHARGEBACKS: StatementLine.CHARGEBACKS,
    Account.PROVIDER_ADJUSTMENTS: StatementLine.ADJUSTMENTS,
    Account.PROVIDER_FINANCING: StatementLine.FINANCING,
    Account.TRANSFERS: StatementLine.TRANSFERS,
    Account.TAX_WITHHELD: StatementLine.TAX,
    Account.PAYOUTS_IN_TRANSIT: StatementLine.PAYOUTS,
    Account.BANK: StatementLine.PAYOUTS,
}
_LINE_OF_OPERATION = {
    "capture": StatementLine.CAPTURES,
    "refund": StatementLine.REFUNDS,
    "capture_reversal": StatementLine.REVERSALS,
    "capture_recovery": StatementLine.REVERSALS,
    "refund_reversal": StatementLine.REVERSALS,
    "refund_recovery": StatementLine.REVERSALS,
}


class Book(NamedTuple):
    """What has a waterfall of its own."""

    account_id: str
    currency: str


@dataclass
class Figure:
    amount: int = 0
    # 1 if it counts debits as positive, and -1 if credits.
    sign: int = 1
    # Its entries, each as "journal kind/account".
    parts: list[str] = field(default_factory=list)


Figures = defaultdict[StatementLine, Figure]


def figures(sums: Iterable[Turnover]) -> defaultdict[Book, Figures]:
    """Explain the receivable by the other side of its journals.

    Journals balance in each currency, so these lines add up to its change whatever kinds there are.
    """
    by_kind = defaultdict(list)
    for each in sums:
        by_kind[Book(each.provider_account_id, each.currency), each.kind].append(each)
    found: defaultdict[Book, Figures] = defaultdict(lambda: defaultdict(Figure))
    for (book, kind), entries in by_kind.items():
        touched = {each.account for each in entries}
        for each in entries:
            for line, sign in _lines(kind, each.account, touched):
                figure = found[book][line]
                figure.amount += sign * (each.debit - each.credit)
                figure.sign = sign
                figure.parts.append(f"{kind}/{each.account}")
    return found


def _lines(kind: str, account: Account, touched: set[Account]) -> Iterable[tuple[StatementLine, int]]:
    """The figures that count these entries, each with its sign. `touched` are the accounts of their kind."""
    at_provider, by_hand = Account.PROCESSOR_RECEIVABLE in touched, kind == "correction"
    paid_out = at_provider and not by_hand
    if account == Account.PROCESSOR_RECEIVABLE:
        yield StatementLine.RECEIVABLE, 1
    elif at_provider:
        line = _LINE_OF_KIND.get(kind) or _LINE_OF_ACCOUNT.get(account) or _LINE_OF_OPERATION.get(kind)
        yield line or StatementLine.CORRECTIONS, -1
    if account == Account.PAYOUTS_IN_TRANSIT:
        yield StatementLine.TRANSIT, 1
        if paid_out:
            yield StatementLine.SENT, 1
    elif not paid_out and touched & {Account.PAYOUTS_IN_TRANSIT, Account.BANK}:
        yield StatementLine.DEPOSITED if account == Account.BANK else StatementLine.TRANSIT_CORRECTIONS, -1


def figure(account: ProviderAccount, currency: str, line: StatementLine, first: date, last: date) -> Figure:
    return figures(turnover(account.merchant_id, first=first, last=last))[Book(account.id, currency)][line]
