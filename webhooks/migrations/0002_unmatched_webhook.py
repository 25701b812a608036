import django.db.models.deletion
from django.db import migrations, models

import core.db.fields

# Each notice had a case of its own. Reading them again, oldest first, merges those about one payment.
ADOPT_OPEN_CASES = """
WITH adopted AS (
    INSERT INTO webhooks_unmatchedwebhook (receipt_id, case_key, facts)
    SELECT subject, key, jsonb_build_array(theirs) FROM core_case
    WHERE reason = 'unknown_order' AND resolved_at IS NULL AND key = 'receipt:' || subject
    RETURNING receipt_id)
INSERT INTO core_job (id, lane, channel, rank, since)
SELECT 'read_receipt:' || id, 'receipts', '', extract(epoch FROM received_at) * 1000000, now()
FROM adopted JOIN webhooks_receipt ON id = receipt_id
ON CONFLICT DO NOTHING
"""


class Migration(migrations.Migration):
    dependencies = [("webhooks", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="UnmatchedWebhook",
            fields=[
                (
                    "receipt",
                    models.OneToOneField(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="webhooks.receipt",
                    ),
                ),
                ("case_key", core.db.fields.KeyField(db_collation="C", db_index=True)),
                (
                    "facts",
                    models.JSONField(
                        help_text="What it reports, so that a preview needs no call to the provider."
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.RunSQL(ADOPT_OPEN_CASES, migrations.RunSQL.noop),
    ]
