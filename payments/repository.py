"""Loads aggregates, and commits what the rules decided: state, journals, events, cases and work, together.

core/locks.py gives the order in which locks are taken.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core import db
from core.cases import lifecycle
from core.db import batching
from core.models import Lane
from core.outbox import queue
from core.outbox.queue import NewJob
from core.ttl_cache import cached
from ledger.holds import set_holds
from ledger.posting import post
from payments import accounts, declines, metrics, outages
from payments.events.publish import publish
from payments.models import Dispute, DisputeJournal, Kind, Operation, Origin, Payment
from payments.models.operation import OPERATION_TYPES
from payments.orders import closed_beside, has_order, has_successor, holder_of, lock_holder, rivals_of
from payments.rules import deadlines, money, schedule
from payments.rules.aggregate import PaymentAggregate, ProviderInfo
from payments.rules.recompute import recomputing
from payments.saved_methods import store, tokens

PAYMENTS = db.Table(
    Payment,
    fixed=(
        "merchant_id",
        "order",
        "amount",
        "currency",
        "automatic_capture",
        "multiple_captures",
        "customer",
        "customer_email",
        "metadata",
        "details",
        "created_at",
    ),
)
OPERATIONS = db.Table(
    Operation,
    fixed=(
        "payment_id",
        "merchant_id",
        "account_id",
        "attempt_id",
        "parent_id",
        "kind",
        "amount",
        "currency",
        "params",
        "revision",
        "created_at",
    ),
    proxies=OPERATION_TYPES,
)
DISPUTES = db.Table(Dispute)
DISPUTE_JOURNALS = db.Table(DisputeJournal)

# The kinds of job that payments/services/calls.py handles.
SEND, LOOK_UP, WATCH = "send", "look_up", "watch"
# Where a refund or a cancel stands among captures, which go by their hold's end.
UNHURRIED = timedelta(hours=6)


class Watcher(NamedTuple):
    """Lets a higher package act in the transaction that moves a payment's money, at no cost to other payments."""

    # Selects those of the payment ids and provider references in the JSON array `{rows}` that it waits for.
    # It becomes part of the statement that saves the payments.
    query: str
    # Called after the save with what was selected, and with the actor.
    on_money_moved: Callable[[list[str], str], None]


WATCHERS: list[Watcher] = []
# Called with an account's id and a payment's references, when an operation of the provider's own gets one.
REFERENCE_LISTENERS: list[Callable[[str, list[str]], None]] = []


@cached
def provider_of(account_id: str) -> ProviderInfo:
    gateway = accounts.get_gateway(account_id)
    return ProviderInfo(gateway.adapter.name, gateway.capabilities, account_id in outages.failing_accounts())


def read(payment_ids: Collection[str]) -> list[PaymentAggregate]:
    """For showing, in the order given. One statement, so that totals and operations agree without a lock."""
    rows = db.run(
        f"SELECT {PAYMENTS.columns}, {OPERATIONS.columns} FROM payments_payment"
        f" JOIN payments_operation ON payment_id = payments_payment.id AND payment_id = {db.ANY_GIVEN}"
        f" WHERE payments_payment.id = {db.ANY_GIVEN} ORDER BY payments_operation.id",
        list(payment_ids),
    )
    now, width = timezone.now(), len(Payment._meta.concrete_fields)
    found: dict[str, PaymentAggregate] = {}
    for row in rows:
        if row[0] not in found:
            found[row[0]] = PaymentAggregate(PAYMENTS.load(row), [], now, provider_of)
        found[row[0]].operations.append(OPERATIONS.load(row[width:]))
    _load_disputes(found)
    # Only a failed payment shows differently once another has its order: it can no longer be tried again.
    _note_taken_orders(
        {key: each for key, each in found.items() if each.payment.status == Payment.Status.FAILED}
    )
    return [found[payment_id] for payment_id in payment_ids if payment_id in found]


def read_for_preview(payment_id: str) -> PaymentAggregate:
    """All that the rules would see, without a lock. What they make of it is never saved."""
    [aggregate] = read([payment_id])
    _note_taken_orders({payment_id: aggregate})
    return aggregate


