"""Rules of money that raw SQL cannot break, and that the audit webhooks when they are switched off."""

import pytest
from django.db import IntegrityError, connection, transaction

from console.maintenance import audit
from payments.models import Event, Operation, Payment


def copy(model, where, **changes):
    names = [field.column for field in model._meta.concrete_fields]
    columns = ", ".join(f'"{name}"' for name in names)
    values = ", ".join(changes.get(name, f'"{name}"') for name in names)
    table = model._meta.db_table
    return f"INSERT INTO {table} ({columns}) SELECT {values} FROM {table} WHERE {where}"


_NEW = {"id": "id || random()", "idempotency_key": "''"}
_OPEN = {**_NEW, "status": "'pending'"}
FORBIDDEN = [
    "UPDATE payments_payment SET captured_amount = 7201",
    "UPDATE payments_payment SET refunded_amount = 7000, pending_refund_amount = 201",
    "UPDATE payments_payment SET refunded_amount = -1",
    "UPDATE payments_payment SET currency = 'USD'",
    "SELECT set_config('pgtrigger.ignore', array_agg(tgname)::text, true) FROM pg_trigger;"
    "UPDATE payments_operation SET amount = 1",
    "DELETE FROM payments_operation",
    "UPDATE core_auditentry SET actor = 'nobody'",
    "DELETE FROM core_auditentry",
    "TRUNCATE core_auditentry",
    "UPDATE core_merchant SET mode = 'live'",
    copy(Payment, "true", id="'pay_2'"),
    copy(Payment, "true", id="'pay_2'", order="'other'", amount="0"),
    copy(Operation, "kind = 'authorize'", id="'op_2'"),
    copy(Operation, "kind = 'capture'", **_NEW),
    ";".join([copy(Operation, "kind = 'authorize' AND status = 'succeeded'", **_OPEN)] * 2),
    ";".join(
        copy(Operation, "kind = 'capture' AND status = 'succeeded'", **_OPEN, kind=kind)
        for kind in ("kind", "'cancel'")
    ),
    copy(Event, "type = 'payment.captured'", id="'evt_2'"),
]


def test_postgresql_refuses_each_breach(stripe_world):
    stripe_world.paid()
    for sql in FORBIDDEN:
        with pytest.raises(IntegrityError), transaction.atomic():
            connection.cursor().execute(sql)
            pytest.fail(sql)


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        ("UPDATE payments_payment SET refunded_amount = 5", "totals that are not the sum"),
        ("UPDATE payments_payment SET status = 'authorized'", "status that does not fit"),
        ("UPDATE payments_payment SET pending_refund_amount = 5", "reserves another amount"),
        ("UPDATE payments_operation SET amount = 7100 WHERE kind = 'capture'", "its journal does not show"),
        ("DELETE FROM payments_event", "told to ship other than once"),
        ("UPDATE payments_operation SET status = 'unknown' WHERE kind = 'authorize'", "no job and no case"),
        ("UPDATE payments_effect SET status = 'pending'", "no job and no case"),
        ("UPDATE webhooks_receipt SET status = 'received'", "was never read"),
    ],
)
def test_the_audit_finds_damage(stripe_world, damage, finding):
    stripe_world.paid()
    with transaction.atomic():
        connection.cursor().execute(f"SET LOCAL session_replication_role = replica; {damage}")
        assert any(finding in problem for problem in audit.problems())
        transaction.set_rollback(True)
