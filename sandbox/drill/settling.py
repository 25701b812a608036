"""After the faults: let the backlog drain, and stand in for the hours and days that the drill cannot wait.

Only timers are touched, and never a lease. Whatever then happens, Cuadre's own workers do it.
"""

import time

from sandbox.drill.stage import POLL_SECONDS, Stage
from sandbox.providers.stories import REFUND_FAILS_AFTER_SECONDS

# Far longer than a lease, a call's time-out or a provider's wait between two tries of a webhook.
STALL_SECONDS = 150
# Resends alternate with look-ups, so it takes two turns without a change to know that neither helps.
QUIET_TURNS = 2
MOST_TURNS = 30

_BUSY = "SELECT count(*) FROM core_job WHERE due IS NULL OR due <= now()"
_UNFINISHED = """
SELECT (SELECT count(*) FROM core_job), count(*), count(resolved_at), count(accepted_at) FROM payments_operation
"""
_END_WAITS = """
UPDATE core_job SET due = now() WHERE id IN (
    SELECT id FROM core_job WHERE due > now() AND lane <> 'imports' FOR UPDATE SKIP LOCKED)
"""
# A worker judges a link by its own clock, which with `--hosts` can be 45 seconds slow.
_EXPIRE_LINKS = """
UPDATE payments_payment SET expires_at = now() - interval '1 minute'
WHERE expires_at > now() - interval '1 minute' AND status IN ('created', 'requires_action')
"""
_ABANDON_CHALLENGES = """
UPDATE payments_operation
SET challenged_at = challenged_at - interval '2 hours'
WHERE resolved_at IS NULL AND challenged_at IS NOT NULL
"""
# A token that could be of several consents waits two minutes for a result that names one.
_END_TOKEN_WAITS = """
UPDATE webhooks_receipt SET received_at = received_at - interval '5 minutes'
WHERE status = 'waiting' AND type ~* 'token'
"""
# Longer than any provider keeps a key or takes over a result.
_PASS_DEADLINES = """
UPDATE payments_operation
SET first_sent_at = first_sent_at - interval '50 days', accepted_at = accepted_at - interval '50 days'
WHERE resolved_at IS NULL
"""


class Stalled(Exception):
    pass


def drain(stage: Stage, *, clients_are_done: bool = True) -> None:
    """Run every retry and look-up without its wait, until that changes nothing more.

    Clients in the middle of an order keep adding work, so until they are done it is no fault if it never rests.
    """
    last, quiet = None, 0
    for _ in range(MOST_TURNS):
        stage.sql(_END_WAITS)
        # So that the quiet turns outlast the providers' own last timer.
        time.sleep(REFUND_FAILS_AFTER_SECONDS / QUIET_TURNS)
        _wait_until_idle(stage)
        unfinished = stage.sql(_UNFINISHED)
        last, quiet = unfinished, quiet + 1 if unfinished == last else 0
        if quiet == QUIET_TURNS:
            return
    if clients_are_done:
        raise Stalled(f"The work had not come to rest after {MOST_TURNS} turns.")


def pass_deadlines(stage: Stage) -> None:
    """Backdate links and challenges, which are then canceled, and after them all that has no result."""
    for statement in (_EXPIRE_LINKS, _ABANDON_CHALLENGES, _END_TOKEN_WAITS, _PASS_DEADLINES):
        stage.sql(statement)
        drain(stage)


def _wait_until_idle(stage: Stage) -> None:
    least, since = float("inf"), time.monotonic()
    # The jobs again after the webhooks, since one that was delivered in between is a job by then.
    while left := _jobs(stage) + _webhooks(stage) or _jobs(stage):
        if left < least:
            least, since = left, time.monotonic()
        elif time.monotonic() > since + STALL_SECONDS:
            raise Stalled(f"{left} jobs and webhooks have not moved for {STALL_SECONDS} seconds.")
        time.sleep(POLL_SECONDS)


def _jobs(stage: Stage) -> int:
    return stage.sql(_BUSY)[0]


def _webhooks(stage: Stage) -> int:
    return sum(account.webhook_stats()["pending"] for account in stage.accounts)
