"""A month's downloads: made afresh while it is open, and stored for good once it is closed."""

import csv
import hashlib
import io
import zipfile
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import orjson
from django.utils.text import slugify

from core.db import replica
from core.money import to_minor
from ledger import seal
from reconciliation.finance import journals, tables, verification
from reconciliation.finance.ageing import BANDS, Band
from reconciliation.finance.months import Month
from reconciliation.finance.spreadsheets import also_to_xlsx, csv_pieces, pieces_of
from reconciliation.finance.statement import AGED, Statement, statements
from reconciliation.finance.tables import TABLES
from reconciliation.importing.files import CHUNK_BYTES, COMPRESSION, digest
from reconciliation.models import Closing, FrozenFile, FrozenPiece

BUNDLE = "bundle"
KINDS = (*TABLES, BUNDLE)
_BANDS = {band.label: band for band in BANDS}


def _write_bundle(month: Month, out: IO[bytes]) -> None:
    """Write the evidence bundle that verification.py reads. `out` must be empty, and open for reading too."""
    closed = month.closed()
    closing = Closing.objects.filter(merchant=month.merchant, month=month.first).first()
    with (
        TemporaryFile() as lines,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=COMPRESSION) as bundle,
    ):
        # An open month's journals are read once, for both their export and their chain.
        chain = journals.Chain(month, lines)
        batches = map(chain.add, journals.read(month))
        contents = {f"{kind}.csv": _export(month, kind, "csv") for kind in TABLES}
        if not closed:
            contents["journals.csv"] = csv_pieces(journals.table(month, batches))
        contents["sources.csv"] = csv_pieces(tables.sources(month))
        contents["actions.csv"] = csv_pieces(tables.actions(month))
        files = {name: _add(bundle, name, pieces) for name, pieces in contents.items()}
        # A closed month's export was frozen, so its journals have not been read yet.
        deque(batches, maxlen=0)
        files[verification.CHAIN] = _add(bundle, verification.CHAIN, _pieces(lines))
        manifest = {
            "format": verification.FORMAT,
            "merchant": month.merchant.id,
            "merchant_name": str(month.merchant),
            "month": str(month),
            "time_zone": month.merchant.time_zone,
            "closed": closed and {"at": closed.closed_at, "by": closed.closed_by},
            "warnings": closing.warnings if closing else [],
            "head": closed.head if closed else chain.head,
            "files": files,
        }
        _add(bundle, verification.MANIFEST, [orjson.dumps(manifest, option=orjson.OPT_INDENT_2)])
        bundle.comment = b"0" * verification.DIGEST_CHARS
    digest = verification.digest_before_comment(out)
    out.seek(-len(digest), io.SEEK_END)
    out.write(digest)


def _add(bundle: zipfile.ZipFile, name: str, pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with bundle.open(name, "w", force_zip64=True) as member:
        for piece in pieces:
            digest.update(piece)
            member.write(piece)
    return digest.hexdigest()


def formats_of(kind: str) -> tuple[str, ...]:
    """The usual one is first."""
    return ("zip",) if kind == BUNDLE else ("csv", "xlsx")


def file_name(month: Month, kind: str, extension: str) -> str:
    return f"{slugify(month.merchant.name) or month.merchant.id}-{month}-{kind}.{extension}"


def export(month: Month, kind: str, extension: str) -> Iterator[bytes]:
    if kind in ("journals", BUNDLE):
        seal.seal_month(month.merchant.id, month.first)
    yield from replica.stream(_export(month, kind, extension))


def _export(month: Month, kind: str, extension: str) -> Iterator[bytes]:
    if month.closed():
        # A month is frozen for good, so the primary is read, even for a page that is served from the replica.
        with replica.on_primary():
            # The worker that freezes a month may not have come to this one. No download differs from a later one.
            freeze(month, kind)
            keys = frozen(month)[f"{kind}.{extension}"].pieces
        for key in keys:
            with replica.on_primary():
                piece = FrozenPiece.objects.get(sha256=key)
            yield zlib.decompress(piece.data)
    elif kind == BUNDLE:
        with TemporaryFile() as file:
            _write_bundle(month, file)
            yield from _pieces(file)
    else:
        yield from pieces_of(TABLES[kind](month), extension)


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
            rows = also_to_xlsx(table, workbook)
            file.writelines(csv_pieces(table._replace(rows=rows)))
            # A table that brings its own CSV has not had its rows read yet.
            deque(rows, maxlen=0)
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


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK_BYTES), b"")


def published_statements(month: Month) -> list[Statement]:
    """The statements to show a person. Once the month is closed, they equal its download.

    Later reports confirm a closed month's movements, which would change their ages. So those are read back.
    """
    found = statements(month)
    if not month.closed():
        return found
    ages: defaultdict[tuple[str, str, str], Counter[Band]] = defaultdict(Counter)
    text = b"".join(export(month, "statement", "csv")).decode()
    for row in csv.DictReader(io.StringIO(text, newline="")):
        if band := _BANDS.get(row["line"]):
            minor = to_minor(Decimal(row["amount"]), row["currency"])
            ages[row["provider_account_id"], row["currency"], row["section"]][band] = minor
    return [
        replace(
            each,
            awaiting_payout=ages[each.account.id, each.currency, AGED["awaiting_payout"]],
            unreported=ages[each.account.id, each.currency, AGED["unreported"]],
            on_the_way=ages[each.account.id, each.currency, AGED["on_the_way"]],
        )
        for each in found
    ]