@batching.shared
def insert(aggregates: Sequence[PaymentAggregate]) -> list[None]:
    """A new payment, with its first attempt and the job that sends it, or its link and the job that ends it."""
    # In one order, so that two processes that were sent the same requests do not deadlock.
    ordered = sorted(
        aggregates, key=lambda aggregate: (aggregate.payment.order, aggregate.payment.merchant_id)
    )
    queue.enqueue(
        (),
        PAYMENTS.inserting(aggregate.payment for aggregate in ordered),
        OPERATIONS.inserting(aggregate.operations[0] for aggregate in ordered),
        store.adding_consents((aggregate.payment, aggregate.operations[0]) for aggregate in ordered),
        first=[_first_job(aggregate) for aggregate in ordered],
    )
    return [None] * len(aggregates)


def insert_finished(aggregates: Sequence[PaymentAggregate], actor: str) -> None:
    """New payments that the rules have already taken through their past, with all that they decided."""
    loaded = [_Loaded(aggregate) for aggregate in aggregates]
    for each in loaded:
        each.operations, each.disputes = {}, {}
    db.write(PAYMENTS.inserting(aggregate.payment for aggregate in aggregates))
    _tell_watchers(_save(loaded, ()), actor)


def _tell_watchers(watched: list[str], actor: str) -> None:
    for watcher in WATCHERS if watched else ():
        watcher.on_money_moved(watched, actor)


def _first_job(aggregate: PaymentAggregate) -> NewJob:
    if attempt := aggregate.current_attempt:
        return send_job(aggregate, attempt)
    return NewJob(Lane.CALLS, WATCH, aggregate.payment.id, not_before=aggregate.payment.expires_at)


@contextmanager
def changing(
    payment_ids: Collection[str],
    *,
    actor: str = "system",
    jobs_in_hand: Collection[str] = (),
) -> Iterator[dict[str, PaymentAggregate]]:
    """Lock payments, let the rules change their aggregates, and write the difference."""
    with transaction.atomic(savepoint=False):
        aggregates = _lock(sorted(set(payment_ids)), actor)
        loaded = [_Loaded(aggregate) for aggregate in aggregates.values()]
        yield aggregates
        for aggregate in aggregates.values():
            if aggregate.declines:
                declines.record(aggregate)
        _tell_watchers(_save(loaded, jobs_in_hand), actor)
        _pass_orders_on(loaded)
        if stored := [token for aggregate in aggregates.values() for token in aggregate.tokens]:
            tokens.apply(stored)


def _pass_orders_on(loaded: Sequence["_Loaded"]) -> None:
    """A payment that may hold the buyer's money cannot keep its order while another has it. Afterwards it does."""
    for each in loaded:
        if _waits_for_order(each.aggregate) and not each.waited_for_order:
            # The holder may be closing now, blind to this money. With its lock, one of the two sees the other.
            lock_holder(each.aggregate.payment)
            offer_order(each.aggregate.payment.id)
        if _waits_for_order(each.aggregate) != each.waited_for_order:
            _warn_holder(each.aggregate.payment)
    freed = [
        each.aggregate.payment for each in loaded if each.had_order and not has_order(each.aggregate.payment)
    ]
    if freed and (others := closed_beside(freed)):
        for other in read(others):
            if money.may_owe_buyer(other):
                # One at a time, so that each sees whether the last has taken the order.
                offer_order(other.payment.id)


def _warn_holder(payment: Payment) -> None:
    """The payment that has the order takes no money while a closed one may hold the buyer's."""
    holders = list(holder_of(payment.merchant_id, payment.order).values_list("id", flat=True))
    with changing(holders) as aggregates:
        for holder in aggregates.values():
            with recomputing(holder):
                others = read(closed_beside([holder.payment]))
                holder.payment.order_in_doubt = any(map(money.may_owe_buyer, others))


def _waits_for_order(aggregate: PaymentAggregate) -> bool:
    return aggregate.order_held and money.may_owe_buyer(aggregate)


