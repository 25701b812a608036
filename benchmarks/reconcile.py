"""Times `cuadre import_report` on a month of rows that all match, and checks the books afterwards.

    DATABASE_URL=postgres://…/scratch python -m benchmarks.reconcile [--rows 1000000] [--format adyen]

The database must be a scratch one: journals can never be deleted. Seeding takes longer than the import,
and is not counted. Exits with 1 if the books are wrong, or the time or memory is over its target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.scratch import set_up_django

set_up_django()

from django.core.management import call_command
from django.db import connection, transaction

from core import db
from core.ids import new_id
from core.models import Case, Merchant, ProviderAccount
from ledger import balances, posting
from payments import tags
from payments.models import Operation, Payment
from reconciliation.models import Match

SECONDS_PER_MILLION, MEGABYTES = 90, 300
CHUNK = 50_000
DAYS = 30

# Ids rise with time, as ours do, and the provider's are in no order.
SALES = f"""
SELECT n, at, 100 + n * 7919 %% 50000 AS amount, left(md5(%(account)s || n), 24) AS name,
    (n - 1) * {DAYS} / %(rows)s AS day,
    lpad(to_hex((extract(epoch FROM at) * 1000000)::bigint), 13, '0') || left(md5(%(account)s || n), 13) AS stamp
FROM generate_series(%(first)s::bigint, %(last)s) n,
    LATERAL (SELECT %(start)s + (n - 1) * interval '{DAYS} days' / %(rows)s AS at) moment
"""

PAYMENT = {
    "id": "'pay_' || stamp || '0'",
    "order": "name",
    "attempt_id": "'op_' || stamp || '0'",
    "status": "'captured'",
    "authorized_amount": "amount",
    "captured_amount": "amount",
    "automatic_capture": "false",
    "processing": "false",
}
OPERATION = {
    "id": "'op_' || stamp || step",
    "payment_id": "'pay_' || stamp || '0'",
    "attempt_id": "'op_' || stamp || '0'",
    "kind": "(ARRAY['authorize', 'capture'])[step + 1]",
    "origin": "'api'",
    "status": "'succeeded'",
    "resolved_at": "at",
}
COMMON = {
    "merchant_id": "%(merchant)s",
    "account_id": "%(account)s",
    "amount": "amount",
    "currency": "'EUR'",
    "created_at": "at",
}
REFERENCES = {
    "stripe": {
        "provider_reference": "'pi_' || name",
        "alias": "CASE step WHEN 1 THEN 'ch_' || name ELSE '' END",
    },
    "adyen": {"provider_reference": "upper(left(name, 15)) || CASE step WHEN 1 THEN 'C' ELSE 'P' END"},
    "paypal": {"provider_reference": "upper(left(name, 16)) || CASE step WHEN 1 THEN 'C' ELSE 'P' END"},
}
JOURNALS = """
SELECT id AS source_key, 'capture' AS kind, merchant_id, account_id AS provider_account_id, id AS operation_id,
    'benchmark' AS actor, resolved_at AS effective_at, '' AS compensates, '' AS memo,
    ARRAY['processor_receivable', 'merchant_payable'] AS accounts, ARRAY[amount, -amount] AS amounts,
    ARRAY['EUR', 'EUR'] AS currencies
FROM payments_operation WHERE id >= $1 AND id <= $2 AND account_id = $3 AND kind = 'capture'
"""


def _major(minor: str) -> str:
    return f"round(({minor}) / 100.0, 2)"


PRICED = f"""
SELECT *, 25 + amount / 70 AS fee, to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS') AS written,
    %(tag)s || 'op_' || stamp AS tag
FROM ({SALES}) sale
"""
REPORTS = {
    "stripe": f"""
        SELECT 'txn_' || name AS balance_transaction_id, written AS created_utc, 'eur' AS currency,
            {_major("amount")} AS gross, {_major("fee")} AS fee, {_major("amount - fee")} AS net,
            'charge' AS reporting_category, 'ch_' || name AS source_id, 'pi_' || name AS payment_intent_id,
            'po_benchmark' || day AS automatic_payout_id, tag || '0' AS "payment_metadata[cuadre]",
            tag || '1' AS "payment_metadata[cuadre_capture]"
        FROM ({PRICED}) sale""",
    "adyen": f"""
        SELECT 'Shop' AS "Merchant Account", upper(left(name, 15)) || 'P' AS "Psp Reference",
            tag || '0' AS "Merchant Reference", written AS "Creation Date", 'UTC' AS "TimeZone",
            'Settled' AS "Type", upper(left(name, 15)) || 'C' AS "Modification Reference",
            'EUR' AS "Gross Currency", NULL::numeric AS "Gross Debit (GC)", {_major("amount")} AS "Gross Credit (GC)",
            'EUR' AS "Net Currency", NULL::numeric AS "Net Debit (NC)", {_major("amount - fee")} AS "Net Credit (NC)",
            {_major("fee")} AS "Commission (NC)", tag || '1' AS "Modification Merchant Reference",
            day + 1 AS "Batch Number"
        FROM ({PRICED}) sale
        UNION ALL
        SELECT 'Shop', '', '', max(written), 'UTC', 'MerchantPayout', 'TX' || day || 'XT', '', NULL, NULL,
            'EUR', {_major("sum(amount - fee)")}, NULL, NULL, '', day + 1
        FROM ({PRICED}) sale GROUP BY day""",
    "paypal": f"""
        SELECT to_char(at AT TIME ZONE 'UTC', 'MM/DD/YYYY') AS "Date", right(written, 8) AS "Time",
            'GMT' AS "TimeZone", 'Express Checkout Payment' AS "Type", 'Completed' AS "Status", 'EUR' AS "Currency",
            {_major("amount")} AS "Gross", {_major("-fee")} AS "Fee", {_major("amount - fee")} AS "Net",
            upper(left(name, 16)) || 'C' AS "Transaction ID", '' AS "Reference Txn ID", tag || '1' AS "Invoice Number",
            tag || '0' AS "Custom Number", 'Credit' AS "Balance Impact"
        FROM ({PRICED}) sale
        UNION ALL
        SELECT to_char(max(at) AT TIME ZONE 'UTC', 'MM/DD/YYYY'), right(max(written), 8), 'GMT', 'General Withdrawal',
            'Completed', 'EUR', {_major("sum(fee - amount)")}, 0, {_major("sum(fee - amount)")}, 'W' || day, '', '', '',
            'Debit'
        FROM ({PRICED}) sale GROUP BY day""",
}


def _insert(
    model: type[Payment | Operation], given: dict[str, str], source: str, values: dict[str, object]
) -> list[str]:
    """Columns that are not given take the model's defaults. Returns the lowest and highest id."""
    columns, values = {}, dict(values)
    for field in model._meta.concrete_fields:
        values[f"default_{field.column}"] = field.get_db_prep_save(field.get_default(), connection)
        columns[f'"{field.column}"'] = (COMMON | given).get(str(field.column), f"%(default_{field.column})s")
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH added AS (INSERT INTO {model._meta.db_table} ({', '.join(columns)})"
            f" SELECT {', '.join(columns.values())} FROM {source} RETURNING id) SELECT min(id), max(id) FROM added",
            values,  # type: ignore[arg-type]
        )
        return list(cursor.fetchone())


