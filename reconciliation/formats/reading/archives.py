"""ZIP files, opened only once their stated sizes are within bounds."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.reading.source import Source, too_large

ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


@contextmanager
def unzipping() -> Iterator[None]:
    try:
        yield
    except ZIP_FAULTS as fault:
        raise Unreadable(f"the ZIP or workbook is damaged ({fault})") from None


def open_archive(file: IO[bytes], max_bytes: int) -> zipfile.ZipFile:
    """A ZIP whose stated sizes are within bounds. zipfile never unpacks more than a member states."""
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    unpacked = sum(member.file_size for member in members)
    if len(members) > limits.MAX_ZIP_MEMBERS:
        raise Unreadable(f"a ZIP may hold at most {limits.MAX_ZIP_MEMBERS:,} files", "Split it")
    if unpacked > max_bytes:
        raise too_large("unpacked, this kind of file", max_bytes)
    if unpacked > limits.MIB + limits.MAX_ZIP_RATIO * file.seek(0, io.SEEK_END):
        raise Unreadable(
            f"the ZIP unpacks to over {limits.MAX_ZIP_RATIO} times its size", "Import it unpacked"
        )
    if any(member.flag_bits & 1 for member in members):
        raise Unreadable("the ZIP has a password", "Import it unpacked")
    # Other methods unpack a whole block at once, however large.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise Unreadable("the ZIP uses an unusual compression method", "Import it unpacked")
    if any(member.header_offset < 0 for member in members):
        raise zipfile.BadZipFile("a member starts before the file")
    return archive


def sources(file: IO[bytes], encoding: str) -> list[Source]:
    """The file itself, or the members of a ZIP that is not a workbook."""
    whole = Source(file, file.seek(0, io.SEEK_END), encoding)
    if whole.size > limits.MAX_FILE_BYTES:
        raise too_large("a file", limits.MAX_FILE_BYTES)
    if not whole.starts_with(b"PK\3\4", b"PK\5\6"):
        return [whole]
    archive = open_archive(file, limits.MAX_FILE_BYTES)
    # Calamine would open these too, but only an XLSX's size in memory is checked first.
    if {"xl/workbook.bin", "mimetype"} & {name.lower().replace("\\", "/") for name in archive.namelist()}:
        raise Unreadable("this is an XLSB or OpenDocument file", "Save it as XLSX or CSV")
    if "[Content_Types].xml" in archive.namelist():
        return [whole]
    return [
        Source(archive.open(member), member.file_size, encoding, member.filename)
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        # macOS adds hidden files to the archives that it makes.
        if not member.filename.endswith("/") and not member.filename.rpartition("/")[2].startswith(".")
    ]
