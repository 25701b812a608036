import django.contrib.postgres.fields
from django.db import migrations

import core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0003_case_kind"),
    ]

    operations = [
        migrations.AddField(
            model_name="provideraccount",
            name="checkout_methods",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=core.db.fields.KeyField(db_collation="C"),
                blank=True,
                help_text="What the checkout page offers. By default, the provider's usual.",
                null=True,
                size=None,
            ),
        ),
    ]
