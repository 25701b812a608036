"""Moves disputes from a JSON field to their own table, and ties the journals of chargebacks to them."""

import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import core.db.fields
from core.db.operations import Together

# An open inquiry stops no refund. Stripe's are the disputes of rank 1 or 2, which only its `warning_…` statuses
# have there. One that a person recorded as lost stays a loss.
MARK_INQUIRIES = """
UPDATE payments_payment SET disputes = (
    SELECT jsonb_object_agg(dispute.key, dispute.value || jsonb_build_object(
        'inquiry', account.provider = 'stripe' AND (dispute.value ->> 'rank')::bigint <= 2
            AND dispute.value ->> 'status' <> 'lost'))
    FROM jsonb_each(disputes) dispute
    JOIN payments_operation attempt ON attempt.id = dispute.value ->> 'attempt'
    JOIN core_provideraccount account ON account.id = attempt.account_id)
WHERE disputes <> '{}'
"""

MOVE_DISPUTES = """
INSERT INTO payments_dispute (id, payment_id, attempt_id, provider_reference, created_at, capture_reference,
    capture_id, stage, status, rank, amount, fee, fee_currency, reason)
SELECT 'dsp_' || left(split_part(id, '_', 2), 13) || left(encode(sha256(convert_to(id || ':' || key, 'UTF8')), 'hex'), 14),
    id, value ->> 'attempt', key, created_at, '', '',
    CASE WHEN value @> '{"inquiry": true}' THEN 'inquiry' ELSE 'chargeback' END, value ->> 'status',
    (value ->> 'rank')::bigint, (value ->> 'amount')::bigint, 0, '', coalesce(value ->> 'reason', '')
FROM payments_payment, jsonb_each(disputes) WHERE disputes <> '{}'
"""

# These journals may each sum many rows, so one can be tied to several payments, with each one's share.
TIE_JOURNALS = """
INSERT INTO payments_disputejournal
    (id, source_key, payment_id, kind, amount, currency, reference, attempt_id, dispute_id)
SELECT line.id || ':' || source_key, source_key, payment.id, posting.kind,
    CASE WHEN posting.kind = 'fee' THEN line.fee - CASE line.kind WHEN 'fee' THEN line.gross ELSE 0 END
        ELSE taken * CASE WHEN source_key LIKE '%:reversal' THEN -1 ELSE 1 END END,
    CASE posting.kind WHEN 'fee' THEN line.currency ELSE payment.currency END, line.reference,
    coalesce(charge.attempt_id, ''), (
        SELECT id FROM payments_dispute
        WHERE payment_id = payment.id
            AND (provider_reference = line.reference OR attempt_id = coalesce(charge.attempt_id, attempt_id))
        ORDER BY provider_reference <> line.reference, stage = 'inquiry', amount <> abs(taken), id LIMIT 1)
FROM reconciliation_reportrow line
JOIN reconciliation_match match ON match.row_id = line.id
JOIN payments_payment payment ON payment.id = coalesce(
    nullif(match.payment_id, ''), (
        SELECT min(dispute.payment_id) FROM payments_dispute dispute
        WHERE provider_reference = line.reference
            AND (SELECT account_id FROM payments_operation WHERE id = dispute.attempt_id) = line.account_id))
JOIN reconciliation_posting posting
    ON (posting.account_id, posting.effective_date) = (line.account_id, line.effective_date)
        AND posting.kind IN ('chargeback', 'fee') AND line.id = ANY(row_ids),
LATERAL (
    SELECT min(attempt_id) AS attempt_id FROM payments_operation
    WHERE payment_id = payment.id
        AND coalesce(nullif(line.payment_reference, ''), nullif(line.charge_id, '')) IN (provider_reference, alias)
) charge,
LATERAL (
    SELECT CASE line.payment_currency WHEN payment.currency THEN -line.payment_amount
        ELSE -sign(line.payment_amount)::bigint * payment.amount END AS taken
) figure
WHERE line.kind IN ('chargeback', 'chargeback_reversal') OR line.kind = 'fee' AND (
    line.reference ~ '^d[pu]_' OR line.type ~*
        '^T0106$|^T0114$|chargeback|disput|ckbuchung|konflikt|contracargo|trofacturation|litige|terugvordering')
"""

ADD_UP_FEES = """
UPDATE payments_dispute SET (fee, fee_currency) = (charged.amount, charged.currency)
FROM (
    SELECT DISTINCT ON (dispute_id) dispute_id, currency, sum(amount) AS amount FROM payments_disputejournal
    WHERE kind = 'fee' GROUP BY dispute_id, currency ORDER BY dispute_id, currency) charged
WHERE id = dispute_id
"""

