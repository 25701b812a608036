"""Makes text that someone else wrote safe to put in a plain-text message."""

import re

# White space, control characters, and the marks that change the direction of the text after them.
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def one_line(text: str) -> str:
    """Each run of white space and control characters becomes one space, so the text cannot start a line."""
    return _BREAKS.sub(" ", text).strip()
