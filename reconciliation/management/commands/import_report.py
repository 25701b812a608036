from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from core.audit.audit_log import shell_actor
from reconciliation.formats import Unreadable
from reconciliation.formats.arguments import add_reading_arguments, reading_options, with_flag
from reconciliation.importing import imports
from reconciliation.management.arguments import account_named, add_account_argument
from reconciliation.management.terminal import preview_and_describe, run_and_describe
from reconciliation.models import Import


class Command(BaseCommand):
    help = "Import a provider report or bank statement, and reconcile it. Run it again to resume."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        add_account_argument(parser, "; for a bank statement, any of the merchant's")
        parser.add_argument(
            "--bank-account", default="", help="the number or a name, if the statement has none"
        )
        parser.add_argument(
            "--insist", action="store_true", help="even if it looks like another account's report"
        )
        parser.add_argument(
            "--kind",
            choices=Import.Declared.values,
            default="",
            help="refuse the file unless it is the provider's report, or a bank's statement",
        )
        parser.add_argument(
            "--dry-run", action="store_true", help="show what it would do, and change nothing"
        )
        add_reading_arguments(parser)

    def handle(self, *args: Any, **arguments: Any) -> None:
        account, path = account_named(arguments["account"]), arguments["file"]
        try:
            with Path(path).open("rb") as content:
                file = imports.submit(
                    account,
                    content,
                    name=Path(path).name,
                    actor=shell_actor(),
                    origin=Import.Origin.COMMAND,
                    declared=arguments["kind"],
                    options=reading_options(arguments),
                    bank_account=arguments["bank_account"],
                    insisted=arguments["insist"],
                    dry_run=arguments["dry_run"],
                )
        except OSError as fault:
            raise CommandError(f"{path}: {fault.strerror or fault}") from None
        except Unreadable as fault:
            raise CommandError(f"{path}: {with_flag(fault)}") from None
        if arguments["dry_run"]:
            self.stdout.write(preview_and_describe(file))
            return
        if file.is_finished:
            self.stdout.write(
                f"This file was imported on {file.created_at:%Y-%m-%d}, so nothing was added. Then:"
            )
        self.stdout.write(run_and_describe(file))
