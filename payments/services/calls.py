"""The jobs that call providers: send an operation until it is resolved, look one up, and watch a hold."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction

from core import db
from core.cases.kinds import CaseKind
from core.http import outbound
from core.models import Lane
from core.monitoring import logs
from core.outbox import faults, queue
from core.outbox.handlers import Call, Handler, back_off
from core.outbox.queue import Claimed, NewJob
from payments import accounts, metrics, outages, repository
from payments.accounts import Gateway
from payments.models import Attempt, Operation
from payments.models.operation import CallRecord
from payments.providers.facts import About, Fact, FactSource, FailureCode
from payments.providers.requests import ProviderRequest
from payments.providers.transport import NoAnswer, NotRun, ProviderError, ProviderHttp
from payments.rules import conflicts, deadlines, hosted, references, schedule
from payments.rules.aggregate import PaymentAggregate
from payments.rules.evidence import decide, retry_waiting
from payments.rules.recompute import recomputing
from payments.rules.schedule import CallType
from payments.services import provider_requests

logger = logging.getLogger(__name__)

# An operation's log keeps its first calls and its latest.
CALLS_KEPT = 20
RETRY_LOOK_UP_FOR = timedelta(hours=1)
RESEND_AFTER_LOOK_UP = timedelta(seconds=1)


class Answer(NamedTuple):
    """How one call to the provider ended. A lost response is an answer too, with an error and no facts."""

    payment_id: str
    step: CallType
    try_number: int
    facts: Sequence[Fact]
    error: ProviderError | None
    http_status: int
    milliseconds: int
    # Of the last reply, which is not kept. It shows whether a resend, or the provider's own log, has the same one.
    digest: str
    # Of a preparation: the id of what it made at the provider.
    reference: str = ""


def _call(job: Claimed, aggregate: PaymentAggregate, operation: Operation, step: CallType) -> Call:
    gateway = accounts.get_gateway(operation.account_id)
    request = provider_requests.request_for(aggregate, operation)
    return Call(job, partial(_call_provider, gateway, request, step, operation.tries))


def look_up_now(aggregate: PaymentAggregate, operation: Operation) -> Sequence[Fact]:
    """For a recovery, while the workers are paused. A provider that cannot be read gives no facts."""
    gateway = accounts.get_gateway(operation.account_id)
    request = provider_requests.request_for(aggregate, operation)
    return outbound.wait_for(
        partial(_call_provider, gateway, request, CallType.LOOK_UP, operation.tries)
    ).facts


async def _call_provider(
    gateway: Gateway, request: ProviderRequest, step: CallType, try_number: int
) -> Answer:
    ask = gateway.adapter.send if step is CallType.SEND else gateway.adapter.look_up
    http, began = ProviderHttp(), time.monotonic()
    facts: Sequence[Fact] = ()
    error: ProviderError | None = None
    reference = ""
    try:
        if step is CallType.PREPARE:
            reference = await gateway.adapter.prepare(http, gateway.account, request)
        else:
            found = await ask(http, gateway.account, request)
            facts = [fact if fact.tag else replace(fact, tag=_tag_for(fact, request, step)) for fact in found]
    except ProviderError as caught:
        error = caught
    except Exception as caught:
        logger.exception("could not read the provider's reply to %s", request.key)
        error = NoAnswer(f"an unexpected reply ({faults.describe(caught)})")
    seconds = time.monotonic() - began
    logs.note(
        "provider call",
        payment=request.payment_id,
        operation=request.key,
        kind=request.about,
        step=step,
        provider=gateway.adapter.name,
        outcome=metrics.count_call(gateway, error, seconds),
        http=http.last_status,
        ms=int(seconds * 1000),
    )
    digest = hashlib.sha256(http.last_body).hexdigest()[:16] if http.last_body else ""
    return Answer(
        request.payment_id,
        step,
        try_number,
        facts,
        error,
        http.last_status,
        int(seconds * 1000),
        digest,
        reference,
    )


def _tag_for(fact: Fact, request: ProviderRequest, step: CallType) -> str:
    # A look-up also finds what others did, so there only the provider's own word makes a movement ours.
    found_by_the_way = step is CallType.LOOK_UP and fact.about in (About.CAPTURE, About.REFUND)
    return request.attempt_tag if found_by_the_way else request.tag


def _without_inconclusive_refusals(operation: Operation, answer: Answer) -> Answer:
    """Decided when the answer is stored, since another worker may have sent the operation meanwhile."""
    refusals = [fact for fact in answer.facts if fact.only_this_try]
    if not refusals or schedule.is_only_try(operation, answer.try_number):
        return answer
    why = f"refused ({refusals[0].detail}), which says nothing about an earlier try"
    facts = [fact for fact in answer.facts if not fact.only_this_try]
    # A provider may answer an unknown token with 403, which is no fault of the account's credentials.
    status = 0 if refusals[0].code == FailureCode.INVALID_PAYMENT_METHOD else answer.http_status
    return answer._replace(facts=facts, error=NotRun(why, status=status))


def _store_answer(aggregate: PaymentAggregate, operation: Operation, answer: Answer) -> None:
    nothing = "ready to send" if answer.step is CallType.PREPARE else "nothing found"
    result = str(answer.error or ", ".join(map(conflicts.describe_fact, answer.facts)) or nothing)
    entry = CallRecord(
        aggregate.now,
        answer.step,
        answer.http_status,
        answer.milliseconds,
        result,
        answer.digest,
        settings.RELEASE,
    )
    kept = (
        operation.calls
        if len(operation.calls) < 2 * CALLS_KEPT
        else [*operation.calls[:CALLS_KEPT], *operation.calls[-CALLS_KEPT:]]
    )
    operation.calls = [*kept, entry]
    for fact in answer.facts:
        decide(aggregate, fact, FactSource.RESPONSE if answer.step is CallType.SEND else FactSource.LOOK_UP)
    _report_refused_credentials(aggregate, operation, answer)


def _report_refused_credentials(aggregate: PaymentAggregate, operation: Operation, answer: Answer) -> None:
    if answer.error and answer.error.status in (401, 403):
        summary = (
            "The provider refuses this account's credentials. Its calls wait, and go on once they are fixed."
        )
        kind, key, error = CaseKind.REFUSED_CREDENTIALS, "credentials", str(answer.error)
    elif answer.http_status == 403 and operation.failure_code == FailureCode.PROVIDER_REFUSED:
        summary = f"The provider did not permit this account to {operation.kind}, so that operation failed. "
        summary += "Check the credentials' permissions and the account's features."
        kind, key, error = CaseKind.FORBIDDEN_OPERATION, "forbidden", f"HTTP 403 ({operation.failure_detail})"
    else:
        return
    aggregate.open_case(
        f"{key}:{operation.account_id}",
        operation,
        subject=operation.account_id,
        kind=kind,
        summary=summary,
        error=f"The provider answers {error}",
        amount=None,
        currency="",
        recurs=True,
    )


@contextmanager
def _operations_of(
    jobs: Sequence[Claimed], payment_ids: Sequence[str]
) -> Iterator[list[tuple[PaymentAggregate, Operation]]]:
    """Each job's operation, with its payment locked."""
    with repository.changing(payment_ids, jobs_in_hand={job.id for job in jobs}) as aggregates:
        found = {
            each.id: (aggregate, each) for aggregate in aggregates.values() for each in aggregate.operations
        }
        yield [found[job.subject] for job in jobs]