def seed(provider: str, rows: int, report: Path) -> ProviderAccount:
    start = datetime.now(UTC) - timedelta(days=DAYS + 1)
    name = new_id("mer")
    merchant = Merchant.objects.create(
        id=name, name=f"benchmark {name}", mode="test", time_zone="Europe/Madrid"
    )
    account = ProviderAccount.objects.create(
        id=new_id("acct"), merchant=merchant, provider=provider, books_from=start.date(), rate_limit=1
    )
    values = {"merchant": name, "account": account.id, "rows": rows, "start": start, "tag": tags.tag_of("")}
    for first in range(1, rows + 1, CHUNK):
        values |= {"first": first, "last": min(first + CHUNK - 1, rows)}
        with transaction.atomic():
            _insert(Payment, PAYMENT, f"({SALES}) sale", values)
            both = f"({SALES}) sale, generate_series(0, 1) step ORDER BY n, step"
            posting.post_selected(
                JOURNALS, *_insert(Operation, OPERATION | REFERENCES[provider], both, values), account.id
            )
    with connection.cursor() as cursor, report.open("wb") as file:
        with cursor.copy(
            f"COPY ({REPORTS[provider]}) TO STDOUT (FORMAT csv, HEADER)", values | {"first": 1}
        ) as copy:
            file.writelines(copy)
        cursor.execute("VACUUM ANALYZE payments_payment, payments_operation, ledger_journal, ledger_entry")
    return account


def measure(report: Path, account: ProviderAccount) -> tuple[float, float, float]:
    """Seconds, peak megabytes, and the age in seconds of the oldest transaction that was seen."""
    command = [sys.executable, "manage.py", "import_report", str(report), "--account", account.id]
    began, longest = time.perf_counter(), 0.0
    child = subprocess.Popen(command, cwd=Path(__file__).parents[1])
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        [(age,)] = db.run(
            "SELECT extract(epoch FROM max(clock_timestamp() - xact_start))::float FROM pg_stat_activity"
            " WHERE datname = current_database() AND backend_type = 'client backend'"
        )
        longest = max(longest, age)
        time.sleep(0.1)
    if ended[1]:
        raise SystemExit("The import failed.")
    return time.perf_counter() - began, ended[2].ru_maxrss / 1024, longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--format", choices=REPORTS, default="stripe")
    options = parser.parse_args()
    call_command("migrate", verbosity=0, skip_checks=True)
    if Merchant.objects.filter(mode="live").exists():
        parser.error("DATABASE_URL has live merchants. Give it a scratch database.")
    with tempfile.TemporaryDirectory(prefix="cuadre-bench-") as folder:
        report = Path(folder) / "report.csv"
        account = seed(options.format, options.rows, report)
        print(
            f"Seeded {options.rows:,} payments, and a report of {report.stat().st_size / 2**20:,.0f} MB.",
            flush=True,
        )
        seconds, megabytes, longest = measure(report, account)
    print(
        f"{seconds:.1f} s, {options.rows / seconds:,.0f} rows a second, {megabytes:.0f} MB, "
        f"longest transaction {longest:.1f} s"
    )
    owed = [each for each in balances.balances(account.merchant_id) if each.account == "processor_receivable"]
    # Five million rows may take six times as long as one million.
    limit = SECONDS_PER_MILLION * (options.rows / 1e6 * 6 / 5 if options.rows > 1e6 else 1)
    targets = {
        "every row matched": Match.objects.filter(account=account, state="matched").count() == options.rows,
        "the receivable is zero": [each.balance for each in owed] == [0],
        "no case was opened": not Case.objects.filter(account=account).exists(),
        f"within {limit:.0f} s": seconds <= limit,
        f"within {MEGABYTES} MB": megabytes <= MEGABYTES,
    }
    for target, met in targets.items():
        print(f"  {'ok  ' if met else 'MISS'} {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()
