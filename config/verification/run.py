"""The order of the steps, and the report of a run."""

import platform
from collections.abc import Callable, Iterator
from enum import StrEnum
from importlib.metadata import version
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from config.verification import account_steps, payment_steps
from config.verification.trial import StepFailed, StepSkipped, Trial, describe
from payments import accounts, repository
from payments.providers.base import Unsupported
from payments.providers.transport import ProviderError
from payments.rules.requests import RequestRefused


class StepStatus(StrEnum):
    PASSED = "ok"
    FAILED = "FAILED"
    SKIPPED = "skipped"


class StepResult(NamedTuple):
    title: str
    status: StepStatus
    answer: str
    cure: str = ""

    def __str__(self) -> str:
        line = f"{self.status:<9}{self.title:<17}{self.answer}"
        return f"{line}\n{'':<9}{'To fix it':<17}{self.cure}" if self.cure else line


class Verification:
    """`say` gets each line as soon as it is known. `person_seconds` is how long to wait for someone to pay."""

    def __init__(self, trial: Trial, *, person_seconds: float, say: Callable[[str], None]) -> None:
        self.trial, self.person_seconds, self._say = trial, person_seconds, say
        self.results: dict[str, StepResult] = {}

    def run(self) -> None:
        try:
            self._steps()
        finally:
            if self.trial.payment_ids:
                self._record(self._try("Tidying up", payment_steps.tidy_up))

    def _steps(self) -> None:
        problems: list[str] = []
        refused_before = account_steps.bad_signatures(self.trial.gateway.row.id)
        self._step("Service", account_steps.service)
        self._step("Credentials", account_steps.credentials, problems, after="Service")
        self._step("Permissions", account_steps.permissions, problems, after="Credentials")
        self._step("Authorize", payment_steps.authorize, after="Credentials")
        self._step("Resend", payment_steps.resend, after="Authorize")
        self._step("Capture", payment_steps.capture, after="Authorize")
        self._step("Partial refund", payment_steps.refund_in_part, after="Capture")
        self._step("Cancel", payment_steps.cancel, after="Authorize")
        self._step("Decline", payment_steps.decline, after="Authorize")
        self._step("Hosted page", payment_steps.open_page, after="Credentials")
        # The person's time does not count, so the steps after it get what was left before it.
        left = self.trial.seconds_left()
        self._step(
            "Paying there", payment_steps.pay_on_page, self.person_seconds, self._say, after="Hosted page"
        )
        self.trial.allow(left)
        self._step("Reports", account_steps.reports, after="Credentials")
        # An account that takes no card tokens can still show its webhooks through its hosted page.
        paid_by = "Paying there" if self._has_passed("Paying there") else "Authorize"
        self._step("Webhooks", account_steps.webhooks, refused_before, after=paid_by)

    def _has_passed(self, title: str) -> bool:
        return self.results[title].status is StepStatus.PASSED

    def _step(self, title: str, step: Callable[..., str], *arguments: object, after: str = "") -> None:
        if after and not self._has_passed(after):
            self._record(StepResult(title, StepStatus.SKIPPED, f"It needs the step {after}."))
        elif self.trial.seconds_left() <= 0:
            cure = "Fix the steps above, or allow more time with --timeout."
            self._record(StepResult(title, StepStatus.FAILED, "The time was up before it began.", cure))
        else:
            self._record(self._try(title, step, *arguments))

    def _try(self, title: str, step: Callable[..., str], *arguments: object) -> StepResult:
        try:
            return StepResult(title, StepStatus.PASSED, step(self.trial, *arguments))
        except StepSkipped as reason:
            return StepResult(title, StepStatus.SKIPPED, str(reason))
        except StepFailed as failure:
            answer, cure = str(failure), failure.cure
        except ProviderError as error:
            answer, cure = accounts.failed_call(self.trial.adapter, error), "Run this again."
        except (Unsupported, RequestRefused) as refusal:
            answer, cure = (
                f"Cuadre refused it: {refusal}",
                "Change the account's settings, or try another --currency.",
            )
        return StepResult(title, StepStatus.FAILED, answer, cure)

    def _record(self, result: StepResult) -> None:
        self.results[result.title] = result
        self._say(self._without_secrets(str(result)))

    def titles(self, status: StepStatus) -> list[str]:
        return [each.title for each in self.results.values() if each.status is status]

    def report(self) -> str:
        """For a bug ticket. It has no credential, payload or link that could be paid, nor Cuadre's address."""
        return (
            self._without_secrets("\n".join(self._report_lines())).replace(settings.PUBLIC_URL, "CUADRE_URL")
            + "\n"
        )

    def _report_lines(self) -> Iterator[str]:
        trial = self.trial
        yield f"Cuadre {version('cuadre')} ({settings.RELEASE}), Python {platform.python_version()}"
        yield f"{trial.adapter.label} in {trial.currency}. Checkout methods: {trial.gateway.checkout_methods}"
        yield f"From {trial.started_at:%Y-%m-%d %H:%M:%S} to {timezone.now():%H:%M:%S} UTC\n"
        yield from map(str, self.results.values())
        receipts = list(account_steps.receipts_of(trial))
        for aggregate in repository.read(list(trial.payment_ids.values())):
            payment = aggregate.payment
            yield f"\n{payment.order} {payment.id} {payment.status}"
            for each in aggregate.operations:
                yield f"  {each.kind} {each.id} {each.status}: {describe(each)}"
                yield from (
                    f"    {call.at.isoformat()} {call.step} HTTP {call.http}, {call.ms} ms: {call.result}"
                    for call in each.calls
                )
            for receipt in receipts:
                if receipt.payment_id == payment.id:
                    yield f"  webhook {receipt.received_at.isoformat()} {receipt.type} {receipt.status}"

    def _without_secrets(self, text: str) -> str:
        """A provider's error message can quote what it was sent."""
        account = self.trial.gateway.account
        for secret in (*account.credentials.values(), *account.webhook_secrets):
            # A short one is a user name, such as `cuadre`, and replacing it would garble the text.
            text = text.replace(secret, "[secret]") if len(secret) >= 8 else text
        return text