ADD_UP_CHARGEBACKS = """
UPDATE payments_payment payment SET has_disputes = true, disputed_amount = coalesce((
    SELECT least(captured_amount - reversed_amount, greatest(0, (
        SELECT coalesce(sum(amount), 0) FROM payments_dispute
        WHERE payment_id = payment.id AND attempt_id = capture.attempt_id AND stage = 'chargeback' AND status <> 'won'
    ) - (
        SELECT coalesce(sum(CASE kind WHEN 'capture_reversal' THEN amount ELSE -amount END), 0)
        FROM payments_operation
        WHERE payment_id = payment.id AND parent_id = capture.id AND kind ^@ 'capture_' AND rank > 0
    )) + (
        SELECT greatest(sum(amount), 0) FROM payments_disputejournal
        WHERE payment_id = payment.id AND kind = 'chargeback' AND attempt_id IN ('', capture.attempt_id)
            AND NOT EXISTS (SELECT FROM payments_dispute WHERE id = dispute_id AND stage = 'chargeback')
    ))
    FROM payments_operation capture
    WHERE payment_id = payment.id AND kind = 'capture' AND status = 'succeeded' AND stray_amount < amount LIMIT 1), 0)
WHERE id IN (SELECT payment_id FROM payments_dispute UNION SELECT payment_id FROM payments_disputejournal)
"""

MOVE = [MARK_INQUIRIES, MOVE_DISPUTES, TIE_JOURNALS, ADD_UP_FEES, ADD_UP_CHARGEBACKS]


