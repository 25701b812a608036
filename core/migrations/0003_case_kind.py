from django.db import migrations, models

import core.db.fields

# A case's kind used to be the first word of its key, told apart further by its reason or its job.
FILL_KINDS = """
UPDATE core_case SET kind = CASE split_part(key, ':', 1)
    WHEN 'technical' THEN CASE split_part(job, ':', 1)
        WHEN 'send' THEN 'parked_call'
        WHEN 'look_up' THEN 'parked_look_up'
        WHEN 'watch' THEN 'parked_watch'
        WHEN 'deliver' THEN 'parked_effect'
        WHEN 'mail' THEN 'parked_effect'
        WHEN 'read_receipt' THEN 'parked_webhook'
        WHEN 'confirm_receipt' THEN 'parked_webhook'
        WHEN 'import' THEN 'parked_import'
        ELSE 'parked_job' END
    WHEN 'receipt' THEN CASE reason WHEN 'unknown_order' THEN 'unmatched_webhook' ELSE 'unsupported_webhook' END
    WHEN 'withheld' THEN CASE reason WHEN 'stray_money' THEN 'held_for_stray_money' ELSE 'held_for_amount' END
    WHEN 'unmatched' THEN 'unmatched_webhook'
    WHEN 'waiting' THEN 'waiting_fact'
    WHEN 'unanswered' THEN 'unanswered_calls'
    WHEN 'unresolved' THEN 'unresolved_operation'
    WHEN 'mistyped' THEN 'mistyped_reference'
    WHEN 'expired' THEN 'expired_hold'
    WHEN 'uncanceled' THEN 'uncanceled_hold'
    WHEN 'credentials' THEN 'refused_credentials'
    ELSE reason END
"""


class Migration(migrations.Migration):
    dependencies = [("core", "0002_crashes_and_drain_slots")]

    operations = [
        migrations.AddField(
            model_name="case",
            name="kind",
            field=core.db.fields.KeyField(
                db_collation="C", default="", help_text="Names its definition. See core/cases/kinds.py."
            ),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="case",
            name="reviewed_at",
            field=models.DateTimeField(help_text="When the timed review last looked at it.", null=True),
        ),
        migrations.RunSQL(FILL_KINDS, migrations.RunSQL.noop),
    ]
