"""A month's downloads: made afresh while it is open, and stored for good once it is closed."""

import zlib
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryFile
from typing import IO

from django.db import transaction
from django.utils.text import slugify

from reconciliation.files import CHUNK_BYTES, COMPRESSION, digest
from reconciliation.finance import evidence
from reconciliation.finance.months import Month
from reconciliation.finance.spreadsheets import also_to_xlsx, csv_pieces, write_xlsx
from reconciliation.finance.tables import TABLES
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
        pieces = FrozenPiece.objects.filter(file=frozen(month)[f"{kind}.{extension}"])
        for piece_id in pieces.order_by("id").values_list("id", flat=True):
            yield zlib.decompress(FrozenPiece.objects.get(id=piece_id).data)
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
        _store(month, kind, [file, workbook])


@transaction.atomic
def _store(month: Month, kind: str, contents: list[IO[bytes]]) -> None:
    for extension, content in zip(formats_of(kind), contents, strict=False):
        stored, is_first = FrozenFile.objects.get_or_create(
            merchant=month.merchant,
            month=month.first,
            name=f"{kind}.{extension}",
            defaults={"sha256": digest(content), "size": content.tell()},
        )
        # Of two who freeze it at once, the second waits on the unique name and then keeps nothing.
        if not is_first:
            return
        for piece in _pieces(content):
            FrozenPiece.objects.create(file=stored, data=zlib.compress(piece, COMPRESSION))


def _write_bundle(month: Month, out: IO[bytes]) -> None:
    evidence.write_bundle(month, {f"{kind}.csv": export(month, kind, "csv") for kind in TABLES}, out)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK_BYTES), b"")
