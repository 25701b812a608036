import django.db.models.deletion
from django.db import migrations, models

import core.db.fields

# The repairs and PayPal chargebacks that the first release booked, and had not reversed yet.
RECORD_EXISTING = """
WITH standing AS (
    SELECT * FROM reconciliation_repair repair WHERE type <> 'import_operation'
        AND NOT EXISTS (SELECT FROM ledger_journal WHERE source_key = 'repair:' || repair.source_key || ':taken_back')),
matches AS (
    SELECT match.* FROM standing
    JOIN reconciliation_match match ON match.row_id = substring(standing.source_key FROM '^row:([0-9]+)$')::bigint
    WHERE match.mismatch <> 'unbalanced_ledger' AND (match.state <> 'matched' OR standing.type = 'match_by_hand')
    UNION
    SELECT match.* FROM reconciliation_posting posting
    JOIN core_provideraccount account ON account.id = posting.account_id AND account.provider = 'paypal'
    JOIN reconciliation_match match ON match.row_id = ANY(posting.row_ids)
    WHERE posting.kind = 'chargeback' AND match.state = 'booked' AND match.payment_id <> '')
INSERT INTO reconciliation_provisionalbooking (account_id, name, match_id, operation_id)
SELECT match.account_id, name, match.row_id, '' FROM matches match
JOIN reconciliation_reportrow stored ON stored.id = match.row_id,
    jsonb_populate_record(stored, coalesce(match.learned, '{}')) line,
    unnest(CASE match.payment_id WHEN '' THEN ARRAY[line.reference, line.payment_reference, line.charge_id]
        ELSE ARRAY[match.payment_id] END) name
WHERE name <> ''
UNION
SELECT standing.account_id, operation.payment_id, NULL, operation.id FROM standing
JOIN payments_operation operation ON operation.id = substring(standing.source_key FROM '^operation:(.+)$')
WHERE standing.type = 'post_correction'
"""


class Migration(migrations.Migration):
    dependencies = [
        ("ledger", "0001_initial"),
        ("payments", "0001_initial"),
        ("reconciliation", "0002_declared_files_and_new_kinds"),
    ]

    operations = [
        migrations.CreateModel(
            name="ProvisionalBooking",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    core.db.fields.KeyField(
                        db_collation="C",
                        db_index=True,
                        help_text="The payment's id or, if it is unknown, a provider's reference.",
                    ),
                ),
                (
                    "operation_id",
                    core.db.fields.KeyField(
                        blank=True, db_collation="C", help_text="The operation that was written off."
                    ),
                ),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="core.provideraccount",
                    ),
                ),
                (
                    "match",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="provisional_bookings",
                        to="reconciliation.match",
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.RunSQL(RECORD_EXISTING, migrations.RunSQL.noop),
    ]
