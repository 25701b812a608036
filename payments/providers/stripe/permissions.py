"""What a restricted key must be allowed to read, and which of those reads Stripe refuses it."""

from payments.providers.base import AccountConfig
from payments.providers.stripe.activity import WITH_SOURCES
from payments.providers.stripe.calls import get
from payments.providers.stripe.objects import Json
from payments.providers.transport import ProviderError, ProviderHttp

# Each read, with the name of its permission in Stripe's dashboard, and what needs it.
_READS: tuple[tuple[str, Json, str, str], ...] = (
    ("payment_intents", {"expand[]": "data.latest_charge"}, "Charges and Refunds", "payments"),
    ("refunds", {}, "Charges and Refunds", "refunds"),
    ("balance_transactions", {}, "Balance", "reconciliation"),
    ("balance_transactions", WITH_SOURCES, "Balance Transaction Sources", "reconciliation"),
    ("payouts", {}, "Payouts", "reconciliation"),
    ("events", {}, "Events", "a recovery from a backup"),
)


async def missing(http: ProviderHttp, account: AccountConfig) -> list[str]:
    problems = []
    for path, query, permission, purpose in _READS:
        try:
            await get(http, account, path, query | {"limit": 1})
        except ProviderError as error:
            if error.status != 403:
                raise
            problems.append(f"The key may not read “{permission}”, so {purpose} will not work.")
    return problems
