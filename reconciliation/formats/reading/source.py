"""A file as bounded text: its start, its lines or the whole of it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO

from reconciliation.formats import limits
from reconciliation.formats.errors import Unreadable

# Enough to hold any preamble and header.
HEAD_BYTES = 128 * 1024
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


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
        # Only a process that reads a file needs its 4 MB.
        import charset_normalizer

        self.file.seek(0)
        sample = self.file.read(HEAD_BYTES)
        # Ending on a line keeps a UTF-8 character whole.
        sample += b"" if b"\0" in sample else self.file.readline(HEAD_BYTES)
        # Figures and codes are no prose to judge by, so any encoding that decodes them passes, Unicode first.
        match = charset_normalizer.from_bytes(
            sample, steps=1, chunk_size=1, threshold=10, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        if not match:
            raise Unreadable("the file is not text", "Name its encoding", option="encoding")
        return match.encoding

    def text(self) -> IO[str]:
        # A byte that does not decode can only spoil a description: in an amount, date or code it is refused.
        encoding = self.stated_encoding or self.encoding
        self.file.seek(0)
        return _BorrowedText(self.file, encoding, "replace")

    @cached_property
    def head(self) -> str:
        return clean(self.text().read(HEAD_BYTES))

    def lines(self, max_chars: int = limits.MAX_LINE_CHARS) -> Iterator[str]:
        """Clean lines that end in a bare newline, without trailing blanks."""
        for number, line in enumerate(iter(partial(self.text().readline, max_chars + 1), ""), 1):
            if len(line) > max_chars:
                raise Unreadable(f"the line is longer than {max_chars:,} characters", line=number)
            yield clean(line).rstrip(" \n\x1a") + "\n"

    def document(self) -> str:
        if self.size > limits.MAX_DOCUMENT_BYTES:
            raise too_large("a file of this format", limits.MAX_DOCUMENT_BYTES)
        return clean(self.text().read())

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


def clean(text: str) -> str:
    """Without a byte-order mark, and without NUL, which PostgreSQL cannot store."""
    return text.replace("\0", "").lstrip("\ufeff")


def too_large(what: str, limit: int) -> Unreadable:
    return Unreadable(f"{what} may hold at most {limit // limits.MIB:,} MiB", "Export a shorter period")
