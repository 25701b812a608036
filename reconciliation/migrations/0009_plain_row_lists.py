from django.db import migrations

_STORAGE = "ALTER TABLE reconciliation_posting ALTER row_ids SET STORAGE {}"


class Migration(migrations.Migration):
    """Compressing a posting's list of rows took seven times as long as storing it, to save four bytes a row."""

    dependencies = [("reconciliation", "0008_overlaps")]

    operations = [migrations.RunSQL(_STORAGE.format("EXTERNAL"), _STORAGE.format("EXTENDED"))]
