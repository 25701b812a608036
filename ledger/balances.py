"""Reads of the projection. Each adds the tail in the same statement, so it is exact however late the sealer is."""

from datetime import UTC, date, datetime, time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from core import db
from core.merchants.profile import get_merchant
from ledger.drafts import Account
from ledger.projection import ENTRY_SUMS, GRAINS

# The other accounts grow by debits.
CREDIT_ACCOUNTS = frozenset(
    {Account.MERCHANT_PAYABLE, Account.SUSPENSE, Account.OUTSIDE_ACTIVITY, Account.PROVIDER_FINANCING}
)


class Balance(NamedTuple):
    account: Account
    currency: str
    # Positive on the account's normal side.
    balance: int
    held: int


class Turnover(NamedTuple):
    provider_account_id: str
    currency: str
    account: Account
    kind: str
    debit: int
    credit: int


def _sums(*sources: str) -> str:
    return " UNION ALL ".join(
        f"SELECT provider_account_id, currency, account, kind, debit, credit FROM {source} AND merchant_id = $1"
        for source in sources
    )


def _balances(sums: str, hold_is_open: str) -> str:
    return f"""
    SELECT account, currency, sum(net), sum(held) FROM (
        SELECT provider_account_id, account, currency, debit - credit AS net, 0 AS held FROM ({sums}) sums
        UNION ALL
        SELECT provider_account_id, '{Account.MERCHANT_PAYABLE}', currency, 0, amount FROM ledger_hold
        WHERE merchant_id = $1 AND {hold_is_open}
    ) parts
    WHERE $2::text IS NULL OR provider_account_id = $2 GROUP BY 1, 2 ORDER BY 1, 2
    """


def _start(grain: str | None) -> str:
    return f"date_trunc('{grain}', $3::timestamptz, 'UTC')" if grain else "'-infinity'"


_HELD_THEN = "placed_at <= $3 AND (released_at IS NULL OR released_at > $3)"

_NOW = _balances(_sums("ledger_total WHERE grain = 'month'", "ledger_tail WHERE true"), "released_at IS NULL")

# Whole months, then the whole days of the last month, and so on down to the entries of the last second.
_POSTED_BY = _balances(
    _sums(
        *(
            f"ledger_total WHERE grain = '{grain}' AND posted_at >= {_start(wider)} AND posted_at < {_start(grain)}"
            for grain, wider in zip(GRAINS, (*GRAINS[1:], None), strict=True)
        ),
        f"ledger_tail WHERE posted_at < {_start(GRAINS[0])}",
        f"({ENTRY_SUMS}) entries WHERE posted_at BETWEEN {_start(GRAINS[0])} AND $3",
    ),
    _HELD_THEN,
)

_MONTH = "date_trunc('month', $4::date::timestamp)::date"
_BOOKED_BY = _balances(
    _sums(
        f"ledger_total WHERE grain = 'month' AND book_date < {_MONTH}",
        f"ledger_total WHERE grain = 'day' AND book_date BETWEEN {_MONTH} AND $4",
        "ledger_tail WHERE book_date <= $4",
    ),
    _HELD_THEN,
)

_BOOKED_BETWEEN = _sums(
    "ledger_total WHERE grain = 'day' AND book_date BETWEEN $2 AND $3",
    "ledger_tail WHERE book_date BETWEEN $2 AND $3",
)
_TURNOVER = f"""
SELECT provider_account_id, currency, account, kind, sum(debit), sum(credit) FROM ({_BOOKED_BETWEEN}) sums
GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
"""


def balances(
    merchant_id: str, *, as_of: date | datetime | None = None, provider_account_id: str | None = None
) -> list[Balance]:
    """A date counts what is booked through that day. A datetime counts what was posted by then."""
    if as_of is None:
        rows = db.run(_NOW, merchant_id, provider_account_id)
    elif isinstance(as_of, datetime):
        moment = as_of if as_of.tzinfo else as_of.replace(tzinfo=UTC)
        rows = db.run(_POSTED_BY, merchant_id, provider_account_id, moment)
    else:
        # Where clocks go back at midnight, the day's last hour comes twice.
        zone = ZoneInfo(get_merchant(merchant_id).time_zone)
        day_end = datetime.combine(as_of, time.max.replace(fold=1), zone)
        rows = db.run(_BOOKED_BY, merchant_id, provider_account_id, day_end, as_of)
    return [
        Balance(Account(account), currency, int(-net if account in CREDIT_ACCOUNTS else net), int(held))
        for account, currency, net, held in rows
    ]


def turnover(merchant_id: str, *, first: date = date.min, last: date = date.max) -> list[Turnover]:
    """Debits and credits booked from `first` through `last`: the figures of a waterfall or a trial balance."""
    return [
        Turnover(provider_account_id, currency, Account(account), kind, int(debit), int(credit))
        for provider_account_id, currency, account, kind, debit, credit in db.run(
            _TURNOVER, merchant_id, first, last
        )
    ]
