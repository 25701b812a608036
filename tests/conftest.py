import gc
import os

import pytest

from core.gc_tuning import tune_gc

pytest_plugins = [
    "tests.fixtures.database",
    "tests.fixtures.world",
    "tests.fixtures.disaster",
    "tests.fixtures.monitoring",
    "tests.fixtures.console",
    "tests.fixtures.cases",
    "tests.fixtures.finance",
]


def pytest_xdist_auto_num_workers():
    """One more than there are cores keeps them busy while a test waits for real processes."""
    return min(os.cpu_count() + 1, 8)


def pytest_collection():
    # Importing makes little garbage, and much to search through.
    gc.disable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The long files that would come late go first, so that no worker is left to run one alone at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("local", "upgrade"))


def pytest_collection_finish():
    tune_gc()


def pytest_sessionstart():
    from core.db import clock

    clock.measuring = False
