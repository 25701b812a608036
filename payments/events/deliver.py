"""Delivers events to a merchant's endpoints, signed as Standard Webhooks."""

import asyncio
from collections.abc import Sequence
from functools import partial

import aiohttp
from django.utils import timezone

from core import db
from core.http import outbound
from core.monitoring import logs, metrics
from core.outbox.handlers import Call
from core.outbox.queue import Claimed
from payments.events import effects, endpoints, publish
from payments.events.effects import DeliveryTry, EffectHandler, Status
from payments.events.endpoints import Destination
from payments.events.feed import PACKED_EVENT
from payments.models.event_codec import unpack

DELIVERY_SECONDS = 15
# An answer is read only so that its connection can be used again.
MAX_ANSWER_BYTES = 4096

_PENDING = f"""
SELECT effect.id, effect.target, event.*
FROM payments_effect effect, LATERAL ({PACKED_EVENT}) event
WHERE effect.id = {db.ANY_GIVEN} AND effect.status = 'pending'
"""


class Deliver(EffectHandler):
    """A delivery may be repeated, since the shop recognises the event's id."""

    kind = publish.DELIVER

    def start(self, jobs: Sequence[Claimed]) -> Sequence[Call]:
        by_effect = {job.subject: job for job in jobs}
        calls, skipped = [], []
        for effect_id, target, stored, *ids in db.run(_PENDING, list(by_effect)):
            destination = endpoints.destination(target)
            if destination.active:
                event_id, _, payment_id, _ = ids
                body = unpack(stored, ids).decode()
                deliver = partial(_deliver, destination, target, payment_id, event_id, body)
                calls.append(Call(by_effect[effect_id], deliver))
            else:
                skipped.append(
                    (by_effect[effect_id], DeliveryTry(Status.SKIPPED, "the endpoint is switched off"))
                )
        if skipped:
            effects.record(skipped)
        return calls


async def _deliver(
    destination: Destination, target: str, payment_id: str, event_id: str, body: str
) -> DeliveryTry:
    attempt = await _post(destination, event_id, body)
    metrics.DELIVERIES.add("done" if attempt.status == Status.DONE else "failed")
    logs.note("delivery", payment=payment_id, event=event_id, endpoint=target, result=attempt.result)
    return attempt


async def _post(destination: Destination, event_id: str, body: str) -> DeliveryTry:
    now = timezone.now()
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signer.sign(event_id, now, body) for signer in destination.signers),
    }
    session = outbound.session(public_only=True)
    try:
        async with (
            asyncio.timeout(DELIVERY_SECONDS),
            session.post(
                destination.url, data=body.encode(), headers=headers, allow_redirects=False
            ) as answer,
        ):
            await answer.content.read(MAX_ANSWER_BYTES)
    except TimeoutError:
        return DeliveryTry(Status.PENDING, "timed out", overloaded=True)
    except aiohttp.ClientConnectorError as error:
        refused = isinstance(error.os_error, outbound.RefusedAddress)
        problem = error.os_error.strerror if refused else f"could not connect ({type(error).__name__})"
        return DeliveryTry(Status.PENDING, str(problem), overloaded=True)
    except (aiohttp.ClientError, OSError) as error:
        return DeliveryTry(Status.PENDING, f"the connection broke ({type(error).__name__})")
    status = Status.DONE if 200 <= answer.status < 300 else Status.PENDING
    return DeliveryTry(status, f"HTTP {answer.status}", overloaded=answer.status in (429, 502, 503, 504))
