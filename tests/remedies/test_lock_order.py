"""Remedies, approvals and reviews take their locks in the order of core/locks.py, as workers do.

Another connection plays the worker. It holds a payment, and once the other side waits for that, it asks for what
comes later in the order. If the other side had taken that first, the two would deadlock.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import transaction

from core import db
from core.cases import approvals
from core.models import Case, Lane
from payments.models import Payment
from reconciliation.importing import imports
from tests.fixtures import books
from tests.fixtures.cases import silently_sent, strangers_charge
from tests.fixtures.world import at_once
from tests.reconciliation.test_mismatches import capture_unannounced

WAITING_FOR_ME = (
    "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
)


@pytest.fixture
def world(stripe_world):
    return stripe_world


def run_behind_a_worker(action, payment_id, *, wanted_next):
    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            Payment.objects.select_for_update(no_key=True).get(id=payment_id)
            running = pool.submit(at_once, action)
            while not db.run(WAITING_FOR_ME):
                assert not running.done(), running.exception() or "It never asked for the payment."
                db.run("SELECT pg_sleep(0.01)")
            assert list(wanted_next.select_for_update(no_key=True, nowait=True))
        running.result()


def approval_of(desk, *remedy, **given):
    request = desk.prepare(*remedy, **given)().approval
    return partial(approvals.approve, request.id, operator=desk.berta)


def open_cases():
    return Case.objects.filter(resolved_at=None)


def test_approving_a_link_locks_the_payment_before_the_case(world, desk):
    order = world.paid()
    strangers_charge(world)
    approve = approval_of(desk, "link", payment=order.id, evidence="Ticket 1")

    run_behind_a_worker(approve, order.id, wanted_next=open_cases())

    assert world.balances()["suspense"] == 7200


@pytest.mark.parametrize("repair", ["import_operation", "post_correction"])
def test_approving_a_repair_locks_the_payment_before_the_case(world, desk, repair):
    order, _ = capture_unannounced(world)
    books.take_report(world)

    run_behind_a_worker(approval_of(desk, repair), order.id, wanted_next=open_cases())

    assert world.cases() == []


def test_repairing_a_row_without_a_payment_locks_the_attempt_that_it_may_be(world, desk):
    order = silently_sent(world)
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=order.reference)]))

    run_behind_a_worker(approval_of(desk, "post_correction"), order.id, wanted_next=open_cases())

    assert world.cases() == []


def test_a_review_locks_all_the_payments_of_a_step_in_the_order_of_their_ids(world):
    """The first has a chargeback to book, and the second an operation to resolve."""
    first = world.paid()
    world.sandbox.open_dispute(first.reference)
    second = silently_sent(world)
    file = books.submit(world, world.sandbox.report())

    run_behind_a_worker(
        partial(imports.run, file), first.id, wanted_next=Payment.objects.filter(id=second.id)
    )

    assert (second.status, world.balances()["chargebacks"]) == ("captured", 7200)


def test_a_repair_and_its_webhook_at_the_same_moment_book_the_money_once(world, desk):
    order = silently_sent(world)
    books.take(world, books.write_rows([books.stripe_row("a", "72.00", payment_intent_id=order.reference)]))
    approve = approval_of(desk, "post_correction")
    for delivery in world.webhooks():
        world.post_webhook(delivery)

    at_once(approve, partial(world.work, Lane.RECEIPTS))

    assert world.balances() == {"processor_receivable": 7200, "merchant_payable": 7200}
