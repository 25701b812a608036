from django.db import migrations, models

import core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0009_disputes"),
    ]

    operations = [
        migrations.AddField(
            model_name="operation",
            name="hosted",
            field=models.BooleanField(
                db_default=False, default=False, help_text="The buyer pays on the provider's own page."
            ),
        ),
        migrations.AddField(
            model_name="operation",
            name="page_closed",
            field=models.BooleanField(
                db_default=False, default=False, help_text="The buyer can no longer pay on it."
            ),
        ),
        migrations.AddField(
            model_name="operation",
            name="page_expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="operation",
            name="page_reference",
            field=core.db.fields.KeyField(
                blank=True,
                db_collation="C",
                db_default="",
                default="",
                help_text="The provider's id for that page.",
            ),
        ),
        migrations.AddField(
            model_name="payment",
            name="checkout",
            field=models.JSONField(default=dict, null=True),
        ),
        migrations.AddField(
            model_name="payment",
            name="details",
            field=models.JSONField(default=dict, null=True),
        ),
        migrations.AddField(
            model_name="payment",
            name="expires_at",
            field=models.DateTimeField(
                help_text="When its link dies. Only a checkout payment has one.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="operation",
            name="kind",
            field=core.db.fields.KeyField(
                choices=[
                    ("authorize", "Authorize"),
                    ("authenticate", "Authenticate"),
                    ("capture", "Capture"),
                    ("cancel", "Cancel"),
                    ("refund", "Refund"),
                    ("checkout", "Checkout"),
                    ("capture_reversal", "Capture Reversal"),
                    ("capture_recovery", "Capture Recovery"),
                    ("refund_reversal", "Refund Reversal"),
                    ("refund_recovery", "Refund Recovery"),
                ],
                db_collation="C",
            ),
        ),
    ]
