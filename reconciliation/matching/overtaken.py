"""Takes back a repair once the payment rules have booked the same money, as they do when a notice comes late.

Payments never wait for reconciliation, so such money is in the books twice until the next review.
"""

from collections import defaultdict
from collections.abc import Iterator

from django.db.models import Q

from core.models import ProviderAccount
from ledger.drafts import Account, EntryDraft, JournalDraft
from ledger.models import Direction, Journal
from ledger.posting import post
from payments.models import Operation
from reconciliation import posting
from reconciliation.matching import bulk, per_payment
from reconciliation.matching.rules import figure_of, has_confirmed_figure
from reconciliation.models import Match, MatchState, Mismatch, Payout, Posting, Repair, Unreported
from reconciliation.payouts import deposits

TAKEN_BACK = ":taken_back"
_MEMO = "The provider's notice has booked it since"


def take_back_repairs(account: ProviderAccount, actor: str) -> int:
    """Within the caller's turn. Returns the number of journals."""
    # Only people make repairs, so there are few enough to go over them all.
    subjects = defaultdict(list)
    for source_key in Repair.objects.filter(account=account).values_list("source_key", flat=True):
        word, _, name = source_key.partition(":")
        subjects[word].append(name)
    rows = Match.objects.filter(row__in=[int(name) for name in subjects["row"]]).exclude(
        mismatch=Mismatch.UNBALANCED_LEDGER
    )
    matches = list(rows.select_related("row").order_by("row_id"))
    row_ids = [*_match_late(account, matches), *_with_confirmed_figure(matches)]
    keys = [key for row_id in row_ids for key in (f"repair:row:{row_id}", f"rows:{row_id}:outside_activity")]
    overtaken = {*_undone(subjects["operation"]), *_reported(subjects["operation"])}
    keys += [f"repair:operation:{operation_id}" for operation_id in sorted(overtaken)]
    journals = _standing(keys)
    post([_opposite(account, journal, actor) for journal in journals])
    # Back on the list, a movement that was written off cancels out against what undid it.
    Unreported.objects.bulk_create(
        Unreported(operation_id=journal.operation_id, account=account)
        for journal in journals
        if journal.source_key.startswith("repair:operation:")
    )
    # A compensated row has had its conversion booked already.
    done = {each.row_id for each in matches if each.state not in (MatchState.ACCEPTED, MatchState.OUTSIDE)}
    posted = posting.post_rows(account, sorted(set(row_ids) - done), first=False, actor=actor)
    for match in matches:
        if match.outside_payment and match.row_id in row_ids:
            posted += _bring_followers_in(account, match, [each.row_id for each in matches], actor)
    return len(journals) + posted


def _bring_followers_in(account: ProviderAccount, charge: Match, repaired: list[int], actor: str) -> int:
    """Judge again the rows that were outside activity only because this charge was."""
    name = charge.outside_payment
    following = Match.objects.filter(
        Q(row__payment_reference=name) | Q(row__charge_id=name) | Q(learned__payment_reference=name),
        state=MatchState.OUTSIDE,
        row__account=account,
        row__effective_date__gte=max(account.books_from, charge.row.effective_date),
    )
    followers = following.exclude(row__in=repaired).select_related("row").in_bulk()
    owners = dict(bulk.payments_of(account, list(followers)))
    # A row that was once open had its fee booked then. Any other's went outside with it.
    with_fee = [row_id for row_id in owners if not followers[row_id].mismatch]
    journals = []
    for row_id, payment_id in owners.items():
        Match.objects.filter(row=row_id).update(
            state=MatchState.OPEN, payment_id=payment_id, outside_payment=""
        )
        row, kind = followers[row_id].row, "outside_activity"
        amount = row.gross - (row.fee if row_id in with_fee else 0)
        if lines := posting.move(
            amount, row.currency, Account.OUTSIDE_ACTIVITY, Account.PROCESSOR_RECEIVABLE
        ):
            key, day = f"rows:{row_id}:{kind}{TAKEN_BACK}", row.effective_date
            alike = {"account": account, "kind": kind, "effective_date": day}
            summed = Posting.objects.get(row_ids__contains=[row_id], **alike).source_key
            journals.append(
                posting.draft(account, key, kind, lines, day, actor, compensates=summed, memo=_MEMO)
            )
            Posting.objects.create(source_key=key, row_ids=[row_id], **alike)
    post(journals)
    posted = len(journals) + posting.post_rows(account, with_fee, first=True, actor=actor)
    explained = per_payment.examine(account, set(owners.values()))
    return posted + posting.post_rows(account, explained, first=False, actor=actor)


