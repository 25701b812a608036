from django.db import migrations

# What a failed refund still owes is now derived from the payment's operations, so they must show a dismissal.
# The watch job recomputes a payment, which closes its case if the buyer has been repaid since.
UPDATE_CASES = """
UPDATE payments_operation SET notes = notes || jsonb_build_object('dismissed_at', core_case.resolved_at)
FROM core_case
WHERE core_case.key = 'reversal:' || payments_operation.id AND payments_operation.id = subject
    AND reason = 'reversal' AND resolution = 'Dismissed.'
    AND payments_operation.kind = 'refund_reversal';

WITH reworded AS (
    UPDATE core_case SET summary = replace(summary, 'The buyer is still owed it.', 'The buyer did not get it.')
    WHERE reason = 'reversal' AND resolved_at IS NULL AND summary LIKE 'A refund %'
    RETURNING payment_id)
INSERT INTO core_job (id, lane, channel, rank, since)
SELECT DISTINCT 'watch:' || payment_id, 'calls', '', 0, now() FROM reworded
ON CONFLICT DO NOTHING;
"""


class Migration(migrations.Migration):
    dependencies = [("payments", "0005_old_endpoint_secrets")]

    operations = [migrations.RunSQL(UPDATE_CASES, migrations.RunSQL.noop)]
