"""The ledger's functions looked for their tables in `public`, even where those were made in another schema."""

from django.db import migrations

PIN_TO_OWN_SCHEMA = """
DO $$
DECLARE
    pinned record;
BEGIN
    FOR pinned IN
        SELECT oid::regprocedure AS signature, pronamespace::regnamespace AS schema FROM pg_proc
        WHERE pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'ledger_journal'::regclass)
            AND starts_with(proname, 'ledger_') AND 'search_path=public, pg_temp' = ANY(proconfig)
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET search_path = %s, pg_temp', pinned.signature, pinned.schema);
    END LOOP;
END $$
"""


class Migration(migrations.Migration):
    dependencies = [("ledger", "0001_initial")]

    operations = [migrations.RunSQL([PIN_TO_OWN_SCHEMA], migrations.RunSQL.noop)]
