"""Reads stored receipts, and hands their facts to `apply`. Each ends applied, old news, filed or in a case."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core import db
from core.cases.kinds import CaseKind, Reason
from core.cases.lifecycle import CaseDraft, close_cases, restate
from core.models import Lane
from core.monitoring import logs, metrics
from core.outbox import faults, queue
from core.outbox.handlers import Call, Handler, back_off
from core.outbox.queue import Claimed, NewJob
from payments import accounts, tags
from payments.accounts import Gateway
from payments.metrics import count_call
from payments.providers.base import ParsedWebhook
from payments.providers.facts import Fact, FactSource
from payments.providers.transport import ProviderError, ProviderHttp
from payments.rules.aggregate import FactResult
from payments.saved_methods import tokens
from payments.services import setups
from payments.services.apply import (
    ApplyResult,
    Evidence,
    any_is_our_reference,
    apply,
    oldest_unanswered_attempt,
)
from webhooks import inbox, unmatched
from webhooks.models import Receipt, open_body

Status = Receipt.Status

RECEIPTS = db.Table(
    Receipt,
    fixed=("account_id", "event_id", "type", "object_reference", "live", "received_at"),
)
_LOCK_WITH_BODY = f"""
SELECT {RECEIPTS.columns}, (SELECT body FROM webhooks_receiptbody WHERE id = webhooks_receipt.id)
FROM webhooks_receipt WHERE id = {db.ANY_GIVEN} ORDER BY id FOR NO KEY UPDATE
"""
# Called, in the receipt's transaction, with an account's id and the URL of a report that its provider offers.
REPORT_LISTENERS: list[Callable[[str, str], None]] = []

# The shape of our tags, and of every provider's ids.
_WORD = re.compile(r"[A-Za-z0-9_-]{8,100}")
# A webhook that matches nothing, or several consents, may be about an attempt whose answer is still on its way.
MATCH_GRACE = timedelta(minutes=2)
# As long as providers retry a delivery themselves.
RETRY_FOR = timedelta(days=3)
LONGEST_RETRY = timedelta(minutes=30)
ANOTHER_CHECKOUTS = "It is another checkout's, on a shared account."
ANOTHERS_TOKEN = "It is about a stored payment method that was not saved through Cuadre."
DISMISSED = "An operator dismissed its case."


class _ReceiptHandler(Handler):
    def park(self, subject: str, error: str) -> dict[str, Any]:
        receipt = Receipt.objects.select_related("account").get(id=subject)
        mark(receipt, Status.PARKED, error)
        RECEIPTS.update([receipt])
        summary = f"A “{receipt.type or 'nameless'}” webhook is stored, and could not be processed. Nothing was booked."
        return {
            "merchant_id": receipt.account.merchant_id,
            "account_id": receipt.account_id,
            "summary": summary,
        }


class ReadReceipts(_ReceiptHandler):
    kind = inbox.READ
    lane = Lane.RECEIPTS

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        read, to_confirm = [], []
        for job, receipt in _load(jobs):
            gateway = accounts.get_gateway(receipt.account_id)
            try:
                parsed = _read(gateway, receipt)
            except Exception as error:
                # The same code will read the same bytes the same way, so retrying waits for a new release.
                faults.park(job, faults.describe(error))
                continue
            if parsed.unconfirmed:
                to_confirm.append(NewJob(Lane.CALLS, ConfirmReceipts.kind, receipt.id, receipt.account_id))
            else:
                read.append((job, receipt, parsed))
        _conclude(read)
        queue.enqueue(to_confirm)
        return []


class ConfirmReceipts(_ReceiptHandler):
    """For a provider whose webhooks prove nothing themselves: ask it, and apply the answer."""

    kind = "confirm_receipt"
    lane = Lane.CALLS

    def job_for(self, subject: str) -> NewJob:
        return NewJob(self.lane, self.kind, subject, Receipt.objects.get(id=subject).account_id)

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        return [
            Call(job, partial(_confirm, accounts.get_gateway(receipt.account_id), open_body(receipt) or b""))
            for job, receipt in _load(jobs)
        ]

    def finish(self, results: Sequence[tuple[Claimed, ParsedWebhook | ProviderError]]) -> None:
        answers, read = {job.id: answer for job, answer in results}, []
        # Another worker has read these tokens since, and a card that was gone may have been saved again.
        stale = queue.taken_over(
            [job for job, each in results if isinstance(each, ParsedWebhook) and each.tokens]
        )
        for job, receipt in _load([job for job, _ in results if job.id not in stale]):
            answer = answers[job.id]
            if isinstance(answer, ParsedWebhook):
                read.append((job, receipt, answer))
            elif not _try_again(job, receipt, error=str(answer), overloaded=answer.overloaded):
                faults.park(job, str(answer))
        _conclude(read)


async def _confirm(gateway: Gateway, body: bytes) -> ParsedWebhook | ProviderError:
    began = time.monotonic()
    try:
        parsed = await gateway.adapter.confirm(ProviderHttp(), gateway.account, body)
    except ProviderError as error:
        count_call(gateway, error, time.monotonic() - began)
        return error
    count_call(gateway, None, time.monotonic() - began)
    return parsed


def _load(jobs: Sequence[Claimed]) -> list[tuple[Claimed, Receipt]]:
    """Lock the jobs' receipts. One whose body was erased is left out, since there is nothing to read."""
    by_subject, loaded = {job.subject: job for job in jobs}, []
    for *row, body in db.run(_LOCK_WITH_BODY, list(by_subject)):
        if body is not None:
            receipt = RECEIPTS.load(row)
            receipt.body = body
            loaded.append((by_subject[receipt.id], receipt))
    return loaded


