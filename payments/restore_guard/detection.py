"""Tells a restored database from one that has only restarted or failed over. There are two signs.

A dump that is restored has another identity. Any copy that lacks acknowledged commits is behind the high-water
mark, a time that is committed here first and then kept outside (marks.py). PostgreSQL recovers and replicates
commits in order, so a database that has the mark has every commit before it.

The mark rises only from a database that has just been found level with it. A position in the WAL would not do,
since a restored server's own housekeeping can carry that past the mark.
"""

from typing import NamedTuple

from django.db import OperationalError

from core import db
from core.db import timeouts
from payments import tags
from payments.restore_guard import marks

# Replication and a copy of the data folder keep all three. A dump, an upgrade or a cloned database changes one.
_IDENTITY = """concat_ws('/',
    (SELECT system_identifier FROM pg_control_system()),
    (SELECT oid FROM pg_database WHERE datname = current_database()),
    to_regclass('payments_highwatermark')::oid)"""
_HELD = "EXISTS (SELECT FROM payments_recovery WHERE ended_at IS NULL)"
# A standby may still be replaying what it has, so it is judged only once it has been promoted.
_INSPECT = f"""
SELECT {_HELD}, identity <> {_IDENTITY}, reached_at
FROM (SELECT) once LEFT JOIN payments_highwatermark ON NOT pg_is_in_recovery()
"""
_RAISE = f"""
UPDATE payments_highwatermark SET reached_at = greatest(clock_timestamp(), reached_at + interval '1 microsecond')
WHERE reached_at >= $1 AND identity = {_IDENTITY} AND NOT {_HELD} RETURNING reached_at
"""
_ACCEPT = f"""
INSERT INTO payments_highwatermark AS mark (id, identity, reached_at)
VALUES (1, {_IDENTITY}, greatest(clock_timestamp(), $1::timestamptz))
ON CONFLICT (id) DO UPDATE SET identity = excluded.identity, reached_at = greatest(mark.reached_at, excluded.reached_at)
"""


class Inspection(NamedTuple):
    # Whether a recovery is under way.
    held: bool
    # In sentences for an operator. Empty if nothing shows a restore.
    signs: str


def read_marks() -> bool:
    """Say whether any store answered. With none the mark must not rise, or it would hide a restore for good."""
    return marks.read(tags.installation())


def inspect() -> Inspection:
    # The mark first. Read second, it could have risen since the database answered.
    mark = marks.remembered(tags.installation())
    [(held, is_copy, reached_at)] = db.run(_INSPECT)
    signs = ["The database is a copy: its identity has changed."] if is_copy else []
    if reached_at and reached_at < mark:
        signs.append(f"The database lacks commits that were acknowledged up to {mark:%Y-%m-%d %H:%M:%S %Z}.")
    return Inspection(held, " ".join(signs))


def raise_mark() -> bool:
    """Say whether it rose, which it does not in a database that is held or shows a sign. Use no transaction."""
    installation = tags.installation()
    try:
        raised = db.run(_RAISE, marks.remembered(installation))
    except OperationalError as error:
        if not timeouts.is_lock_timeout(error):
            raise
        # Another's commit is slow, or a session has left the row locked. Neither may stop every call.
        return False
    for (mark,) in raised:
        marks.write(installation, mark)
    return bool(raised)


def accept_this_database() -> None:
    """Make it the one that later copies are compared with."""
    db.run(_ACCEPT, marks.remembered(tags.installation()))
