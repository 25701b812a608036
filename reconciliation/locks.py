from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from core import db

# The default work_mem would send a slice of rows to disk at each stage of a statement.
_WAIT = """
SELECT pg_advisory_xact_lock(hashtextextended('reconciliation ' || $1, 0)), set_config('work_mem', '64MB', true)
"""


@contextmanager
def merchant_lock(merchant_id: str) -> Iterator[None]:
    """One short transaction, alone among the merchant's reconciliation work.

    Every step and repair reads its state inside a turn and commits its progress with its effects. So any
    number of processes may try the same work, and one that is killed leaves a whole step or none. The lock
    is the merchant's because one bank statement serves all its provider accounts. Payments never take it.
    """
    with transaction.atomic():
        lock_merchant(merchant_id)
        yield


def lock_merchant(merchant_id: str) -> None:
    """Make the caller's transaction a turn."""
    db.run(_WAIT, merchant_id)
