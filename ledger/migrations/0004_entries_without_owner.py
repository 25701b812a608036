"""An entry repeated its journal's merchant and provider account, and a trigger kept the two equal.

Its two indexes also become one.
"""

from importlib import import_module

from django.db import migrations, models

from core.db.operations import Together

ADMIT_ENTRIES = """
CREATE OR REPLACE FUNCTION ledger_admit_entries() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET search_path = public, pg_temp AS $$
DECLARE
    this_xact bigint := pg_current_xact_id()::text::bigint;
    -- Entries are only ever added, so a journal balances if each statement that adds to it does.
    -- The other journals are summed again at the commit.
    recheck text[] := (
        SELECT array_agg(journal_id) FROM (
            SELECT journal_id FROM added GROUP BY journal_id, currency
            HAVING sum(CASE direction WHEN 'debit' THEN amount ELSE -amount END) <> 0
        ) uneven
    );
    sums record;
BEGIN
    FOR sums IN
        SELECT j.merchant_id, j.provider_account_id, j.book_date, j.kind, e.account, e.currency,
            sum(CASE e.direction WHEN 'debit' THEN e.amount ELSE 0 END) AS debit,
            sum(CASE e.direction WHEN 'credit' THEN e.amount ELSE 0 END) AS credit,
            -- xmin would differ under a savepoint. The time is compared too, because transaction ids
            -- start again in a cluster that is restored from a dump.
            bool_and((j.xact = this_xact AND j.posted_at = now()) IS TRUE) AS still_open
        -- LIMIT keeps this a look-up by key, whatever size the first statement had.
        FROM added e LEFT JOIN LATERAL (
            SELECT merchant_id, provider_account_id, book_date, kind, xact, posted_at
            FROM ledger_journal WHERE id = e.journal_id LIMIT 1
        ) j ON true
        GROUP BY 1, 2, 3, 4, 5, 6
    LOOP
        IF NOT sums.still_open THEN
            PERFORM ledger_refuse('an entry needs a journal of its own transaction: a committed one takes no more');
        END IF;
        INSERT INTO ledger_tail
            (merchant_id, provider_account_id, posted_at, book_date, kind, account, currency, debit, credit, recheck)
        VALUES (sums.merchant_id, sums.provider_account_id, now(), sums.book_date, sums.kind, sums.account,
            sums.currency, sums.debit, sums.credit, recheck);
        recheck := NULL;
    END LOOP;
    RETURN NULL;
END $$
"""

ONE_KEY = """
DROP INDEX ledger_entry_journal_id_a0887d66;
ALTER TABLE ledger_entry DROP CONSTRAINT ledger_entry_pkey, ADD PRIMARY KEY (journal_id, id)
"""


class Migration(migrations.Migration):
    dependencies = [("ledger", "0003_financing_transfers_and_tax")]

    operations = [
        migrations.RunSQL([ADMIT_ENTRIES, import_module(".0002_own_schema", __package__).PIN_TO_OWN_SCHEMA]),
        Together(
            migrations.RemoveField(model_name="entry", name="merchant"),
            migrations.RemoveField(model_name="entry", name="provider_account"),
        ),
        migrations.RunSQL(
            ONE_KEY,
            state_operations=[
                migrations.AddField(
                    model_name="entry",
                    name="pk",
                    field=models.CompositePrimaryKey(
                        "journal", "id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                migrations.AlterField(
                    model_name="entry",
                    name="id",
                    field=models.BigIntegerField(
                        help_text="PostgreSQL numbers it, which keeps the order of a journal's lines."
                    ),
                ),
                migrations.AlterField(
                    model_name="entry",
                    name="journal",
                    field=models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=models.DO_NOTHING,
                        related_name="entries",
                        to="ledger.journal",
                    ),
                ),
            ],
        ),
    ]
