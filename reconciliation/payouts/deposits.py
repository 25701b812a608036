"""Books the deposits that match payouts to bank lines, and takes them back. Hold the merchant's lock for both."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from django.db.models import Exists, Max, Min, OuterRef, Q, QuerySet

from core import db
from core.models import ProviderAccount
from ledger.drafts import Account, EntryDraft
from ledger.models import Journal
from ledger.posting import TAKEN_BACK, post, reverse
from payments.accounts import load_account
from reconciliation import posting
from reconciliation.models import AccountState, Deposit, Import, Payout
from reconciliation.payouts.assignment import Assignment, Fit, assign
from reconciliation.payouts.bank_lines import NAMED_WITHIN, RETURN_EARLY, BankLine, free_lines

BY_HAND, WRITTEN_OFF = "hand", "correction"


class Share(NamedTuple):
    """What one line brings of one payout. The two amounts differ only on a person's word."""

    payout: Payout
    line: BankLine
    # In the line's currency.
    received: int
    # In the payout's currency.
    sent: int


def _with_accounts(payouts: QuerySet[Payout]) -> list[Payout]:
    found = list(payouts.order_by("id"))
    accounts = {account_id: load_account(account_id) for account_id in {each.account_id for each in found}}
    for payout in found:
        payout.account = accounts[payout.account_id]
    return found


def in_transit(merchant_id: str) -> list[Payout]:
    return _with_accounts(
        Payout.objects.filter(merchant=merchant_id, matched_by="", outside=False).exclude(booked=0)
    )


def canceled(payouts: list[Payout]) -> set[str]:
    """Payouts that came back without the bank showing either movement, and their returns."""
    ids = {each.id for each in payouts}
    return {name for each in payouts if each.returns_id in ids for name in (each.id, str(each.returns_id))}


def candidates(merchant_id: str, payouts: list[Payout]) -> Assignment:
    """How these payouts fit the bank lines that are still free."""
    return assign(payouts, free_lines(merchant_id, payouts))


def match(merchant_id: str, actor: str) -> None:
    """Book what is certain, and take back what a new file or an undo has shown not to be."""
    _reopen_arrived(merchant_id)
    earlier = list(_to_reconsider(merchant_id))
    matched = _with_accounts(Payout.objects.filter(id__in=[each.payout_id for each in earlier]))
    for payout in matched:
        payout.matched_by = ""
    # One that was written off may arrive after all.
    lost = _with_accounts(Payout.objects.filter(merchant=merchant_id, matched_by=WRITTEN_OFF))
    payouts = [*in_transit(merchant_id), *matched, *lost]
    found = assign(payouts, free_lines(merchant_id, payouts, freed=earlier))

    standing = {(each.payout_id, each.line_id, each.detail): each.id for each in earlier}
    new = []
    for fit in found.certain:
        keys = [(payout.id, line.line_id, line.detail) for payout, line in product(fit.payouts, fit.lines)]
        if all(key in standing for key in keys):
            for key in keys:
                del standing[key]
        else:
            new.append(fit)
    if standing:
        reason = "A later file or an undo shows that this match is not certain"
        unmatch(Deposit.objects.filter(id__in=standing.values()), actor, reason)
    how = {
        payout: "reference" if found.is_by_reference(payout, fit) else "amount"
        for fit in new
        for payout in fit.payouts
    }
    _book(new, how, actor)


def _to_reconsider(merchant_id: str) -> QuerySet[Deposit]:
    """The automatic matches around the files just imported or undone, unless a closed month has them."""
    states = AccountState.objects.filter(account__merchant=merchant_id).order_by("reviewed_at")
    just_undone = Q(status=Import.Status.UNDONE, undone_at__gte=states.values("reviewed_at")[:1])
    files = Import.objects.filter(Q(status=Import.Status.REVIEWING) | just_undone, merchant=merchant_id)
    first, last = files.aggregate(Min("first_day"), Max("last_day")).values()
    if not (first and last):
        return Deposit.objects.none()
    reach = NAMED_WITHIN + RETURN_EARLY
    near = Deposit.objects.filter(
        payout__merchant=merchant_id, revisable=True, line__day__range=(first - reach, last + reach)
    )
    found = matched_together(near)
    [(first_open,)] = db.run("SELECT ledger_first_open_day($1)", merchant_id)
    if first_open is None:
        return found
    is_closed = Exists(Journal.objects.filter(source_key=OuterRef("source_key"), book_date__lt=first_open))
    return found.exclude(payout__in=found.filter(is_closed).values("payout"))


def match_by_hand(fit: Fit, actor: str) -> None:
    _book([fit], dict.fromkeys(fit.payouts, BY_HAND), actor)


