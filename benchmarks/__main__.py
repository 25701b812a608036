"""Starts the whole service on this machine, measures it, and audits its books. Exits with 1 on a miss."""

import argparse
import sys

import uvloop

from benchmarks import checkout, interfaces, payments, upkeep
from benchmarks.bench import Bench, running
from core.gc_tuning import tune_gc
from sandbox.demo.playground import Playground

CASES = "SELECT count(*) FROM core_case"
PARTS = {
    part.__name__: part
    for part in (
        payments.payments,
        payments.providers,
        payments.lifecycle,
        payments.burst,
        checkout.checkout,
        interfaces.api,
        interfaces.neighbours,
        interfaces.webhooks,
        interfaces.lists,
        interfaces.idle,
        upkeep.outage,
        upkeep.frozen,
        upkeep.commands,
    )
}


async def measure(service: Playground, options: argparse.Namespace) -> list[str]:
    bench = Bench(service)
    cases = bench.sql(CASES)
    for name in PARTS if "all" in options.parts else options.parts:
        print(f"\n{PARTS[name].__doc__}")
        await PARTS[name](bench, options)
    print()
    bench.expect(bench.sql(CASES) == cases, "no case was opened")
    if not {"all", "commands"} & set(options.parts):
        bench.expect(service.cuadre("audit").returncode == 0, "the audit is clean")
    return bench.misses


def main() -> None:
    listed = "\n".join(f"  {name:<11}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "make bench ARGS=",
        description=f"{__doc__}\n\n{listed}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", default=["payments"], help="Any of the above, or `all`.")
    parser.add_argument("--rate", type=float, help="Requests a second, in place of each part's own.")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--history", metavar="URL", help="Run on a database that benchmarks.seed has filled.")
    parser.add_argument("--single-process", action="store_true", help="Run the worker as `cuadre up` does.")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, "all"}:
        parser.error(f"there is no part named {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # A pause of the load would count as the service's latency.
    tune_gc()
    with running(options.history, single_process=options.single_process) as service:
        misses = uvloop.run(measure(service, options))
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
