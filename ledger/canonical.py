"""The bytes that a seal hashes. It needs no database and no Django, so evidence can be verified offline.

ledger/seal.py builds the same bytes in SQL, and the audit holds one against the other.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import NamedTuple

import orjson


class SealedJournal(NamedTuple):
    id: str
    source_key: str
    kind: str
    merchant_id: str
    provider_account_id: str
    operation_id: str
    actor: str
    posted_at: datetime
    effective_date: date
    book_date: date
    # The source key of the journal that it compensates, or "".
    compensates: str
    memo: str
    # Each is "account direction amount currency".
    entries: list[str]


_POSTED_AT = SealedJournal._fields.index("posted_at")


def line(journal: SealedJournal) -> bytes:
    """A compact JSON array of strings, with its newline."""
    fields = [*journal[:-1], *sorted(journal.entries)]
    fields[_POSTED_AT] = moment = journal.posted_at.astimezone(UTC)
    # orjson writes a time in a fraction of what isoformat takes, but leaves out decimals that are all zero.
    if not moment.microsecond:
        fields[_POSTED_AT] = moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)


def first_head(merchant_id: str, month: date) -> str:
    """Where a chain starts. It ties the chain to its merchant and month."""
    return hashlib.sha256(f"cuadre-ledger-1 {merchant_id} {month.isoformat()[:7]}".encode()).hexdigest()


def next_head(previous: str, lines: Iterable[bytes]) -> str:
    digest = hashlib.sha256(f"{previous}\n".encode())
    for each in lines:
        digest.update(each)
    return digest.hexdigest()