def _book(fits: Iterable[Fit], matched_by: dict[Payout, str], actor: str) -> None:
    journals, deposits = [], []
    for fit in fits:
        # Only what was matched from a clean start can be decided afresh.
        revisable = not any(each.matched_by or matched_by[each] == BY_HAND for each in fit.payouts)
        for share in shares(fit):
            payout, line = share.payout, share.line
            payout.postings += 1
            key = f"{payout.id}:deposit:{payout.postings}"
            journals.append(
                posting.draft(
                    payout.account, key, "deposit", entries(share), line.day, actor, memo=payout.reference
                )
            )
            deposits.append(
                Deposit(
                    payout=payout,
                    line_id=line.line_id,
                    detail=line.detail,
                    amount=share.received,
                    source_key=key,
                    revisable=revisable,
                )
            )
    post(journals)
    Deposit.objects.bulk_create(deposits, batch_size=1000)
    groups = defaultdict(list)
    for payout, how in matched_by.items():
        groups[how, payout.postings].append(payout.id)
    for (how, postings), ids in groups.items():
        Payout.objects.filter(id__in=ids).update(matched_by=how, postings=postings)


def shares(fit: Fit) -> Iterator[Share]:
    """Any difference between the payouts and the lines falls on the first payout and the last line."""
    (payout, *other_payouts), (*other_lines, line) = fit.payouts, fit.lines
    received, sent = line.amount, payout.amount
    for other in other_payouts:
        received -= other.amount
        yield Share(other, line, other.amount, other.amount)
    for part in other_lines:
        brought = part.amount if part.currency == payout.currency else 0
        sent -= brought
        yield Share(payout, part, part.amount, brought)
    yield Share(payout, line, received, sent)


def entries(share: Share) -> list[EntryDraft]:
    """The bank gets what the line says."""
    payout, line, received, sent = share
    bank, transit = Account.BANK, Account.PAYOUTS_IN_TRANSIT
    adjustments, exchange = Account.PROVIDER_ADJUSTMENTS, Account.CURRENCY_CONVERSION
    if payout.matched_by == WRITTEN_OFF:
        return posting.move(received, line.currency, bank, adjustments)
    if line.currency == payout.currency:
        difference = posting.move(sent - received, line.currency, adjustments, transit)
        return posting.move(received, line.currency, bank, transit) + difference
    arrived = posting.move(received, line.currency, bank, exchange)
    return arrived + posting.move(sent, payout.currency, exchange, transit)


def matched_together(found: QuerySet[Deposit]) -> QuerySet[Deposit]:
    """These deposits, the other parts of their payouts, and the other payouts in their lines."""
    known = list(found.values_list("payout", "line", "detail"))
    lines = {(line_id, detail) for _, line_id, detail in known}
    sharing = Deposit.objects.filter(line__in={line_id for line_id, _ in lines})
    payouts = {each.payout_id for each in sharing if (each.line_id, each.detail) in lines}
    return Deposit.objects.filter(payout__in=payouts).order_by("id")


def unmatch(found: QuerySet[Deposit], actor: str, reason: str) -> list[Payout]:
    """Reverse these deposits and all that was matched with them, and return their payouts.

    Each payout is then in transit again, or written off if it was before. The lines are free.
    """
    together = matched_together(found)
    payout_ids = {each.payout_id for each in together}
    for deposit in together:
        reverse(deposit.source_key, actor, reason)
    together.delete()
    payouts = _with_accounts(Payout.objects.filter(id__in=payout_ids))
    for payout in payouts:
        write_off = f"repair:payout:{payout.id}"
        keys = Journal.objects.filter(source_key__in=(write_off, write_off + TAKEN_BACK))
        payout.matched_by = WRITTEN_OFF if keys.count() == 1 else ""
    Payout.objects.bulk_update(payouts, ["matched_by"], batch_size=1000)
    return payouts


def reverse_write_offs_of_returned(account: ProviderAccount, actor: str) -> None:
    """Reverse the write-off of each payout that has since gone back to the provider.

    Its return then counts as written off too, so that only a bank line with their reference brings them back.
    """
    lost = Payout.objects.filter(account=account, matched_by=WRITTEN_OFF, returned_by__matched_by="")
    for payout in lost.exclude(returned_by__booked=0):
        reverse(f"repair:payout:{payout.id}", actor, "The provider has reported its return")
        Payout.objects.filter(returns=payout).update(matched_by=WRITTEN_OFF)


def _reopen_arrived(merchant_id: str) -> None:
    """If such a payout reached the bank after all, it and its return are in transit like any others."""
    lost = Payout.objects.filter(merchant=merchant_id, matched_by=WRITTEN_OFF)
    payouts = [
        each
        for each in _with_accounts(lost.filter(returned_by__matched_by=WRITTEN_OFF))
        if Journal.objects.filter(source_key=f"repair:payout:{each.id}{TAKEN_BACK}").exists()
    ]
    arrived = [each.id for fit in candidates(merchant_id, payouts).certain for each in fit.payouts]
    lost.filter(Q(id__in=arrived) | Q(returns__in=arrived)).update(matched_by="")
