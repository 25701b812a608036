"""The calls that move money: create, confirm, capture, cancel and refund."""

import re

from sandbox.providers.calls import Call, Refusal, Reply
from sandbox.providers.stories import STORIES, Story
from sandbox.providers.stripe.account import CARD_DECLINED, StripeAccount
from sandbox.providers.stripe.errors import Invalid, error_reply, no_such, refused
from sandbox.providers.stripe.objects import Intent, Refund, new_id
from sandbox.providers.stripe.params import Params, check_amount, check_charge_amount, integer

CONFIRM_PARAMS = frozenset({"payment_method", "return_url", "expand"})
CREATE_PARAMS = CONFIRM_PARAMS | {
    "allowed_payment_method_types",
    "amount",
    "capture_method",
    "confirm",
    "currency",
    "customer",
    "description",
    "metadata",
}
EXPANDABLE = ("latest_charge",)
CAPTURE_METHODS = ("automatic", "automatic_async", "manual")
CANCELLATION_REASONS = ("abandoned", "duplicate", "fraudulent", "requested_by_customer")
REFUND_REASONS = ("duplicate", "fraudulent", "requested_by_customer")
CONFIRMABLE = ("requires_payment_method", "requires_confirmation", "requires_action")
CANCELABLE = (*CONFIRMABLE, "requires_capture", "processing")
# Any scheme will do: an app returns through its own.
ABSOLUTE_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://\S+")


def create(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, CREATE_PARAMS)
    amount = integer(params.required("amount"), "amount", minimum=1)
    currency = params.required("currency").upper()
    check_charge_amount(amount, currency)
    story, return_url = _story(params), _return_url(params)
    expand, metadata = params.array("expand", EXPANDABLE), params.metadata()
    confirming = params.flag("confirm")
    if return_url and not confirming:
        raise Invalid("return_url cannot be passed unless confirm is true.", "return_url")
    if confirming and not story:
        raise _method_missing()
    method_types = params.array("allowed_payment_method_types")
    if story and method_types and "card" not in method_types:
        raise Invalid("The PaymentMethod provided (card) is not allowed for this intent.", "payment_method")
    customer = params.text("customer")
    if customer and not customer.startswith("cus_"):
        raise no_such("customer", customer, "customer")

    intent_id = new_id("pi")
    intent = Intent(
        id=intent_id,
        story=story or STORIES["pm_card_visa"],
        has_method=story is not None,
        amount=amount,
        currency=currency,
        metadata={},
        created=account.now(),
        live=account.live,
        capture_method=params.text("capture_method", CAPTURE_METHODS) or "automatic_async",
        method_types=method_types,
        customer=customer,
        description=params.text("description"),
        client_secret=new_id(f"{intent_id}_secret"),
        return_url=return_url,
    )
    account.intents.add(intent)
    account.charges[intent.id] = intent
    account.set_metadata(intent, metadata)
    call.story = story
    return _confirm(account, intent, call, expand) if confirming else Reply.json(intent.json(expand))


def confirm(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, CONFIRM_PARAMS)
    story, return_url, expand = _story(params), _return_url(params), params.array("expand", EXPANDABLE)
    intent = _intent_to("confirm", CONFIRMABLE, account, call)
    if story:
        intent.story, intent.has_method = story, True
    if not intent.has_method:
        raise _method_missing()
    intent.return_url, call.story = return_url, intent.story
    return _confirm(account, intent, call, expand)


def capture(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, ("amount_to_capture", "final_capture", "metadata", "expand"))
    amount, expand = params.positive("amount_to_capture"), params.array("expand", EXPANDABLE)
    if params.flag("final_capture") is False:
        raise Invalid("This PaymentIntent does not support multicapture.", "final_capture")
    intent = _intent_to("capture", ("requires_capture",), account, call)
    metadata = params.metadata(intent.metadata)
    amount = amount or intent.authorized
    check_amount(amount, intent.currency, "amount_to_capture")
    if amount > intent.authorized:
        message = f"The amount to capture is greater than the capturable amount, {intent.authorized}."
        raise refused("amount_too_large", message, param="amount_to_capture")
    call.story = intent.story
    if call.fault == "decline":
        return error_reply(402, **CARD_DECLINED, charge=intent.charge_id, payment_intent=intent.json(expand))
    account.set_metadata(intent, metadata)
    account.capture(intent, amount, call)
    return Reply.json(intent.json(expand))


def cancel(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, ("cancellation_reason", "expand"))
    reason = params.text("cancellation_reason", CANCELLATION_REASONS)
    expand = params.array("expand", EXPANDABLE)
    intent = _intent_to("cancel", CANCELABLE, account, call)
    call.story = intent.story
    account.cancel(intent, reason, call)
    return Reply.json(intent.json(expand))


def refund(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, ("payment_intent", "amount", "reason", "metadata"))
    amount, metadata = params.positive("amount"), params.metadata()
    reason = params.text("reason", REFUND_REASONS)
    intent = account.intents.named_by("payment_intent", params.required("payment_intent"))
    if amount:
        check_amount(amount, intent.currency, "amount")
    if intent.state != "captured":
        raise _unexpected_state("refund", intent)
    if intent.dispute in ("open", "lost"):
        raise refused("charge_disputed", f"Charge {intent.charge_id} has been charged back.")
    if not intent.refundable:
        raise refused("charge_already_refunded", f"Charge {intent.charge_id} has already been refunded.")
    if amount and amount > intent.refundable:
        message = f"Refund amount ({amount}) is greater than unrefunded amount ({intent.refundable})."
        raise refused("amount_too_large", message, param="amount")
    created = Refund(
        id=new_id("re"),
        intent=intent,
        amount=amount or intent.refundable,
        state="pending",
        metadata=metadata,
        reason=reason,
        created=account.now(),
    )
    call.story = intent.story
    account.refund(created, call)
    return Reply.json(created.json())


def _confirm(account: StripeAccount, intent: Intent, call: Call, expand: list[str]) -> Reply:
    account.confirm(intent, call)
    if intent.error:
        return error_reply(402, **intent.error, payment_intent=intent.json(expand))
    return Reply.json(intent.json(expand))


def _story(params: Params) -> Story | None:
    token = params.text("payment_method")
    if token and token not in STORIES:
        raise no_such("PaymentMethod", token, "payment_method")
    return STORIES[token] if token else None


def _return_url(params: Params) -> str | None:
    url = params.text("return_url")
    if url and not ABSOLUTE_URL.fullmatch(url):
        raise Invalid("Not a valid URL", "return_url", "url_invalid")
    return url


def _method_missing() -> Invalid:
    message = "You cannot confirm this PaymentIntent because it's missing a payment method."
    return Invalid(message, code="payment_intent_unexpected_state")


def _intent_to(verb: str, statuses: tuple[str, ...], account: StripeAccount, call: Call) -> Intent:
    intent = account.intents.in_path(call)
    if intent.status not in statuses:
        raise _unexpected_state(verb, intent)
    return intent


def _unexpected_state(verb: str, intent: Intent) -> Refusal:
    message = f"You cannot {verb} this PaymentIntent because it has a status of {intent.status}."
    return refused("payment_intent_unexpected_state", message, payment_intent=intent.json())
