"""Money that reconciliation has booked without the payment's own operation, which a late webhook may yet bring.

A repair enters through `apply` where it can, and the webhook is then a duplicate. A compensating journal
cannot, and neither can a PayPal chargeback row, which may or may not be a capture's reversal. Each leaves a
ProvisionalBooking. The transaction that books the operation finds it and reverses it, so the money is never in
the books twice. That transaction holds the payment's lock, and never takes the merchant's. How much of a
chargeback it reverses is decided in overlaps.py.
"""

from collections import defaultdict

from django.db.models import Q, QuerySet

from core.locks import lock_rows
from core.models import ProviderAccount
from ledger.drafts import Account
from ledger.posting import TAKEN_BACK, post, reverse
from payments import repository
from payments.models import Operation, Payment
from reconciliation import posting
from reconciliation.formats import RowKind
from reconciliation.matching import bulk, overlaps, per_payment
from reconciliation.matching.rules import figure_of
from reconciliation.models import (
    Match,
    MatchState,
    Mismatch,
    Overlap,
    Posting,
    ProvisionalBooking,
    Unreported,
)

CHARGEBACKS = (RowKind.CHARGEBACK, RowKind.CHARGEBACK_REVERSAL)
_MEMO = "The provider's webhook has booked it since"


def record_rows(matches: QuerySet[Match]) -> None:
    """A row that has no payment yet is found by the provider's references."""
    ProvisionalBooking.objects.bulk_create(
        ProvisionalBooking(account_id=match.account_id, name=name, match=match)
        for match in matches.select_related("row")
        for name in ({match.payment_id} if match.payment_id else _references(match))
    )


def record_write_off(operation: Operation) -> None:
    ProvisionalBooking.objects.create(
        account_id=operation.account_id, name=operation.payment_id, operation_id=operation.id
    )


def _references(match: Match) -> set[str]:
    row = per_payment.as_known(match)
    return {row.reference, row.payment_reference, row.charge_id} - {""}


def _on_money_moved(names: list[str], actor: str) -> None:
    found = ProvisionalBooking.objects.filter(name__in=names)
    for account in ProviderAccount.objects.filter(id__in=found.values("account")).select_related("merchant"):
        reverse_superseded(account, found, actor)


WATCHER = repository.Watcher(
    "SELECT name FROM reconciliation_provisionalbooking"
    " WHERE name = ANY(ARRAY(SELECT json_array_elements_text({rows})))",
    _on_money_moved,
)


def review(account: ProviderAccount, actor: str) -> None:
    """A report row can supersede a write-off too, and an earlier release left all of this to the review."""
    if not ProvisionalBooking.objects.filter(account=account).exists():
        return
    due = ~Q(match__state=MatchState.BOOKED) | Q(name__in=overlaps.payments_to_review(account))
    reverse_superseded(account, ProvisionalBooking.objects.filter(due), actor)


def reverse_superseded(account: ProviderAccount, bookings: QuerySet[ProvisionalBooking], actor: str) -> None:
    """Reverse each of these bookings whose money the payment's own operations now account for."""
    own = bookings.filter(account=account)
    named = dict(own.filter(match__isnull=False).values_list("match", "match__payment_id"))
    unnamed = [row_id for row_id, payment_id in named.items() if not payment_id]
    payment_of = named | dict(bulk.payments_of(account, unnamed))
    write_offs = Operation.objects.filter(id__in=own.values("operation_id"))
    lock_rows(
        Payment.objects.filter(id__in=[*payment_of.values(), *(each.payment_id for each in write_offs)])
    )

    # Read again, since the lock's last holder may have reversed some.
    matches = _locked(Match.objects.filter(row__in=own.values("match")))
    by_payment = defaultdict(list)
    for match in matches:
        if payment_id := payment_of.get(match.row_id):
            by_payment[payment_id].append(match)
    for payment_id, provisional in by_payment.items():
        if repaired := [each for each in provisional if each.state != MatchState.BOOKED]:
            _match_to_operations(account, payment_id, repaired, actor)
        booked = Match.objects.filter(
            provisional_bookings__name=payment_id, account=account, state=MatchState.BOOKED
        )
        if chargebacks := [each.row for each in _locked(booked)]:
            overlaps.update(account, payment_id, chargebacks, actor)
    for operation in filter(_is_write_off_superseded, write_offs.all()):
        reverse(f"repair:operation:{operation.id}", actor, _MEMO)
        ProvisionalBooking.objects.filter(operation_id=operation.id).delete()
        # Back on the list, it cancels out against what undid it.
        Unreported.objects.get_or_create(operation_id=operation.id, account=account)


def _locked(matches: QuerySet[Match]) -> QuerySet[Match]:
    """An undo cannot lock the payment of a row that names none yet, so the two meet on the row's lock."""
    return matches.select_related("row").select_for_update(no_key=True, of=["self"]).order_by("row_id")