def _read(gateway: Gateway, receipt: Receipt) -> ParsedWebhook:
    if receipt.live is not None and receipt.live != gateway.account.live:
        return ParsedWebhook(
            irrelevant=f"It is from {'live' if receipt.live else 'test'} mode, and the account is not."
        )
    return gateway.adapter.read(gateway.account, open_body(receipt) or b"")


def _conclude(read: Sequence[tuple[Claimed, Receipt, ParsedWebhook]]) -> None:
    _log_at_commit([receipt for _, receipt, _ in read])
    was_parked = [receipt for _, receipt, _ in read if receipt.status == Status.PARKED]
    evidence = [
        Evidence(receipt.account_id, FactSource.WEBHOOK, fact)
        for _, receipt, parsed in read
        for fact in parsed.facts
    ]
    results = iter(apply(evidence) if evidence else ())
    token_facts = [
        (receipt.account_id, replace(fact, may_wait=_is_in_grace(receipt)))
        for _, receipt, parsed in read
        for fact in parsed.tokens
    ]
    about_tokens = iter(tokens.apply(token_facts))
    for job, receipt, parsed in read:
        own = [next(results) for _ in parsed.facts]
        unmatched_facts = [
            fact
            for fact, result in zip(parsed.facts, own, strict=True)
            if result.status is FactResult.UNMATCHED
        ]
        of_tokens = [ApplyResult(next(about_tokens), reason=ANOTHERS_TOKEN) for _ in parsed.tokens]
        if unmatched_facts:
            _unmatched(job, receipt, unmatched_facts)
        elif own or of_tokens:
            _matched(job, receipt, own + of_tokens)
        elif parsed.setup_decline:
            if setups.record_decline(receipt.account_id, parsed.setup_decline):
                mark(receipt, Status.APPLIED)
            else:
                mark(receipt, Status.FILED, "It is about a check of a card that Cuadre did not ask for.")
        elif parsed.report_url:
            for listener in REPORT_LISTENERS:
                listener(receipt.account_id, parsed.report_url)
            mark(receipt, Status.FILED, "It offers a report, which reconciliation fetches.")
        elif parsed.irrelevant:
            mark(receipt, Status.FILED, parsed.irrelevant)
        elif _is_another_checkouts(receipt):
            mark(receipt, Status.FILED, ANOTHER_CHECKOUTS)
        else:
            _unsupported(receipt)
    RECEIPTS.update(receipt for _, receipt, _ in read)
    if placed := [each.id for each in was_parked if each.status != Status.PARKED or each.payment_id]:
        unmatched.remove(placed)
        close_cases(map(unmatched.own_case_key, placed), unmatched.FOUND_ITS_PLACE)


