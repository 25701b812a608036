"""Turns the events that the rules drafted into rows, with one effect and one job per target."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from core import db
from core.ids import derived_id, new_id
from core.merchants.profile import get_merchant
from core.models import Lane
from core.outbox import queue
from core.outbox.handlers import Limits
from core.outbox.queue import NewJob
from payments.events import endpoints, feed
from payments.events.feed import EVENTS
from payments.models import SIGNALS_TO_SHIP, Effect, Event, EventType, Origin, SavedMethod
from payments.rules.aggregate import EventDraft, PaymentAggregate

EFFECTS = db.Table(Effect, fixed=("event_id", "target", "recipient"))

DELIVER, MAIL = "deliver", "mail"
MAILED = (*SIGNALS_TO_SHIP, EventType.REFUND_SUCCEEDED)


def effect_limits(target: str) -> Limits:
    # Mail servers allow few connections from one client.
    return Limits(in_flight=8 if target == Effect.MAIL else 200)


def effect_job(effect: Effect) -> NewJob:
    return NewJob(Lane.EFFECTS, MAIL if effect.target == Effect.MAIL else DELIVER, effect.id, effect.target)


def _published_ids(aggregates: Sequence[PaymentAggregate]) -> set[str]:
    """The payments are locked, so no rival adds one."""
    telling = [aggregate.payment.id for aggregate in aggregates if aggregate.events]
    rows = (
        db.run(f"SELECT id FROM payments_event WHERE payment_id = {db.ANY_GIVEN}", telling) if telling else []
    )
    return {event_id for (event_id,) in rows}


def _claim_id(aggregate: PaymentAggregate, draft: EventDraft, taken: set[str]) -> str:
    """The id follows from the fact, so the shop recognises one that a restored database publishes again."""
    about = ""
    if draft.operation_id and draft.type not in (EventType.CAPTURED, EventType.CANCELED):
        operation = aggregate.get(draft.operation_id)
        # What the provider did unasked would get another id of ours the second time.
        about = operation.provider_reference if operation.origin == Origin.PROVIDER else operation.id
    rounds = (derived_id("evt", aggregate.payment.id, f"{draft.type}:{about}:{n}") for n in count())
    event_id = next(each for each in rounds if each not in taken)
    taken.add(event_id)
    return event_id


def publish(aggregates: Sequence[PaymentAggregate]) -> tuple[list[db.Write], list[NewJob]]:
    events, effects, taken = [], [], _published_ids(aggregates)
    for aggregate in aggregates:
        payment = aggregate.payment
        for place, draft in enumerate(aggregate.events):
            event_id = _claim_id(aggregate, draft, taken)
            # A microsecond apart, so that events of one version keep their order.
            created_at = aggregate.now + timedelta(microseconds=place)
            about = {"payment_id": payment.id, "operation_id": draft.operation_id, "version": draft.version}
            events.append(_event(event_id, payment.merchant_id, draft.type, created_at, draft.body, **about))
            targets = endpoints.subscribed(payment.merchant_id, draft.type)
            if (
                draft.type in MAILED
                and payment.customer_email
                and get_merchant(payment.merchant_id).sends_mail
            ):
                targets = [*targets, Effect.MAIL]
            effects += _effects(event_id, targets)
    return _inserting(events, effects), [effect_job(effect) for effect in effects]


def _inserting(events: list[Event], effects: list[Effect]) -> list[db.Write]:
    return [EVENTS.inserting(events), feed.appending(events), EFFECTS.inserting(effects)]


def publish_about_method(
    method: SavedMethod, event_id: str, event_type: EventType, shown: dict[str, Any]
) -> None:
    body = {"payment": None, "operation": None, "payment_method": shown}
    event = _event(
        event_id,
        method.merchant_id,
        event_type,
        method.updated_at,
        body,
        saved_method_id=method.id,
        version=0,
    )
    effects = _effects(event_id, endpoints.subscribed(method.merchant_id, event_type))
    queue.enqueue([effect_job(each) for each in effects], *_inserting([event], effects))


def _event(
    event_id: str,
    merchant_id: str,
    event_type: EventType,
    created_at: datetime,
    body: dict[str, Any],
    **about: Any,
) -> Event:
    event = Event(id=event_id, merchant_id=merchant_id, type=event_type, created_at=created_at, **about)
    event.set_content({"id": event_id, "type": event_type, "created_at": created_at, **body})
    return event


def _effects(event_id: str, targets: Sequence[str]) -> list[Effect]:
    return [Effect(id=new_id("eff"), event_id=event_id, target=target) for target in targets]
