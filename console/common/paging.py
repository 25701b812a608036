"""Pages of a list, by key. There is no COUNT(*) and no OFFSET, so the last page costs what the first does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest

PAGE_SIZE = 50
# How many rows one page reads for a condition that has no index: some tens of milliseconds.
SIFTED_ROWS = 20_000


@dataclass(frozen=True)
class Rows:
    """Loop over it, then `{% include "console/parts/pager.html" %}` with it as `page`."""

    rows: Sequence[Any]
    after: Any  # The cursor of the next page, if there is one.

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def paged(request: HttpRequest, queryset: QuerySet[Any], order: str = "-id") -> Rows:
    """The page after `?after=`. `order` names one unique column; ids sort by creation time."""
    key = order.removeprefix("-")
    if after := request.GET.get("after"):
        try:
            queryset = queryset.filter(**{f"{key}__{'gt' if key == order else 'lt'}": after})
        except (ValueError, ValidationError):
            raise BadRequest("That is not a page of this list.") from None
    return cut(list(queryset.order_by(order)[: PAGE_SIZE + 1]), key)


def cut(rows: Sequence[Any], key: str = "id") -> Rows:
    """A page from rows that were fetched with a limit of PAGE_SIZE + 1."""
    return Rows(rows[:PAGE_SIZE], getattr(rows[PAGE_SIZE - 1], key) if len(rows) > PAGE_SIZE else None)


def sifted(request: HttpRequest, queryset: QuerySet[Any], **wanted: Any) -> Rows:
    """Newest first, for a condition with no index. A page can be short, or empty, and still have a next one."""
    if after := request.GET.get("after"):
        queryset = queryset.filter(id__lt=after)
    newest = queryset.order_by("-id")
    edge = next(iter(newest.values_list("id", flat=True)[SIFTED_ROWS : SIFTED_ROWS + 1]), None)
    found = cut(list(newest.filter(id__gte=edge or "", **wanted)[: PAGE_SIZE + 1]))
    return Rows(found.rows, found.after or edge)
