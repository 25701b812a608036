"""Adds what the filters and the list of disputes need.

`cuadre migrate` runs while everything else is stopped, so a plain build of each index is the fastest. The new
columns come first, and only the rows that differ from the usual are rewritten.
"""

import django.contrib.postgres.indexes
from django.db import migrations, models
from django.db.models.functions import Left

import core.db.fields
from core.db.operations import Together

FOR_LARGE_TABLES = "SET LOCAL enable_seqscan = on; SET LOCAL maintenance_work_mem = '256MB'"

# A default fills every existing row without writing to it.
ADD_METHOD = """
ALTER TABLE payments_payment ADD method varchar COLLATE "C" NOT NULL DEFAULT 'card';
ALTER TABLE payments_payment ALTER method SET DEFAULT '';
UPDATE payments_payment SET method = '' WHERE attempt_id = '';
UPDATE payments_payment payment SET method = coalesce(nullif(attempt.method, ''), 'unknown')
FROM payments_operation attempt
WHERE attempt.id = payment.attempt_id AND attempt.kind = 'authorize' AND attempt.method <> 'card'
"""

REMEMBER_CARDS = """
UPDATE payments_payment SET earlier_tries = earlier.cards FROM (
    SELECT payment_id, jsonb_agg(DISTINCT attempt.card_last4) AS cards
    FROM payments_operation attempt JOIN payments_payment payment ON payment.id = payment_id
    WHERE attempt.status = 'failed' AND attempt.card_last4 NOT IN ('', payment.card_last4) GROUP BY payment_id) earlier
WHERE id = payment_id
"""

NAME_MERCHANTS = """
UPDATE payments_dispute SET merchant_id = (SELECT merchant_id FROM payments_payment WHERE id = payment_id)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0004_checkout"),
        ("payments", "0008_checkout"),
    ]

    operations = [
        migrations.RunSQL(FOR_LARGE_TABLES, migrations.RunSQL.noop),
        migrations.RemoveConstraint(
            model_name="dispute",
            name="dispute_state_is_known",
        ),
        migrations.RemoveIndex(
            model_name="payment",
            name="payment_by_status",
        ),
        Together(
            migrations.AddField(
                model_name="dispute",
                name="answered",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="The provider has the merchant's response, so the deadline no longer matters.",
                ),
            ),
            migrations.AddField(
                model_name="dispute",
                name="merchant_id",
                field=core.db.fields.KeyField(blank=True, db_collation="C", db_default="", default=""),
            ),
            migrations.AddField(
                model_name="payment",
                name="customer",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="The shop's own id for the buyer.",
                ),
            ),
            # Without its default at first, so that existing rows get NULL and stay out of its index.
            migrations.AddField(
                model_name="payment", name="earlier_tries", field=models.JSONField(null=True)
            ),
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="payment",
                    name="earlier_tries",
                    field=models.JSONField(
                        default=tuple,
                        help_text="For search: the last four digits of its other cards, and references that no operation keeps.",
                        null=True,
                    ),
                )
            ]
        ),
        migrations.RunSQL(
            ADD_METHOD,
            "ALTER TABLE payments_payment DROP method",
            state_operations=[
                migrations.AddField(
                    model_name="payment",
                    name="method",
                    field=core.db.fields.KeyField(
                        blank=True,
                        db_collation="C",
                        db_default="",
                        default="",
                        help_text="The type of payment method. Empty while there is no attempt.",
                    ),
                )
            ],
        ),
        migrations.RunSQL([REMEMBER_CARDS, NAME_MERCHANTS], migrations.RunSQL.noop),
        Together(
            migrations.AlterField(
                model_name="dispute",
                name="stage",
                field=core.db.fields.KeyField(
                    choices=[
                        ("fraud_warning", "Fraud warning"),
                        ("inquiry", "Inquiry"),
                        ("chargeback", "Chargeback"),
                    ],
                    db_collation="C",
                ),
            ),
            migrations.AlterField(
                model_name="dispute",
                name="status",
                field=core.db.fields.KeyField(
                    choices=[("open", "Open"), ("won", "Won"), ("lost", "Lost"), ("closed", "Closed")],
                    db_collation="C",
                ),
            ),
            migrations.AddIndex(
                model_name="dispute",
                index=models.Index(fields=["merchant_id", "created_at", "id"], name="dispute_by_age"),
            ),
            migrations.AddIndex(
                model_name="dispute",
                index=models.Index(
                    condition=models.Q(("status", "open")), fields=["respond_by"], name="dispute_open"
                ),
            ),
            migrations.AddIndex(
                model_name="operation",
                index=models.Index(
                    condition=models.Q(("page_reference", ""), _negated=True),
                    fields=["page_reference"],
                    name="operation_by_page",
                ),
            ),
            migrations.AddIndex(
                model_name="payment",
                index=models.Index(
                    models.F("account"),
                    models.F("status"),
                    models.F("method"),
                    Left("id", 12),
                    name="payment_by_account",
                ),
            ),
            migrations.AddIndex(
                model_name="payment",
                index=models.Index(
                    condition=models.Q(("method__gt", ""), ("status", "created"), _negated=True),
                    fields=["amount", "id"],
                    name="payment_by_amount",
                ),
            ),
            migrations.AddIndex(
                model_name="payment",
                index=models.Index(
                    condition=models.Q(("customer", ""), _negated=True),
                    fields=["customer", "id"],
                    name="payment_by_customer",
                ),
            ),
            migrations.AddIndex(
                model_name="payment",
                index=django.contrib.postgres.indexes.GinIndex(
                    condition=models.Q(("earlier_tries__isnull", False)),
                    fastupdate=False,
                    fields=["earlier_tries"],
                    name="payment_by_earlier_try",
                ),
            ),
            migrations.AddConstraint(
                model_name="dispute",
                constraint=models.CheckConstraint(
                    condition=models.Q(
                        ("stage__in", ["fraud_warning", "inquiry", "chargeback"]),
                        ("status__in", ["open", "won", "lost", "closed"]),
                    ),
                    name="dispute_state_is_known",
                ),
            ),
        ),
    ]
