"""Takes over payments that were made before Cuadre. Taking the same ones again adds nothing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from core import db
from core.ids import id_at
from core.models import Mode, ProviderAccount
from payments import repository
from payments.models import Kind, Operation, Payment
from payments.models.operation import OPEN
from payments.models.payment import HAS_ORDER
from payments.orders import has_order, imported_order
from payments.providers.earlier import EarlierPayment
from payments.providers.facts import Fact
from payments.rules import earlier as rules
from payments.rules.aggregate import PaymentAggregate
from payments.services.apply import payments_of

# The API has the same limit.
LONGEST_NAME = 200


class Likeness(NamedTuple):
    """What to recognise a sale by, when one source has only its charge's id and another only its payment's."""

    by_charge: bool
    amount: int
    currency: str
    # In UTC.
    day: date


@dataclass
class ImportTotals:
    added: int = 0
    before_books: int = 0
    # By currency.
    captured: Counter[str] = field(default_factory=Counter)
    known: int = 0
    # By the id of the other account that has them.
    elsewhere: Counter[str] = field(default_factory=Counter)
    # It bears the tag of another installation, or of a payment that a restored backup lacks.
    tagged: int = 0
    refunds: int = 0
    disputes: int = 0
    # Refunds and disputes of payments that neither the source nor Cuadre has.
    without_sale: int = 0
    warnings: list[str] = field(default_factory=list)

    def add(self, other: "ImportTotals") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def take_over(
    account: ProviderAccount,
    batch: Sequence[EarlierPayment],
    *,
    books_begin: datetime,
    actor: str,
    paid_before_books: Mapping[str, datetime],
    look_alikes: Mapping[Likeness, str],
    unanswered: Mapping[tuple[int, str], Sequence[Operation]],
) -> tuple[ImportTotals, list[str]]:
    """Returns the totals, and the provider's references of the new payments.

    `paid_before_books` has the time of each sale that a report has already put before the books, by reference.
    `look_alikes` comes from `known_by_one_id`, and `unanswered` from `unanswered_charges`.
    The caller's transaction must hold a lock that keeps out other imports for the account.
    """
    totals, new = ImportTotals(), []
    known: dict[str, list[Fact]] = {}
    seen: set[str] = set()
    for earlier, (payment_id, account_id) in zip(batch, _owners(account, batch), strict=True):
        sale = earlier.sale
        if account_id and account_id != account.id:
            totals.elsewhere[account_id] += bool(sale)
        elif payment_id or not seen.isdisjoint(earlier.references):
            totals.known += bool(sale)
            if payment_id and earlier.later:
                known[payment_id] = [*known.get(payment_id, ()), *earlier.later]
        elif sale is None:
            totals.without_sale += len(earlier.later)
        elif sale.tag:
            totals.tagged += 1
        elif rival := _rival(sale, unanswered):
            totals.warnings.append(
                f"{_name(sale)} was left out, because it may be the charge of {rival.payment_id}, "
                "which has no result yet. Run this again once it has."
            )
        elif twin := _look_alike(sale, look_alikes):
            totals.warnings.append(
                f"{_name(sale)} was left out, because it may be {twin}, which was imported under its other id. "
                "Use a source that gives both ids."
            )
        else:
            seen.update(earlier.references)
            reported = (paid_before_books[name] for name in sale.references if name in paid_before_books)
            new.append(_build(account, earlier, next(reported, sale.occurred_at), books_begin, actor))
    _share_out_orders(account, new, totals)
    # Existing payments come first, in keeping with the order of locks.
    with repository.changing(known, actor=actor) as aggregates:
        for aggregate in filter(rules.is_imported, aggregates.values()):
            _count_later(totals, aggregate, -1)
            rules.add_to_imported(aggregate, known[aggregate.payment.id], books_begin)
            _count_later(totals, aggregate, 1)
    repository.insert_finished(new, actor)
    for aggregate in new:
        payment = aggregate.payment
        totals.added += 1
        totals.before_books += payment.created_at < books_begin
        totals.captured[payment.currency] += payment.captured_amount
        _count_later(totals, aggregate, 1)
    return totals, [name for aggregate in new for name in repository.references_of(aggregate)]


def _name(sale: Fact) -> str:
    return sale.attempt_reference or sale.reference


def _count_later(totals: ImportTotals, aggregate: PaymentAggregate, sign: int) -> None:
    totals.refunds += sign * sum(each.kind == Kind.REFUND for each in aggregate.operations)
    totals.disputes += sign * len(aggregate.disputes)


def _owners(account: ProviderAccount, batch: Sequence[EarlierPayment]) -> list[tuple[str | None, str | None]]:
    """The payment and account that already have each one. A live account ignores a rehearsal in a test one."""
    owners = payments_of([(account.id, [], each.references) for each in batch])
    if account.merchant.mode != Mode.LIVE:
        return owners
    tests = set(ProviderAccount.objects.filter(merchant__mode=Mode.TEST).values_list("id", flat=True))
    return [
        (None, None) if account_id in tests else (payment_id, account_id) for payment_id, account_id in owners
    ]


def unanswered_charges(account: ProviderAccount) -> dict[tuple[int, str], list[Operation]]:
    """Our own requests that may have taken money, by amount and currency. It reads every operation."""
    found = defaultdict(list)
    sent = {"kind__in": (Kind.AUTHORIZE, Kind.CAPTURE), "first_sent_at__isnull": False}
    for each in Operation.objects.filter(OPEN, account=account, **sent):
        found[each.amount, each.currency].append(each)
    return found


def _rival(sale: Fact, unanswered: Mapping[tuple[int, str], Sequence[Operation]]) -> Operation | None:
    """A source without our tags may list a charge of ours whose reference we have yet to hear."""
    assert sale.occurred_at and sale.amount
    # Some sources name only the capture or the charge, whose id comes with the answer that we lack.
    names_attempt = sale.attempt_reference not in ("", sale.alias)
    for each in unanswered.get((sale.amount, sale.currency), ()) if sale.anonymous else ():
        assert each.first_sent_at
        is_ruled_out = names_attempt and (each.kind == Kind.CAPTURE or each.provider_reference)
        # A day's margin covers the source's time zone.
        if not is_ruled_out and sale.occurred_at >= each.first_sent_at - timedelta(days=1):
            return each
    return None


_KNOWN_BY_ONE_ID = """
SELECT capture.alias <> '', capture.amount, capture.currency, (capture.created_at AT TIME ZONE 'UTC')::date,
    capture.payment_id
