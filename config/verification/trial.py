"""One run's payments: it asks for them as a shop would, and waits for the workers and the webhooks."""

import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar

from django.conf import settings
from django.utils import timezone

from config.verification.resending import ListeningHttp, resend
from core.audit import audit_log
from core.http import outbound
from core.money import format_money
from payments import accounts, repository
from payments.models import Kind, Operation, Origin
from payments.providers.facts import FailureCode
from payments.providers.transport import ProviderError
from payments.rules.aggregate import PaymentAggregate
from payments.services import commands
from payments.tags import TRIAL_ORDER_PREFIX

T = TypeVar("T")

# In minor units. It is above the providers' minimum in most currencies, and suits every scale.
AMOUNT = 5000
# One step may wait for this share of the run's time, and this much is kept for tidying up.
STEP_SHARE, TIDYING_SHARE = 0.25, 0.15
# A result that comes only by webhook gets longer. There is time for two in a row: a capture's and its refund's.
WEBHOOK_SHARE = 0.38


class StepFailed(Exception):
    def __init__(self, answer: str, cure: str) -> None:
        super().__init__(answer)
        self.cure = cure


class StepSkipped(Exception):
    pass


def pause() -> None:
    time.sleep(0.2)


def describe(operation: Operation) -> str:
    """What the provider has said about the operation."""
    if operation.succeeded:
        return f"{format_money(operation.amount, operation.currency)} {operation.provider_reference}".rstrip()
    if not operation.calls:
        return "The call was never made."
    last = operation.calls[-1]
    if operation.failed:
        return f"{operation.failure_code} ({operation.failure_detail or last.result})"
    return f"No result. The last call ended with: {last.result}."


def _is_refused(operation: Operation) -> bool:
    """Such a call waits for new credentials, so there is no point in waiting for its result."""
    return any(
        call.http in (401, 403) or call.result.endswith(("HTTP 401", "HTTP 403"))
        for call in operation.calls[-1:]
    )


class Trial:
    def __init__(self, account_id: str, *, currency: str, seconds: float) -> None:
        self.gateway, self.currency, self.seconds = accounts.get_gateway(account_id), currency, seconds
        self.adapter, self.started_at = self.gateway.adapter, timezone.now()
        # The key is the payment's name in this run, which is the last word of its order.
        self.payment_ids: dict[str, str] = {}
        self._name, self._keys = f"{TRIAL_ORDER_PREFIX}{secrets.token_hex(6)}", count()
        self._ends_at = self.started_at + timedelta(seconds=seconds * (1 - TIDYING_SHARE))

    # Time

    def seconds_left(self) -> float:
        return (self._ends_at - timezone.now()).total_seconds()

    def allow(self, seconds: float) -> None:
        """Let the run go on for this long from now."""
        self._ends_at = timezone.now() + timedelta(seconds=seconds)

    def wait_until(self, done: Callable[[], object], share: float = STEP_SHARE) -> bool:
        limit = min(self._ends_at, timezone.now() + timedelta(seconds=self.seconds * share))
        while not done():
            if timezone.now() >= limit:
                return False
            pause()
        return True

    def http(self) -> ListeningHttp:
        return ListeningHttp(max(0.001, min(outbound.CALL_SECONDS, self.seconds_left())))

    def ask_provider(self, call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Call one of the adapter's methods from this process. Raises ProviderError."""
        return outbound.wait_for(lambda: call(self.http(), self.gateway.account, *arguments))

    # Payments

    def caller(self, request: str = "") -> commands.Caller:
        """A `request` that is made twice under one name is carried out once."""
        key, actor = f"{self._name}-{request or next(self._keys)}", audit_log.shell_actor()
        return commands.Caller(self.gateway.row.merchant_id, key, actor, Origin.OPERATOR, is_trial=True)

    def create(self, name: str, **fields: Any) -> str:
        request = {
            "order": f"{self._name}-{name}",
            "amount": AMOUNT,
            "currency": self.currency,
            "provider_account": self.gateway.row.id,
            "description": "Test payment by cuadre verify_account",
            **fields,
        }
        self.payment_ids[name] = commands.create_payment(self.caller(), request).body["id"]
        return self.payment_ids[name]

    def authorize(self, name: str, token: str) -> str:
        """Returns the attempt's id."""
        self.create(name, payment_method=token, capture="manual", return_url=f"{settings.PUBLIC_URL}/")
        return self.read(name).attempt.id

    def read(self, name: str) -> PaymentAggregate:
        [aggregate] = repository.read([self.payment_ids[name]])
        return aggregate

    def outcome_of(self, operation_id: str) -> Operation:
        """The operation once it has a result or waits for the buyer, or as it stands when the time is up."""

        def has_stopped() -> bool:
            operation = Operation.objects.get(id=operation_id)
            share = WEBHOOK_SHARE if operation.accepted_at else STEP_SHARE
            is_late = timezone.now() >= operation.created_at + timedelta(seconds=self.seconds * share)
            return is_late or not operation.is_open or bool(operation.challenged_at) or _is_refused(operation)

        self.wait_until(has_stopped, share=WEBHOOK_SHARE)
        return Operation.objects.get(id=operation_id)

    def succeed(self, operation_id: str) -> Operation:
        """Wait for the operation's result. Raises StepFailed unless it has succeeded."""
        if not (operation := self.outcome_of(operation_id)).succeeded:
            raise self.failure(operation)
        return operation

    def failure(self, operation: Operation) -> StepFailed:
        http = self.http()
        if operation.kind == Kind.AUTHORIZE and operation.failure_code == FailureCode.PROVIDER_REFUSED:
            # The worker kept only the code, and the message says which part of the request is at fault.
            with suppress(ProviderError):
                resend(operation, http)
        return StepFailed(f"{describe(operation)} {http.explanation}".rstrip(), self._cure(operation))

    def _cure(self, operation: Operation) -> str:
        label, needs = self.adapter.label, self.adapter.trial_cards.requirements
        if _is_refused(operation):
            return f"Check the credentials and their permissions. {needs}"
        if operation.failure_code == FailureCode.PROCESSING_ERROR:
            return f"{label} could not process it. Run this again later."
        if operation.failed and operation.hosted:
            return f"Each checkout method that is on in Cuadre must be on at {label} too, in {self.currency}."
        if operation.failed and operation.kind == Kind.AUTHORIZE:
            return f"{needs} If that holds, try another --currency."
        if operation.failed:
            return f"Check that the credentials may {operation.kind}. {label}'s log of requests has its full answer."
        if not operation.calls:
            return "No worker took it. Run `cuadre check_workers`, and `cuadre status` for a paused lane."
        if operation.challenged_at:
            return f"{label} asks for 3-D Secure. Turn off the test account's rule that requires it."
        if operation.accepted_at:
            return f"{label} accepted it, and sends the result by webhook. See the step Webhooks, or raise --timeout."
        return f"Check that the workers can reach {self.gateway.account.api_base}, and {label}'s status page."
