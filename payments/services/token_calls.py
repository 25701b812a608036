"""The jobs that call providers about saved methods: follow a setup's page, and remove a token."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from django.utils import timezone

from core.locks import lock_saved_methods
from core.models import Lane
from core.outbox import faults, queue
from core.outbox.handlers import Call, Handler, back_off
from core.outbox.queue import Claimed, NewJob
from payments import accounts, declines, links, metrics, tags
from payments.accounts import Gateway
from payments.models import Consent, Kind, Operation, ProviderToken
from payments.models.operation import OPEN
from payments.providers.base import AccountConfig
from payments.providers.facts import TokenFact, TokenState
from payments.providers.requests import HostedPage, SetupRequest, SetupResult, StoredToken
from payments.providers.transport import ProviderError, ProviderHttp
from payments.rules.schedule import FIRST_LOOK_UP, LONGEST_RETRY
from payments.saved_methods import store, tokens
from payments.services import setups
from payments.services.provider_requests import PAGE_LIFETIME

R = TypeVar("R")

# A call that has failed for this long is parked in a case.
RETRY_FOR = timedelta(hours=24)
# Nothing is charged in it, so any that the provider takes will do.
SETUP_CURRENCY = "EUR"


async def _call(
    gateway: Gateway, ask: Callable[[ProviderHttp, AccountConfig, R], Awaitable[Any]], request: R
) -> Any:
    """The adapter's answer, or its ProviderError."""
    began, error = time.monotonic(), None
    try:
        return await ask(ProviderHttp(), gateway.account, request)
    except ProviderError as caught:
        error = caught
        return error
    finally:
        metrics.count_call(gateway, error, time.monotonic() - began)


def _about_account(account_id: str, summary: str) -> dict[str, Any]:
    merchant_id = accounts.get_gateway(account_id).row.merchant_id
    return {"merchant_id": merchant_id, "account_id": account_id, "summary": summary}


class FollowSetupPage(Handler):
    """It goes on asking while the page is open, since a buyer may finish there and never come back."""

    kind = setups.FOLLOW_PAGE
    lane = Lane.CALLS

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        consents = Consent.objects.select_related("setup").in_bulk([job.subject for job in jobs])
        calls = []
        for job in jobs:
            consent = consents[job.subject]
            if not (consent.method_id or consent.page_closed):
                gateway = accounts.get_gateway(consent.account_id)
                ask = gateway.adapter.finish_setup if consent.page_reference else gateway.adapter.open_setup
                calls.append(Call(job, partial(_call, gateway, ask, _setup_request(gateway, consent))))
        return calls

    def finish(self, results: Sequence[tuple[Claimed, SetupResult | ProviderError]]) -> None:
        found = Consent.objects.filter(id__in=[job.subject for job, _ in results])
        lock_saved_methods(found.values_list("account_id", flat=True))
        consents, now = found.in_bulk(), timezone.now()
        for job, answer in results:
            consent = consents[job.subject]
            if isinstance(answer, SetupResult):
                _store_page(consent, answer)
                if not (answer.saved or answer.closed) and now < consent.given_at + PAGE_LIFETIME:
                    job.postpone(now + max(now - consent.given_at, FIRST_LOOK_UP))
            elif not consent.page_reference:
                # The buyer is waiting, and can choose again at once.
                _store_page(consent, SetupResult(closed=True))
            else:
                _retry(job, answer, until=consent.given_at + RETRY_FOR)

    def job_for(self, subject: str) -> NewJob:
        return setups.page_job(Consent.objects.get(id=subject))

    def park(self, subject: str, error: str) -> dict[str, Any]:
        summary = "A buyer went to save a payment method, and we could not learn whether they did."
        return _about_account(Consent.objects.get(id=subject).account_id, summary)


def _setup_request(gateway: Gateway, consent: Consent) -> SetupRequest:
    setup = consent.setup
    assert setup
    return SetupRequest(
        key=consent.id,
        tag=tags.setup_tag(consent.id),
        customer_reference=consent.customer_reference,
        provider_customer=store.provider_customer(consent.account_id, setup.merchant_id, consent.customer),
        customer=consent.customer,
        locale=setup.locale,
        currency=next(iter(gateway.row.default_for), SETUP_CURRENCY),
        close=bool(declines.seconds_setup_is_blocked(setup, consent.ip_digest, timezone.now())),
        page=HostedPage(
            methods=consent.page_methods or (),
            return_url=links.return_url(setup.id),
            cancel_url=links.checkout_url(setup.id),
            expires_at=consent.given_at + PAGE_LIFETIME,
            reference=consent.page_reference,
        ),
    )


def _store_page(consent: Consent, result: SetupResult) -> None:
    consent.page_reference = consent.page_reference or result.reference
    consent.page_url = consent.page_url or result.url
    consent.page_closed |= result.closed
    consent.save(update_fields=["page_reference", "page_url", "page_closed"])
    setups.note_change(consent)
    if result.saved:
        tokens.apply([(consent.account_id, replace(result.saved, tag=tags.setup_tag(consent.id)))])


def _retry(job: Claimed, error: ProviderError, *, until: datetime) -> None:
    now = timezone.now()
    if now >= until:
        faults.park(job, str(error))
    else:
        wait = back_off(job.claims, longest=LONGEST_RETRY)
        job.postpone(now + wait, error=str(error), overloaded=error.overloaded)


class RemoveToken(Handler):
    kind = store.REMOVE_TOKEN
    lane = Lane.CALLS

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        found = ProviderToken.objects.select_related("method").in_bulk([job.subject for job in jobs])
        calls = []
        for job in jobs:
            token = found[job.subject]
            if token.removed_at or not token.retired_at:
                continue
            if _is_being_charged(token):
                job.postpone(timezone.now() + back_off(job.claims, longest=LONGEST_RETRY))
                continue
            gateway = accounts.get_gateway(token.account_id)
            is_last = not store.tokens_in_use(token.account_id, token.provider_customer).exists()
            stored = StoredToken(token.reference, token.customer_reference, token.provider_customer, is_last)
            calls.append(Call(job, partial(_call, gateway, gateway.adapter.remove_token, stored)))
        return calls

    def finish(self, results: Sequence[tuple[Claimed, ProviderError | None]]) -> None:
        found = ProviderToken.objects.in_bulk([job.subject for job, _ in results])
        # Since such an old answer, the card may have been saved again under the same token.
        stale = queue.taken_over([job for job, _ in results])
        removed = []
        for job, error in results:
            token = found[job.subject]
            if job.id in stale:
                continue
            if error is None:
                removed.append((token.account_id, TokenFact(TokenState.REMOVED, token.reference)))
            elif token.retired_at:
                _retry(job, error, until=token.retired_at + RETRY_FOR)
        tokens.apply(removed)

    def job_for(self, subject: str) -> NewJob:
        return store.removal_job(ProviderToken.objects.get(id=subject))

    def park(self, subject: str, error: str) -> dict[str, Any]:
        token = ProviderToken.objects.get(id=subject)
        summary = (
            f"The provider still stores the payment method {token.reference}, which could not be removed."
        )
        return _about_account(token.account_id, summary)


def _is_being_charged(token: ProviderToken) -> bool:
    """Whether a charge that was accepted before the token's retirement has yet to reach the provider."""
    if not (token.method and token.method.customer):
        return False
    return Operation.objects.filter(
        OPEN,
        kind=Kind.AUTHORIZE,
        accepted_at=None,
        overdue=False,
        payment__customer=token.method.customer,
        params__payment_method=token.reference,
    ).exists()
