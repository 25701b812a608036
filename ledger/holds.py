from collections.abc import Sequence

import orjson
from django.db import transaction

from core import db
from ledger.drafts import HoldDraft

_GIVEN = "json_populate_recordset(NULL::ledger_hold, $1::json) given"

_RELEASE_CHANGED = f"""
UPDATE ledger_hold hold SET released_at = greatest(now(), hold.placed_at) FROM {_GIVEN}
WHERE hold.key = given.key AND hold.key = ANY($2) AND hold.released_at IS NULL
    AND (hold.merchant_id, hold.provider_account_id, hold.currency, hold.amount, hold.reason)
        <> (given.merchant_id, given.provider_account_id, given.currency, given.amount, given.reason)
"""

# An open hold that still differs was placed by a rival since the release above. The later word stands.
_PLACE = f"""
INSERT INTO ledger_hold AS hold (key, merchant_id, provider_account_id, currency, amount, reason)
SELECT key, merchant_id, provider_account_id, currency, amount, reason FROM {_GIVEN} WHERE amount <> 0
ON CONFLICT (key) WHERE released_at IS NULL
DO UPDATE SET currency = excluded.currency, amount = excluded.amount, reason = excluded.reason
WHERE (hold.currency, hold.amount, hold.reason) <> (excluded.currency, excluded.amount, excluded.reason)
"""


def set_holds(drafts: Sequence[HoldDraft]) -> None:
    """Make each key hold what its last draft says. Saying the same again changes nothing."""
    latest = {draft.key: draft for draft in drafts}
    if not latest:
        return
    keys = sorted(latest)
    given = orjson.dumps([latest[key]._asdict() for key in keys]).decode()
    with transaction.atomic(savepoint=False):
        db.run(_RELEASE_CHANGED, given, keys)
        db.run(_PLACE, given)
