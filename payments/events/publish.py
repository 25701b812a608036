"""Turns the events that the rules drafted into rows, with one effect and one job per target."""

from collections.abc import Sequence

import orjson

from core import db
from core.ids import new_id
from core.merchants import get_merchant
from core.models import Lane
from core.outbox.handlers import Limits
from core.outbox.queue import NewJob
from payments.events import endpoints
from payments.models import Effect, Event, EventType
from payments.rules.dossier import Dossier

EVENTS = db.Table(Event)
EFFECTS = db.Table(Effect, fixed=("event_id", "target"))

DELIVER, MAIL = "deliver", "mail"
MAILED = (EventType.CAPTURED, EventType.REFUND_SUCCEEDED)


def effect_limits(target: str) -> Limits:
    # Mail servers allow few connections from one client.
    return Limits(in_flight=8 if target == Effect.MAIL else 200)


def effect_job(effect: Effect) -> NewJob:
    return NewJob(Lane.EFFECTS, MAIL if effect.target == Effect.MAIL else DELIVER, effect.id, effect.target)


def publish(dossiers: Sequence[Dossier]) -> tuple[list[db.Write], list[NewJob]]:
    events, effects = [], []
    for dossier in dossiers:
        payment = dossier.payment
        for draft in dossier.events:
            event_id = new_id("evt")
            body = {"id": event_id, "type": draft.type, "created_at": dossier.now, **draft.body}
            events.append(
                Event(
                    id=event_id,
                    merchant_id=payment.merchant_id,
                    payment_id=payment.id,
                    operation_id=draft.operation_id,
                    type=draft.type,
                    version=draft.version,
                    created_at=dossier.now,
                    body=orjson.dumps(body, option=orjson.OPT_UTC_Z).decode(),
                )
            )
            targets = endpoints.subscribed(payment.merchant_id, draft.type)
            if (
                draft.type in MAILED
                and payment.customer_email
                and get_merchant(payment.merchant_id).sends_mail
            ):
                targets = [*targets, Effect.MAIL]
            effects += [Effect(id=new_id("eff"), event_id=event_id, target=target) for target in targets]
    return [EVENTS.inserting(events), EFFECTS.inserting(effects)], [effect_job(effect) for effect in effects]
