"""The journals behind a figure of the statement, a page at a time."""

from datetime import UTC, date, datetime
from itertools import pairwise

from core.models import ProviderAccount
from ledger.models import Journal
from ledger.projection import GRAINS
from reconciliation.finance.figures import Figure
from reconciliation.finance.queries import planned

_OF_FIGURE = """
merchant_id = $1 AND provider_account_id = $2 AND currency = $3 AND book_date BETWEEN $4 AND $5
AND kind || '/' || account = ANY($6)
"""


def _periods(grain: str, within: str | None) -> str:
    """The next periods of this grain in which the figure moved. Only the first may have nothing left to list."""
    found = f"""
    SELECT DISTINCT posted_at FROM ledger_total
    WHERE grain = '{grain}' AND {_OF_FIGURE} AND posted_at >= date_trunc('{grain}', $7::timestamptz, 'UTC')
    """
    if within:
        span = "24 hours" if within == "day" else f"1 {within}"
        found = f"""
        SELECT part.posted_at FROM ({_periods(within, _WIDER.get(within))}) whole, LATERAL (
            {found} AND posted_at >= whole.posted_at AND posted_at < whole.posted_at + interval '{span}'
        ) part ORDER BY whole.posted_at, part.posted_at
        """
    return f"{found} {'' if within else 'ORDER BY 1'} LIMIT $9 + 1"


_WIDER = dict(pairwise(GRAINS[: GRAINS.index("day") + 1]))

# The projection serves as the index: it leads from days down to the seconds that hold the figure's journals.
# So one chargeback among millions of captures is found as quickly as a capture.
_JOURNALS = f"""
SELECT found.id, found.amount FROM (
    ({_periods(GRAINS[0], _WIDER[GRAINS[0]])})
    UNION
    SELECT date_trunc('second', posted_at) FROM ledger_tail
    WHERE {_OF_FIGURE} AND posted_at >= date_trunc('second', $7::timestamptz)
    ORDER BY 1 LIMIT $9 + 1
) second, LATERAL (
    SELECT j.id, j.posted_at, entries.amount FROM (
        SELECT id, posted_at, kind FROM ledger_journal
        WHERE merchant_id = $1 AND posted_at >= second.posted_at AND posted_at < second.posted_at + interval '1 s'
            AND provider_account_id = $2 AND book_date + 0 BETWEEN $4 AND $5 AND (posted_at, id) > ($7, $8)
            AND kind = ANY($10)
        ORDER BY posted_at, id OFFSET 0
    ) j, LATERAL (
        SELECT sum(CASE direction WHEN 'debit' THEN amount ELSE -amount END)::bigint AS amount FROM ledger_entry
        WHERE journal_id = j.id AND currency = $3 AND j.kind || '/' || account = ANY($6)
    ) entries
    WHERE entries.amount <> 0 ORDER BY j.posted_at, j.id LIMIT $9
) found
ORDER BY second.posted_at, found.posted_at, found.id LIMIT $9
"""


def journals_of(
    account: ProviderAccount,
    currency: str,
    wanted: Figure,
    first: date,
    last: date,
    *,
    after: Journal | None,
    limit: int,
) -> dict[str, int]:
    """The next journals' ids in the order of posting, each with what it adds to the figure."""
    cursor = (after.posted_at, after.id) if after else (datetime(1970, 1, 1, tzinfo=UTC), "")
    kinds = [part.rpartition("/")[0] for part in wanted.parts]
    book = account.merchant_id, account.id, currency
    found = planned(_JOURNALS, *book, first, last, wanted.parts, *cursor, limit, kinds)
    return {journal_id: wanted.sign * amount for journal_id, amount in found}
