"""From an uploaded file to bounded text: archives, encodings and lines."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO

import charset_normalizer

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable

# Enough to hold any preamble and header.
HEAD_BYTES = 128 * 1024
UNICODE = ["utf_8", "utf_16", "utf_32"]
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


class _BorrowedText(io.TextIOWrapper):
    def close(self) -> None:
        """The file is the caller's, and is read more than once."""


@dataclass
class Source:
    """A file, or a member of a ZIP. Every read starts from its beginning."""

    file: IO[bytes]
    size: int
    stated_encoding: str = ""
    member: str = ""

    def starts_with(self, *signatures: bytes) -> bool:
        self.file.seek(0)
        return self.file.read(8).startswith(signatures)

    @cached_property
    def encoding(self) -> str:
        self.file.seek(0)
        sample = self.file.read(HEAD_BYTES)
        # Ending on a line keeps a UTF-8 character whole.
        sample += b"" if b"\0" in sample else self.file.readline(HEAD_BYTES)
        match = charset_normalizer.from_bytes(sample, cp_isolation=UNICODE, threshold=10).best()
        return match.encoding if match else "cp1252"

    def text(self) -> IO[str]:
        # A byte that does not decode can only spoil a description: in an amount, date or code it is refused.
        encoding = self.stated_encoding or self.encoding
        self.file.seek(0)
        return _BorrowedText(self.file, encoding, "replace")

    @cached_property
    def head(self) -> str:
        return self.text().read(HEAD_BYTES).replace("\0", "").lstrip("\ufeff")

    def lines(self, max_chars: int = limits.MAX_LINE_CHARS) -> Iterator[str]:
        """Lines that end in a bare newline, without NUL (PostgreSQL cannot store it) or trailing blanks."""
        for number, line in enumerate(iter(partial(self.text().readline, max_chars + 1), ""), 1):
            if len(line) > max_chars:
                raise Unreadable(f"the line is longer than {max_chars:,} characters", line=number)
            yield line.replace("\0", "").lstrip("\ufeff").rstrip(" \n\x1a") + "\n"

    def document(self) -> str:
        if self.size > limits.MAX_DOCUMENT_BYTES:
            raise too_large("a file of this format", limits.MAX_DOCUMENT_BYTES)
        return self.text().read().replace("\0", "").lstrip("\ufeff")

    def ends_midline(self) -> bool:
        self.file.seek(max(self.size - 4, 0))
        return not self.file.read().rstrip(b"\0\x1a").endswith((b"\n", b"\r"))

    @contextmanager
    def bookmark(self) -> Iterator[None]:
        """Lets a second read run while a first is under way."""
        position = self.file.tell()
        try:
            yield
        finally:
            self.file.seek(position)


def too_large(what: str, limit: int) -> Unreadable:
    return Unreadable(f"{what} may hold at most {limit // limits.MIB:,} MiB", "Export a shorter period")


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
    if "[Content_Types].xml" in archive.namelist():
        return [whole]
    return [
        Source(archive.open(member), member.file_size, encoding, member.filename)
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        # macOS adds hidden files to the archives that it makes.
        if not member.filename.endswith("/") and not member.filename.rpartition("/")[2].startswith(".")
    ]
