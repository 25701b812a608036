import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0018_smaller_events_and_effects"),
    ]

    operations = [
        pgtrigger.migrations.RemoveTrigger(
            model_name="operation",
            name="fixed_columns",
        ),
        migrations.AlterField(
            model_name="operation",
            name="payment",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="operations",
                to="payments.payment",
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="operation",
            trigger=pgtrigger.compiler.Trigger(
                name="fixed_columns",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition='WHEN (ROW(OLD."payment_id", OLD."kind", OLD."amount", OLD."currency") IS DISTINCT FROM ROW(NEW."payment_id", NEW."kind", NEW."amount", NEW."currency"))',
                    declare="DECLARE TG_NAME name;",
                    func="RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';",
                    hash="0062e84ab52a62fb8df02037d7c9ab033607fced",
                    operation='UPDATE OF "payment_id", "kind", "amount", "currency"',
                    pgid="pgtrigger_fixed_columns_83a47",
                    table="payments_operation",
                    when="AFTER",
                ),
            ),
        ),
    ]