def take_back_returned(account: ProviderAccount, actor: str) -> int:
    """Undo the write-off of each payout that has since gone back to the provider. Returns the number of journals.

    Its return counts as written off in turn, so that only a bank line with their reference brings them back.
    """
    lost = Payout.objects.filter(account=account, matched_by=deposits.WRITTEN_OFF, returned_by__matched_by="")
    ids = list(lost.exclude(returned_by__booked=0).values_list("id", flat=True))
    if not ids:
        return 0
    journals = _standing([f"repair:payout:{payout_id}" for payout_id in ids])
    post([_opposite(account, journal, actor) for journal in journals])
    Payout.objects.filter(returns__in=ids).update(matched_by=deposits.WRITTEN_OFF)
    return len(journals)


def reopen_arrived(merchant_id: str) -> None:
    """If such a payout reached the bank after all, it and its return are in transit like any others."""
    lost = Payout.objects.filter(merchant=merchant_id, matched_by=deposits.WRITTEN_OFF)
    by_key = {
        f"repair:payout:{each.id}{TAKEN_BACK}": each
        for each in lost.filter(returned_by__matched_by=deposits.WRITTEN_OFF).select_related("account")
    }
    payouts = [by_key[each.source_key] for each in Journal.objects.filter(source_key__in=by_key)]
    arrived = [payout_id for payout_id, lines in deposits.fitting_lines(payouts).items() if len(lines) == 1]
    lost.filter(Q(id__in=arrived) | Q(returns__in=arrived)).update(matched_by="")


def _match_late(account: ProviderAccount, matches: list[Match]) -> Iterator[int]:
    """Match each row that was closed without an operation and has one now, and any open row that goes with it."""
    alone = {
        each.row_id: each for each in matches if not each.operation_id and each.state != MatchState.BOOKED
    }
    rows = defaultdict(list)
    for row_id, payment_id in bulk.payments_of(account, list(alone)):
        rows[payment_id].append(per_payment.as_known(alone[row_id]))
    # The two rows of a refund that failed explain each other, and only one may have been repaired.
    still_open = per_payment.open_rows(account, list(rows))
    both = {payment_id: [*still_open[payment_id], *own] for payment_id, own in rows.items()}
    for payment_id, judge in per_payment.judges_of(account, both).items():
        for row_id, verdict in judge.verdicts().items():
            if verdict.state == MatchState.MATCHED:
                known = {
                    "payment_id": payment_id,
                    "operation_id": verdict.operation_id,
                    "outside_payment": "",
                }
                Match.objects.filter(row=row_id).update(state=MatchState.MATCHED, **known)
                yield row_id


def _with_confirmed_figure(matches: list[Match]) -> Iterator[int]:
    """The rows whose difference from their operation is now an operation of its own."""
    operations = Operation.objects.in_bulk([each.operation_id for each in matches if each.operation_id])
    for match in matches:
        row, operation = per_payment.as_known(match), operations.get(match.operation_id)
        if operation and has_confirmed_figure(operation, (row.payment_amount, row.payment_currency)):
            Match.objects.filter(row=row.id).exclude(state=MatchState.MATCHED).update(
                state=MatchState.MATCHED
            )
            yield row.id


def _undone(operation_ids: list[str]) -> Iterator[str]:
    """The movements that no report shows, and that the provider has since undone in full."""
    for operation in Operation.objects.filter(id__in=operation_ids):
        original = operation.parent_id if operation.rank is not None else operation.id
        later = Operation.objects.filter(
            payment=operation.payment_id, parent_id=original, id__gt=operation.id
        )
        last = later.filter(rank__gt=0).order_by("id").last()
        amount, currency = figure_of(operation)
        if last and figure_of(last) == (-amount, currency) and last.id not in operation_ids:
            reported = Match.objects.filter(operation_id__in=(operation.id, last.id)).exclude(operation_id="")
            if not reported.exists():
                yield operation.id


def _reported(operation_ids: list[str]) -> list[str]:
    """The movements that a row has shown after all. Repairing an unbalanced one deals with its write-off."""
    rows = Match.objects.filter(operation_id__in=operation_ids).exclude(operation_id="")
    settled = rows.exclude(state=MatchState.OPEN).exclude(mismatch=Mismatch.UNBALANCED_LEDGER)
    return list(settled.values_list("operation_id", flat=True))


def _standing(keys: list[str]) -> list[Journal]:
    wanted = [*keys, *(key + TAKEN_BACK for key in keys)]
    posted = Journal.objects.prefetch_related("entries").in_bulk(wanted, field_name="source_key")
    return [posted[key] for key in keys if key in posted and key + TAKEN_BACK not in posted]


def _opposite(account: ProviderAccount, journal: Journal, actor: str) -> JournalDraft:
    lines = [
        EntryDraft(
            Account(each.account),
            -each.amount if each.direction == Direction.DEBIT else each.amount,
            each.currency,
        )
        for each in journal.entries.all()
    ]
    return posting.draft(
        account,
        journal.source_key + TAKEN_BACK,
        journal.kind,
        lines[::-1],
        journal.effective_date,
        actor,
        operation_id=journal.operation_id,
        compensates=journal.source_key,
        memo=_MEMO,
    )
