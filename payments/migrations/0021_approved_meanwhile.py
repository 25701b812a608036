from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0020_smaller_sample_of_operations"),
    ]

    operations = [
        migrations.AddField(
            model_name="operation",
            name="approved_meanwhile",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Of a call that pays an approved page: an approval came before its answer.",
            ),
        ),
    ]