def offer_order(payment_id: str) -> None:
    """Recompute it, so that it keeps its order if it may hold the buyer's money and no other has it."""
    with changing([payment_id]) as aggregates, recomputing(aggregates[payment_id]):
        pass


def _lock(payment_ids: list[str], actor: str) -> dict[str, PaymentAggregate]:
    if not payment_ids:
        return {}
    payments = PAYMENTS.select(f"WHERE id = {db.ANY_GIVEN} ORDER BY id FOR NO KEY UPDATE", payment_ids)
    now = timezone.now()
    aggregates = {
        payment.id: PaymentAggregate(payment, [], now, provider_of, actor=actor) for payment in payments
    }
    # A statement of its own, so that it sees whatever the lock's last holder committed.
    for operation in OPERATIONS.select(
        f"WHERE payment_id = {db.ANY_GIVEN} ORDER BY payment_id, id", payment_ids
    ):
        aggregates[operation.payment_id].operations.append(operation)
    _load_disputes(aggregates)
    _note_taken_orders(aggregates)
    return aggregates


def _load_disputes(aggregates: dict[str, PaymentAggregate]) -> None:
    if disputed := [key for key, each in aggregates.items() if each.payment.has_disputes]:
        for dispute in DISPUTES.select(
            "WHERE payment_id = ANY($1) ORDER BY payment_id, created_at", disputed
        ):
            aggregates[dispute.payment_id].disputes.append(dispute)
        for journal in DISPUTE_JOURNALS.select(
            "WHERE payment_id = ANY($1) ORDER BY payment_id, id", disputed
        ):
            aggregates[journal.payment_id].dispute_journals.append(journal)


def _save_disputes(before: "_Loaded") -> None:
    tables: list[tuple[db.Table[Any], list[Any]]] = [
        (DISPUTES, before.aggregate.disputes),
        (DISPUTE_JOURNALS, before.aggregate.dispute_journals),
    ]
    for table, rows in tables:
        db.write(table.inserting(each for each in rows if each.id not in before.disputes))
        table.update(each for each in rows if before.disputes.get(each.id) not in (None, vars(each)))


def _note_taken_orders(aggregates: dict[str, PaymentAggregate]) -> None:
    # If an order is taken after this read, its unique index fails the commit, and the retry sees it.
    if closed := [aggregate.payment for aggregate in aggregates.values() if aggregate.payment.is_closed]:
        rivals = rivals_of(closed)
        for payment in closed:
            aggregates[payment.id].order_taken = bool(rivals[payment.id])
            aggregates[payment.id].order_held = any(map(has_order, rivals[payment.id]))
            if payment.is_checkout and payment.status == Payment.Status.FAILED:
                aggregates[payment.id].link_replaced = bool(rivals[payment.id]) or has_successor(payment)


def send_job(aggregate: PaymentAggregate, operation: Operation) -> NewJob:
    buyer_waits = operation.kind == Kind.CAPTURE and aggregate.payment.automatic_capture
    if buyer_waits or operation.kind in (Kind.AUTHORIZE, Kind.AUTHENTICATE):
        rank = queue.ahead_of_backlog(aggregate.now)
    else:
        hold_ends = aggregate.payment.capture_before if operation.kind == Kind.CAPTURE else None
        rank = queue.by_deadline(hold_ends or aggregate.now + UNHURRIED)
    at_once = operation.unsent and not schedule.is_blocked(aggregate, operation)
    later = None if at_once else schedule.next_check(aggregate, operation, settings.CHALLENGE_LIMIT)
    return NewJob(Lane.CALLS, SEND, operation.id, operation.account_id, rank, later)


def look_up_job(operation: Operation) -> NewJob:
    return NewJob(Lane.CALLS, LOOK_UP, operation.id, operation.account_id)


