from django.db import migrations, models

import core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("webhooks", "0003_search_by_reference"),
    ]

    operations = [
        migrations.CreateModel(
            name="ReceiptBody",
            fields=[
                (
                    "id",
                    core.db.fields.KeyField(
                        db_collation="C", help_text="Its receipt's.", primary_key=True, serialize=False
                    ),
                ),
                ("body", models.BinaryField(help_text="Compressed and encrypted.")),
            ],
            options={"default_permissions": ()},
        ),
        migrations.RunSQL(
            "INSERT INTO webhooks_receiptbody (id, body)"
            " SELECT id, body FROM webhooks_receipt WHERE body IS NOT NULL ORDER BY id"
        ),
        migrations.RemoveIndex(model_name="receipt", name="receipt_filed_by"),
        migrations.RemoveIndex(model_name="receipt", name="receipt_with_body"),
        migrations.RemoveField(model_name="receipt", name="body"),
        # It was the same in every row.
        migrations.RemoveField(model_name="receipt", name="verification"),
        # A dropped column's bytes stay on disk until the table is written again, and no erasure would reach them.
        migrations.RunSQL(
            "CLUSTER webhooks_receipt USING webhooks_receipt_pkey;"
            " ALTER TABLE webhooks_receipt SET WITHOUT CLUSTER"
        ),
        migrations.AddIndex(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("status", "filed")),
                fields=["code_version", "id"],
                name="receipt_filed_by",
            ),
        ),
    ]
