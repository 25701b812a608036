"""Saved API answers: one JSON document, or one on each line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson

from reconciliation.formats.errors import Unreadable
from reconciliation.formats.limits import MAX_DOCUMENT_BYTES, MAX_JSON_VALUES
from reconciliation.formats.reading.amounts import currency_code
from reconciliation.formats.reading.source import Source, clean


def documents(source: Source) -> Iterator[tuple[int, Any]]:
    """Each document with its line. The members of a top-level array count as documents."""
    for line, document in _parse(source):
        for member in document if isinstance(document, list) else [document]:
            yield line, member


def _parse(source: Source) -> Iterator[tuple[int, Any]]:
    started = False
    for line, text in enumerate(source.lines(MAX_DOCUMENT_BYTES), 1):
        if text.isspace():
            continue
        try:
            document = _loads(text, line)
        except orjson.JSONDecodeError as fault:
            if started:
                raise Unreadable(f"the JSON is not valid ({fault.msg})", line=line) from None
            break
        started = True
        yield line, document
    if not started:
        try:
            yield 1, _loads(source.document(), 1)
        except orjson.JSONDecodeError as fault:
            raise Unreadable(f"the JSON is not valid ({fault.msg})", line=fault.lineno) from None


def _loads(text: str, line: int) -> Any:
    # Every value follows one of these marks, so they bound the memory that parsing takes.
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        cause = f"a JSON document may hold at most {MAX_JSON_VALUES:,} values"
        raise Unreadable(cause, "Save one page of the API's answers on each line", line=line)
    return orjson.loads(text)


@contextmanager
def expecting(what: str, line: int) -> Iterator[None]:
    """Turns a member that is absent or of another type into the reason why the file is unreadable."""
    try:
        yield
    except Unreadable as fault:
        raise fault.at(line) from None
    except KeyError as fault:
        raise Unreadable(f"{what} has no {fault}", line=line) from None
    except (TypeError, AttributeError, ValueError, OverflowError, OSError) as fault:
        raise Unreadable(f"{what} is not as the API writes it ({fault})", line=line) from None


def text_at(parent: dict[str, Any], name: str) -> str:
    value = parent.get(name) or ""
    if not isinstance(value, str):
        raise Unreadable(f"is not text, which {name!r} must be", value=str(value))
    return clean(value).strip()


def currency_at(parent: dict[str, Any], name: str) -> str:
    if not (written := text_at(parent, name)):
        raise Unreadable(f"{name!r} is missing or empty")
    return currency_code(written)


def integer_at(parent: dict[str, Any], name: str) -> int:
    value = parent[name]
    if type(value) is not int and not (type(value) is float and value.is_integer()):
        raise Unreadable(f"is not a whole number, which {name!r} must be", value=str(value))
    return int(value)
