import pytest

from reconciliation.importing import load
from reconciliation.importing import undo as undoing


@pytest.fixture
def small_undo_steps(monkeypatch):
    monkeypatch.setattr(load, "ROWS_PER_STEP", 5)
    monkeypatch.setattr(undoing, "ROWS_PER_STEP", 3)
