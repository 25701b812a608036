"""How a command is told its provider account, or its merchant and month."""

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from core.models import Merchant, ProviderAccount
from reconciliation.finance.months import Month, first_day


def add_account_argument(parser: CommandParser, more: str = "") -> None:
    parser.add_argument("--account", required=True, metavar="ID", help=f"the provider account{more}")


def account_named(account_id: str) -> ProviderAccount:
    accounts = ProviderAccount.objects.select_related("merchant").order_by("id")
    if account := accounts.filter(id=account_id).first():
        return account
    known = "".join(f"\n  {each.id}  {each} of {each.merchant}" for each in accounts[:20])
    raise CommandError(f"There is no provider account {account_id!r}.{known and ' There are:'}{known}")


def add_merchant_argument(parser: CommandParser) -> None:
    parser.add_argument("--merchant", default="", help="its id or name; needed when there are several")


def chosen_month(merchant: str, period: str) -> Month:
    try:
        first = first_day(period)
    except ValueError as error:
        raise CommandError(str(error)) from None
    merchants = list(Merchant.objects.order_by("id"))
    found = [each for each in merchants if merchant in ("", each.id, each.name, str(each))]
    # The demo's first merchant is its shop.
    if len(found) == 1 or (found and settings.DEMO and not merchant):
        return Month(found[0], first)
    if not merchants:
        raise CommandError("There is no merchant yet. Run `cuadre setup`.")
    listed = "".join(f"\n  {each.id}  {each}" for each in found or merchants)
    problem = "There are several merchants" if found else f"No merchant is called {merchant!r}"
    raise CommandError(f"{problem}. Name one with --merchant:{listed}")