class _Loaded:
    """An aggregate as it was loaded, to find what has changed."""

    def __init__(self, aggregate: PaymentAggregate) -> None:
        self.aggregate = aggregate
        self.payment = dict(vars(aggregate.payment))
        self.had_order = has_order(aggregate.payment)
        self.waited_for_order = _waits_for_order(aggregate)
        self.operations = {each.id: dict(vars(each)) for each in aggregate.operations}
        self.disputes = {
            each.pk: dict(vars(each)) for each in (*aggregate.disputes, *aggregate.dispute_journals)
        }
        self.blocked = {
            each.id for each in aggregate.operations if each.unsent and schedule.is_blocked(aggregate, each)
        }
        self.next_watch = deadlines.next_watch(aggregate)

    def has_moved_money(self) -> bool:
        """A refund that was undone while pending has no journal, but reports show its money leave and return."""
        return bool(self.aggregate.journals) or any(
            each.undone and not self.operations.get(each.id, {}).get("undone")
            for each in self.aggregate.operations
        )

    def accounts_with_new_references(self) -> set[str]:
        return {
            each.account_id
            for each in self.aggregate.operations
            if each.origin == Origin.PROVIDER
            and each.provider_reference != self.operations.get(each.id, {}).get("provider_reference", "")
        }


def references_of(aggregate: PaymentAggregate) -> list[str]:
    return [name for each in aggregate.operations for name in (each.provider_reference, each.alias) if name]


def _save(loaded: Sequence[_Loaded], jobs_in_hand: Collection[str]) -> list[str]:
    """Returns the names that a watcher waits for."""
    payments, added, changed, jobs, finished, moved = [], [], [], [], [], []
    for before in loaded:
        aggregate = before.aggregate
        if vars(aggregate.payment) != before.payment:
            payments.append((aggregate.payment, before.payment))
        if aggregate.payment.has_disputes:
            _save_disputes(before)
        for operation in aggregate.operations:
            was = before.operations.get(operation.id)
            if was is None:
                added.append((aggregate.payment, operation))
            elif vars(operation) != was:
                changed.append((operation, was))
                if operation.long_unknown != was["long_unknown"]:
                    jobs.append(outages.list_unanswered_job(operation.account_id))
            if not operation.is_open:
                if was and was["resolved_at"] is None:
                    finished.append(queue.job_id(SEND, operation.id))
            elif was is None or (
                operation.id in before.blocked and not schedule.is_blocked(aggregate, operation)
            ):
                jobs.append(send_job(aggregate, operation))
        if before.has_moved_money():
            moved += [aggregate.payment.id, *references_of(aggregate)]
        for account_id in before.accounts_with_new_references():
            for listener in REFERENCE_LISTENERS:
                listener(account_id, references_of(aggregate))
        jobs += [look_up_job(operation) for operation in aggregate.look_ups]
        if (watch_at := deadlines.next_watch(aggregate)) != before.next_watch:
            if watch_at:
                jobs.append(NewJob(Lane.CALLS, WATCH, aggregate.payment.id, not_before=watch_at))
            else:
                finished.append(queue.job_id(WATCH, aggregate.payment.id))

    aggregates = [before.aggregate for before in loaded]
    PAYMENTS.update_changed(payments)
    # Unique indexes are checked row by row, so what closes is written before what opens in its place.
    OPERATIONS.update_changed((each, was) for each, was in changed if not each.is_open)
    OPERATIONS.update_changed((each, was) for each, was in changed if each.is_open)
    metrics.saved(aggregates)
    writes, effect_jobs = publish(aggregates)
    watching = db.Write(" UNION ".join(each.query for each in WATCHERS), moved)
    writes += [OPERATIONS.inserting(operation for _, operation in added), store.adding_consents(added)]
    watched = queue.enqueue(jobs, *writes, first=effect_jobs, reading=[watching])
    queue.withdraw([job_id for job_id in finished if job_id not in jobs_in_hand])
    if journals := [journal for aggregate in aggregates for journal in aggregate.journals]:
        post(journals)
    if holds := [hold for aggregate in aggregates for hold in aggregate.holds.values()]:
        set_holds(holds)
    for aggregate in aggregates:
        lifecycle.open_cases(aggregate.past_cases)
        for key, resolution in aggregate.closed_cases.items():
            lifecycle.close_cases([key], resolution, actor=aggregate.actor)
    lifecycle.open_cases([case for aggregate in aggregates for case in aggregate.cases.values()])
    return [name for (name,) in watched]
