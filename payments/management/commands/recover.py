from argparse import ArgumentParser
from datetime import datetime
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from core.operators import Refused
from payments.recovery.procedure import recover
from payments.recovery.record import read_record


class Command(BaseCommand):
    help = "Bring a database that was restored from a backup level, before anything else runs on it."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--record", type=Path, help="The answers and events that the shops were given, as JSON lines."
        )
        parser.add_argument(
            "--vouch",
            action="extend",
            nargs="+",
            default=[],
            metavar="ID",
            help="An account whose lost requests are all in the record, or a payment that you will mend.",
        )
        parser.add_argument(
            "--since",
            type=datetime.fromisoformat,
            help="A moment before the backup, like 2027-03-01T02:00Z. The default is taken from the data.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["since"] and not options["since"].tzinfo:
            raise CommandError("--since needs a time zone, like 2027-03-01T02:00Z.")
        record = []
        try:
            if options["record"]:
                with options["record"].open(encoding="utf-8-sig") as lines:
                    record = read_record(lines)
        except (OSError, Refused) as error:
            raise CommandError(str(error)) from None
        report = recover(record, since=options["since"], vouched=options["vouch"])
        self.stdout.write(
            f"Since {report.since:%Y-%m-%d %H:%M %Z}: took back {report.adopted_operations} lost operations, "
            f"and marked {report.doubted_operations} as perhaps sent."
        )
        if report.unsettled:
            listed = "".join(f"\n  {name}: {why}" for name, why in report.unsettled.items())
            raise CommandError(
                f"The service stays closed.{listed}\n"
                "Run this again with the shops' --record, and --vouch for each that you can answer for."
            )
        self.stdout.write("The recovery has ended. Start the service, without CUADRE_HOLD.")
