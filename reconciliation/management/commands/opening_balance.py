from decimal import Decimal, InvalidOperation
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from core.audit.audit_log import shell_actor
from core.money import MoneyError, format_money, to_minor
from reconciliation.finance.opening_balance import set_opening_balance
from reconciliation.management.arguments import account_named, add_account_argument


class Command(BaseCommand):
    help = "State what the provider owed at the start of an account's books_from day."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("amount", help="such as 1250.00")
        parser.add_argument("currency")
        add_account_argument(parser)
        parser.add_argument("--reason", required=True, help="where the figure comes from")

    def handle(self, *args: Any, **arguments: Any) -> str:
        account, currency = account_named(arguments["account"]), arguments["currency"].upper()
        try:
            amount = to_minor(Decimal(arguments["amount"]), currency)
        except InvalidOperation:
            raise CommandError(f"{arguments['amount']!r} is not an amount like 1250.00.") from None
        except MoneyError as error:
            raise CommandError(f"{error}.") from None
        booked = set_opening_balance(
            account, currency, amount, actor=shell_actor(), reason=arguments["reason"]
        )
        stated, posted = format_money(amount, currency), format_money(booked, currency)
        return f"{account} opens on {account.books_from} with {stated}. That took a posting of {posted}."
