from django.db import migrations, models

# Now and not at the first start, so that a backup taken before that start is recognised too. The mark begins
# at its lowest, so a backup from before this migration is behind any mark that was kept since.
FIRST_ROWS = """
INSERT INTO core_installation (id, tag) VALUES (1, left(gen_random_uuid()::text, 8)) ON CONFLICT DO NOTHING;
INSERT INTO payments_highwatermark (id, identity, reached_at)
SELECT 1, concat_ws('/', system_identifier, oid, to_regclass('payments_highwatermark')::oid), 'epoch'
FROM pg_control_system(), pg_database WHERE datname = current_database();
"""


class Migration(migrations.Migration):
    dependencies = [("payments", "0002_safer_sends")]

    operations = [
        migrations.CreateModel(
            name="HighWaterMark",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                (
                    "identity",
                    models.TextField(
                        help_text="The cluster, database and table that this row was written in."
                    ),
                ),
                (
                    "reached_at",
                    models.DateTimeField(help_text="It only rises, and is copied to outside the database."),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("id", 1)), name="one_high_water_mark")
                ],
            },
        ),
        migrations.AddField(
            model_name="recovery",
            name="cause",
            field=models.TextField(
                db_default="",
                help_text="How Cuadre noticed the restore. Empty if `cuadre recover` came first.",
            ),
        ),
        migrations.AddField(
            model_name="recovery",
            name="nothing_lost",
            field=models.BooleanField(db_default=False, help_text="It was ended as a planned move."),
        ),
        migrations.RunSQL(FIRST_ROWS, migrations.RunSQL.noop),
    ]
