"""Payouts against bank lines: by reference, else by amount and date if nothing else could be meant."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from typing import NamedTuple

from django.db.models import F, Q
from django.db.models.functions import Abs

from core import db
from core.models import ProviderAccount
from ledger.drafts import Account, JournalDraft
from ledger.models import Journal
from ledger.posting import TAKEN_BACK, post, reverse
from payments.providers import provider_names
from reconciliation import posting
from reconciliation.bank_accounts import UNNAMED
from reconciliation.formats import RowKind
from reconciliation.models import Payout, ReportRow

# A transfer takes up to five working days. One that a bank held up can still be told by its reference.
ARRIVES_WITHIN_DAYS = 7
NAMED_WITHIN_DAYS = 60
# A provider's day and a bank's can differ, and a bank sends money back before the provider reports that.
EARLY_DAYS = 2
RETURN_EARLY_DAYS = 14
# A shorter reference, such as a batch number, could be in any line's text.
SHORTEST_REFERENCE = 8
MAX_CANDIDATES = 20
WRITTEN_OFF = "correction"


class Candidate(NamedTuple):
    line_id: int
    amount: int
    currency: str
    day: date
    text: str
    # It carries the payout's reference.
    named: bool


def _carries(name: str) -> str:
    # MT940 wraps its text in the middle of words.
    return f"""length({name}) >= {SHORTEST_REFERENCE}
        AND strpos(upper(replace(line.bank_reference || '|' || line.text, ' ', '')),
            upper(replace({name}, ' ', ''))) > 0"""


# Each format words a line in its own way, so one deposit that came in two is stored twice. The nth line of a
# day and amount is new only if no other format had brought n of them before it.
_NO_COPY = f"""(
    SELECT file.format FROM reconciliation_reportrow twin,
        LATERAL (SELECT format FROM reconciliation_import WHERE id = twin.file_id LIMIT 1) file
    WHERE twin.merchant_id = line.merchant_id AND twin.kind = 'bank_line' AND twin.day = line.day
        AND (twin.net, twin.currency) = (line.net, line.currency) AND twin.id <= line.id
        AND (twin.scope = line.scope OR line.merchant_id || ':{UNNAMED}' IN (twin.scope, line.scope))
    GROUP BY 1 ORDER BY count(*) DESC, max(twin.id) LIMIT 1
) = (SELECT format FROM reconciliation_import WHERE id = line.file_id)"""

_CANDIDATES = f"""
SELECT payout.id, found.* FROM reconciliation_payout payout, LATERAL (
    SELECT line.id, line.net, line.currency, line.day, line.text, named FROM reconciliation_reportrow line,
        LATERAL (SELECT {_carries("payout.bank_reference")} OR {_carries("payout.reference")} AS named) carries
    WHERE line.merchant_id = payout.merchant_id AND line.kind = 'bank_line' AND sign(line.net) = sign(payout.amount)
        AND line.day >= payout.day - CASE WHEN payout.amount < 0 THEN {RETURN_EARLY_DAYS} ELSE {EARLY_DAYS} END
        AND line.day <= payout.arrival + {NAMED_WITHIN_DAYS}
        AND (named OR (line.net, line.currency) = (payout.amount, payout.currency)
            AND line.day <= payout.arrival + {ARRIVES_WITHIN_DAYS})
        AND NOT EXISTS (SELECT FROM reconciliation_payout WHERE deposit_id = line.id) AND {_NO_COPY}
    ORDER BY named DESC, line.id LIMIT {MAX_CANDIDATES}) found
