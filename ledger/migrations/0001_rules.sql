-- The rules that span rows. They run once per statement, over all its rows, which costs a fraction of a
-- trigger per row. PostgreSQL defers only row triggers, so the checks that wait for the commit hang on the
-- few rows that each statement adds to ledger_unsealed and ledger_tail.
--
-- Functions that read tables pin their settings. A plan cached while they were tiny would stay a full scan,
-- and a temporary table could otherwise stand in for a real one.

CREATE FUNCTION ledger_refuse(reason text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = reason;
END $$;

-- Not django-pgtrigger's, which any session can switch off by setting pgtrigger.ignore.
CREATE FUNCTION ledger_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = format('%s refuses %s', TG_TABLE_NAME, TG_OP);
END $$;

CREATE TRIGGER ledger_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_journal
EXECUTE FUNCTION ledger_refuse_change();
CREATE TRIGGER ledger_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_entry
EXECUTE FUNCTION ledger_refuse_change();
CREATE TRIGGER ledger_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_seal
EXECUTE FUNCTION ledger_refuse_change();
CREATE TRIGGER ledger_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger_closedmonth
EXECUTE FUNCTION ledger_refuse_change();
CREATE TRIGGER ledger_never_deleted BEFORE DELETE OR TRUNCATE ON ledger_hold
EXECUTE FUNCTION ledger_refuse_change();

-- Postings share this lock until they commit, and closing a month takes it alone.
CREATE FUNCTION ledger_period_lock(merchant text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashtextextended('ledger period ' || merchant, 0);

-- The answer holds until the caller commits. The function is volatile, so its read has a snapshot taken
-- after the lock, and sees a close that it had to wait for.
CREATE FUNCTION ledger_first_open_day(merchant text) RETURNS date LANGUAGE plpgsql VOLATILE
SET enable_seqscan = off SET jit = off SET search_path = public, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM ledger_refuse('journals are posted at READ COMMITTED: an older snapshot could miss a close');
    END IF;
    PERFORM pg_advisory_xact_lock_shared(ledger_period_lock(merchant));
    RETURN (SELECT max(month) + interval '1 month' FROM ledger_closedmonth WHERE merchant_id = merchant);
END $$;

CREATE FUNCTION ledger_is_posted(key text) RETURNS boolean LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET search_path = public, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM ledger_journal WHERE source_key = key);
END $$;

CREATE FUNCTION ledger_admit_journals() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET search_path = public, pg_temp AS $$
DECLARE
    this_xact bigint := pg_current_xact_id()::text::bigint;
    batch record;
    first_open date;
BEGIN
    FOR batch IN
        SELECT merchant_id, provider_account_id, date_trunc('month', book_date::timestamp)::date AS month,
            array_agg(id) AS ids,
            bool_and(posted_at = now() AND xact = this_xact) AS posted_now,
            bool_and(source_key <> '' AND kind <> '' AND actor <> '') AS described,
            bool_and(book_date >= effective_date) AS never_early,
            max(book_date) FILTER (WHERE book_date <> effective_date) AS moved_to,
            bool_and(compensates_id IS NULL OR (
                SELECT j.merchant_id = added.merchant_id AND j.id <> added.id
                FROM ledger_journal j WHERE j.source_key = added.compensates_id
            ) IS TRUE) AS compensate_ours
        FROM added GROUP BY 1, 2, 3
    LOOP
        first_open := ledger_first_open_day(batch.merchant_id);
        IF NOT EXISTS (
            SELECT FROM core_provideraccount
            WHERE id = batch.provider_account_id AND merchant_id = batch.merchant_id
        ) THEN
            PERFORM ledger_refuse(
                format('%s is not a provider account of %s', batch.provider_account_id, batch.merchant_id));
        ELSIF NOT batch.posted_now THEN
            PERFORM ledger_refuse('a journal is posted now: leave posted_at and xact to their defaults');
        ELSIF NOT batch.described THEN
            PERFORM ledger_refuse('a journal needs a source key, a kind and an actor');
        ELSIF NOT batch.compensate_ours THEN
            PERFORM ledger_refuse('a journal can compensate only another journal of its merchant');
        ELSIF batch.month < first_open THEN
            PERFORM ledger_refuse(format('%s is closed', to_char(batch.month, 'YYYY-MM')));
        ELSIF NOT batch.never_early OR batch.moved_to <> coalesce(first_open, '-infinity') THEN
            PERFORM ledger_refuse('a book date is the effective date or, if that is closed, the first open day');
        END IF;
        -- In slices, so that sealing a bulk posting takes short transactions.
        INSERT INTO ledger_unsealed (merchant_id, month, journal_ids)
        SELECT batch.merchant_id, batch.month, batch.ids[n : n + 1999]
        FROM generate_series(1, cardinality(batch.ids), 2000) n;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER ledger_admit_journals AFTER INSERT ON ledger_journal
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION ledger_admit_journals();

CREATE FUNCTION ledger_admit_entries() RETURNS trigger LANGUAGE plpgsql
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
        SELECT e.merchant_id, e.provider_account_id, j.book_date, j.kind, e.account, e.currency,
            sum(CASE e.direction WHEN 'debit' THEN e.amount ELSE 0 END) AS debit,
            sum(CASE e.direction WHEN 'credit' THEN e.amount ELSE 0 END) AS credit,
            -- xmin would differ under a savepoint. The time is compared too, because transaction ids
            -- start again in a cluster that is restored from a dump.
            bool_and((j.xact = this_xact AND j.posted_at = now()) IS TRUE) AS still_open,
            bool_and(j.merchant_id = e.merchant_id AND j.provider_account_id = e.provider_account_id) AS same_owner
        -- LIMIT keeps this a look-up by key, whatever size the first statement had.
        FROM added e LEFT JOIN LATERAL (SELECT * FROM ledger_journal WHERE id = e.journal_id LIMIT 1) j ON true
        GROUP BY 1, 2, 3, 4, 5, 6
    LOOP
        IF NOT sums.still_open THEN
            PERFORM ledger_refuse('an entry needs a journal of its own transaction: a committed one takes no more');
        ELSIF NOT sums.same_owner THEN
            PERFORM ledger_refuse('an entry has the merchant and the provider account of its journal');
        END IF;
        INSERT INTO ledger_tail
            (merchant_id, provider_account_id, posted_at, book_date, kind, account, currency, debit, credit, recheck)
        VALUES (sums.merchant_id, sums.provider_account_id, now(), sums.book_date, sums.kind, sums.account,
            sums.currency, sums.debit, sums.credit, recheck);
        recheck := NULL;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER ledger_admit_entries AFTER INSERT ON ledger_entry
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION ledger_admit_entries();

-- Amounts are positive, so a journal that balances and has one entry has two.
CREATE FUNCTION ledger_journals_have_entries() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM ledger_refuse(format('journal %s has no entries', journal))
    FROM unnest(NEW.journal_ids) journal
    WHERE (SELECT true FROM ledger_entry WHERE journal_id = journal LIMIT 1) IS NULL;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER ledger_journals_have_entries AFTER INSERT ON ledger_unsealed
INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION ledger_journals_have_entries();

-- Entries set this off, not journals, so one that is added after SET CONSTRAINTS ALL IMMEDIATE is checked too.
CREATE FUNCTION ledger_journals_balance() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM ledger_refuse(format('journal %s does not balance in %s', journal_id, currency))
    FROM ledger_entry WHERE journal_id = ANY(NEW.recheck) GROUP BY journal_id, currency
    HAVING sum(CASE direction WHEN 'debit' THEN amount ELSE -amount END) <> 0;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER ledger_journals_balance AFTER INSERT ON ledger_tail
INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.recheck IS NOT NULL) EXECUTE FUNCTION ledger_journals_balance();
