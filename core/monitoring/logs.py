"""Log lines, as JSON or for a terminal. An error is logged by its type and place, and never by its message.

A message can quote anything: PostgreSQL's DETAIL holds whole rows, and a KeyError its key.
"""

import logging
import os
import re
import select
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
import psycopg
from django.conf import settings

from core.background import Chore

# Over ten seconds of the peak. If nobody reads standard error, the oldest lines go and no payment waits.
MAX_UNWRITTEN = 30_000
WRITE_SECONDS = 0.25
MAX_MESSAGE = 500

# For what libraries put in their own messages, such as a path or an address.
_SENSITIVE = re.compile(
    r"(?<![a-z0-9])(?:ck|ct|sk|rk|whsec)_[\w+/=]+"  # Keys and tokens.
    r"|(?<=://)[^\s/]+(?=@)|[\w.+-]+@[\w.-]+"  # A URL's password, and an e-mail address.
    r"|(?<![a-z0-9_])\d(?:[ -]?\d){12,}"  # A card number.
)
# Celery hands its log the text of the exception under these names.
_WITHHELD = dict.fromkeys(("exc", "traceback", "args", "kwargs"), "(withheld)")

_unwritten: deque[dict[str, Any]] = deque(maxlen=MAX_UNWRITTEN)


def message_of(record: logging.LogRecord) -> str:
    arguments: Any = record.args
    if isinstance(arguments, Mapping):
        arguments = {**arguments, **_WITHHELD}
    elif arguments:
        arguments = tuple(_plain(each) for each in arguments)
    text = str(_plain(record.msg))
    # Libraries put reprs and tracebacks on the later lines.
    first_line = (text % arguments if arguments else text).partition("\n")[0]
    return _SENSITIVE.sub("(withheld)", first_line[:MAX_MESSAGE])


def _plain(value: object) -> object:
    return type(value).__name__ if isinstance(value, BaseException) else value


def causes(record: logging.LogRecord) -> Iterator[BaseException]:
    """The record's exception, and then what led to it."""
    error, seen = record.exc_info[1] if record.exc_info else None, set()
    while isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def safe_detail(error: BaseException) -> str:
    """What an error says by codes and by names from our own schema."""
    if isinstance(error, psycopg.Error):
        names = (error.sqlstate, error.diag.table_name, error.diag.column_name, error.diag.constraint_name)
        return " ".join(filter(None, names))
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return os.strerror(error.errno)
    return ""


def frames(error: BaseException) -> list[tuple[str, int, str]]:
    return [
        (frame.f_globals.get("__name__", ""), line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]


def _render(fields: dict[str, Any]) -> bytes:
    if settings.LOG_FORMAT == "json":
        return orjson.dumps(fields, option=orjson.OPT_UTC_Z)
    time, level, message, errors = (fields.pop(name, ()) for name in ("time", "level", "message", "errors"))
    pairs = (f"{name}={value}" for name, value in fields.items() if value != "")
    lines = [" ".join((f"{time:%H:%M:%S}", f"{level:<7}", message, *pairs))]
    for error in errors:
        lines += [f"  {error['type']} {error['detail']}", *(f"    {place}" for place in error["stack"])]
    return "\n".join(lines).encode()


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": message_of(record).encode(errors="replace").decode(),
            "logger": record.name,
        }
        if errors := [
            {
                "type": type(error).__name__,
                "detail": safe_detail(error),
                "stack": [f"{module}:{line} {function}" for module, line, function in frames(error)],
            }
            for error in causes(record)
        ]:
            fields["errors"] = errors
        return _render(fields).decode()


def note(message: str, **fields: Any) -> None:
    """A line of the trail that each payment leaves. Give it only ids, codes and numbers.

    It goes around `logging`, whose record and write for each line would cost more than a status read.
    """
    if settings.LOG_TRAIL:
        _unwritten.append({"time": datetime.now(UTC), "level": "info", "message": message, **fields})
        if not writer.started:
            writer.start()


def write_trail() -> None:
    # A write up to PIPE_BUF is never mixed with another process's.
    piece = b""
    with suppress(IndexError):
        while True:
            line = _render(_unwritten.popleft()) + b"\n"
            if len(piece) + len(line) > select.PIPE_BUF:
                os.write(2, piece)
                piece = b""
            piece += line
    if piece:
        os.write(2, piece)


os.register_at_fork(after_in_child=_unwritten.clear)
writer = Chore(write_trail, WRITE_SECONDS, at_exit=True)
