"""What a storefront or an operator can ask for. Each command is stored once under its idempotency key."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, cast

import orjson
from django.db import IntegrityError, transaction
from django.utils import timezone

from core import db
from core.audit import audit_log
from core.db import batching
from core.ids import new_id
from core.money import format_money
from payments import accounts, declines, repository
from payments.models import Kind, Operation, Origin, Payment
from payments.models.payment import NEW_METHOD, CheckoutOptions
from payments.orders import holder_of
from payments.providers.base import Unsupported
from payments.providers.order import OrderDetails
from payments.restore_guard.hold import refuse_while_recovering
from payments.rules import permitted, render, requests
from payments.rules.aggregate import PaymentAggregate
from payments.rules.recompute import recomputing
from payments.rules.requests import RequestRefused
from payments.services import client_tokens, new_attempts
from payments.tags import TRIAL_ORDER_PREFIX, is_trial

_DETAILS = tuple(OrderDetails.__annotations__)
LINK_SECONDS = 24 * 3600
# By merchant and idempotency key.
_ByKey = dict[tuple[str, str], Operation]


class Caller(NamedTuple):
    """Who asks, and under which idempotency key."""

    merchant_id: str
    key: str
    actor: str
    origin: Origin = Origin.API
    is_trial: bool = False


class Accepted(NamedTuple):
    body: dict[str, Any]
    replayed: bool = False


def create_payment(caller: Caller, request: Mapping[str, Any]) -> Accepted:
    """For a shop it is one statement, with no transaction around it: the unique indexes decide every race."""
    refuse_while_recovering()
    if "payment_method" in request:
        request = {"payment_method_type": "card", **request}
    digest = digest_of("create", request)
    try:
        aggregate = _new_payment(caller, request, new_id("pay"), new_id("op"), timezone.now())
        if is_trial(request["order"]) and not caller.is_trial:
            raise Unsupported("order", f"Orders that start with {TRIAL_ORDER_PREFIX} are Cuadre's own.")
        new_attempts.choose_first_account(aggregate, request)
        aggregate.operations[0].idempotency_key, aggregate.operations[0].request_digest = caller.key, digest
        if "ip" in request.get("buyer", ()):
            declines.check(aggregate, aggregate.current_attempt)
        if caller.origin is Origin.OPERATOR and not caller.is_trial:
            _insert_link(aggregate)
        else:
            repository.insert(aggregate)
    except (Unsupported, declines.TooManyDeclines, IntegrityError) as error:
        if first := _first_request(caller, digest):
            # The first answer follows from the same request and the ids that it was given.
            aggregate = _new_payment(caller, request, first.payment_id, first.id, first.created_at)
            aggregate.payment.account_id = aggregate.operations[0].account_id = first.account_id
            return Accepted(client_tokens.show(aggregate), replayed=True)
        if not _order_was_taken(error):
            raise
        _refuse_taken_order(caller.merchant_id, request["order"], request["amount"], request["currency"])
        return create_payment(caller, request)
    return Accepted(client_tokens.show(aggregate))


@transaction.atomic
def _insert_link(aggregate: PaymentAggregate) -> None:
    """One that staff have made, together with its audit entry."""
    payment = aggregate.payment
    repository.insert(aggregate)
    audit_log.record(
        actor=aggregate.actor,
        action="payment.create_link",
        subject=payment.id,
        merchant_id=payment.merchant_id,
    )


def _new_payment(
    caller: Caller, request: Mapping[str, Any], payment_id: str, operation_id: str, now: datetime
) -> PaymentAggregate:
    """With its first operation, and as yet no account."""
    payment = Payment(
        id=payment_id,
        merchant_id=caller.merchant_id,
        order=request["order"],
        amount=request["amount"],
        currency=request["currency"],
        automatic_capture=request["capture"] == "automatic",
        multiple_captures=request["capture"] == "multiple",
        customer=request.get("customer", ""),
        customer_email=request.get("customer_email", ""),
        metadata=request.get("metadata", {}),
        details=cast(OrderDetails, {name: request[name] for name in _DETAILS if name in request}),
        created_at=now,
    )
    aggregate = PaymentAggregate(payment, [], now, repository.provider_of, actor=caller.actor)
    params = new_attempts.params_of(payment, request)
    if "payment_method" in request:
        attempt = aggregate.add_attempt(caller.origin, id=operation_id, params=params)
        payment.attempt_id, payment.method = attempt.id, attempt.method
    else:
        asked = {**request, **params}
        options = {name: asked[name] for name in CheckoutOptions.__annotations__ if name in asked}
        payment.checkout, payment.processing = cast(CheckoutOptions, options), False
        payment.expires_at = now + timedelta(seconds=request.get("expires_in", LINK_SECONDS))
        aggregate.add(Kind.CHECKOUT, caller.origin, None, id=operation_id).succeed(now)
    if "save_payment_method" in request:
        payment.checkout = payment.checkout | {"save_as": NEW_METHOD}
    return aggregate


def new_attempt(caller: Caller, payment_id: str, request: Mapping[str, Any]) -> Accepted:
    rule = partial(new_attempts.add, request=request)
    return _accept(caller, payment_id, digest_of("attempt", payment_id, request), rule)


def authenticate(caller: Caller, payment_id: str, details: Mapping[str, Any]) -> Accepted:
    rule = partial(requests.authenticate, details=details)
    return _accept(caller, payment_id, digest_of("authenticate", payment_id, details), rule)


def capture(
    caller: Caller, payment_id: str, amount: int | None = None, final: bool | None = None, reference: str = ""
) -> Accepted:
    rule = partial(requests.capture, amount=amount, final=final, reference=reference)
    of_part = (bool(final), reference) if final or reference else ()
    return _accept(caller, payment_id, digest_of("capture", payment_id, amount, *of_part), rule)


def cancel(caller: Caller, payment_id: str) -> Accepted:
    return _accept(caller, payment_id, digest_of("cancel", payment_id), requests.cancel)


def refund(
    caller: Caller,
    payment_id: str,
    amount: int | None = None,
    reason: str = "",
    repays: str = "",
    capture: str = "",
) -> Accepted:
    rule = partial(requests.refund, amount=amount, reason=reason, repays=repays, capture_id=capture)
    digest = digest_of(f"repay:{repays}" if repays else "refund", capture or payment_id, amount, reason)
    return _accept(caller, payment_id, digest, rule)


def refund_stray(caller: Caller, payment_id: str, capture_id: str, currency: str, reason: str) -> Accepted:
    rule = partial(requests.refund_stray, capture_id=capture_id, currency=currency, reason=reason)
    return _accept(caller, payment_id, digest_of("refund_stray", capture_id, currency), rule)


class _Command(NamedTuple):
    caller: Caller
    payment_id: str
    digest: str
    rule: Callable[[PaymentAggregate, Origin], Operation]


def _accept(
    caller: Caller, payment_id: str, digest: str, rule: Callable[[PaymentAggregate, Origin], Operation]
) -> Accepted:
    """Raises Payment.DoesNotExist, Refused or Unsupported, and then has stored nothing."""
    refuse_while_recovering()
    try:
        return _store(_Command(caller, payment_id, digest, rule))
    except IntegrityError as error:
        # The key went to a request for another payment meanwhile, or the order did.
        _first_request(caller, digest)
        if not _order_was_taken(error):
            raise
        payment = Payment.objects.get(id=payment_id)
        _refuse_taken_order(caller.merchant_id, payment.order, payment.amount, payment.currency)
        return _accept(caller, payment_id, digest, rule)


@batching.shared
def _store(batch: Sequence[_Command]) -> list[Accepted]:
    """Any that is refused undoes them all, and the others are then run without the refused ones."""
    payment_ids = [command.payment_id for command in batch]
    if repeats := [place for place, each in enumerate(payment_ids) if each in payment_ids[:place]]:
        # A repeat is recognised only once the first is stored.
        raise batching.Apart(repeats)
    with transaction.atomic(), repository.changing(payment_ids) as aggregates:
        earlier = _earlier_requests([command.caller for command in batch])
        accepted, refused = [], []
        for place, command in enumerate(batch):
            try:
                accepted.append(_decide(command, aggregates.get(command.payment_id), earlier))
            except (RequestRefused, Unsupported, Payment.DoesNotExist):
                if len(batch) == 1:
                    raise
                refused.append(place)
        if refused:
            raise batching.Apart(refused)
        return accepted


def _decide(command: _Command, aggregate: PaymentAggregate | None, earlier: _ByKey) -> Accepted:
    caller = command.caller
    if aggregate is None or aggregate.payment.merchant_id != caller.merchant_id:
        raise Payment.DoesNotExist(command.payment_id)
    if first := _same_request(earlier, caller, command.digest):
        return Accepted(render.accepted(first), replayed=True)
    aggregate.actor = caller.actor
    with recomputing(aggregate):
        operation = command.rule(aggregate, caller.origin)
        requests.check_count(aggregate, operation)
        operation.idempotency_key, operation.request_digest = caller.key, command.digest
        if operation.kind in (Kind.CAPTURE, Kind.REFUND):
            adapter = accounts.get_gateway(operation.account_id).adapter
            adapter.check_amount(operation.amount, operation.currency)
    return Accepted(render.accepted(operation))


# A digest only tells apart the requests that were sent under one key.
_DIGEST_DIGITS = 16


def digest_of(*request: Any) -> str:
    return hashlib.sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)).hexdigest()[:_DIGEST_DIGITS]


def _first_request(caller: Caller, digest: str) -> Operation | None:
    return _same_request(_earlier_requests([caller]), caller, digest)


# One probe of the unique index for each, whatever size the table had when the plan was made.
_UNDER_KEYS = """
WHERE id = ANY(ARRAY(
    SELECT (SELECT id FROM payments_operation
            WHERE merchant_id = asked.merchant AND idempotency_key = asked.key AND idempotency_key <> '')
    FROM unnest($1::text[], $2::text[]) asked(merchant, key)))
