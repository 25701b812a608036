"""What the words in a bank's export mean. The words themselves are in bank_words.toml."""

import re
import tomllib
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from reconciliation.formats.reading.columns import folded

_WORDS = {
    section: {name: [folded(word) for word in words] for name, words in lists.items()}
    for section, lists in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items()
}


def _any_of(section: str, *names: str) -> str:
    return "|".join(word for name in names for word in _WORDS[section][name])


class Label(StrEnum):
    """What a row that is no movement calls itself."""

    OPENING = "opening"
    CLOSING = "closing"
    SUMMARY = "summary"
    LIKELY_SUMMARY = "likely_summary"
    PENDING = "pending"


COLUMN_NAMES = {role: names for role, names in _WORDS["columns"].items() if role != "text"}
TEXT_COLUMN = re.compile(_any_of("columns", "text"))
DEBIT_MARKS = frozenset(_WORDS["marks"]["debit"])
CREDIT_MARKS = frozenset(_WORDS["marks"]["credit"])
LIKELY_DEBIT_MARKS = frozenset(_WORDS["marks"]["likely_debit"])
NOT_BOOKED = re.compile(_any_of("labels", "pending", "not_booked"))

_LABELS = "|".join(f"(?P<{label}>{_any_of('labels', label)})" for label in Label)
_DATE = rf"(?:{_any_of('labels', 'before_date')})?(?:\d+|\d\d?[a-z]{{3,9}}\d{{4}})?"
_LABELLED = re.compile(f"(?:{_LABELS}){_DATE}")


@lru_cache(maxsize=4096)
def label_of(cell: str) -> Label | None:
    match = _LABELLED.fullmatch(folded(cell))
    return Label(str(match.lastgroup)) if match else None
