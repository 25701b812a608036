"""The imports lane. Each job takes a few short steps and queues itself again, so none outlasts its lease."""

import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from django.utils import timezone

from core.cases.lifecycle import close_cases
from core.db.second_connection import second_connection
from core.models import Job, Lane, ProviderAccount
from core.outbox import faults, queue
from core.outbox.handlers import Call, Handler, back_off
from core.outbox.queue import Claimed
from payments import accounts
from payments.providers.transport import ProviderError, ProviderHttp
from reconciliation.importing import fetching, imports
from reconciliation.matching import review
from reconciliation.models import Import

# Jobs are claimed together and run in turn, so each keeps to a small part of the lease.
WORK_SECONDS = 1.0
# A provider that has failed us for this long needs a person.
RETRY_FOR = timedelta(hours=12)
LONGEST_RETRY = timedelta(minutes=30)
# A scheduled fetch stops when it has come this close to what the provider can list.
CAUGHT_UP = timedelta(hours=1)
# The largest report, 400 MiB, comes in this time at 6 Mbit/s. The lease also covers storing it.
DOWNLOAD_TIME = timedelta(minutes=10)
DOWNLOAD_LEASE = DOWNLOAD_TIME + timedelta(minutes=5)


class _Steps(Handler):
    lane = Lane.IMPORTS
    atomic = False
    # What stands still while the job is parked.
    stalled: str

    def account_id(self, subject: str) -> str:
        return subject.partition(" ")[0]

    def again(self, job: Claimed) -> None:
        queue.enqueue([self.job_for(job.subject)])

    def park(self, subject: str, error: str) -> dict[str, Any]:
        account = ProviderAccount.objects.get(id=self.account_id(subject))
        return {"merchant_id": account.merchant_id, "account_id": account.id, "summary": self.stalled}


class _Work(_Steps):
    def advance(self, subject: str) -> bool:
        """Take one step, and say whether more follow."""
        raise NotImplementedError

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        for job in jobs:
            deadline = time.monotonic() + WORK_SECONDS
            with second_connection():
                while self.advance(job.subject):
                    if time.monotonic() > deadline:
                        self.again(job)
                        break
        return []


class RunImport(_Work):
    kind = imports.JOB
    stalled = "An import has stopped. What it has done is kept, and it goes on from there when run again."

    def account_id(self, subject: str) -> str:
        return Import.objects.get(id=subject).account_id

    def advance(self, subject: str) -> bool:
        return not imports.advance(subject).is_idle


class Review(_Work):
    kind = review.JOB
    stalled = "The review of this account has stopped, so its mismatches are not up to date."

    def advance(self, subject: str) -> bool:
        return review.advance(subject)


async def _answer(question: Any, ask: Callable[[], Awaitable[Any]]) -> tuple[Any, Any]:
    try:
        return question, await ask()
    except ProviderError as error:
        return question, error


class _Asks(_Steps):
    def store(self, job: Claimed, question: Any, answer: Any) -> None:
        raise NotImplementedError

    def finish(self, results: Sequence[tuple[Claimed, Any]]) -> None:
        for job, (question, answer) in results:
            if not isinstance(answer, ProviderError):
                self.store(job, question, answer)
                close_cases([faults.case_key(job.id)], "The provider answers again.")
                Job.objects.filter(id=job.id).update(since=timezone.now())
            elif (failing := self._failing_for(job)) > RETRY_FOR:
                faults.park(job, str(answer))
            else:
                # The wait doubles, since it is as long as the job has been failing.
                wait = back_off(int(failing.total_seconds()).bit_length() + 1, longest=LONGEST_RETRY)
                job.postpone(timezone.now() + wait, error=str(answer))

    def _failing_for(self, job: Claimed) -> timedelta:
        since = Job.objects.filter(id=job.id).values_list("since", flat=True).first()
        return timezone.now() - since if since else timedelta(0)


class Fetch(_Asks):
    kind = fetching.FETCH
    stalled = (
        "The provider's activity could not be fetched. Nothing is skipped: it goes on from where it stopped."
    )

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        pages = [(job, fetching.next_page(job.subject, least=CAUGHT_UP)) for job in jobs]
        return [Call(job, partial(_answer, page, fetching.asking_for(page))) for job, page in pages if page]

    def store(self, job: Claimed, question: fetching.Page, answer: tuple[bytes, str]) -> None:
        fetching.store_page(question, *answer)
        self.again(job)


class Download(_Asks):
    kind = fetching.DOWNLOAD
    stalled = "A report that the provider offers could not be downloaded. Check the report credentials, or upload it."

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        calls = []
        for job in jobs:
            account_id, url = job.subject.split(" ", 1)
            gateway = accounts.get_gateway(account_id)
            queue.extend_lease(job, DOWNLOAD_LEASE)
            line = ProviderHttp(DOWNLOAD_TIME.total_seconds())
            download = partial(gateway.adapter.download_report, line, gateway.account, url)
            calls.append(Call(job, partial(_answer, url, download)))
        return calls

    def store(self, job: Claimed, question: str, answer: bytes) -> None:
        fetching.store_download(self.account_id(job.subject), question, answer)
