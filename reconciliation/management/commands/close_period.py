import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from core.audit.audit_log import shell_actor
from ledger.periods import CannotClose
from reconciliation.finance import closing, exports
from reconciliation.management.arguments import add_merchant_argument, chosen_month


class Command(BaseCommand):
    help = "Close a month for good, and freeze its exports. Later news of it is booked in the next month."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("period", metavar="YYYY-MM")
        parser.add_argument("-y", "--yes", action="store_true", help="close it even if there are warnings")
        parser.add_argument("--reason", default="", help="for the audit log")
        add_merchant_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        month, actor = chosen_month(options["merchant"], options["period"]), shell_actor()
        confirmed: list[str] = []
        while True:
            try:
                closed = closing.close(month, actor=actor, reason=options["reason"], confirmed=confirmed)
                break
            except closing.Unconfirmed as doubt:
                confirmed = doubt.warnings
                self.stderr.write("\n".join(f"Warning: {warning}" for warning in confirmed))
                if not (options["yes"] or _agrees(f"Close {month.name} anyway? It cannot be undone. [y/N] ")):
                    raise CommandError(f"{month.name} stays open. To close it as it is, add --yes.") from None
            except CannotClose as refusal:
                raise CommandError(str(refusal)) from None
        self.stdout.write(f"{month.name} of {month.merchant} is closed, by the days of {closed.time_zone}.")
        for kind in exports.KINDS:
            exports.freeze(month, kind)
            self.stdout.write(f"Frozen: {kind}")
        self.stdout.write("Keep these two outside Cuadre:")
        self.stdout.write(f"  Chain head      {closed.head}")
        self.stdout.write(f"  Bundle SHA-256  {exports.frozen(month)['bundle.zip'].sha256}")


def _agrees(question: str) -> bool:
    return sys.stdin.isatty() and input(question).strip().lower() in ("y", "yes")
