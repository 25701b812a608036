"""The launcher's own files: secrets that only their owner reads, and locks that die with their holder."""

import fcntl
import os
import secrets
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO


def home() -> Path:
    return Path(os.environ.get("CUADRE_HOME", ".local")).absolute()


def write_private(path: Path, text: str) -> None:
    """Whole or not at all, even through a power cut: a lost encryption key is lost data."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def kept_secret(path: Path) -> str:
    """The secret in this file, which is generated the first time."""
    if not path.exists():
        write_private(path, secrets.token_hex(32))
    return path.read_text().strip()


def write_env(path: Path, values: Mapping[str, str]) -> None:
    write_private(path, "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items()))


def try_lock(path: Path) -> IO[str] | None:
    """The open file, which holds the lock until it is closed. None if another process has it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
