"""Source files in PostgreSQL: compressed, encrypted chunks that read back as one seekable file."""

import hashlib
import io
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO, Any

from django.db import transaction

from core import crypto, db
from reconciliation.formats.errors import Unreadable
from reconciliation.models import Import

CHUNK_BYTES = 1024 * 1024
# Reports shrink about fourfold at this level, and higher ones cost more time than they save space.
COMPRESSION = 1
_compress = partial(zlib.compress, level=COMPRESSION)
# How many chunks `store` holds in memory, and commits together.
_CHUNKS_AT_ONCE = 16

# The ORM would send and receive a chunk as hex digits, which takes four times as long.
_INSERT = "INSERT INTO reconciliation_chunk (id, file_id, start, data) VALUES ($1, $2, $3, $4)"
_CHUNK_AT = """
SELECT id, start, data FROM reconciliation_chunk WHERE file_id = $1 AND start <= $2 ORDER BY start DESC LIMIT 1
"""


def append(file: Import, data: bytes) -> None:
    """Store the next piece. The caller saves the new `size`."""
    _append(file, data, _compress(data))


def _append(file: Import, data: bytes, compressed: bytes) -> None:
    key = f"{file.id}:{file.size}"
    sealed = crypto.encrypt(compressed, owner=key)
    db.run(_INSERT, key, file.id, file.size, sealed)
    file.size += len(data)


def store(file: Import, content: IO[bytes]) -> str:
    """Store it all, a few chunks in each transaction, and return the SHA-256 of what was stored."""
    content.seek(0)
    found, pieces = hashlib.sha256(), iter(partial(content.read, CHUNK_BYTES), b"")
    # zlib releases the GIL, so the next chunks are compressed while one is stored.
    with ThreadPoolExecutor(2) as threads:
        while some := list(islice(pieces, _CHUNKS_AT_ONCE)):
            with transaction.atomic():
                for piece, compressed in zip(some, threads.map(_compress, some), strict=True):
                    found.update(piece)
                    _append(file, piece, compressed)
    return found.hexdigest()


def open_stored(file: Import) -> IO[bytes]:
    """The file as it was given. It holds one chunk in memory, and no transaction."""
    return io.BufferedReader(_Stored(file.id, file.size), CHUNK_BYTES // 16)


def digest(content: IO[bytes]) -> str:
    content.seek(0)
    return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]


class _Stored(io.RawIOBase):
    def __init__(self, import_id: str, size: int) -> None:
        self._import_id, self._size = import_id, size
        self._position = self._start = 0
        self._data = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            # As a file on disk does. zipfile relies on it.
            raise OSError("cannot seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._data):
            found = db.run(_CHUNK_AT, self._import_id, self._position, binary=True)
            if not found:
                raise Unreadable("The stored file has been erased, since it was old")
            [(key, start, sealed)] = found
            self._start, self._data = start, zlib.decompress(crypto.decrypt(sealed, owner=key))
        offset = self._position - self._start
        piece = self._data[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
