from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from core.models import ProviderAccount
from payments.accounts import check_account


class Command(BaseCommand):
    help = "Try a provider account's credentials and webhook subscription. It moves no money."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("account", metavar="ID")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            problems = check_account(options["account"])
        except ProviderAccount.DoesNotExist:
            known = ", ".join(ProviderAccount.objects.values_list("id", flat=True)) or "none"
            raise CommandError(f"There is no account {options['account']!r}. Accounts: {known}.") from None
        if problems:
            raise CommandError("\n".join(problems))
        self.stdout.write("The provider accepts the credentials, and nothing is misconfigured.")
