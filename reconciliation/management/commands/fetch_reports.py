from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from payments import accounts
from payments.providers.transport import ProviderError
from reconciliation.importing import fetching
from reconciliation.management.arguments import account_named, add_account_argument
from reconciliation.management.terminal import run_and_describe


class Command(BaseCommand):
    help = "Fetch an account's activity since its last fetch, and reconcile it, as the daily job does."

    def add_arguments(self, parser: CommandParser) -> None:
        add_account_argument(parser)

    def handle(self, *args: Any, **arguments: Any) -> None:
        gateway = accounts.get_gateway(account_named(arguments["account"]).id)
        label = gateway.adapter.label
        if gateway.capabilities.activity is None:
            raise CommandError(
                f"{label} lists no activity. It offers its reports by webhook, or use import_report."
            )
        try:
            fetched = fetching.fetch_now(gateway.row.id)
        except ProviderError as error:
            raise CommandError(f"{label} gave no answer: {error}. Run this again to go on.") from None
        for file in fetched:
            self.stdout.write(run_and_describe(file) + "\n\n")
        if not fetched:
            self.stdout.write(
                f"Nothing is new. {label} may take {gateway.capabilities.activity.lag} to list a movement."
            )
