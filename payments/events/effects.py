"""What deliveries and mail share: the log of tries, the retry schedule, giving up, and sending again."""

import random
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from core import db
from core.cases.kinds import AgeLimit, CaseKind
from core.cases.lifecycle import CaseDraft, close_cases, restate
from core.models import Lane
from core.outbox import queue
from core.outbox.handlers import Handler
from core.outbox.queue import Claimed, NewJob
from payments.events.publish import EFFECTS, effect_job
from payments.models import SIGNALS_TO_SHIP, Effect

Status = Effect.Status

# A blip is bridged in seconds, and a shop that is down over a weekend still gets its events.
RETRY_WAITS = [
    *(timedelta(seconds=n) for n in (1, 2, 5, 10, 15, 30)),
    *(timedelta(minutes=n) for n in (1, 2, 5, 10, 30)),
    *(timedelta(hours=n) for n in (1, 2, 4, 8, 12, 24, 24)),
]


class DeliveryTry(NamedTuple):
    """How one try ended. PENDING means that it certainly did not get through, and may be repeated."""

    status: Effect.Status
    result: str
    overloaded: bool = False


def case_key(effect_id: str) -> str:
    return f"effect:{effect_id}"


def lock(effect_ids: Sequence[str]) -> dict[str, Effect]:
    effects = EFFECTS.select(f"WHERE id = {db.ANY_GIVEN} ORDER BY id FOR NO KEY UPDATE", list(effect_ids))
    return {effect.id: effect for effect in effects}


def record(results: Sequence[tuple[Claimed, DeliveryTry]]) -> None:
    effects, now = lock([job.subject for job, _ in results]), timezone.now()
    # That a try did not get through says nothing about a later one, which may be sending now.
    stale = queue.taken_over([job for job, attempt in results if attempt.status != Status.DONE])
    for job, attempt in results:
        if job.id in stale:
            continue
        effect = effects[job.subject]
        effect.log_try(attempt.result, now)
        effect.tries += 1
        if effect.status == Status.DONE:
            continue
        was_given_up, effect.status = effect.status in (Status.FAILED, Status.UNCERTAIN), attempt.status
        if attempt.status == Status.DONE:
            effect.done_at = now
            if was_given_up:
                close_cases([case_key(effect.id)], "The earlier try got through after all.")
            elif len(effect.attempts) > effect.tries:
                close_cases([case_key(effect.id)], "It was sent again, and got through.")
        elif attempt.status == Status.PENDING and effect.tries <= len(RETRY_WAITS):
            wait = RETRY_WAITS[effect.tries - 1] * random.uniform(0.9, 1.1)
            job.postpone(now + wait, error=attempt.result, overloaded=attempt.overloaded)
        elif attempt.status != Status.SKIPPED:
            _give_up(effect, attempt.result)
    EFFECTS.update(effects.values())


def name_of(effect: Effect) -> str:
    return "The mail to the customer" if effect.target == Effect.MAIL else "The delivery to the shop"


def _give_up(effect: Effect, result: str) -> None:
    about = _about(effect.id)
    what = name_of(effect)
    if effect.status == Status.UNCERTAIN:
        kind, summary = CaseKind.UNCERTAIN_EFFECT, f"{what} may or may not have been sent: {result}."
    else:
        effect.status = Status.FAILED
        kind, summary = CaseKind.FAILED_EFFECT, f"{what} did not get through: {result}."
    job = effect_job(effect)
    fields = {"job": queue.job_id(job.kind, job.subject), "error": result, "recurs": True, **about}
    restate(CaseDraft(key=case_key(effect.id), kind=kind, subject=effect.id, summary=summary, **fields))


def _about(effect_id: str) -> dict[str, Any]:
    effect = Effect.objects.select_related("event__payment").get(id=effect_id)
    if method := effect.event.saved_method:
        return {"merchant_id": method.merchant_id, "account_id": method.account_id, "limit": AgeLimit.NOTICE}
    payment = effect.event.payment
    assert payment
    if effect.target == Effect.MAIL:
        limit = AgeLimit.NOTICE
    else:
        limit = AgeLimit.REFUND if effect.event.type.startswith("refund.") else AgeLimit.FULFILMENT
    at_stake = payment.captured_amount if effect.event.type in SIGNALS_TO_SHIP else payment.amount
    return {
        "merchant_id": payment.merchant_id,
        "account_id": payment.account_id,
        "payment_id": payment.id,
        "amount": at_stake,
        "currency": payment.currency,
        "limit": limit,
    }


@transaction.atomic
def send_again(effect_id: str) -> bool:
    """Queue an effect afresh, under the same event id. Says no to one that is under way, and to a sent mail."""
    effect = lock([effect_id])[effect_id]
    if effect.status in (Status.PENDING, Status.SENDING) or (effect.target, effect.status) == (
        Effect.MAIL,
        Status.DONE,
    ):
        return False
    effect.status, effect.tries = Status.PENDING, 0
    EFFECTS.update([effect])
    queue.enqueue([effect_job(effect)])
    return True


def conclude(effect_id: str, status: Effect.Status, result: str) -> None:
    """A person has the last word on an effect that was given up."""
    effect, now = lock([effect_id])[effect_id], timezone.now()
    effect.log_try(result, now)
    effect.status, effect.done_at = status, now if status == Status.DONE else None
    EFFECTS.update([effect])


class EffectHandler(Handler):
    lane = Lane.EFFECTS

    def finish(self, results: Sequence[tuple[Claimed, DeliveryTry]]) -> None:
        record(results)

    def job_for(self, subject: str) -> NewJob:
        return effect_job(Effect.objects.get(id=subject))

    def park(self, subject: str, error: str) -> dict[str, Any]:
        return _about(subject)