def _match_to_operations(account: ProviderAccount, payment_id: str, matches: list[Match], actor: str) -> None:
    # An open row has the first claim on an operation.
    still_open = per_payment.open_rows(account, [payment_id])[payment_id]
    rows = [*still_open, *map(per_payment.as_known, matches)]
    results = per_payment.matchers_of(account, {payment_id: rows})[payment_id].match_rows()
    for match in matches:
        result = results[match.row_id]
        if result.mismatch == Mismatch.WRONG_AMOUNT and not match.operation_id:
            _leave_the_difference(account, match, result.operation_id, actor)
        if result.state != MatchState.MATCHED:
            continue
        for key in (f"repair:row:{match.row_id}", f"repair:row:{match.row_id}:operation"):
            reverse(key, actor, _MEMO)
        _reverse_row(account, match, match.row.gross, actor)
        # The two rows of a refund that failed explain each other, and only one may have been repaired.
        partners = [row.id for row in still_open if results[row.id] == result]
        unposted = Match.objects.filter(
            Q(row__in=partners, state=MatchState.OPEN) | Q(row=match.row_id)
        ).select_for_update(no_key=True)
        states = dict(unposted.values_list("row", "state"))
        Match.objects.filter(row__in=states).update(
            state=MatchState.MATCHED,
            payment_id=payment_id,
            operation_id=result.operation_id,
            outside_payment="",
        )
        # A row that was corrected, or matched by hand, has had its conversion booked already.
        done = (MatchState.CORRECTED, MatchState.MATCHED)
        posting.post_rows(
            account, [row for row in states if states[row] not in done], first=False, actor=actor
        )
        ProvisionalBooking.objects.filter(match=match).delete()
        if match.operation_id not in ("", result.operation_id):
            Unreported.objects.get_or_create(operation_id=match.operation_id, account=account)
        if match.outside_payment:
            _reopen_followers(account, payment_id, match, actor)


def _leave_the_difference(account: ProviderAccount, match: Match, operation_id: str, actor: str) -> None:
    """The row was repaired in full, and its operation has since been booked with another amount."""
    operation = Operation.objects.filter(id=operation_id, status=Operation.Status.SUCCEEDED).first()
    if operation is None:
        return
    known = {"payment_id": operation.payment_id, "operation_id": operation.id}
    if match.state == MatchState.CORRECTED:
        key, day = f"repair:row:{match.row_id}", match.row.effective_date
        lines = posting.move(
            *figure_of(operation), Account.PROVIDER_ADJUSTMENTS, Account.PROCESSOR_RECEIVABLE
        )
        post(
            [
                posting.draft(
                    account, f"{key}:operation", "correction", lines, day, actor, compensates=key, memo=_MEMO
                )
            ]
        )
    elif match.state == MatchState.OUTSIDE:
        # It is ours after all, so a person decides about the amount.
        _reverse_row(account, match, match.row.gross, actor)
        ProvisionalBooking.objects.filter(match=match).delete()
        known |= {"state": MatchState.OPEN, "mismatch": Mismatch.WRONG_AMOUNT, "outside_payment": ""}
    Match.objects.filter(row=match.row_id).update(**known)
    if match.outside_payment:
        _reopen_followers(account, operation.payment_id, match, actor)


def _reopen_followers(account: ProviderAccount, payment_id: str, charge: Match, actor: str) -> None:
    """These rows were outside activity only because this charge was. The next review matches them."""
    name = charge.outside_payment
    followers = Match.objects.filter(
        Q(row__payment_reference=name) | Q(row__charge_id=name) | Q(learned__payment_reference=name),
        state=MatchState.OUTSIDE,
        provisional_bookings=None,
        row__account=account,
        row__effective_date__gte=max(account.books_from, charge.row.effective_date),
    )
    for match in _locked(followers):
        # A row that was once open had its fee booked then. Any other's went outside with it.
        _reverse_row(account, match, match.row.gross - (0 if match.mismatch else match.row.fee), actor)
        Match.objects.filter(row=match.row_id).update(
            state=MatchState.OPEN, payment_id=payment_id, outside_payment=""
        )
        posting.post_rows(account, [match.row_id], first=not match.mismatch, actor=actor)


def _reverse_row(account: ProviderAccount, match: Match, amount: int, actor: str) -> None:
    """Reverse the row's share of the journal that booked it as outside activity, if one did."""
    row, kind = match.row, "outside_activity"
    if match.state != MatchState.OUTSIDE:
        return
    alike = {"account": account, "kind": kind, "effective_date": row.effective_date}
    if amount and (booked := Posting.objects.filter(row_ids__contains=[row.id], **alike).first()):
        key = f"rows:{row.id}:{kind}{TAKEN_BACK}"
        lines = posting.move(amount, row.currency, Account.OUTSIDE_ACTIVITY, Account.PROCESSOR_RECEIVABLE)
        about = {"compensates": booked.source_key, "memo": _MEMO}
        post([posting.draft(account, key, kind, lines, row.effective_date, actor, **about)])
        Posting.objects.create(source_key=key, row_ids=[row.id], **alike)


def _is_write_off_superseded(operation: Operation) -> bool:
    """A row has shown the movement after all, or the provider has undone it in full and no row shows either."""
    if Overlap.objects.filter(operation_id=operation.id).exists():
        return True
    if rows := _rows_of(operation.id):
        # Repairing an unbalanced row deals with the write-off itself.
        return any(
            row.state != MatchState.OPEN and row.mismatch != Mismatch.UNBALANCED_LEDGER for row in rows
        )
    original = operation.id if operation.rank is None else operation.parent_id
    later = Operation.objects.filter(payment=operation.payment_id, parent_id=original, id__gt=operation.id)
    last, (amount, currency) = later.filter(rank__gt=0).order_by("id").last(), figure_of(operation)
    if last is None or figure_of(last) != (-amount, currency):
        return False
    about_last = (each.objects.filter(operation_id=last.id) for each in (Overlap, ProvisionalBooking))
    return not (_rows_of(last.id) or any(about_last))


def _rows_of(operation_id: str) -> QuerySet[Match]:
    # The second condition lets PostgreSQL use the partial index.
    return Match.objects.filter(operation_id=operation_id).exclude(operation_id="")
