import sys
from argparse import ArgumentTypeError
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from django.core.management.base import BaseCommand, CommandError, CommandParser
from tqdm import tqdm

from core.audit.audit_log import shell_actor
from core.money import format_money
from payments.providers import get_adapter
from payments.providers.base import Unsupported
from payments.providers.earlier import EarlierPayment
from payments.providers.transport import ProviderError
from reconciliation import posting
from reconciliation.formats import Options, Unreadable
from reconciliation.formats.arguments import TABLE_SETTINGS, add_table_arguments, with_flag
from reconciliation.importing.earlier import PaymentImport
from reconciliation.importing.earlier_files import open_sales
from reconciliation.management.arguments import account_named, add_account_argument
from reconciliation.management.terminal import Lines, as_table

WARNINGS_SHOWN = 20


def _day(text: str) -> date:
    try:
        return max(date.fromisoformat(text), date(1970, 1, 2))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date such as 2026-01-31") from None


class Command(BaseCommand):
    help = "Take over payments that were made before Cuadre. Run it again to resume."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "file", nargs="?", type=Path, help="the provider's report, or your own CSV or XLSX"
        )
        add_account_argument(parser)
        parser.add_argument("--since", type=_day, metavar="DATE", help="read Stripe's API from this day on")
        parser.add_argument(
            "--order-key", default="", metavar="KEY", help="the metadata key that has the order"
        )
        parser.add_argument(
            "--dry-run", action="store_true", help="show what it would add, and change nothing"
        )
        parser.add_argument("--no-input", "--noinput", action="store_true", help="do not ask before adding")
        add_table_arguments(parser)

    def handle(self, *args: Any, **arguments: Any) -> None:
        if bool(arguments["file"]) == bool(arguments["since"]):
            raise CommandError("Give either a file or --since DATE.")
        run = PaymentImport(
            account_named(arguments["account"]), actor=shell_actor(), dry_run=arguments["dry_run"]
        )
        self._asks = _at_a_terminal() and not (run.dry_run or arguments["no_input"])
        try:
            with tqdm(unit=" payments", disable=None, leave=False) as bar:
                read = self._from_file if arguments["file"] else self._from_provider
                source, warnings = read(run, bar, arguments)
                bar.set_description_str("Reconciling")
                run.finish(source)
        except (EOFError, KeyboardInterrupt):
            raise CommandError(
                f"Stopped after adding {run.totals.added:,}. Run this again to go on."
            ) from None
        self.stdout.write(as_table(_summary(run, source, warnings)))
        if run.dry_run:
            self.stdout.write("This was a dry run, so nothing was added.")

    def _from_file(self, run: PaymentImport, bar: Any, arguments: dict[str, Any]) -> tuple[str, list[str]]:
        account, path = run.account, Path(arguments["file"])
        zone, own_name = ZoneInfo(account.merchant.time_zone), account.options.get("merchant_account", "")
        try:
            options = Options(None, **{name: arguments[name] or "" for name in TABLE_SETTINGS})
            with path.open("rb") as file:
                bar.set_description_str("Checking the file")
                sales = open_sales(file, options, account.provider, zone, own_name)
                warnings = [f"{each[0].upper()}{each[1:]}." for each in sales.warnings]
                if self._asks:
                    found = [("Payments", f"{sales.count:,}"), *_total_lines(_total_of(sales.payments()))]
                    _confirm(run, bar, [("Source", path.name), *found, *_warning_lines(warnings)])
                bar.set_description_str("Importing")
                bar.reset(sales.count)
                run.from_file(sales.payments(), bar.update)
        except OSError as fault:
            raise CommandError(f"{path}: {fault.strerror or fault}") from None
        except Unreadable as fault:
            raise CommandError(f"{path}: {with_flag(fault)} Nothing was added.") from None
        return path.name, warnings

    def _from_provider(
        self, run: PaymentImport, bar: Any, arguments: dict[str, Any]
    ) -> tuple[str, list[str]]:
        since, label = arguments["since"], get_adapter(run.account.provider).label
        if since > posting.today(run.account):
            raise CommandError(f"{since} is in the future.")
        source = f"{label}, since {since}"
        if self._asks:
            _confirm(run, bar, [("Source", source)])
        if run.saved_cursor(since):
            self.stdout.write("Going on from where the last run stopped. The counts are of this run.")
        try:
            run.from_provider(since, arguments["order_key"], bar.update)
        except Unsupported as error:
            raise CommandError(str(error)) from None
        except ProviderError as error:
            raise CommandError(
                f"{label} did not list the payments: {error}. "
                f"{_CURES.get(error.status, '')}{run.totals.added:,} were added. Run this again to go on."
            ) from None
        return source, []


_CURES = {
    401: "Check the account's key. ",
    403: "Let the key read charges, refunds, PaymentIntents, disputes and the balance. ",
}


def _at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _confirm(run: PaymentImport, bar: Any, found: Lines) -> None:
    account = run.account
    lines = [
        ("Account", f"{account.id}  {account}, {account.merchant.mode} mode"),
        ("Books begin", str(account.books_from)),
        *found,
    ]
    bar.clear()
    answer = input(
        f"{as_table(lines)}\nAn imported payment cannot be deleted. Import into this account? [y/N] "
    )
    if answer.strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was added.")


def _total_of(payments: Iterable[EarlierPayment]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for each in payments:
        for capture in (each.sale, *each.more_captures) if each.sale else ():
            totals[capture.currency] += capture.amount or 0
    return totals


def _total_lines(totals: Mapping[str, int]) -> Lines:
    return [("Total", format_money(amount, code)) for code, amount in sorted(totals.items())]


def _summary(run: PaymentImport, source: str, warnings: list[str]) -> Lines:
    totals, added = run.totals, "would be added" if run.dry_run else "added"
    lines = [
        ("Source", source),
        ("Payments", f"{totals.added:,} {added}, {totals.known:,} in Cuadre already"),
    ]
    if totals.added:
        begin = run.account.books_from
        lines.append(("", f"{totals.before_books:,} from before the books begin on {begin}, with no journal"))
    if totals.tagged:
        lines.append(("", f"{totals.tagged:,} left out, because a Cuadre installation has tagged them"))
    lines += [
        ("", f"{count:,} left out, because {other} has them") for other, count in totals.elsewhere.items()
    ]
    lines += _total_lines(totals.captured)
    lines += [("Refunds", f"{totals.refunds:,} {added}"), ("Disputes", f"{totals.disputes:,} {added}")]
    if totals.without_sale:
        left_out = f"Refunds and disputes of other sales were left out: {totals.without_sale:,}."
        warnings = [f"{left_out} Import those sales, and then run this again.", *warnings]
    return lines + _warning_lines(warnings + totals.warnings)


def _warning_lines(warnings: list[str]) -> Lines:
    lines = [("Warning", each) for each in warnings[:WARNINGS_SHOWN]]
    if more := warnings[WARNINGS_SHOWN:]:
        lines.append(("Warning", f"And {len(more):,} more."))
    return lines
