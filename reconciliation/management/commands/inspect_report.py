import json
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from reconciliation.formats import Unreadable
from reconciliation.formats.arguments import add_reading_arguments, reading_options, with_flag
from reconciliation.formats.inspection import describe, inspect


class Command(BaseCommand):
    help = "Read a provider report or bank statement and print its totals and failed checks. Stores nothing."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file")
        parser.add_argument("--json", action="store_true", help="print JSON, with amounts in minor units")
        add_reading_arguments(parser)

    def handle(self, *args: Any, **arguments: Any) -> str:
        try:
            with open(arguments["file"], "rb") as file:
                figures = inspect(file, reading_options(arguments))
        except OSError as fault:
            raise CommandError(f"{arguments['file']}: {fault.strerror or fault}") from None
        except Unreadable as fault:
            raise CommandError(f"{arguments['file']}: {with_flag(fault)}") from None
        return json.dumps(figures, indent=2, default=str) if arguments["json"] else describe(figures)
