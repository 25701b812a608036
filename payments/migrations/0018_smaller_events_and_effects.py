import django.contrib.postgres.fields
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import core.db.fields
from core.db.operations import Together

# Events keep their positions, which the shops' cursors hold. A batch has only positions that follow one another.
FILL_FEED = [
    """
    INSERT INTO payments_feedbatch (merchant_id, event_ids, last_position)
    SELECT merchant_id, array_agg(id ORDER BY position), max(position) FROM (
        SELECT id, merchant_id, position, row_number() OVER (PARTITION BY merchant_id ORDER BY position) AS n
        FROM payments_event WHERE position IS NOT NULL
    ) numbered GROUP BY merchant_id, position - n, n / 50
    """,
    """
    INSERT INTO payments_feedbatch (merchant_id, event_ids)
    SELECT merchant_id, array_agg(id ORDER BY n) FROM (
        SELECT id, merchant_id, row_number() OVER (PARTITION BY merchant_id ORDER BY created_at, id) AS n
        FROM payments_event WHERE position IS NULL
    ) unread GROUP BY merchant_id, n / 50 ORDER BY merchant_id, n / 50
    """,
]
# A change of type writes the table anew, so it shrinks at once and keeps no dead rows.
SPLIT_LOGS = [
    """
    ALTER TABLE payments_effect
        ALTER tried_at TYPE timestamptz USING (earlier_tries -> -1 ->> 'at')::timestamptz,
        ALTER result TYPE varchar COLLATE "C" USING coalesce(earlier_tries -> -1 ->> 'result', ''),
        ALTER release TYPE varchar COLLATE "C" USING coalesce(earlier_tries -> -1 ->> 'release', ''),
        ALTER earlier_tries TYPE jsonb USING nullif(earlier_tries - -1, '[]')
    """,
    # By default, vacuum would free the space of expired rows only once they are a fifth of the table.
    "ALTER TABLE payments_effect SET (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01)",
]


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0008_job_leases"),
        ("payments", "0017_setup_declines"),
    ]

    operations = [
        migrations.CreateModel(
            name="FeedBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "event_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None),
                ),
                (
                    "last_position",
                    models.BigIntegerField(
                        help_text="Of its last event, once the feed is read. The others count up to it.",
                        null=True,
                    ),
                ),
                (
                    "merchant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="core.merchant",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RunSQL(FILL_FEED),
        Together(
            migrations.RemoveConstraint(
                model_name="event",
                name="ships_once",
            ),
            migrations.RemoveConstraint(
                model_name="event",
                name="event_in_feed",
            ),
            migrations.RemoveIndex(
                model_name="event",
                name="event_not_in_feed",
            ),
            migrations.AddConstraint(
                model_name="event",
                constraint=models.UniqueConstraint(
                    models.F("payment"),
                    models.Case(models.When(then=True, type="payment.captured")),
                    name="ships_once",
                ),
            ),
            migrations.AddIndex(
                model_name="feedbatch",
                index=models.Index(
                    condition=models.Q(("last_position", None)),
                    fields=["merchant", "id"],
                    name="batch_not_in_feed",
                ),
            ),
            migrations.AddConstraint(
                model_name="feedbatch",
                constraint=models.UniqueConstraint(
                    condition=models.Q(("last_position__isnull", False)),
                    fields=("merchant", "last_position"),
                    name="batch_in_feed",
                ),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name="feedbatch",
                trigger=pgtrigger.compiler.Trigger(
                    name="never_deleted",
                    sql=pgtrigger.compiler.UpsertTriggerSql(
                        declare="DECLARE TG_NAME name;",
                        func="RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';",
                        hash="bee3910fa272a12607c959ced982aacb400c4d39",
                        level="STATEMENT",
                        operation="DELETE OR TRUNCATE",
                        pgid="pgtrigger_never_deleted_c2b24",
                        table="payments_feedbatch",
                        when="BEFORE",
                    ),
                ),
            ),
            migrations.AddField(
                model_name="effect",
                name="release",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="That made the latest try.",
                ),
            ),
            migrations.AddField(
                model_name="effect",
                name="result",
                field=core.db.fields.KeyField(
                    blank=True, db_collation="C", db_default="", default="", help_text="Of the latest try."
                ),
            ),
            migrations.AddField(
                model_name="effect",
                name="tried_at",
                field=models.DateTimeField(null=True),
            ),
        ),
        migrations.RemoveField(
            model_name="event",
            name="position",
        ),
        migrations.AlterField(
            model_name="event",
            name="payment",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="events",
                to="payments.payment",
            ),
        ),
        migrations.RenameField(model_name="effect", old_name="attempts", new_name="earlier_tries"),
        migrations.AlterField(
            model_name="effect",
            name="earlier_tries",
            field=models.JSONField(null=True),
        ),
        migrations.RunSQL(SPLIT_LOGS),
    ]
