"""Books what only a report shows: fees, chargebacks, loans and the like, and outside activity.

One journal sums the rows of one slice, day, currency, kind and sign, and a Posting lists them. The rows of
a dispute are not summed, so that each of their journals can be tied to one payment.
"""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from django.utils import timezone

from core import db
from core.models import ProviderAccount
from core.money import MAX_AMOUNT, format_money
from ledger.drafts import Account, EntryDraft, JournalDraft
from ledger.models import Journal
from ledger.posting import post
from payments import repository
from payments.models import DisputeJournal
from payments.rules import disputes
from payments.rules.recompute import recomputing
from reconciliation import row_ranges
from reconciliation.formats.providers.traits import TRAITS
from reconciliation.formats.report import start_of_day
from reconciliation.models import AccountState, Import, Match, Overlap, Payout, Posting, ReportRow
from reconciliation.models.rows import STAGED_DAY

# Rows above this get a journal each, so that no slice's sum can pass what an entry holds.
_LARGE = MAX_AMOUNT // 100_000
AGAINST = {
    "fee": Account.PROVIDER_FEES,
    "chargeback": Account.CHARGEBACKS,
    "adjustment": Account.PROVIDER_ADJUSTMENTS,
    "reversal": Account.PROVIDER_ADJUSTMENTS,
    "financing": Account.PROVIDER_FINANCING,
    "transfer": Account.TRANSFERS,
    "tax": Account.TAX_WITHHELD,
    "conversion": Account.CURRENCY_CONVERSION,
    "outside_activity": Account.OUTSIDE_ACTIVITY,
}

# Far longer than a provider retries a dispute's webhook, or than one waits for a person.
_WEBHOOK_LATE_BY = timedelta(days=45)


def _is_of_dispute(fee_pattern: str) -> str:
    """A condition on `line`, given the parameter that holds `Traits.dispute_fees`."""
    return f"""(line.kind IN ('chargeback', 'chargeback_reversal') OR line.kind = 'fee' AND {fee_pattern} <> ''
        AND (line.type ~* {fee_pattern} OR line.reference ~ {fee_pattern}))"""


# What each row adds to the receivable. Its fee is booked when it is first stored (`$2`), and the rest when
# it is explained, which may be later. A conversion also takes what the buyer paid (`paid`) from the receivable.
# The parts are a UNION because PostgreSQL would set up a VALUES list again for every row.
_SUMS = f"""
SELECT part.kind, line.effective_date, line.currency, part.paid_currency, part.amount < 0, part.paid < 0,
    CASE WHEN greatest(abs(part.amount), abs(part.paid)) > {_LARGE} OR {_is_of_dispute("$5")} THEN line.id END,
    sum(part.amount)::bigint, sum(part.paid)::bigint, to_json(array_agg(line.id))
FROM ({{rows}}) line,
LATERAL (
    SELECT coalesce(learned ->> 'payment_currency', line.payment_currency) AS paid_currency,
        coalesce((learned -> 'payment_amount')::bigint, line.payment_amount) AS paid,
        CASE WHEN $2 THEN line.fee ELSE 0 END AS fee,
        CASE WHEN line.kind IN ('payout', 'payout_reversal') THEN 0 ELSE line.gross END AS gross) match,
LATERAL (
    SELECT 'fee', CASE line.kind WHEN 'fee' THEN match.gross ELSE 0 END - match.fee, '', 0 WHERE state <> 'outside'
    UNION ALL SELECT 'outside_activity', match.gross - match.fee, '', 0 WHERE state = 'outside'
    UNION ALL SELECT split_part(line.kind, '_', 1), match.gross, '', 0 WHERE state = 'booked' AND line.kind <> 'fee'
    UNION ALL SELECT 'conversion', match.gross, match.paid_currency, match.paid
        WHERE state IN ('matched', 'corrected') AND match.paid_currency <> line.currency
) part(kind, amount, paid_currency, paid)
WHERE line.kind <> 'lifecycle' AND (part.amount <> 0 OR part.paid <> 0)
    AND NOT (state = 'outside' AND line.effective_date < $3 AND line.currency = ANY($4::text[]))
GROUP BY 1, 2, 3, 4, 5, 6, 7
"""
_SUM_STORED = _SUMS.format(
    rows=f"""SELECT line.*, state, learned FROM {row_ranges.rows("$1")} line,
        LATERAL (SELECT * FROM reconciliation_match WHERE row_id = line.id LIMIT 1) match"""
)
_SUM_STAGED = _SUMS.format(
    rows=f"""SELECT *, {STAGED_DAY} AS effective_date, 'matched' AS state, NULL::jsonb AS learned
        FROM {row_ranges.staged_rows("$1", "$7")} line"""
)


