"""Finds payments among millions. Each statement is written so that only one index can serve it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db import transaction

from console.common.paging import PAGE_SIZE
from core import db
from payments.models import Payment
from payments.models.payment import of_order

# Sorts after every id.
END = "~"
# Of a last four or an address that very many payments share, about the newest this many are found.
MOST_MATCHES = 5000

# Equalities would let the planner walk the primary key, which for a rare status is the whole table. This
# reads backwards from one place in `payment_by_status`, and drops what it overshoots.
_NEWEST = """
SELECT id FROM unnest($1::text[]) merchant, unnest($2::text[]) wanted, LATERAL (
    SELECT merchant_id, status, id FROM payments_payment WHERE (merchant_id, status, id) < (merchant, wanted, $3)
    ORDER BY merchant_id DESC, status DESC, id DESC LIMIT $4::int) newest
WHERE merchant_id = merchant AND status = wanted ORDER BY id DESC LIMIT $4::int
"""


def _sharing(column: str, value: str, present: str) -> str:
    # A range and not an equality, so that the order counts and the index is read from its newest end.
    return f"""(
    SELECT id, merchant_id FROM payments_payment WHERE {column} BETWEEN {value} AND {value} AND {present} <> ''
    ORDER BY {column} DESC LIMIT {MOST_MATCHES})"""


_MATCHING = f"""
{_sharing("card_last4", "$1", "card_last4")}
UNION ALL {_sharing("lower(customer_email)", "lower($1)", "customer_email")}
UNION ALL SELECT payment_id, merchant_id FROM payments_operation
    WHERE provider_reference = $1 AND provider_reference <> ''
UNION ALL SELECT payment_id, merchant_id FROM payments_operation WHERE alias = $1 AND alias <> ''
"""


class Matches(NamedTuple):
    ids: list[str]
    # There may be older ones.
    capped: bool


def newest(merchant_ids: Sequence[str], statuses: Sequence[str], before: str) -> list[str]:
    return [key for (key,) in db.run(_NEWEST, list(merchant_ids), list(statuses), before, PAGE_SIZE + 1)]


def matching(text: str, merchant_ids: list[str] | None) -> Matches:
    """By order, last four, e-mail or provider reference. An order's own payments come first, then the newest."""

    def in_reach(rows: Iterable[tuple[str, str]]) -> list[str]:
        return sorted(
            {key for key, owner in rows if merchant_ids is None or owner in merchant_ids}, reverse=True
        )

    of_the_order = in_reach(Payment.objects.filter(of_order(text)).values_list("id", "merchant_id"))
    with transaction.atomic():
        # The planner expects few matches, and would fetch and sort half a million of a test card's.
        db.run("SELECT set_config('enable_sort', 'off', true)")
        others = db.run(_MATCHING, text)
    return Matches(list(dict.fromkeys(of_the_order + in_reach(others))), len(others) >= MOST_MATCHES)


def load(payment_ids: Sequence[str]) -> list[Payment]:
    """In the order given, with what a list shows."""
    found = Payment.objects.prefetch_related("merchant", "account", "disputes").in_bulk(payment_ids)
    return [found[key] for key in payment_ids]
