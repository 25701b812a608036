from django.db import migrations

# ANALYZE samples 300 rows for each unit of a table's highest target, and sorts them once for every column. At the
# default of 100 this wide table took over half a second each time. Its rows are found by their keys, so coarse
# statistics are enough.
SMALLER_SAMPLE = """
DO $$ BEGIN
    EXECUTE (
        SELECT 'ALTER TABLE payments_operation ' || string_agg(format('ALTER %I SET STATISTICS 10', attname), ', ')
        FROM pg_attribute WHERE attrelid = 'payments_operation'::regclass AND attnum > 0 AND NOT attisdropped);
END $$
"""


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0019_lighter_operation_checks"),
    ]

    operations = [migrations.RunSQL([SMALLER_SAMPLE])]