class _Group(NamedTuple):
    """What the rows of one journal have in common."""

    kind: str
    day: date
    currency: str
    paid_currency: str
    is_negative: bool
    is_paid_negative: bool
    # The id of a row that has a journal of its own.
    lone_row: int | None


class RowSum(NamedTuple):
    group: _Group
    amount: int
    paid: int
    row_ids: list[int]


def noon(account: ProviderAccount, day: date) -> datetime:
    """An instant that falls on this day in the merchant's time zone."""
    return datetime.combine(day, time(12), ZoneInfo(account.merchant.time_zone))


def midnight(account: ProviderAccount, day: date) -> datetime:
    """The start of this day in the merchant's time zone, as UTC."""
    return start_of_day(day, ZoneInfo(account.merchant.time_zone))


def today(account: ProviderAccount) -> date:
    return timezone.localdate(timezone=ZoneInfo(account.merchant.time_zone))


def move(amount: int, currency: str, to: Account, source: Account) -> list[EntryDraft]:
    """Debit `to` and credit `source`, or the other way round if the amount is negative."""
    lines = [EntryDraft(to, amount, currency), EntryDraft(source, -amount, currency)] if amount else []
    return lines if amount > 0 else lines[::-1]


def in_words(lines: Iterable[EntryDraft]) -> list[str]:
    return [
        f"{'Debit' if line.amount > 0 else 'Credit'} {line.account.label.lower()} "
        f"with {format_money(abs(line.amount), line.currency)}."
        for line in lines
    ]


def draft(
    account: ProviderAccount,
    key: str,
    kind: str,
    lines: Iterable[EntryDraft],
    day: date,
    actor: str,
    **more: str,
) -> JournalDraft:
    return JournalDraft(
        key, kind, account.merchant_id, account.id, tuple(lines), actor, noon(account, day), **more
    )


def opening_balances(account: ProviderAccount) -> dict[str, int]:
    """By currency. Each already holds everything dated before `books_from`."""
    state = AccountState.objects.filter(account=account).first()
    return state.opening_balances if state else {}


def _sums(
    sql: str, account: ProviderAccount, row_ids: Sequence[int], first: bool, *more: str
) -> list[RowSum]:
    if not row_ids:
        return []
    opened, dispute_fees = list(opening_balances(account)), TRAITS[account.provider].dispute_fees
    found = db.run(sql, row_ranges.ranges(row_ids), first, account.books_from, opened, dispute_fees, *more)
    return [RowSum(_Group(*group), amount, paid, members) for *group, amount, paid, members in found]


def sum_matched(file: Import, staged_ids: Sequence[int]) -> list[RowSum]:
    """What these staged rows will book once they are stored and matched to their operations. It only reads."""
    return _sums(_SUM_STAGED, file.account, staged_ids, True, file.account.merchant.time_zone, file.id)


def _merged(sums: Iterable[RowSum]) -> list[RowSum]:
    """One for each group, in the order of their days and rows."""
    merged: dict[_Group, RowSum] = {}
    for group, amount, paid, row_ids in sums:
        other = merged.get(group, RowSum(group, 0, 0, []))
        merged[group] = RowSum(
            group, amount + other.amount, paid + other.paid, sorted(row_ids + other.row_ids)
        )
    return sorted(merged.values(), key=lambda each: (each.group.day, each.row_ids[0], each.group.kind))


