"""Marks the Stripe inquiries among the stored disputes, so that an open one stops no refund.

They are the disputes of rank 1 or 2, which only Stripe's `warning_…` statuses have there. One that a person
recorded as lost stays a loss.
"""

from django.db import migrations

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


class Migration(migrations.Migration):
    dependencies = [("payments", "0003_high_water_mark")]

    operations = [migrations.RunSQL(MARK_INQUIRIES, migrations.RunSQL.noop)]