class Migration(migrations.Migration):
    dependencies = [
        ("reconciliation", "0001_initial"),
        ("core", "0002_crashes_and_drain_slots"),
        ("payments", "0006_typed_state"),
    ]

    operations = [
        migrations.CreateModel(
            name="Dispute",
            fields=[
                ("id", core.db.fields.KeyField(db_collation="C", primary_key=True, serialize=False)),
                ("attempt_id", core.db.fields.KeyField(db_collation="C")),
                ("provider_reference", core.db.fields.KeyField(db_collation="C")),
                ("created_at", models.DateTimeField()),
                (
                    "capture_reference",
                    core.db.fields.KeyField(
                        blank=True,
                        db_collation="C",
                        help_text="The provider's id of the capture, if it names one.",
                    ),
                ),
                (
                    "capture_id",
                    core.db.fields.KeyField(
                        blank=True, db_collation="C", help_text="That capture, once we know it."
                    ),
                ),
                (
                    "stage",
                    core.db.fields.KeyField(
                        choices=[("inquiry", "Inquiry"), ("chargeback", "Chargeback")], db_collation="C"
                    ),
                ),
                (
                    "status",
                    core.db.fields.KeyField(
                        choices=[("open", "Open"), ("won", "Won"), ("lost", "Lost")], db_collation="C"
                    ),
                ),
                (
                    "rank",
                    models.BigIntegerField(
                        help_text="Of the fact that set the status. A lower one is out of date."
                    ),
                ),
                ("amount", models.BigIntegerField(help_text="In the payment's currency.")),
                (
                    "fee",
                    models.BigIntegerField(
                        default=0, help_text="What the provider's reports have charged for it."
                    ),
                ),
                ("fee_currency", core.db.fields.KeyField(blank=True, db_collation="C")),
                (
                    "reason",
                    core.db.fields.KeyField(
                        blank=True, db_collation="C", help_text="The provider's own code."
                    ),
                ),
                (
                    "respond_by",
                    models.DateTimeField(help_text="The provider's deadline for contesting it.", null=True),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DisputeJournal",
            fields=[
                (
                    "id",
                    core.db.fields.KeyField(
                        db_collation="C",
                        help_text="The report row's id, and the journal's source key.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("source_key", core.db.fields.KeyField(db_collation="C", help_text="The journal's.")),
                (
                    "kind",
                    core.db.fields.KeyField(
                        choices=[("chargeback", "Chargeback"), ("fee", "Fee")], db_collation="C"
                    ),
                ),
                (
                    "amount",
                    models.BigIntegerField(
                        help_text="What the row took from the merchant. Negative if it gave back."
                    ),
                ),
                (
                    "currency",
                    core.db.fields.KeyField(
                        db_collation="C",
                        help_text="A chargeback's is the payment's. A fee's is the one it was charged in.",
                    ),
                ),
                (
                    "reference",
                    core.db.fields.KeyField(
                        blank=True,
                        db_collation="C",
                        help_text="The row's own id, which may be the dispute's.",
                    ),
                ),
                (
                    "attempt_id",
                    core.db.fields.KeyField(
                        blank=True,
                        db_collation="C",
                        help_text="The attempt that the row names, if we know it.",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        Together(
            migrations.AddField(
                model_name="payment",
                name="disputed_amount",
                field=models.BigIntegerField(
                    db_default=0,
                    default=0,
                    help_text="What open and lost chargebacks keep from the merchant.",
                ),
            ),
            migrations.AddField(
                model_name="payment",
                name="has_disputes",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="It has a dispute, or a dispute's journal. Other payments are spared the queries.",
                ),
            ),
            migrations.AddIndex(
                model_name="payment",
                index=models.Index(
                    condition=models.Q(("disputed_amount__gt", 0)),
                    fields=["merchant"],
                    name="payment_with_chargeback",
                ),
            ),
            migrations.AddField(
                model_name="dispute",
                name="payment",
                field=models.ForeignKey(
                    db_constraint=False,
                    db_index=False,
                    on_delete=django.db.models.deletion.DO_NOTHING,
                    related_name="disputes",
                    to="payments.payment",
                ),
            ),
            migrations.AddField(
                model_name="disputejournal",
                name="dispute",
                field=models.ForeignKey(
                    db_constraint=False,
                    db_index=False,
                    null=True,
                    on_delete=django.db.models.deletion.DO_NOTHING,
                    related_name="journals",
                    to="payments.dispute",
                ),
            ),
            migrations.AddField(
                model_name="disputejournal",
                name="payment",
                field=models.ForeignKey(
                    db_constraint=False,
                    on_delete=django.db.models.deletion.DO_NOTHING,
                    related_name="+",
                    to="payments.payment",
                ),
            ),
            migrations.AddIndex(
                model_name="dispute",
                index=models.Index(fields=["provider_reference"], name="dispute_by_reference"),
            ),
            migrations.AddConstraint(
                model_name="dispute",
                constraint=models.UniqueConstraint(
                    fields=("payment", "provider_reference"), name="dispute_stored_once"
                ),
            ),
            migrations.AddConstraint(
                model_name="dispute",
                constraint=models.CheckConstraint(
                    condition=models.Q(("amount__gt", 0)), name="dispute_amount_is_positive"
                ),
            ),
            migrations.AddConstraint(
                model_name="dispute",
                constraint=models.CheckConstraint(
                    condition=models.Q(
                        ("stage__in", ["inquiry", "chargeback"]), ("status__in", ["open", "won", "lost"])
                    ),
                    name="dispute_state_is_known",
                ),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name="dispute",
                trigger=pgtrigger.compiler.Trigger(
                    name="never_deleted",
                    sql=pgtrigger.compiler.UpsertTriggerSql(
                        declare="DECLARE TG_NAME name;",
                        func="RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';",
                        hash="738da4d12db3a97a8a5f3a7510d33709e8a98f12",
                        level="STATEMENT",
                        operation="DELETE OR TRUNCATE",
                        pgid="pgtrigger_never_deleted_cf57f",
                        table="payments_dispute",
                        when="BEFORE",
                    ),
                ),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name="dispute",
                trigger=pgtrigger.compiler.Trigger(
                    name="fixed_columns",
                    sql=pgtrigger.compiler.UpsertTriggerSql(
                        condition='WHEN (ROW(OLD."payment_id", OLD."provider_reference") IS DISTINCT FROM ROW(NEW."payment_id", NEW."provider_reference"))',
                        declare="DECLARE TG_NAME name;",
                        func="RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';",
                        hash="9edafdff9e478e096cc3241b90d8c80ce5708534",
                        operation='UPDATE OF "payment_id", "provider_reference"',
                        pgid="pgtrigger_fixed_columns_392d7",
                        table="payments_dispute",
                        when="BEFORE",
                    ),
                ),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name="disputejournal",
                trigger=pgtrigger.compiler.Trigger(
                    name="never_deleted",
                    sql=pgtrigger.compiler.UpsertTriggerSql(
                        declare="DECLARE TG_NAME name;",
                        func="RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';",
                        hash="55e54a5f5a3e2031741242c81becbf4dbd682f29",
                        level="STATEMENT",
                        operation="DELETE OR TRUNCATE",
                        pgid="pgtrigger_never_deleted_40fcc",
                        table="payments_disputejournal",
                        when="BEFORE",
                    ),
                ),
            ),
        ),
        migrations.RunSQL(MOVE),
        migrations.RemoveField(model_name="payment", name="disputes"),
    ]