"""


def _earlier_requests(callers: Sequence[Caller]) -> _ByKey:
    found = repository.OPERATIONS.select(
        _UNDER_KEYS, [caller.merchant_id for caller in callers], [caller.key for caller in callers]
    )
    return {(each.merchant_id, each.idempotency_key): each for each in found}


def _same_request(earlier: _ByKey, caller: Caller, digest: str) -> Operation | None:
    first = earlier.get((caller.merchant_id, caller.key))
    # One that was recovered from the shop's record has no digest, and one that release 0.1.0 stored has a longer.
    if first and first.request_digest[:_DIGEST_DIGITS] not in (digest, ""):
        raise key_conflict()
    return first


def key_conflict() -> RequestRefused:
    return RequestRefused("idempotency_conflict", "This Idempotency-Key was used for a different request.")


def _order_was_taken(error: Exception) -> bool:
    return isinstance(error, IntegrityError) and db.violated_constraint(error) == "one_live_payment_per_order"


def _refuse_taken_order(merchant_id: str, order: str, amount: int, currency: str) -> None:
    """Returns only if the other payment has closed since, which frees the order."""
    for other in holder_of(merchant_id, order):
        if (other.amount, other.currency) == (amount, currency):
            code, message = "order_has_payment", "This order already has a live payment."
        else:
            code = "order_amount_differs"
            message = (
                f"This order already has a live payment of {format_money(other.amount, other.currency)}. "
                f"It must be canceled before the order can be paid with {format_money(amount, currency)}."
            )
        raise RequestRefused(
            code, permitted.MAY_HAVE_PAID if other.keeps_order else message, payment=other.id
        )
