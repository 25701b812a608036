-- Payments `first` through `last` of `total`, with all that a finished payment leaves behind. See seed.py.
WITH numbered AS (
    SELECT n, (n * 2654435761) %% 4294967296 AS dice,
        -- Busier and quieter days, still in the order of n.
        %(start_us)s + (%(span_us)s * (n::float8 / %(total)s + sin(4 * pi() * n / %(total)s) / 40))::bigint AS us
    FROM generate_series(%(first)s::bigint, %(last)s::bigint) n
),
chosen AS (
    SELECT n, dice, us, lpad(to_hex(n), 13, '0') AS serial,
        -- One payment in ten has the same price, and one in a thousand a rare method, as the worst cases of a filter.
        CASE WHEN n %% 10 = 3 THEN 999 ELSE 500 + dice / 7 %% 20000 END AS amount,
        CASE WHEN n %% 1000 = 9 THEN 'ideal' ELSE 'card' END AS method,
        (%(merchants)s::text[])[slot] AS merchant_id, (%(accounts)s::text[])[slot] AS account_id,
        (%(endpoints)s::text[])[slot] AS endpoint_id,
        (ARRAY['EUR', 'EUR', 'EUR', 'EUR', 'EUR', 'USD', 'USD', 'JPY'])[1 + dice / 11 %% 8] AS currency,
        CASE WHEN n %% 1000 = 7 THEN 'captured' WHEN dice %% 101 < 5 THEN 'failed' WHEN dice %% 101 < 7 THEN 'canceled'
            WHEN dice %% 101 < 10 THEN 'refunded' WHEN dice %% 101 < 12 THEN 'partially_refunded'
            ELSE 'captured' END AS status
    -- The last account, of the smallest merchant, gets one payment in a thousand.
    FROM numbered, LATERAL (SELECT CASE WHEN n %% 1000 = 500 THEN 5 ELSE 1 + dice / 13 %% 4 END::int AS slot) drawn
),
payment AS MATERIALIZED (
    SELECT *, 'pay_' || to_hex(us) || serial || '0' AS id, 'op_' || to_hex(us) || serial || '1' AS attempt_id,
        'M-' || 10000000 + n AS "order",
        CASE WHEN status IN ('failed', 'canceled') THEN 0 ELSE amount END AS captured,
        CASE status WHEN 'refunded' THEN amount WHEN 'partially_refunded' THEN amount / 4 ELSE 0 END AS refunded
    FROM chosen
),
step AS MATERIALIZED (
    SELECT n, payment.id AS payment_id, merchant_id, account_id, endpoint_id, currency, attempt_id, number,
        kind, type, notice, method, status = 'failed' AS failed, captured > 0 AS paid,
        CASE kind WHEN 'refund' THEN refunded ELSE amount END AS amount,
        to_hex(us + delay) || serial || number AS suffix, to_timestamp((us + delay) / 1e6::float8) AS at,
        CASE kind WHEN 'refund' THEN 'op_' || to_hex(us + 2000000) || serial || '2' ELSE '' END AS parent_id,
        CASE kind WHEN 'refund' THEN 're_' ELSE 'pi_' END || serial AS reference,
        kind = 'capture' AND n %% 1000 = 7 AS troubled, n > %(total)s - 100000 AS recent
    FROM payment, LATERAL (
        SELECT 1, 0, 'authorize', 'payment.authorized', '' WHERE status <> 'failed'
        UNION ALL SELECT 1, 0, 'authorize', 'payment.failed', 'payment_intent.payment_failed' WHERE status = 'failed'
        UNION ALL SELECT 2, 2000000, 'capture', 'payment.captured', 'payment_intent.succeeded' WHERE captured > 0
        UNION ALL SELECT 2, 2000000, 'cancel', 'payment.canceled', 'payment_intent.canceled' WHERE status = 'canceled'
        UNION ALL SELECT 3, 60000000, 'refund', 'refund.succeeded', 'refund.created' WHERE refunded > 0
    ) steps (number, delay, kind, type, notice)
),
payments AS (
    INSERT INTO payments_payment (id, merchant_id, "order", amount, currency, automatic_capture, customer_email,
        metadata, created_at, status, version, processing, authorized_amount, captured_amount, refunded_amount,
        pending_refund_amount, released_amount, reversed_amount, announced, waiting, attempt_id, account_id,
        keeps_order, has_disputes, failure_code, card_brand, method, customer, earlier_tries, card_last4)
    SELECT id, merchant_id, "order", amount, currency, captured > 0, 'buyer' || 10000000 + n / 3 || '@example.com',
        '{}', to_timestamp(us / 1e6::float8), status, 4, false, CASE status WHEN 'failed' THEN 0 ELSE amount END,
        captured, refunded, 0, CASE status WHEN 'canceled' THEN amount ELSE 0 END, 0, captured > 0, '[]',
        attempt_id, account_id, false, n %% 1000 = 7,
        CASE status WHEN 'failed' THEN 'card_declined' ELSE '' END, 'visa', method,
        CASE WHEN n %% 2 = 0 THEN 'C-' || n / 6 ELSE '' END,
        CASE WHEN n %% 50 = 1 THEN jsonb_build_array(lpad((dice / 19 %% 10000)::text, 4, '0')) END,
        -- One card in ten is the test card, as the worst case of a search.
        CASE WHEN n %% 10 = 0 THEN '4242' ELSE lpad((dice / 17 %% 10000)::text, 4, '0') END
    FROM payment
),
operations AS (
    INSERT INTO payments_operation (id, payment_id, merchant_id, account_id, attempt_id, parent_id, kind, amount,
        currency, params, created_at, origin, actor, idempotency_key, request_digest, status, queued, tries,
        first_sent_at, resolved_at, provider_reference, alias, stray_amount, failure_code, failure_detail, method, calls)
    SELECT 'op_' || suffix, payment_id, merchant_id, account_id, attempt_id, parent_id, kind, amount, currency,
        CASE number WHEN 1 THEN '{"payment_method": "pm_card_visa", "payment_method_type": "card"}'::jsonb ELSE '{}' END,
        at, 'api', 'seed', (4 * n + number + 100000000)::text, '',
        CASE WHEN failed THEN 'failed' ELSE 'succeeded' END, false, 1, at, at,
        CASE kind WHEN 'cancel' THEN '' ELSE reference END, '', 0, CASE WHEN failed THEN 'card_declined' ELSE '' END,
        '', CASE number WHEN 1 THEN method ELSE '' END,
        jsonb_build_array(jsonb_build_array(at, 'send', CASE WHEN failed THEN 402 ELSE 200 END, 380,
            kind || CASE WHEN failed THEN ' failed' ELSE ' succeeded' END, '', 'seed'))
    FROM step
),
events AS (
    INSERT INTO payments_event (id, merchant_id, payment_id, operation_id, type, version, created_at, body)
    SELECT 'evt_' || suffix, merchant_id, payment_id, 'op_' || suffix, type, number + 1, at, %(event_body)s
    -- A payment that is captured at once has no event for its authorization.
    FROM step WHERE NOT (type = 'payment.authorized' AND paid)
),
feed AS (
    INSERT INTO payments_feedbatch (merchant_id, event_ids, last_position)
    SELECT merchant_id, array_agg('evt_' || suffix ORDER BY n, number), 4 * max(n) + 3
    FROM step WHERE NOT (type = 'payment.authorized' AND paid) GROUP BY merchant_id, (n - 1) / 10
),
effects AS (
    INSERT INTO payments_effect (id, event_id, target, status, tries, tried_at, release, result, done_at)
    SELECT 'eff_' || suffix, 'evt_' || suffix, endpoint_id, CASE WHEN troubled AND recent THEN 'failed' ELSE 'done' END,
        1, at, 'seed', CASE WHEN troubled AND recent THEN 'HTTP 503' ELSE 'HTTP 200' END,
        CASE WHEN NOT (troubled AND recent) THEN at END
    FROM step WHERE type <> 'payment.authorized'
),
receipts AS (
    INSERT INTO webhooks_receipt (id, account_id, event_id, type, object_reference, live, received_at, status,
        payment_id, read_at, code_version)
    SELECT 'rcp_' || suffix, account_id, 'wh_' || 4 * n + number + 100000000, notice, reference, false, at + '1 s', 'old_news', payment_id,
        at + '1 s', 'seed'
    FROM step WHERE type <> 'payment.authorized'
),
cases AS (
    INSERT INTO core_case (id, key, kind, queue, reason, merchant_id, account_id, payment_id, subject, job, summary, ours,
        theirs, amount, currency, error, code_version, opened_at, due_at, resolved_at, resolved_by, resolution, version)
    SELECT 'case_' || suffix, 'effect:eff_' || suffix, 'failed_effect', 'red', 'failed_effect', merchant_id, account_id, payment_id,
        'eff_' || suffix, 'deliver:eff_' || suffix, 'The delivery to the shop did not get through: HTTP 503.', '{}',
        '{}', amount, currency, 'HTTP 503', 'seed', at, at + '1 h', CASE WHEN NOT recent THEN at + '10 min' END,
        CASE WHEN recent THEN '' ELSE 'seed' END, CASE WHEN recent THEN '' ELSE 'Sent again.' END, 1
    FROM step WHERE troubled
),
disputes AS (
    INSERT INTO payments_dispute (id, payment_id, merchant_id, attempt_id, provider_reference, created_at,
        capture_reference, capture_id, stage, status, rank, amount, fee, fee_currency, reason, respond_by)
    SELECT 'dsp_' || suffix, payment_id, merchant_id, attempt_id, 'du_' || suffix, at, '', '', 'inquiry',
        CASE WHEN n %% 5000 = 7 THEN 'open' ELSE 'won' END, 1, amount, 0, '', 'general', at + '20 days'
    FROM step WHERE troubled
),
audited AS (
    INSERT INTO core_auditentry (at, actor, action, subject, merchant_id, reason, detail)
    SELECT at, 'seed', 'payment.refund', payment_id, merchant_id, 'The parcel came back.', '{}'
    FROM step WHERE kind = 'refund'
),
-- Posted in five-minute batches, which keeps the projection's finest grain small.
journal AS MATERIALIZED (
    SELECT 'jrn_' || suffix AS id, 'op_' || suffix AS source_key, kind, merchant_id, account_id, amount, currency,
        date_bin('5 min', at, '2000-01-01Z') + '5 min' AS posted_at, (at AT TIME ZONE 'UTC')::date AS day
    FROM step WHERE kind IN ('capture', 'refund')
),
entry AS MATERIALIZED (
    SELECT journal.*, direction,
        CASE WHEN (kind = 'capture') = (direction = 'debit') THEN 'processor_receivable' ELSE 'merchant_payable' END
            AS account
    FROM journal, (VALUES ('debit'), ('credit')) sides (direction)
),
journals AS (
    INSERT INTO ledger_journal (id, source_key, kind, merchant_id, provider_account_id, operation_id, actor, posted_at,
        effective_date, book_date)
    SELECT id, source_key, kind, merchant_id, account_id, source_key, 'seed', posted_at, day, day FROM journal
),
entries AS (
    INSERT INTO ledger_entry (journal_id, account, direction, amount, currency)
    SELECT id, account, direction, amount, currency FROM entry
),
-- What the ledger's triggers would have queued.
tail AS (
    INSERT INTO ledger_tail (merchant_id, provider_account_id, posted_at, book_date, kind, account, currency, debit,
        credit)
    SELECT merchant_id, account_id, posted_at, day, kind, account, currency,
        sum(CASE direction WHEN 'debit' THEN amount ELSE 0 END), sum(CASE direction WHEN 'credit' THEN amount ELSE 0 END)
    FROM entry GROUP BY 1, 2, 3, 4, 5, 6, 7
)
INSERT INTO ledger_unsealed (merchant_id, month, journal_ids)
SELECT merchant_id, date_trunc('month', day::timestamp)::date, array_agg(id) FROM journal GROUP BY 1, 2