def post_rows(
    account: ProviderAccount,
    row_ids: Sequence[int],
    *,
    first: bool,
    actor: str,
    summed: Sequence[RowSum] = (),
) -> int:
    """Post for rows that were just stored (`first`) or just explained. Returns the number of journals.

    `summed` is the result of `sum_matched` for other rows that were stored with these.
    """
    if not (row_ids or summed):
        return 0
    journals, postings = [], []
    sums = _merged([*summed, *_sums(_SUM_STORED, account, row_ids, first)])
    for (kind, day, currency, paid_currency, *_), amount, paid, members in sums:
        # A row is in one journal of a kind at most, so the ledger itself would refuse a second posting.
        key = f"rows:{members[0]}:{kind}"
        lines = move(amount, currency, Account.PROCESSOR_RECEIVABLE, AGAINST[kind])
        lines += move(-paid, paid_currency, Account.PROCESSOR_RECEIVABLE, AGAINST[kind])
        memo = f"{len(members):,} report row{'s' * (len(members) > 1)}"
        journals.append(draft(account, key, kind, lines, day, actor, memo=memo))
        postings.append(
            {"source_key": key, "kind": kind, "effective_date": day, "row_ids": db.integers(members)}
        )
    post(journals)
    db.write(db.Write(_LIST, [each | {"account_id": account.id} for each in postings]))
    # A dispute's row has journals of its own, so among new rows it is enough to look at the first of each.
    _tie_to_disputes(account, {each.row_ids[0] for each in sums} if first else row_ids, actor)
    return len(journals)


_LIST = "INSERT INTO reconciliation_posting SELECT * FROM json_populate_recordset(NULL::reconciliation_posting, {rows})"


# The journals of disputes' rows that are not tied to their payment yet. A row names its payment, or only its
# dispute.
_UNTIED = f"""
SELECT payment.id, coalesce(nullif(line.payment_reference, ''), line.charge_id), line.id, posting.source_key,
    part.kind, part.amount, part.currency, line.reference
FROM {row_ranges.rows("$1")} line,
LATERAL (
    SELECT coalesce(nullif(payment_id, ''), (
        SELECT min(dispute.payment_id) FROM payments_dispute dispute
        WHERE provider_reference = line.reference
            AND (SELECT account_id FROM payments_operation WHERE id = dispute.attempt_id) = line.account_id)) AS id
    FROM reconciliation_match WHERE row_id = line.id LIMIT 1) payment,
LATERAL (VALUES
    ('fee', 'fee', line.fee - CASE line.kind WHEN 'fee' THEN line.gross ELSE 0 END, line.currency),
    ('chargeback', 'chargeback', -line.payment_amount, line.payment_currency)
) part(step, kind, amount, currency),
LATERAL (
    SELECT source_key FROM reconciliation_posting
    WHERE source_key = 'rows:' || line.id || ':' || part.step LIMIT 1) posting
WHERE {_is_of_dispute("$2")} AND payment.id IS NOT NULL
    AND NOT EXISTS (SELECT FROM payments_disputejournal WHERE id = line.id || ':' || posting.source_key OFFSET 0)
"""


def _tie_to_disputes(account: ProviderAccount, row_ids: Iterable[int], actor: str) -> None:
    untied = db.run(_UNTIED, row_ranges.ranges(row_ids), TRAITS[account.provider].dispute_fees)
    if not untied:
        return
    with repository.changing([payment_id for payment_id, *_ in untied], actor=actor) as aggregates:
        for payment_id, charge, row_id, key, kind, amount, currency, reference in untied:
            journal = DisputeJournal(
                id=f"{row_id}:{key}",
                source_key=key,
                kind=kind,
                amount=amount,
                currency=currency,
                reference=reference,
            )
            with recomputing(aggregates[payment_id]):
                disputes.add_journal(aggregates[payment_id], journal, charge)


def tie_recent_chargebacks(account: ProviderAccount, actor: str) -> None:
    """A row that names only its dispute can be tied to a payment once that dispute's webhook has come."""
    since = today(account) - _WEBHOOK_LATE_BY
    recent = Posting.objects.filter(account=account, kind="chargeback", effective_date__gte=since)
    _tie_to_disputes(account, [row_id for each in recent for row_id in each.row_ids], actor)


def rows_behind(journal: Journal) -> QuerySet[ReportRow]:
    """The report rows or bank lines that a journal books or, for one of payments, that confirm it."""
    rows = ReportRow.objects.order_by("id")
    if posting := Posting.objects.filter(source_key=journal.source_key).first():
        return rows.filter(id__in=posting.row_ids)
    subject, _, step = journal.source_key.partition(":")
    if payout := Payout.objects.filter(id=subject).first():
        if step.startswith("deposit"):
            return rows.filter(deposits__payout=payout, deposits__source_key=journal.source_key)
        return rows.filter(id=payout.row_id) if payout.row_id else rows.filter(match__batch=payout.batch_id)
    if not journal.operation_id:
        return rows.none()
    own = Match.objects.filter(operation_id=journal.operation_id).values("row")
    return rows.filter(
        id__in=own.union(Overlap.objects.filter(operation_id=journal.operation_id).values("match"))
    )
