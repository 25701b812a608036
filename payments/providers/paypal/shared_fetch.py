"""One request for something that many calls need at the same moment."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

# Only the outbound loop's thread touches this.
_under_way: dict[Hashable, asyncio.Future[Any]] = {}


def is_under_way(key: Hashable) -> bool:
    return key in _under_way


async def shared_fetch(key: Hashable, fetch: Callable[[], Awaitable[T]]) -> T:
    """Join the fetch of `key` that is under way, or start it. All who wait get its result or its error."""
    if key not in _under_way:
        _under_way[key] = asyncio.ensure_future(fetch())
        _under_way[key].add_done_callback(lambda _: _under_way.pop(key))
    return await asyncio.shield(_under_way[key])


os.register_at_fork(after_in_child=_under_way.clear)