class _OperationHandler(Handler):
    lane = Lane.CALLS

    def prepare(self, job: Claimed, aggregate: PaymentAggregate, operation: Operation) -> Call | None:
        raise NotImplementedError

    def conclude(
        self, job: Claimed, aggregate: PaymentAggregate, operation: Operation, answer: Answer
    ) -> None:
        """The answer's facts are applied already."""
        raise NotImplementedError

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        rows = db.run(
            f"SELECT payment_id FROM payments_operation WHERE id = {db.ANY_GIVEN}",
            [job.subject for job in jobs],
        )
        with _operations_of(jobs, [payment_id for (payment_id,) in rows]) as operations:
            calls = [self.prepare(job, *found) for job, found in zip(jobs, operations, strict=True)]
        return [call for call in calls if call]

    def finish(self, results: Sequence[tuple[Claimed, Answer]]) -> None:
        jobs, payment_ids = [job for job, _ in results], [answer.payment_id for _, answer in results]
        failed, answered = set(), set()
        with _operations_of(jobs, payment_ids) as operations:
            for (job, answer), (aggregate, operation) in zip(results, operations, strict=True):
                # A resend may only have fetched an old error again, so it tells nothing of the account today.
                if answer.step is not CallType.LOOK_UP and schedule.is_only_try(operation, answer.try_number):
                    if answer.error and answer.error.suggests_outage:
                        failed.add(operation.account_id)
                    elif not answer.error and answer.step is CallType.SEND:
                        answered.add(operation.account_id)
                answer = _without_inconclusive_refusals(operation, answer)
                _store_answer(aggregate, operation, answer)
                self.conclude(job, aggregate, operation, answer)
        # After the commit, so that no worker waits for another on the account's row.
        transaction.on_commit(partial(outages.record, failed=failed, answered=answered), robust=True)

    def job_for(self, subject: str) -> NewJob:
        return NewJob(self.lane, self.kind, subject, Operation.objects.get(id=subject).account_id)

    def park(self, subject: str, error: str) -> dict[str, Any]:
        operation = Operation.objects.get(id=subject)
        return {
            "merchant_id": operation.merchant_id,
            "account_id": operation.account_id,
            "payment_id": operation.payment_id,
            "amount": operation.amount,
            "currency": operation.currency,
            "limit": conflicts.limit_for(operation),
        }


