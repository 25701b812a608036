from typing import Any

from django.db import migrations, models

from payments.models.event_codec import ID_COLUMNS, pack

BATCH = 5000


def compress_bodies(apps: Any, schema_editor: Any) -> None:
    """The table is written anew from the compressed bodies, so it shrinks at once and keeps no dead rows."""
    with schema_editor.connection.cursor() as cursor:
        cursor.execute('CREATE TEMP TABLE compressed (id text COLLATE "C" PRIMARY KEY, body bytea)')
        # A cursor reads the table in the order in which it is stored, which is much faster than by id.
        cursor.execute(f"DECLARE events CURSOR FOR SELECT body, {', '.join(ID_COLUMNS)} FROM payments_event")
        while rows := cursor.execute(f"FETCH {BATCH} FROM events").fetchall():
            with cursor.copy("COPY compressed FROM STDIN") as copy:
                for body, *ids in rows:
                    copy.write_row((ids[0], pack(body.encode(), ids)))
        cursor.execute(
            """
            CLOSE events;
            CREATE FUNCTION pg_temp.compressed_body(event_id text) RETURNS bytea LANGUAGE plpgsql STABLE
                AS 'BEGIN RETURN (SELECT body FROM compressed WHERE id = event_id); END';
            ALTER TABLE payments_event ALTER body TYPE bytea USING pg_temp.compressed_body(id);
            DROP FUNCTION pg_temp.compressed_body;
            DROP TABLE compressed
            """
        )


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0013_imported_payments"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            database_operations=[migrations.RunPython(compress_bodies)],
            state_operations=[
                migrations.AlterField(
                    model_name="event",
                    name="body",
                    field=models.BinaryField(help_text="The JSON that every delivery sends, compressed."),
                ),
            ],
        ),
    ]
