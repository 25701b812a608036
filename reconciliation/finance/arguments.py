"""How a command is told its merchant and month."""

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from core.models import Merchant
from reconciliation.finance.months import Month, first_day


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
