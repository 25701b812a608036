"""Checkout Sessions: Stripe's hosted page, and the calls that open, read and expire it."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from sandbox.providers.books import major_units
from sandbox.providers.calls import Call, Refusal, Reply
from sandbox.providers.clock import DAY_SECONDS
from sandbox.providers.hosted import Page
from sandbox.providers.stories import Story
from sandbox.providers.stripe import methods
from sandbox.providers.stripe.account import StripeAccount
from sandbox.providers.stripe.errors import Invalid, error_reply
from sandbox.providers.stripe.listing import PAGING
from sandbox.providers.stripe.methods import METHODS
from sandbox.providers.stripe.objects import Intent, Json, new_id
from sandbox.providers.stripe.orders import ORDER_PARAMS, order_fields
from sandbox.providers.stripe.params import Params, check_amount, check_charge_amount, decimals
from sandbox.providers.stripe.payments import CAPTURE_METHODS

CREATE_PARAMS = frozenset(
    {
        "adaptive_pricing",
        "allowed_payment_method_types",
        "cancel_url",
        "client_reference_id",
        "customer_email",
        "expires_at",
        "line_items",
        "locale",
        "metadata",
        "mode",
        "payment_intent_data",
        "success_url",
    }
)
EXPANDABLE = ("payment_intent", "payment_intent.latest_charge")
LOCALES = """auto ar bg cs da de el en en-GB es es-419 et fi fil fr fr-CA he hi-IN hr hu id it ja ko lt lv ms mt nb
nl pl pt pt-BR ro ru sk sl sv th tr vi zh zh-HK zh-TW""".split()  # noqa: SIM905
SHORTEST_LIFE_SECONDS = 30 * 60
MAX_LINES, MAX_QUANTITY = 100, 999_999


@dataclass(kw_only=True)
class Session(Page):
    account: StripeAccount
    created: int
    success_url: str
    # The intent that the first try starts to use. Until then nobody can see it.
    intent: Intent
    intent_metadata: dict[str, str]
    # The parameters that the session shows again.
    given: Json
    status: str = "open"

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    def pay(self, story: Story, method: str | None) -> str | None:
        intent = self.intent
        if not intent.confirmed:
            self.account.add_intent(intent, self.intent_metadata)
        suited = (name for name in self.methods if METHODS[name].is_delayed == story.delayed)
        intent.method = METHODS[method or next(suited, self.methods[0])]
        intent.story, intent.has_method = story, True
        self.account.confirm(intent, None)
        if intent.state == "requires_action" and intent.method.flow != "voucher":
            return self.account.challenge_url(intent)
        url = self.follow_intent()
        return None if self.is_open else url

    def follow_intent(self) -> str:
        failed = self.intent.state == "declined"
        if self.is_open and failed:
            return self.account.page_url(self)
        if self.is_open:
            self.status = "complete"
            self._announce("completed")
        else:
            self._announce("async_payment_failed" if failed else "async_payment_succeeded")
        return self.success_url.replace("{CHECKOUT_SESSION_ID}", self.id)

    def expire(self, call: Call | None = None) -> None:
        if not self.is_open:
            return
        self.status = "expired"
        if self.intent.confirmed:
            self.account.cancel(self.intent, "automatic", call)
        self._announce("expired", call)

    def _announce(self, happening: str, call: Call | None = None) -> None:
        self.account.announce(f"checkout.session.{happening}", self.json(), self.intent, call)

    def json(self, expand: Collection[str] = ()) -> Json:
        intent = self.intent
        shown = intent.json([path.partition(".")[2] for path in expand]) if expand else intent.id
        return {
            "id": self.id,
            "object": "checkout.session",
            "amount_subtotal": intent.amount,
            "amount_total": intent.amount,
            "automatic_tax": {"enabled": False, "status": None},
            "cancel_url": self.cancel_url,
            "created": self.created,
            "currency": intent.currency.lower(),
            "custom_fields": [],
            "custom_text": {"shipping_address": None, "submit": None},
            "livemode": intent.live,
            "mode": "payment",
            "payment_intent": shown if intent.confirmed else None,
            "payment_method_types": intent.method_types,
            "payment_status": "paid" if intent.captured else "unpaid",
            "shipping_options": [],
            "status": self.status,
            "success_url": self.success_url,
            "url": self.account.page_url(self) if self.is_open else None,
            **self.given,
        }


def create(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, CREATE_PARAMS)
    params.required("mode", ("payment",))
    params.nested("adaptive_pricing", ("enabled",)).flag("enabled")
    amount, currency = _total(params)
    data = params.nested("payment_intent_data", ORDER_PARAMS | {"capture_method", "metadata"})
    capture_method = data.text("capture_method", CAPTURE_METHODS) or "automatic_async"
    allowed = params.array("allowed_payment_method_types", methods.TYPES)
    if not (types := methods.eligible(allowed or ["card"], amount, currency, capture_method)):
        raise Invalid("No valid payment method types for this session.", "allowed_payment_method_types")
    # By the caller's clock, which did not move when this account's was advanced.
    now = int(time.time())
    expires_at = params.positive("expires_at") or now + DAY_SECONDS
    if not SHORTEST_LIFE_SECONDS <= expires_at - now <= DAY_SECONDS:
        raise Invalid("expires_at must be from 30 minutes to 24 hours from now.", "expires_at")
    params.required("success_url")
    session = Session(
        id=new_id("cs_live" if account.live else "cs_test"),
        price=f"{major_units(amount, decimals(currency))} {currency}",
        methods=[name for kind in types for name, method in METHODS.items() if method.type == kind],
        cancel_url=params.url("cancel_url"),
        account=account,
        created=account.now(),
        success_url=params.url("success_url") or "",
        intent=account.new_intent(
            amount, currency, capture_method, method_types=types, order=order_fields(data, types)
        ),
        intent_metadata=data.metadata(),
        given={
            "client_reference_id": params.text("client_reference_id", longest=200),
            "customer_email": params.text("customer_email"),
            "expires_at": expires_at,
            "locale": params.text("locale", LOCALES),
            "metadata": params.metadata(),
        },
    )
    session.intent.session, session.intent.return_url = session, account.page_url(session)
    account.sessions.add(session)
    account.pages[session.id] = session
    account.clock.after(expires_at - now, session.expire)
    return Reply.json(session.json())


def _total(params: Params) -> tuple[int, str]:
    amount, currencies = 0, set()
    for line in params.each("line_items", ("price_data", "quantity"), most=MAX_LINES):
        price = line.nested("price_data", ("currency", "product_data", "unit_amount"))
        product = price.nested("product_data", ("metadata", "name"))
        product.required("name")
        product.metadata()
        currency, unit_amount = price.required("currency").upper(), price.number("unit_amount", minimum=0)
        check_amount(unit_amount, currency, price.path("unit_amount"))
        if (quantity := line.number("quantity", minimum=1)) > MAX_QUANTITY:
            raise Invalid(f"This value must be at most {MAX_QUANTITY}.", line.path("quantity"))
        amount += unit_amount * quantity
        currencies.add(currency)
    if len(currencies) != 1:
        raise Invalid("A session needs line items, all in one currency.", "line_items")
    check_charge_amount(amount, currency)
    return amount, currency


def expire(account: StripeAccount, call: Call) -> Reply:
    expand = Params(call, ("expand",)).array("expand", EXPANDABLE)
    session = account.sessions.in_path(call)
    if not session.is_open:
        message = f"Only an open Checkout Session can be expired. This one is {session.status}."
        raise Refusal(error_reply(400, type="invalid_request_error", message=message))
    session.expire(call)
    return Reply.json(session.json(expand))


def retrieve(account: StripeAccount, call: Call) -> Reply:
    expand = Params(call, ("expand",)).array("expand", EXPANDABLE)
    return Reply.json(account.sessions.in_path(call).json(expand))


def list_all(account: StripeAccount, call: Call) -> Reply:
    params = Params(call, PAGING - {"expand"} | {"status"})
    status = params.text("status", ("open", "complete", "expired"))
    return account.sessions.page(call, params, Session.json, lambda each: status in (None, each.status))
