from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0007_webhook_subscription"),
    ]

    operations = [
        migrations.RemoveIndex(model_name="job", name="job_retrying"),
        migrations.AddField(
            model_name="job",
            name="leased_until",
            field=models.DateTimeField(help_text="Set while a worker holds it.", null=True),
        ),
        migrations.RunSQL(
            [
                "UPDATE core_job SET leased_until = due, due = NULL WHERE leased",
                # Every row is claimed once, and its claimed version is a little longer.
                "ALTER TABLE core_job SET (fillfactor = 45)",
            ]
        ),
        migrations.RemoveField(model_name="job", name="leased"),
        migrations.AlterField(
            model_name="job",
            name="due",
            field=models.DateTimeField(help_text="When its wait ends.", null=True),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("error", ""), _negated=True),
                fields=["lane", "channel", "due"],
                name="job_retrying",
            ),
        ),
    ]
