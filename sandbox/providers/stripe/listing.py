"""Objects of one type in order of creation, and Stripe's paging over them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, islice, takewhile
from typing import Generic, Protocol, TypeVar

from sandbox.providers.calls import Call, Reply
from sandbox.providers.stripe.errors import Invalid, no_such
from sandbox.providers.stripe.params import Params, integer

DEFAULT_LIMIT, MAX_LIMIT = 10, 100
PAGING = frozenset({"limit", "starting_after", "ending_before", "created", "expand"})


class Listed(Protocol):
    id: str
    created: int


Item = TypeVar("Item", bound=Listed)


def page_limit(params: Params) -> int:
    limit = params.positive("limit") or DEFAULT_LIMIT
    if limit > MAX_LIMIT:
        raise Invalid(f"This value must be at most {MAX_LIMIT}.", "limit", "parameter_invalid_integer")
    return limit


class Listing(Generic[Item]):
    def __init__(self, name: str, items: Iterable[Item] = ()) -> None:
        self._name = name
        self._items = list(items)
        self._positions = {item.id: position for position, item in enumerate(self._items)}

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items)

    def __getitem__(self, object_id: str) -> Item:
        return self._items[self._positions[object_id]]

    def add(self, item: Item) -> None:
        self._positions[item.id] = len(self._items)
        self._items.append(item)

    def named_by(self, param: str, object_id: str) -> Item:
        return self._items[self._position(object_id, param, 400)]

    def in_path(self, call: Call) -> Item:
        return self._items[self._position(call.path_args["id"], "id", 404)]

    def page(
        self,
        call: Call,
        params: Params,
        render: Callable[[Item], object],
        keep: Callable[[Item], bool] | None = None,
    ) -> Reply:
        """Newest first. The walk starts at the cursor and stops where the time range ends."""
        limit = page_limit(params)
        earliest, latest = time_range(params, "created")
        after, before = params.text("starting_after"), params.text("ending_before")
        if after and before:
            raise Invalid("You may only specify one of these parameters: ending_before, starting_after.")
        walk: Iterator[Item]
        if before:
            positions = range(self._position(before, "ending_before", 400) + 1, len(self._items))
            walk = dropwhile(lambda item: item.created < earliest, map(self._items.__getitem__, positions))
            walk = takewhile(lambda item: item.created <= latest, walk)
        else:
            end = self._position(after, "starting_after", 400) if after else len(self._items)
            walk = dropwhile(
                lambda item: item.created > latest, map(self._items.__getitem__, range(end)[::-1])
            )
            walk = takewhile(lambda item: item.created >= earliest, walk)
        found = list(islice(filter(keep, walk), limit + 1))
        data = [render(item) for item in found[:limit]]
        return Reply.json(
            {
                "object": "list",
                "data": data[::-1] if before else data,
                "has_more": len(found) > limit,
                "url": call.route.path,
            }
        )

    def _position(self, object_id: str, param: str, status: int) -> int:
        if object_id not in self._positions:
            raise no_such(self._name, object_id, param, status)
        return self._positions[object_id]


def time_range(params: Params, field: str) -> tuple[float, float]:
    earliest, latest = float("-inf"), float("inf")
    for operator, text in params.hash(field).items():
        name = f"{field}[{operator}]"
        if operator in ("gt", "gte"):
            earliest = max(earliest, integer(text, name, minimum=0) + (operator == "gt"))
        elif operator in ("lt", "lte"):
            latest = min(latest, integer(text, name, minimum=0) - (operator == "lt"))
        else:
            raise Invalid(f"Received unknown parameter: {name}", name, "parameter_unknown")
    return earliest, latest