WHERE payout.id = ANY($1)
"""


def in_transit(merchant_id: str) -> list[Payout]:
    waiting = Payout.objects.filter(merchant=merchant_id, matched_by="", outside=False).exclude(booked=0)
    return list(waiting.select_related("account__merchant").order_by("id"))


def canceled(payouts: list[Payout]) -> set[str]:
    """Payouts that came back without the bank showing either movement, and their returns."""
    ids = {each.id for each in payouts}
    return {name for each in payouts if each.returns_id in ids for name in (each.id, str(each.returns_id))}


def candidates(payouts: list[Payout]) -> dict[str, list[Candidate]]:
    """The free bank lines that each payout could be. Lines with its reference rule out all others."""
    found = defaultdict(list)
    for payout_id, *line in db.run(_CANDIDATES, [each.id for each in payouts]):
        found[payout_id].append(Candidate(*line))
    spoken_for = {line.line_id for lines in found.values() for line in lines if line.named}
    narrowed = {
        payout.id: [line for line in found[payout.id] if line.named]
        or [
            line for line in found[payout.id] if line.line_id not in spoken_for and _may_be_from(payout, line)
        ]
        for payout in payouts
    }
    # Where a payout failed on its way, a line of its amount is its replacement's, or nothing of ours.
    by_id = {each.id: each for each in payouts}
    for back in payouts:
        if back.returns_id in by_id:
            pair = back.id, str(back.returns_id)
            if not all(narrowed[each] for each in pair):
                narrowed |= {each: [line for line in narrowed[each] if line.named] for each in pair}
    return narrowed


def _may_be_from(payout: Payout, line: Candidate) -> bool:
    mentioned = [name for name in provider_names() if name in line.text.lower()]
    return not mentioned or payout.account.provider in mentioned


def fitting_lines(payouts: list[Payout]) -> dict[str, list[Candidate]]:
    """The candidates of each payout's amount. Of one that was written off, only its reference is proof."""
    found = candidates(payouts)
    return {
        payout.id: [
            line
            for line in found[payout.id]
            if (line.amount, line.currency) == (payout.amount, payout.currency)
            and (line.named or not payout.matched_by)
        ]
        for payout in payouts
    }


def match(merchant_id: str, actor: str) -> None:
    """Match and post what is certain. Call it under the merchant's lock."""
    _reopen_arrived(merchant_id)
    # One that was written off may arrive after all.
    lost = Payout.objects.filter(merchant=merchant_id, matched_by=WRITTEN_OFF)
    payouts = [*in_transit(merchant_id), *lost.select_related("account__merchant")]
    fitting = fitting_lines(payouts)
    wanted = Counter(line.line_id for lines in fitting.values() for line in lines)
    matched, journals = [], []
    for payout in payouts:
        lines = fitting[payout.id]
        if len(lines) == 1 and wanted[lines[0].line_id] == 1:
            journals.append(journal_for(payout.account, payout, lines[0], actor))
            payout.deposit_id, payout.matched_by = (
                lines[0].line_id,
                "reference" if lines[0].named else "amount",
            )
            matched.append(payout)
    post(journals)
    Payout.objects.bulk_update(matched, ["deposit", "matched_by"], batch_size=1000)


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
        for each in lost.filter(returned_by__matched_by=WRITTEN_OFF).select_related("account")
        if Journal.objects.filter(source_key=f"repair:payout:{each.id}{TAKEN_BACK}").exists()
    ]
    arrived = [payout_id for payout_id, lines in fitting_lines(payouts).items() if len(lines) == 1]
    lost.filter(Q(id__in=arrived) | Q(returns__in=arrived)).update(matched_by="")


def journal_for(account: ProviderAccount, payout: Payout, line: Candidate, actor: str) -> JournalDraft:
    """The bank gets what the line says. A person may have matched one that says something else."""
    if payout.matched_by == WRITTEN_OFF:
        lines = posting.move(line.amount, line.currency, Account.BANK, Account.PROVIDER_ADJUSTMENTS)
    elif line.currency == payout.currency:
        lines = posting.move(line.amount, line.currency, Account.BANK, Account.PAYOUTS_IN_TRANSIT)
        short = payout.amount - line.amount
        lines += posting.move(short, line.currency, Account.PROVIDER_ADJUSTMENTS, Account.PAYOUTS_IN_TRANSIT)
    else:
        lines = posting.move(line.amount, line.currency, Account.BANK, Account.CURRENCY_CONVERSION)
        lines += posting.move(
            payout.amount, payout.currency, Account.CURRENCY_CONVERSION, Account.PAYOUTS_IN_TRANSIT
        )
    return posting.draft(
        account, f"{payout.id}:deposit", "deposit", lines, line.day, actor, memo=payout.reference
    )


def nearest_lines(payout: Payout) -> list[ReportRow]:
    """The free bank lines that a person may choose from: its candidates, then the closest in amount."""
    free = ReportRow.objects.filter(merchant=payout.merchant_id, kind=RowKind.BANK_LINE, deposit_of=None)
    days = payout.day - timedelta(days=RETURN_EARLY_DAYS), payout.arrival + timedelta(days=NAMED_WITHIN_DAYS)
    near = free.filter(day__range=days, **{"net__gt" if payout.amount > 0 else "net__lt": 0})
    likely = free.filter(id__in=[line.line_id for line in candidates([payout])[payout.id]]).order_by("id")
    closest = near.order_by(Abs(F("net") - payout.amount), "id")[:MAX_CANDIDATES]
    return list(dict.fromkeys([*likely, *closest]))
