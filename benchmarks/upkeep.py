"""What happens apart from steady traffic: catching up after an outage, and the commands."""

import asyncio
import os
import statistics
import time
from argparse import Namespace

from benchmarks.bench import Bench
from config.launcher.service import CUADRE

BACKLOG = 100_000
CAPTURES = 1000
RATE_LIMIT = 400
HOLD_DAYS = (7, 3)
FREEZES = 8

_RESOLVED = "SELECT extract(epoch FROM {}) FROM payments_operation WHERE payment_id = ANY(%s) AND kind = %s"
_BUSIEST_MONTH = """
SELECT json_build_array(merchant_id, to_char(month, 'YYYY-MM'), sum(cardinality(journal_ids))) FROM ledger_seal
GROUP BY merchant_id, month ORDER BY sum(cardinality(journal_ids)) DESC LIMIT 1
"""


async def outage(bench: Bench, options: Namespace) -> None:
    """The provider is down until 100,000 jobs wait, and comes back with a rate limit."""
    account, limit = bench.service.sandbox_account("stripe"), options.rate or RATE_LIMIT
    account.set_latency(0)
    held = []
    for days in HOLD_DAYS:
        account.set_holds(days * 86400)
        held.append([each["id"] for each in await bench.create_many(CAPTURES, 200, capture="manual")])
        await bench.drained()
    # Ours is a little under theirs, as a deployer would set it.
    bench.sql("UPDATE core_provideraccount SET rate_limit = %s", int(limit * 0.95))
    account.set_outage("503")
    captures = [bench.post(f"/v1/payments/{payment_id}/capture") for group in held for payment_id in group]
    await bench.client.at_rate(300, len(captures), captures.__getitem__)
    await bench.client.at_rate(900, BACKLOG - len(captures), lambda _: bench.create())
    print(f"{bench.backlog()} jobs wait")

    account.set_rate_limit(limit)
    account.set_latency(0.4)
    account.set_outage(None)
    began = time.monotonic()
    await asyncio.sleep(15)
    fresh = [each["id"] for each in await bench.create_many(100, 5)]
    refused = statistics.mean(each["status"] == 429 for each in account.requests())
    await bench.drained()
    seconds = time.monotonic() - began
    waited = float(bench.sql(_RESOLVED.format("max(resolved_at - created_at)"), fresh, "authorize"))
    late, soon = (
        bench.sql(
            _RESOLVED.format("percentile_disc(0.5) WITHIN GROUP (ORDER BY resolved_at)"), group, "capture"
        )
        for group in held
    )
    print(
        f"drained in {seconds:.0f} s, {BACKLOG / seconds:.0f}/s against a limit of {limit:.0f}; "
        f"{refused:.1%} of calls refused"
    )
    print(
        f"the slowest new checkout took {waited:.1f} s; the nearer deadlines went {late - soon:.0f} s earlier"
    )
    bench.expect(refused < 0.01, "within the rate limit")
    bench.expect(waited < 3, "new checkouts did not wait behind the backlog")
    bench.expect(soon < late, "captures went by deadline")
    account.set_rate_limit(None)
    bench.sql("UPDATE core_provideraccount SET rate_limit = 5000")


async def frozen(bench: Bench, options: Namespace) -> None:
    """One of two workers is frozen, at a different moment each time, while new payments arrive."""
    bench.service.sandbox_account("stripe").set_latency(0)
    workers = [bench.service["worker"], bench.service.add("worker-2", CUADRE, "worker")]
    await asyncio.sleep(10)
    rate, waits = options.rate or 20, []
    for number in range(FREEZES):
        # The one that was frozen last time has lost its lanes to the other.
        worker = workers[number % 2]
        await bench.create_many(int(rate * 2) + number, rate)
        worker.freeze()
        ids = [each["id"] for each in await bench.create_many(int(rate * 3), rate)]
        await asyncio.sleep(1)
        # Whatever the frozen one had claimed waits for it, or for the end of its jobs' leases.
        longest = _RESOLVED.format("max(coalesce(resolved_at, now()) - created_at)")
        waits.append(float(bench.sql(longest, ids, "authorize")))
        worker.thaw()
    await bench.drained()
    workers[1].stop()
    print("the slowest payment of each freeze took", ", ".join(f"{each:.2f}" for each in waits), "s")
    bench.expect(max(waits) < 1, "other payments are authorized within a second")


async def commands(bench: Bench, options: Namespace) -> None:
    """Each command, on whatever is stored. The exports are of the busiest month."""
    await bench.create_many(1000, 300)
    await bench.drained()
    while bench.sql("SELECT count(*) FROM ledger_unsealed"):
        await asyncio.sleep(0.5)
    merchant, period, journals = bench.sql(_BUSIEST_MONTH)
    month = ("--period", period, "--merchant", merchant)
    exports = [
        ("export", kind, *month, "--output", os.devnull)
        for kind in ("statement", "trial_balance", "journals", "bundle")
    ]
    exports.append((*exports[2], "--format", "xlsx"))
    print(f"{bench.sql('SELECT count(*) FROM payments_payment')} payments; {journals} journals in that month")
    for command in (("status",), ("rebuild_balances",), *exports, ("audit",)):
        began = time.monotonic()
        done = await asyncio.to_thread(bench.service.cuadre, *command)
        name = " ".join(command[:2]) + (" as XLSX" if "xlsx" in command else "")
        bench.expect(
            done.returncode == 0,
            f"{time.monotonic() - began:6.1f} s  cuadre {name} {done.stderr[-200:]}".rstrip(),
        )
