"""A month's downloads: made afresh while it is open, and stored for good once it is closed."""

import hashlib
import zlib
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryFile
from typing import IO

from django.utils.text import slugify

from reconciliation.finance import evidence
from reconciliation.finance.months import Month
from reconciliation.finance.spreadsheets import also_to_xlsx, csv_pieces, write_xlsx
from reconciliation.finance.tables import TABLES
from reconciliation.importing.files import CHUNK_BYTES, COMPRESSION, digest
from reconciliation.models import FrozenFile, FrozenPiece

BUNDLE = "bundle"
KINDS = (*TABLES, BUNDLE)


def formats_of(kind: str) -> tuple[str, ...]:
    """The usual one is first."""
    return ("zip",) if kind == BUNDLE else ("csv", "xlsx")


def file_name(month: Month, kind: str, extension: str) -> str:
    return f"{slugify(month.merchant.name) or month.merchant.id}-{month}-{kind}.{extension}"


def export(month: Month, kind: str, extension: str) -> Iterator[bytes]:
    if month.closed():
        # The worker that freezes a month may not have come to this one. No download differs from a later one.
        freeze(month, kind)
        for key in frozen(month)[f"{kind}.{extension}"].pieces:
            yield zlib.decompress(FrozenPiece.objects.get(sha256=key).data)
    elif extension == "csv":
        yield from csv_pieces(TABLES[kind](month))
    else:
        with TemporaryFile() as file:
            if kind == BUNDLE:
                _write_bundle(month, file)
            else:
                write_xlsx(TABLES[kind](month), file)
            yield from _pieces(file)


def frozen(month: Month) -> dict[str, FrozenFile]:
    return {file.name: file for file in FrozenFile.objects.filter(merchant=month.merchant, month=month.first)}


def unfrozen(month: Month) -> list[str]:
    names = frozen(month)
    return [kind for kind in KINDS if f"{kind}.{formats_of(kind)[0]}" not in names]


def freeze(month: Month, kind: str) -> None:
    """Store a closed month's export in each of its formats, from one reading of the books."""
    if kind not in unfrozen(month):
        return
    with TemporaryFile() as file, TemporaryFile() as workbook:
        if kind == BUNDLE:
            _write_bundle(month, file)
        else:
            table = TABLES[kind](month)
            file.writelines(csv_pieces(table._replace(rows=also_to_xlsx(table, workbook))))
        files = [
            _stored(month, f"{kind}.{extension}", content)
            for extension, content in zip(formats_of(kind), (file, workbook), strict=False)
        ]
    # One statement, so both formats are of one reading. Of two who freeze it at once, the second keeps nothing.
    FrozenFile.objects.bulk_create(files, ignore_conflicts=True)


def _stored(month: Month, name: str, content: IO[bytes]) -> FrozenFile:
    """Store the pieces, each in a transaction of its own. They are no file until the caller saves this one."""
    keys = []
    for data in _pieces(content):
        piece = FrozenPiece(sha256=hashlib.sha256(data).hexdigest(), data=zlib.compress(data, COMPRESSION))
        FrozenPiece.objects.bulk_create([piece], ignore_conflicts=True)
        keys.append(piece.sha256)
    return FrozenFile(
        merchant=month.merchant,
        month=month.first,
        name=name,
        size=content.tell(),
        sha256=digest(content),
        pieces=keys,
    )


def _write_bundle(month: Month, out: IO[bytes]) -> None:
    evidence.write_bundle(month, {f"{kind}.csv": export(month, kind, "csv") for kind in TABLES}, out)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK_BYTES), b"")
