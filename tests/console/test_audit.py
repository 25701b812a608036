"""The audit reads in slices, and finds a fault wherever they are cut."""

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from console.maintenance import audit
from ledger import checks, seal

CAPTURE = "UPDATE payments_operation SET {} WHERE id = (SELECT max(id) FROM payments_operation WHERE kind = 'capture')"
DAMAGES = [
    ("DELETE FROM payments_payment", "totals that are not the sum", 3),
    ("UPDATE payments_payment SET refunded_amount = 5", "totals that are not the sum", 3),
    ("UPDATE payments_payment SET announced = false", "neither the shop nor an operator", 3),
    (
        "UPDATE payments_effect SET status = 'pending' WHERE id = (SELECT min(id) FROM payments_effect)",
        "is not done",
        1,
    ),
    ("DELETE FROM payments_operation WHERE kind = 'capture'", "has a journal and moved none", 3),
    ("DELETE FROM ledger_journal", "its journal does not show", 3),
    ("DELETE FROM ledger_journal", "is missing, though it has entries", 3),
    ("UPDATE ledger_journal SET merchant_id = 'mer_other'", "lacks journal", 3),
    ("DELETE FROM ledger_entry", "fewer than two entries", 3),
    ("UPDATE ledger_entry SET currency = 'USD' WHERE direction = 'debit'", "does not balance", 3),
    ("UPDATE ledger_entry SET account = 'bank' WHERE direction = 'debit'", "its journal does not show", 3),
    ("UPDATE ledger_journal SET operation_id = ''", "its journal does not show", 3),
    (CAPTURE.format("currency = 'USD'"), "its journal does not show", 1),
    (CAPTURE.format("before_books = true"), "has a journal and moved none", 1),
    (CAPTURE.format("status = 'failed'"), "has a journal and moved none", 1),
    (CAPTURE.format("stray_amount = 5"), "stray money that no case", 1),
    (
        "DROP INDEX one_live_payment_per_order; UPDATE payments_payment SET \"order\" = 'A'",
        "shares its order",
        1,
    ),
]


def test_each_fault_is_found_once_however_the_slices_fall(stripe_world, monkeypatch):
    for _ in range(3):
        stripe_world.paid()
    for rows in (1, 2):
        monkeypatch.setattr(checks, "ROWS_PER_SLICE", rows)
        assert list(audit.problems()) == []
        for damage, finding, count in DAMAGES:
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute(f"SET LOCAL session_replication_role = replica; {damage}")
                assert sum(finding in problem for problem in audit.problems()) == count, damage
                transaction.set_rollback(True)


def test_faults_that_cancel_in_a_plain_sum_are_found(stripe_world):
    stripe_world.paid()
    stripe_world.paid()
    seal.catch_up()
    first, last = (f"(SELECT {end}(id) FROM ledger_journal)" for end in ("min", "max"))
    shifted = f"UPDATE ledger_entry SET amount = amount + CASE journal_id WHEN {first} THEN 1 ELSE -1 END"
    projected = "UPDATE ledger_total SET {} WHERE grain = 'second'"
    for damage, finding in (
        (f"{shifted} WHERE direction = 'debit'", "does not balance"),
        (shifted, "its journal does not show"),
        (f"UPDATE ledger_seal SET journal_ids = array_replace(journal_ids, {first}, {last})", "2 times"),
        (projected.format("debit = credit, credit = debit"), "in the second from"),
        (projected.format("posted_at = posted_at - interval '1 minute'"), "in the second from"),
        (projected.format("book_date = book_date + 1"), "in the second from"),
        (projected.format("kind = 'refund'"), "in the second from"),
        (projected.format("currency = 'USD'"), "in the second from"),
    ):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL session_replication_role = replica; {damage}")
            assert finding in " ".join(audit.problems()), damage
            transaction.set_rollback(True)


def test_a_part_that_was_not_announced_exactly_once_is_found(stripe_world):
    stripe_world.in_parts(3000, 3000)
    last_signal = "SELECT max(id) FROM payments_event WHERE type = 'capture.succeeded'"
    for damage, finding in (
        (f"DELETE FROM payments_event WHERE id = ({last_signal})", "told to ship other than once"),
        (
            f"UPDATE payments_event SET type = 'payment.captured' WHERE id = ({last_signal})",
            "other than once",
        ),
        (CAPTURE.format("shipment = ''"), "is a part that is paid"),
        ("UPDATE payments_payment SET multiple_captures = false", "a status that does not fit"),
    ):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL session_replication_role = replica; {damage}")
            assert sum(finding in problem for problem in audit.problems()) == 1, damage
            transaction.set_rollback(True)


def test_the_command_reports_from_several_connections_with_a_few_examples(stripe_world, monkeypatch, capsys):
    monkeypatch.setattr(audit, "EXAMPLES", 1)
    stripe_world.paid()
    stripe_world.paid()
    with connection.cursor() as cursor:
        cursor.execute("UPDATE payments_payment SET pending_refund_amount = 5")
        with pytest.raises(CommandError, match="found 1 broken rule"):
            call_command("audit")
        cursor.execute("UPDATE payments_payment SET pending_refund_amount = 0")
    call_command("audit")

    fault, verdict = capsys.readouterr().out.splitlines()
    assert ("reserves another amount" in fault, verdict) == (True, "Every rule of money holds.")


def test_a_payment_whose_money_a_dispute_took_before_it_shipped_is_no_fault(make_world):
    world = make_world("adyen")
    order = world.authorized()
    world.sandbox.force_capture(order.reference, 5000)
    capture = world.webhooks()
    world.sandbox.open_dispute(order.reference)
    world.sandbox.close_dispute(order.reference, won=False)
    world.catch_up()
    world.deliver(capture)

    assert (order.status, order.shipments, world.cases()) == ("captured", 0, ["dispute"])
    assert list(audit.problems()) == []
