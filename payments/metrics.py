"""What a payment's steps add to the metrics and to the log. Every line names the payment."""

from collections.abc import Sequence

from django.db import transaction

from core.monitoring import logs, metrics
from payments.accounts import Gateway
from payments.models import EventType
from payments.providers.base import ProviderRequest
from payments.providers.transport import NotRun, ProviderError
from payments.rules.aggregate import PaymentAggregate


def count_call(gateway: Gateway, error: ProviderError | None, seconds: float) -> str:
    """Returns the outcome. A decline is an answer."""
    if error is None:
        outcome = "answered"
    elif error.status == 429:
        outcome = "throttled"
    elif error.status in (401, 403):
        outcome = "refused"
    else:
        outcome = "not_run" if isinstance(error, NotRun) else "no_answer"
    metrics.PROVIDER_CALLS.add(gateway.adapter.name, gateway.account.id, outcome)
    metrics.PROVIDER_CALL_SECONDS.observe(seconds, gateway.adapter.name)
    return outcome


def called(
    gateway: Gateway,
    request: ProviderRequest,
    payment_id: str,
    step: str,
    error: ProviderError | None,
    http: int,
    seconds: float,
) -> None:
    logs.note(
        "provider call",
        payment=payment_id,
        operation=request.key,
        kind=request.about,
        step=step,
        provider=gateway.adapter.name,
        outcome=count_call(gateway, error, seconds),
        http=http,
        ms=int(seconds * 1000),
    )


def delivered(payment_id: str, event_id: str, endpoint_id: str, result: str, *, done: bool) -> None:
    metrics.DELIVERIES.add("done" if done else "failed")
    logs.note("delivery", payment=payment_id, event=event_id, endpoint=endpoint_id, result=result)


def saved(aggregates: Sequence[PaymentAggregate]) -> None:
    """Counted at the commit, since a batch that fails is run again."""
    delays = [
        (aggregate.now - (aggregate.attempt.resolved_at or aggregate.now)).total_seconds()
        for aggregate in aggregates
        for event in aggregate.events
        if event.type == EventType.CAPTURED
    ]

    def observe() -> None:
        for delay in delays:
            metrics.CAPTURE_DELAY_SECONDS.observe(delay)

    if delays:
        transaction.on_commit(observe)
