"""The way in for a file: store it, queue it, and take it step by step to its end."""

from collections.abc import Callable
from typing import IO, NamedTuple

from core.models import ProviderAccount
from reconciliation.formats import Options
from reconciliation.models import Import


class Progress(NamedTuple):
    label: str
    # From 0 to 1, over all stages.
    fraction: float


class Summary(NamedTuple):
    # The rows that the file added, by their present State.
    states: dict[str, int]
    # Of a statement: how many of its lines are deposits.
    deposits: int
    # The open cases of the accounts that it serves, by Mismatch.
    mismatches: dict[str, int]


def submit(
    account: ProviderAccount,
    content: IO[bytes],
    *,
    name: str,
    actor: str,
    origin: str = Import.Origin.UPLOAD,
    options: Options | None = None,
    bank_account: str = "",
    insisted: bool = False,
) -> Import:
    """Store a seekable file and queue its import. Call it outside a transaction.

    A file that the account already has returns its first import, which is tried again if it was refused.
    Only a file past the size limit raises Unreadable. Any other fault ends as status `refused`, with
    `error`, and with `needs` if `retry` can help. files.open_stored reads the file back, for a preview.
    """
    raise NotImplementedError


def retry(
    file: Import, *, options: Options | None = None, bank_account: str = "", insisted: bool = False
) -> Import:
    """Queue a refused file again, with what it needed. Its options are saved once it has been read."""
    raise NotImplementedError


def run(file: Import, on_progress: Callable[[Progress], None] = lambda progress: None) -> Import:
    """Take an import to its end in this process, by the steps that a worker would take. Returns it afresh."""
    raise NotImplementedError


def progress(file: Import) -> Progress:
    raise NotImplementedError


def summary(file: Import) -> Summary:
    raise NotImplementedError