FROM payments_operation capture JOIN payments_operation attempt ON attempt.id = capture.attempt_id
WHERE (capture.account_id, capture.origin, capture.kind) = ($1, 'import', 'capture')
    AND capture.alias IN ('', attempt.provider_reference)
"""


def known_by_one_id(account: ProviderAccount) -> dict[Likeness, str]:
    """The imported payments that a file with only their other id would not find."""
    with db.scanning():
        return {Likeness(*row[:4]): row[4] for row in db.run(_KNOWN_BY_ONE_ID, account.id)}


def _look_alike(sale: Fact, look_alikes: Mapping[Likeness, str]) -> str | None:
    assert sale.occurred_at and sale.amount
    if sale.alias not in ("", sale.attempt_reference):
        return None
    day = sale.occurred_at.astimezone(UTC).date()
    near = (Likeness(not sale.alias, sale.amount, sale.currency, day + timedelta(days=n)) for n in (0, -1, 1))
    return next((look_alikes[each] for each in near if each in look_alikes), None)


def _build(
    account: ProviderAccount, earlier: EarlierPayment, at: datetime | None, books_begin: datetime, actor: str
) -> PaymentAggregate:
    sale, now = earlier.sale, timezone.now()
    assert sale and sale.amount and at
    at, order = min(at, now), earlier.order.strip()
    captured = sale.amount + sum(each.amount or 0 for each in earlier.more_captures)
    payment = Payment(
        # Lists and searches by date go by the id.
        id=id_at("pay", at),
        merchant_id=account.merchant_id,
        account_id=account.id,
        order=order if 0 < len(order) <= LONGEST_NAME else imported_order(_name(sale)),
        amount=max(captured, earlier.authorized),
        currency=sale.currency,
        automatic_capture=captured >= earlier.authorized and not earlier.more_captures,
        multiple_captures=bool(earlier.more_captures),
        customer=earlier.customer,
        customer_email=earlier.customer_email,
        created_at=at,
    )
    aggregate = PaymentAggregate(payment, [], now, repository.provider_of, actor=actor)
    rules.add_sale(aggregate, sale, earlier.more_captures, books_begin)
    rules.add_later(aggregate, earlier.later, books_begin)
    return aggregate


def _share_out_orders(
    account: ProviderAccount, new: Sequence[PaymentAggregate], totals: ImportTotals
) -> None:
    """An order has one live payment. Any other gets an order of its own, and search still finds it by the real one."""
    live = [each for each in new if has_order(each.payment)]
    holders = Payment.objects.filter(
        HAS_ORDER, merchant_id=account.merchant_id, order__in=[each.payment.order for each in live]
    )
    taken = dict(holders.values_list("order", "id"))
    for aggregate in live:
        payment = aggregate.payment
        order = payment.order
        if taken.setdefault(order, payment.id) != payment.id:
            payment.order = imported_order(repository.references_of(aggregate)[0])
            payment.metadata = {"order": order}
            payment.remember_try(order)
            totals.warnings.append(
                f"Order {order} already has the payment {taken[order]}, so {payment.id} has the order "
                f"{payment.order}. Check that the buyer does not pay twice."
            )