def _log_at_commit(receipts: Sequence[Receipt]) -> None:
    """Call it before they are marked. They are logged and counted as they stand at the commit."""
    unread = [receipt for receipt in receipts if receipt.read_at is None]

    def note() -> None:
        now = timezone.now()
        for receipt in unread:
            metrics.WEBHOOK_LAG_SECONDS.observe((now - receipt.received_at).total_seconds())
        for receipt in receipts:
            logs.note("receipt", payment=receipt.payment_id, receipt=receipt.id, status=receipt.status)

    transaction.on_commit(note)


def _matched(job: Claimed, receipt: Receipt, results: Sequence[ApplyResult]) -> None:
    receipt.payment_id = results[0].payment_id
    statuses = {result.status for result in results}
    if FactResult.WAITING in statuses:
        # A payment keeps its fact and applies it when it can. A token's is applied when the receipt is read again.
        mark(receipt, Status.WAITING, "It came before the step that it follows.")
        _try_again(job, receipt)
    elif FactResult.PARKED in statuses:
        mark(receipt, Status.PARKED, "It disagrees with our record. See the payment's case.")
    elif statuses == {FactResult.FILED}:
        mark(receipt, Status.FILED, results[0].reason)
    elif FactResult.APPLIED in statuses or receipt.status in (Status.WAITING, Status.APPLIED):
        mark(receipt, Status.APPLIED)
    else:
        mark(receipt, Status.OLD_NEWS)


def _unmatched(job: Claimed, receipt: Receipt, facts: Sequence[Fact]) -> None:
    unanswered = oldest_unanswered_attempt(receipt.account_id)
    in_doubt = unanswered is not None and unanswered <= receipt.received_at
    # An answer may have been committed between the first match and that question.
    again = apply([Evidence(receipt.account_id, FactSource.WEBHOOK, fact) for fact in facts])
    if all(result.status is not FactResult.UNMATCHED for result in again):
        _matched(job, receipt, again)
        return
    fact = facts[0]
    if in_doubt:
        _try_again(job, receipt)
    if in_doubt and _is_in_grace(receipt):
        mark(receipt, Status.WAITING, "It may be about an attempt that has no answer yet.")
    elif accounts.get_gateway(receipt.account_id).row.shared and not tags.parse(fact.tag):
        mark(receipt, Status.FILED, ANOTHER_CHECKOUTS)
    else:
        mark(receipt, Status.PARKED, str(Reason.UNKNOWN_ORDER.label))
        unmatched.add(receipt, facts)


def _is_in_grace(receipt: Receipt) -> bool:
    return timezone.now() < receipt.received_at + MATCH_GRACE


def _try_again(job: Claimed, receipt: Receipt, **why: Any) -> bool:
    now = timezone.now()
    if now >= receipt.received_at + RETRY_FOR:
        return False
    due = now + back_off(job.claims, longest=LONGEST_RETRY)
    job.postpone(min(due, receipt.received_at + MATCH_GRACE) if _is_in_grace(receipt) else due, **why)
    return True


def _is_another_checkouts(receipt: Receipt) -> bool:
    """Of a webhook whose type we cannot read: its account is shared, and it names nothing of ours."""
    if not accounts.get_gateway(receipt.account_id).row.shared:
        return False
    words = set(_WORD.findall((open_body(receipt) or b"").decode(errors="replace")))
    return not (any(map(tags.parse, words)) or any_is_our_reference(list(words)))


def _unsupported(receipt: Receipt) -> None:
    mark(receipt, Status.PARKED, str(Reason.UNSUPPORTED_TYPE.label))
    draft = CaseDraft(
        key=unmatched.own_case_key(receipt.id),
        kind=CaseKind.UNSUPPORTED_WEBHOOK,
        subject=receipt.id,
        summary=f"The provider sent a “{receipt.type}” webhook, which this version does not know.",
        theirs={"type": receipt.type},
        merchant_id=accounts.get_gateway(receipt.account_id).row.merchant_id,
        account_id=receipt.account_id,
        job=queue.job_id(inbox.READ, receipt.id),
        recurs=True,
    )
    restate(draft)


def mark(receipt: Receipt, status: Receipt.Status, reason: str = "") -> None:
    receipt.status, receipt.reason = status, reason
    receipt.read_at, receipt.code_version = timezone.now(), settings.RELEASE
