"""The demo's stories. To add one, put a function marked `@story` in any module of this package.

A story acts as a storefront would, checks each outcome, and yields a line to say what happened.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from sandbox.demo.playground import Playground
from sandbox.demo.storefront import Storefront, WentWrong

Telling = Callable[[Storefront], Iterator[str]]


class Story(NamedTuple):
    act: int
    title: str
    tell: Telling


STORIES: list[Story] = []


def story(title: str, *, act: int) -> Callable[[Telling], Telling]:
    """Acts run in order, and the stories of one act at the same time. Payments are 10 to 30, the audit 100."""

    def register(tell: Telling) -> Telling:
        STORIES.append(Story(act, title, tell))
        return tell

    return register


def tell_all(playground: Playground) -> bool:
    """Print every story, and return whether all ended as they should."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    wrong = 0
    pool = ThreadPoolExecutor(len(STORIES))
    try:
        for _, act in groupby(sorted(STORIES, key=lambda each: each.act), key=lambda each: each.act):
            for lines, right in pool.map(lambda each: _tell(each, playground), list(act)):
                if lines:
                    print("", "\n  ".join(lines), sep="\n")
                wrong += not right
    finally:
        # After Ctrl-C, a story ends as soon as the service has stopped.
        pool.shutdown(wait=False)
    print(f"\nStories that went wrong: {wrong}." if wrong else "\nEvery story ended as it should.")
    return not wrong


def _tell(story: Story, playground: Playground) -> tuple[list[str], bool]:
    lines = []
    try:
        for line in story.tell(Storefront(playground)):
            lines.append(line)
    except Exception as error:
        return [
            story.title,
            *lines,
            f"WENT WRONG: {error if isinstance(error, WentWrong) else repr(error)}",
        ], False
    return [story.title, *lines] if lines else [], True
