"""Ids: a prefix, 13 hex digits of microseconds, and a tail that tells apart those of one microsecond.

Time order keeps inserts at the warm end of every index. At 32 characters or fewer, an id fits each provider's
idempotency key.

The tail is 6 characters where the time is the clock's, since the tables and indexes hold some 70 ids for each
payment. Two ids can then be equal only if two processes make them in the same microsecond, and one time in 500
million; the primary key refuses the second. A short tail starts with a letter, since 19 digits could pass for a
card number, which the API refuses. Where many ids can share a time, the tail is 14 hex digits, as it is in every
id that release 0.1.0 made.
"""

import hashlib
import os
import random
import re
import time
from datetime import UTC, datetime, timedelta

# What follows the prefix and its underscore.
ID_BODY = "[0-9a-f]{13}(?:[0-9a-f]{14}|[0-9a-z]{6})(?![0-9a-z])"
ID_PATTERN = re.compile(f"[a-z]{{2,4}}_{ID_BODY}")

# Turns each random byte into one of the 32 characters of Crockford's base 32.
_BASE_32 = b"0123456789abcdefghjkmnpqrstvwxyz" * 8
_LETTERS = b"ghjkmnpqrstvwxyz" * 16
# No id is a secret, and asking the system for each would hand the GIL to another thread.
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


def new_id(prefix: str) -> str:
    return _short_id(prefix, time.time_ns() // 1000)


def id_after(prefix: str, earlier: str) -> str:
    """A new id that sorts after `earlier`, even if that was made on a host whose clock is ahead of ours."""
    fresh = new_id(prefix)
    return fresh if fresh > earlier else _short_id(prefix, _microseconds(earlier) + 1)


def made_at(identifier: str) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=_microseconds(identifier))


def first_id_at(prefix: str, moment: datetime) -> str:
    """Sorts before every id made from that moment on, and after every earlier one."""
    microseconds = min(max(int(moment.timestamp() * 1_000_000), 0), 16**13 - 1)
    return f"{prefix}_{microseconds:013x}"


def id_at(prefix: str, moment: datetime) -> str:
    """A new id that sorts as if it had been made at that moment."""
    return first_id_at(prefix, moment) + _random.randbytes(7).hex()


def derived_id(prefix: str, parent_id: str, name: str) -> str:
    """The same id for the same parent and name. It has the parent's time, so it is near the warm end too."""
    digest = hashlib.sha256(f"{parent_id}:{name}".encode()).hexdigest()
    return f"{prefix}_{_time_digits(parent_id)}{digest[:14]}"


def _short_id(prefix: str, microseconds: int) -> str:
    drawn = _random.randbytes(6)
    tail = drawn[:1].translate(_LETTERS) + drawn[1:].translate(_BASE_32)
    return f"{prefix}_{microseconds:013x}{tail.decode()}"


def _time_digits(identifier: str) -> str:
    return identifier.partition("_")[2][:13]


def _microseconds(identifier: str) -> int:
    return int(_time_digits(identifier), 16)
