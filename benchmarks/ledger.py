"""Times posting, sealing, balance reads, the audit and a rebuild.

    DATABASE_URL=postgres://…/scratch python -m benchmarks.ledger [--entries 200000]

The database must be a scratch one: journals can never be deleted. PostgreSQL's CPU is counted when
the server runs on this machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import psutil

from benchmarks.scratch import set_up_django

set_up_django()

from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from core import db
from core.ids import new_id
from core.models import Merchant, ProviderAccount
from ledger import balances, checks, drafts, posting, projection, seal

CHUNK = 20_000

# Fees spread over a year of effective dates, with keys in no order, as a provider's are.
FEES = """
SELECT md5($1 || n) AS source_key, 'fee' AS kind, $1::text AS merchant_id, $2::text AS provider_account_id,
    '' AS operation_id, 'import' AS actor, now() - n * interval '365 days' / $5::int AS effective_at,
    '' AS compensates, '' AS memo, ARRAY['provider_fees', 'processor_receivable'] AS accounts,
    ARRAY[25, -25] AS amounts, ARRAY['EUR', 'EUR'] AS currencies
FROM generate_series($3::int, $4::int) n
"""


def cpu_seconds() -> float:
    [(backend,)] = db.run("SELECT pg_backend_pid()")
    try:
        return time.process_time() + sum(psutil.Process(backend).cpu_times()[:2])
    except psutil.Error:
        return float("nan")


@contextmanager
def per_journal(label: str, journals: int) -> Iterator[None]:
    cpu, wall = cpu_seconds(), time.perf_counter()
    yield
    cpu, wall = (cpu_seconds() - cpu) * 1000 / journals, (time.perf_counter() - wall) * 1000 / journals
    print(f"{label:<36}{cpu:8.3f} ms CPU {wall:8.3f} ms wall, per journal")


def time_read(label: str, read: Callable[[], object]) -> None:
    times = []
    for _ in range(100):
        start = time.perf_counter()
        read()
        times.append(time.perf_counter() - start)
    print(f"{label:<36}{statistics.median(times) * 1000:8.3f} ms, median")


def post_captures(account: ProviderAccount, batches: int, size: int) -> None:
    lines = (
        drafts.EntryDraft(drafts.Account.PROCESSOR_RECEIVABLE, 7200, "EUR"),
        drafts.EntryDraft(drafts.Account.MERCHANT_PAYABLE, -7200, "EUR"),
    )
    for _ in range(batches):
        now, keys = timezone.now(), [new_id("op") for _ in range(size)]
        owner = (account.merchant_id, account.id)
        with transaction.atomic():
            posting.post(
                [drafts.JournalDraft(key, "capture", *owner, lines, "system", now, key) for key in keys]
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--entries", type=int, default=200_000)
    journals = parser.parse_args().entries // 2
    call_command("migrate", verbosity=0, skip_checks=True)
    if Merchant.objects.exclude(name__startswith="benchmark ").exists():
        parser.error("DATABASE_URL has merchants of its own. Give it a scratch database.")
    owner = new_id("mer")
    Merchant.objects.create(id=owner, name=f"benchmark {owner}", mode="test", time_zone="Europe/Madrid")
    account = ProviderAccount.objects.create(
        id=new_id("acc"), merchant_id=owner, provider="stripe", books_from=timezone.localdate(), rate_limit=1
    )

    # Plans are cached while the tables are tiny, as they are in a new installation.
    post_captures(account, 10, 1)
    with per_journal("Post a SELECT, skipping what exists", journals):
        for first in range(0, journals, CHUNK):
            last = min(first + CHUNK, journals) - 1
            posting.post_selected(FEES, owner, account.id, first, last, journals, skip_existing=True)
    with per_journal("Seal and project", journals):
        seal.catch_up()
    for batches, size in ((200, 50), (500, 1)):
        with per_journal(f"Post in batches of {size}", batches * size):
            post_captures(account, batches, size)
    seal.catch_up()

    # What two seconds at the peak leave unsealed.
    post_captures(account, 20, 50)
    now = timezone.now()
    time_read("Balance", lambda: balances.balances(owner))
    time_read("Balance as of a day", lambda: balances.balances(owner, as_of=now.date() - timedelta(days=9)))
    time_read(
        "Balance as of a whole second", lambda: balances.balances(owner, as_of=now.replace(microsecond=0))
    )
    time_read("Balance within a busy second", lambda: balances.balances(owner, as_of=now))
    time_read("A month's turnover", lambda: balances.turnover(owner, first=now.date() - timedelta(days=30)))

    [(stored,)] = db.run("SELECT count(*) FROM ledger_journal")
    with per_journal("Audit", stored):
        problems = list(checks.problems())
    with per_journal("Rebuild", stored):
        projection.rebuild()
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
