"""The way in: recognise a file by its content and stream its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO

from reconciliation.formats.controls import Controls
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Mapping, Options
from reconciliation.formats.rows import Format, Row


@dataclass
class Report:
    format: Format
    read: Callable[[Controls], Iterator[Row]]
    controls: Controls

    def rows(self) -> Iterator[Row]:
        """Read the file from its start. `controls` is complete when the stream ends."""
        self.controls = Controls()
        return self.read(self.controls)


@dataclass(frozen=True)
class Proposal:
    """A bank table's header, and the mapping that its names suggest. A role in doubt is left empty."""

    columns: list[str]
    mapping: Mapping


def open_report(file: IO[bytes], options: Options | None = None) -> Report:
    """Recognise a seekable binary file, which must stay open while its rows are read."""
    raise Unreadable("this is not a report or statement that Cuadre reads")


def propose_mapping(file: IO[bytes], options: Options | None = None) -> Proposal:
    raise Unreadable("this is not a table")


def preview(file: IO[bytes], options: Options | None = None, count: int = 10) -> list[Row]:
    """The first rows, as an import with these options would read them."""
    return list(islice(open_report(file, options).rows(), count))
