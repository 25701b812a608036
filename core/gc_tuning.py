"""Python's garbage collector, which by default searches all of Django again and again."""

import gc

# Above what a batch allocates, so that its objects are freed by their counts before they are ever searched.
YOUNG_OBJECTS = 100_000


def tune_gc() -> None:
    """Call it after start-up. What that made lives for good, and forked processes then share it."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    gc.enable()