class Send(_OperationHandler):
    """One job follows an operation from its first send until it is resolved."""

    kind = repository.SEND

    def prepare(self, job: Claimed, aggregate: PaymentAggregate, operation: Operation) -> Call | None:
        if step := schedule.begin(aggregate, operation, settings.CHALLENGE_LIMIT, settings.UNSENT_LIMIT):
            return _call(job, aggregate, operation, step)
        _plan(job, aggregate, operation)
        return None

    def conclude(
        self, job: Claimed, aggregate: PaymentAggregate, operation: Operation, answer: Answer
    ) -> None:
        if answer.step is CallType.SEND and operation.is_open:
            with recomputing(aggregate):
                if isinstance(operation, Attempt) and operation.is_unopened_page:
                    hosted.fail_over(aggregate, operation)
                elif isinstance(answer.error, NotRun):
                    schedule.not_run(operation, answer.try_number)
                else:
                    schedule.unanswered(operation)
            retry_waiting(aggregate)
        elif operation.unsent and (answer.error is None or answer.error.status == 404):
            with recomputing(aggregate):
                schedule.checked(aggregate, operation, answer.reference)
            # Queued again, the job sends it at once.
            queue.enqueue([repository.send_job(aggregate, operation)])
        _plan(job, aggregate, operation, answer.error)
        if (
            answer.step is CallType.LOOK_UP
            and not answer.error
            and schedule.resends_next(aggregate, operation)
        ):
            # The provider answers, so the resend need not sit out another back-off.
            job.postpone(aggregate.now + RESEND_AFTER_LOOK_UP, error=job.error)


def _plan(
    job: Claimed, aggregate: PaymentAggregate, operation: Operation, error: ProviderError | None = None
) -> None:
    if due := schedule.next_check(aggregate, operation, settings.CHALLENGE_LIMIT):
        in_doubt = operation.first_sent_at and not operation.accepted_at
        problem = str(error or "") or ("the outcome is unknown" if in_doubt else "")
        job.postpone(due, error=problem, overloaded=bool(error and error.overloaded))


class LookUp(_OperationHandler):
    """Ask the provider for its present word on an operation, resolved or not."""

    kind = repository.LOOK_UP

    def prepare(self, job: Claimed, aggregate: PaymentAggregate, operation: Operation) -> Call:
        # A reversal is read through what it reversed.
        asked = operation if operation.kind in set(About) else aggregate.get(operation.parent_id)
        return _call(job, aggregate, asked, CallType.LOOK_UP)

    def conclude(
        self, job: Claimed, aggregate: PaymentAggregate, operation: Operation, answer: Answer
    ) -> None:
        if operation.reference_is_typed and (answer.error is None or answer.error.status == 404):
            references.doubt(aggregate, operation)
        elif answer.error and aggregate.now < job.since + RETRY_LOOK_UP_FOR:
            wait = back_off(job.claims, longest=timedelta(minutes=15))
            job.postpone(aggregate.now + wait, error=str(answer.error), overloaded=answer.error.overloaded)

    def finish(self, results: Sequence[tuple[Claimed, Answer]]) -> None:
        super().finish(results)
        # Whoever has a case about one of them open is now looking at old evidence.
        db.run(
            f"UPDATE core_case SET version = version + 1 WHERE subject = {db.ANY_GIVEN} AND resolved_at IS NULL",
            [job.subject for job, _ in results],
        )


class Watch(Handler):
    kind = repository.WATCH
    lane = Lane.CALLS

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        with repository.changing([job.subject for job in jobs]) as aggregates:
            for job in jobs:
                deadlines.watch(aggregates[job.subject])
                if due := deadlines.next_watch(aggregates[job.subject]):
                    job.postpone(due)
        return []

    def park(self, subject: str, error: str) -> dict[str, Any]:
        [aggregate] = repository.read([subject])
        return {"merchant_id": aggregate.payment.merchant_id, "payment_id": subject}
