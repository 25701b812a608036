"""What Cuadre answers. The fields have the API's names, and amounts are integers in the currency's minor unit.

Statuses, kinds and event types are plain strings, because a newer server may add to them.
"""

from datetime import date, datetime
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints


class ApiObject:
    """A typed view of a JSON object, which `raw` holds whole. A field that a newer server adds can be read too."""

    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.raw == other.raw

    def __repr__(self) -> str:
        # Only these, so that a log line shows no client token, payment link or address.
        shown = (f"{name}={self.raw[name]!r}" for name in _SHOWN_IN_REPR if name in self.raw)
        return f"{type(self).__name__}({', '.join(shown)})"

    # Hidden from type checkers, which would otherwise accept any misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # `copy` and `pickle` look for attributes before `raw` is set.
            raw, kind = vars(self).get("raw", {}), _field_types(type(self)).get(name)
            if name in raw:
                return _convert(raw[name], kind)
            if NoneType in get_args(kind):
                return None
            raise AttributeError(f"This {type(self).__name__} has no field {name!r}.")


_SHOWN_IN_REPR = ("id", "order", "type", "kind", "status", "code", "account", "amount", "balance", "currency")
_field_types = cache(get_type_hints)


def _convert(value: Any, kind: Any) -> Any:
    if value is None or kind is str or kind is int:
        return value
    if isinstance(kind, UnionType):
        return _convert(value, get_args(kind)[0])
    if get_origin(kind) is list:
        return [_convert(each, get_args(kind)[0]) for each in value]
    if kind in (datetime, date):
        return kind.fromisoformat(value)
    return kind(value) if isinstance(kind, type) and issubclass(kind, ApiObject) else value


class Failure(ApiObject):
    code: str
    buyer_message: str
    retryable: bool
    provider_code: str | None


class NextAction(ApiObject):
    type: str
    url: str | None
    method: str | None
    data: dict[str, Any] | None


class HostedPage(ApiObject):
    reference: str
    payment_method_type: str
    expires_at: datetime | None


class Operation(ApiObject):
    id: str
    payment: str
    kind: str
    status: str
    amount: int
    currency: str
    origin: str
    provider_reference: str | None
    failure: Failure | None
    stray_amount: int
    page: HostedPage | None
    # Of a part of a `multiple` payment.
    final: bool | None
    reference: str | None
    # Of a refund or a reversal: the capture that it belongs to.
    capture: str | None
    created_at: datetime


class Item(ApiObject):
    name: str
    quantity: int
    unit_amount: int
    sku: str | None


class Address(ApiObject):
    line1: str | None
    line2: str | None
    city: str | None
    postal_code: str | None
    state: str | None
    country: str | None


class Contact(ApiObject):
    name: str | None
    phone: str | None
    address: Address | None


class Buyer(ApiObject):
    ip: str | None
    user_agent: str | None


class Card(ApiObject):
    brand: str
    last4: str


class PaymentDispute(ApiObject):
    provider_reference: str
    # None in the events that release 0.1.0 stored.
    stage: str | None
    status: str
    amount: int
    reason: str


class PaymentStatus(ApiObject):
    status: str
    processing: bool
    next_action: NextAction | None
    failure: Failure | None


class Payment(PaymentStatus):
    id: str
    # None in the events that release 0.1.0 stored.
    merchant: str | None
    order: str
    amount: int
    currency: str
    capture: str
    authorized_amount: int
    captured_amount: int
    refunded_amount: int
    pending_refund_amount: int
    released_amount: int
    reversed_amount: int
    allowed_actions: list[str]
    capture_before: datetime | None
    dispute: PaymentDispute | None
    card: Card | None
    provider: str | None
    provider_account: str | None
    provider_reference: str | None
    operations: list[Operation]
    client_token: str | None
    checkout_url: str | None
    expires_at: datetime | None
    metadata: dict[str, Any]
    version: int
    created_at: datetime
    # Only of a `multiple` payment.
    capturable_amount: int | None
    can_capture_in_parts: bool | None
    # Only where a method is saved or a saved one is charged.
    payment_method: str | None
    off_session: bool | None
    save_payment_method: bool | None
    replaces: str | None
    # The order's details, which are None if they were not given, and in events.
    customer: str | None
    description: str | None
    statement_descriptor: str | None
    locale: str | None
    items: list[Item] | None
    shipping_amount: int | None
    tax_amount: int | None
    discount_amount: int | None
    shipping: Contact | None
    billing: Contact | None
    buyer: Buyer | None


class SavedCard(Card):
    exp_month: int | None
    exp_year: int | None


class PaymentMethod(ApiObject):
    id: str
    customer: str | None
    provider_account: str
    type: str
    card: SavedCard | None
    status: str
    provider_reference: str | None
    provider_customer: str | None
    payment: str | None
    setup: str | None
    created_at: datetime
    updated_at: datetime


class Setup(ApiObject):
    id: str
    customer: str | None
    status: str
    payment_method: str | None
    provider_account: str | None
    replaces: str | None
    checkout_url: str
    expires_at: datetime
    created_at: datetime


class Event(ApiObject):
    """A `payment_method.*` event has a `payment_method`. Every other has a `payment`."""

    id: str
    type: str
    created_at: datetime
    payment: Payment | None
    payment_method: PaymentMethod | None
    operation: Operation | None


class Dispute(PaymentDispute):
    id: str
    payment: str
    capture: str | None
    stage: str
    currency: str
    fee: int
    fee_currency: str | None
    respond_by: datetime | None
    answered: bool
    created_at: datetime


class ProviderAccount(ApiObject):
    id: str
    provider: str
    mode: str
    public_key: str | None
    default: bool
    default_for: list[str]


class Entry(ApiObject):
    account: str
    direction: str
    amount: int
    currency: str


class Journal(ApiObject):
    id: str
    kind: str
    operation: str | None
    posted_at: datetime
    effective_date: date
    entries: list[Entry]


class Balance(ApiObject):
    account: str
    currency: str
    balance: int
    held: int | None
    releasable: int | None
