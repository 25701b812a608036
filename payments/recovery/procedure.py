"""The steps of a recovery: close the service, doubt what looks unsent, rebuild what was lost, and reopen.

Each step can be repeated, so a run that is killed or left unfinished is simply run again.
"""

import time
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from core import db
from core.audit import audit_log
from core.cases import operators
from core.http import outbound
from core.models import ProviderAccount
from core.outbox import lanes
from core.outbox.handlers import back_off
from core.ttl_cache import forget
from payments import accounts, repository
from payments.accounts import Gateway
from payments.models import Operation, Recovery
from payments.models.operation import OPEN
from payments.providers.traces import HistoryItem
from payments.providers.transport import ProviderError, ProviderHttp
from payments.recovery import saved_methods
from payments.recovery.rebuild import BATCH, rebuild
from payments.recovery.record import Record
from payments.restore_guard import detection
from payments.restore_guard.hold import ACTOR, begin, is_held_now, lock_unfinished
from payments.rules import restore

TRIES_PER_PAGE = 4
NO_RECORD = Record()


class RecoveryReport(NamedTuple):
    since: datetime
    doubted_operations: int
    adopted_operations: int
    # Why, by the id of each account or payment that keeps the service closed.
    unresolved: dict[str, str]


def recover(
    record: Record = NO_RECORD, *, since: datetime | None = None, vouched: Collection[str] = ()
) -> RecoveryReport:
    """`vouched` names the accounts and payments that the operator answers for."""
    recovery = begin(since=since)
    doubted = _doubt_unsent()
    history, unresolved = [], {}
    for account_id in ProviderAccount.objects.order_by("id").values_list("id", flat=True):
        gateway = accounts.get_gateway(account_id)
        if problem := _why_not_listed(gateway, recovery.since):
            unresolved[account_id] = problem
            continue
        try:
            history += _list(gateway, recovery.since)
        except (ProviderError, ValueError, KeyError) as error:
            unresolved[account_id] = f"{gateway.adapter.label} could not be read: {error}."
    saved_methods.restore(record.methods, history)
    # The provider's word goes first, so that the shop's only fills its gaps.
    adopted, left_over = rebuild([*history, *record.history])
    saved_methods.mark_consents_used(record.methods)
    unresolved = {name: why for name, why in (unresolved | left_over).items() if name not in vouched}
    if not unresolved:
        _end(recovery, vouched=sorted(vouched))
    return RecoveryReport(recovery.since, doubted, adopted, unresolved)


def end_with_nothing_lost(*, actor: str, reason: str) -> Recovery:
    """After a planned move. Nothing is doubted or rebuilt, and mail that is due still goes."""
    reason = operators.require_reason(reason)
    if not is_held_now():
        raise operators.Refused("The database is not held, so there is nothing to end.")
    recovery = begin()
    recovery.nothing_lost = True
    _end(recovery, actor=actor, reason=reason, nothing_lost=True)
    return recovery


def _doubt_unsent() -> int:
    with db.scanning():
        unsent = Operation.objects.filter(OPEN, first_sent_at=None, accepted_at=None)
        payment_ids = sorted(set(unsent.values_list("payment_id", flat=True)))
    doubted = 0
    for start in range(0, len(payment_ids), BATCH):
        with repository.changing(payment_ids[start : start + BATCH], actor=ACTOR) as aggregates:
            for aggregate in aggregates.values():
                aggregate.payment.version += restore.VERSION_LEAP
                doubted += sum(map(restore.doubt, aggregate.operations))
    return doubted


def _why_not_listed(gateway: Gateway, since: datetime) -> str:
    history, label = gateway.capabilities.history, gateway.adapter.label
    if history is None:
        return f"{label} cannot list the requests that it was sent."
    if since < timezone.now() - history:
        return f"{label} lists only the last {history.days} days."
    return ""


def _list(gateway: Gateway, since: datetime) -> list[HistoryItem]:
    pages, cursor = [], ""
    while True:
        page, cursor = _page(gateway, since, cursor)
        pages.append(page)
        if not cursor:
            return [item for page in reversed(pages) for item in reversed(page)]


def _page(
    gateway: Gateway, since: datetime, cursor: str, tries: int = 1
) -> tuple[Sequence[HistoryItem], str]:
    try:
        return outbound.wait_for(
            partial(gateway.adapter.list_history, ProviderHttp(), gateway.account, since, cursor)
        )
    except ProviderError as error:
        if tries == TRIES_PER_PAGE or error.status in (401, 403):
            raise
    time.sleep(back_off(tries, longest=timedelta(seconds=10)).total_seconds())
    return _page(gateway, since, cursor, tries + 1)


def _end(recovery: Recovery, *, actor: str = ACTOR, **detail: Any) -> None:
    detection.read_marks()
    with transaction.atomic():
        # Before its row, as in `begin`, since resuming a lane takes this lock too.
        lock_unfinished()
        recovery.ended_at = timezone.now()
        recovery.save()
        detection.accept_this_database()
        audit_log.record(actor=actor, action="recovery.end", subject=str(recovery), **detail)
        for lane in recovery.paused_lanes:
            lanes.set_paused(lane, False, actor=ACTOR, reason=str(recovery))
        transaction.on_commit(forget)
