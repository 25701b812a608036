"""Writes a month's evidence bundle. verification.py reads it, and docs/finance.md describes it."""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import orjson

from ledger import canonical, seal
from reconciliation.finance import tables, verification
from reconciliation.finance.months import Month
from reconciliation.finance.spreadsheets import csv_pieces
from reconciliation.importing.files import COMPRESSION
from reconciliation.models import Closing


def write_bundle(month: Month, exports: Mapping[str, Iterable[bytes]], out: IO[bytes]) -> None:
    """`exports` are the month's CSV files by name. `out` must be empty, and open for reading too."""
    closed = month.closed()
    closing = Closing.objects.filter(merchant=month.merchant, month=month.first).first()
    heads = [canonical.first_head(month.merchant.id, month.first)]
    contents = {
        **exports,
        "sources.csv": csv_pieces(tables.sources(month)),
        "actions.csv": csv_pieces(tables.actions(month)),
        verification.CHAIN: _chain(month, heads),
    }
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=COMPRESSION) as bundle:
        files = {name: _add(bundle, name, pieces) for name, pieces in contents.items()}
        manifest = {
            "format": verification.FORMAT,
            "merchant": month.merchant.id,
            "merchant_name": str(month.merchant),
            "month": str(month),
            "time_zone": month.merchant.time_zone,
            "closed": closed and {"at": closed.closed_at, "by": closed.closed_by},
            "warnings": closing.warnings if closing else [],
            "head": closed.head if closed else heads[-1],
            "files": files,
        }
        _add(bundle, verification.MANIFEST, [orjson.dumps(manifest, option=orjson.OPT_INDENT_2)])
        bundle.comment = b"0" * verification.DIGEST_CHARS
    digest = verification.digest_before_comment(out)
    out.seek(-len(digest), io.SEEK_END)
    out.write(digest)


def _chain(month: Month, heads: list[str]) -> Iterator[bytes]:
    seal.seal_month(month.merchant.id, month.first)
    for number, (head, journals) in enumerate(seal.links(month.merchant.id, month.first), 1):
        heads[-1] = head
        heading = {"seal": number, "journals": len(journals), "head": head}
        yield orjson.dumps(heading, option=orjson.OPT_APPEND_NEWLINE) + b"".join(
            map(canonical.line, journals)
        )


def _add(bundle: zipfile.ZipFile, name: str, pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with bundle.open(name, "w", force_zip64=True) as member:
        for piece in pieces:
            digest.update(piece)
            member.write(piece)
    return digest.hexdigest()
