"""What each request may hold."""

import base64
import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any
from urllib.parse import urlsplit

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.serializers import ValidationError

from core import money
from payments.api.fields import OPTIONAL, Amount, Boolean, Flag, Input, Text
from payments.api.order_inputs import ORDER_FIELDS, OrderFields, check_order
from payments.api.screening import check_text, invalid
from payments.models import Dispute, Payment

MAX_LINK_DAYS = 30
MAX_METADATA_KEYS, MAX_METADATA_KEY, MAX_METADATA_VALUE = 50, 40, 500
MAX_PAGE = 500


class Currency(Text):
    def to_internal_value(self, data: Any) -> str:
        code = super().to_internal_value(data)
        if not code.isascii() or code.upper() not in money.EXPONENTS:
            raise ValidationError("Give an ISO 4217 code, such as EUR.")
        return code.upper()


class Token(Text):
    def run_validators(self, value: str) -> None:
        super().run_validators(value)
        if not (value.isascii() and value.isprintable()) or " " in value:
            raise ValidationError("A token has only printable ASCII characters, and no spaces.")


class OrderId(Text):
    def run_validators(self, value: str) -> None:
        super().run_validators(value)
        if value != value.strip():
            raise ValidationError("It starts or ends with white space, which would make it another order.")


class LinkSeconds(Amount):
    def to_internal_value(self, data: Any) -> int:
        if super().to_internal_value(data) > MAX_LINK_DAYS * 24 * 3600:
            raise ValidationError(f"A link lasts {MAX_LINK_DAYS} days at most.")
        return data


class ReturnUrl(Text):
    def to_internal_value(self, data: Any) -> str:
        url = super().to_internal_value(data)
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        # An app may have a scheme of its own.
        if (
            not (parts.scheme and parts.hostname)
            or parts.scheme in ("javascript", "data", "file")
            or " " in url
        ):
            raise ValidationError("Give a full URL, such as https://shop.example/return.")
        if not url.isprintable():
            raise ValidationError("It holds a control character.")
        return url


@extend_schema_field({"type": "object", "additionalProperties": True})
class Object(serializers.Field):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise ValidationError("Give an object.")
        return data


@extend_schema_field(
    {
        "type": "object",
        "maxProperties": MAX_METADATA_KEYS,
        "propertyNames": {"maxLength": MAX_METADATA_KEY},
        "additionalProperties": {
            "type": ["string", "integer", "boolean", "null"],
            "maxLength": MAX_METADATA_VALUE,
        },
    }
)
class Metadata(Object):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if len(super().to_internal_value(data)) > MAX_METADATA_KEYS:
            raise ValidationError(f"It may have at most {MAX_METADATA_KEYS} keys.")
        for key, value in data.items():
            if len(key) > MAX_METADATA_KEY:
                raise ValidationError(f"A key may have at most {MAX_METADATA_KEY} characters.")
            if isinstance(value, dict | list | float) or len(str(value)) > MAX_METADATA_VALUE:
                limit = f"a string of at most {MAX_METADATA_VALUE} characters"
                raise ValidationError({key: [f"Give {limit}, an integer, a boolean or null."]})
        return data


class NewAttempt(Input):
    payment_method = Token(
        255,
        help_text="A saved method's id or the provider's token, and never a card number. "
        "Without one, the buyer pays on the provider's page.",
        **OPTIONAL,
    )
    off_session = Flag(help_text="The buyer is absent. `payment_method` is a saved method's id.", **OPTIONAL)
    payment_method_type = Text(40, help_text="By default, the last attempt's.", **OPTIONAL)
    provider_account = Text(40, help_text="The account that the token belongs to.", **OPTIONAL)
    provider_options = Object(help_text="A checked set of options for each provider.", **OPTIONAL)
    return_url = ReturnUrl(
        2000, help_text="Where the buyer ends after a checkout or 3DS. `payment=<id>` is added.", **OPTIONAL
    )


class BarePayment(NewAttempt):
    """A new payment without its order's details."""

    order = OrderId(200, help_text="Your order's id. An order has at most one live payment.")
    amount = Amount("In the currency's minor unit.")
    currency = Currency(3)
    capture = serializers.ChoiceField(["manual", "automatic", "multiple"], default="manual")
    payment_method_type = Text(
        40, help_text="With a token, `card` by default. Without one, it narrows the choice.", **OPTIONAL
    )
    expires_in = LinkSeconds(
        "Seconds until the link expires: by default a day, or a week with `off_session`.", **OPTIONAL
    )
    save_payment_method = Flag(help_text="With `customer`: keep the method for later payments.", **OPTIONAL)
    customer_email = serializers.EmailField(max_length=254, allow_blank=True, **OPTIONAL)
    metadata = Metadata(**OPTIONAL)


class NewPayment(BarePayment, OrderFields):
    @classmethod
    def check(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        values = super().check(given)
        return values if ORDER_FIELDS.isdisjoint(values) else check_order(values)


class Authentication(Input):
    details = Object(default=dict, help_text="What the browser brought back. It proves nothing by itself.")


class Capture(Input):
    amount = Amount(
        "By default, all that is left. After the last capture, the rest is released.", required=False
    )
    final = Boolean(help_text="Of a `multiple` payment: this is its last part. False by default.", **OPTIONAL)
    reference = Text(200, help_text="Of a `multiple` payment: your name for this part.", **OPTIONAL)


class Cancel(Input):
    pass


class Refund(Input):
    amount = Amount("By default, all that is left.", required=False)
    capture = Text(40, help_text="Where there are several captures, the id of the one to refund.", **OPTIONAL)
    reason = Text(500, allow_blank=True, **OPTIONAL)
    repays = Text(
        100,
        help_text="To repay a failed refund, the id of the operation in its `refund.reversed` event. "
        "`amount` is then at most, and by default, what is still owed. "
        "For a new refund of the same amount as a failed one, `nothing`.",
        **OPTIONAL,
    )


class Query(Input):
    @classmethod
    def check(cls, given: Any) -> dict[str, Any]:
        for name, values in given.lists():
            check_text("query", name)
            check_text(name[:100], values[0])
            if len(values) > 1:
                raise invalid({name[:100]: "It is given more than once."})
        return super().check(given.dict())


def to_cursor(position: str | int) -> str:
    return base64.urlsafe_b64encode(str(position).encode()).decode().rstrip("=")


class Cursor(Text):
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        super().__init__(100, required=False, allow_blank=True, help_text="The `next` of the last page.")

    def to_internal_value(self, data: Any) -> str:
        try:
            position = base64.urlsafe_b64decode(data + "==").decode()
        except ValueError:
            position = ""
        if not re.fullmatch(self.pattern, position, re.ASCII):
            raise ValidationError("Send back the `next` of the last page, with the same filters.")
        return position


class Page(Query):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_PAGE, default=100)
    cursor = Cursor(r"[a-z]+_\w+")


class DateOrTime(Text):
    def __init__(self, help_text: str) -> None:
        super().__init__(40, required=False, help_text=help_text)

    def run_validators(self, value: Any) -> None:
        """Any text that could be read as a date or a time is short enough."""

    def to_internal_value(self, data: Any) -> Any:
        try:
            # A plus sign that was not escaped arrives as a space.
            when = (
                date.fromisoformat(data)
                if len(data) <= 10
                else datetime.fromisoformat(re.sub(r" (?=\d\d:?\d\d$)", "+", data))
            )
        except ValueError:
            raise ValidationError(
                "Give a date such as 2027-03-31, or a time such as 2027-03-31T22:00:00Z."
            ) from None
        if isinstance(when, datetime) and when.tzinfo is None:
            raise ValidationError("A time needs its zone, such as Z or +02:00.")
        if not 1970 < when.year < 9000:
            raise ValidationError("The year is out of range.")
        return when


class PaymentFilter(Page):
    order = Text(200, required=False)
    status = serializers.ChoiceField(Payment.Status.values, required=False)
    customer = Text(200, required=False)
    provider_account = Text(40, required=False, help_text="That of the payment's current attempt.")
    created_from = DateOrTime(
        "The first day, in the merchant's time zone, or the earliest time with its zone."
    )
    created_to = DateOrTime("The last day, in the merchant's time zone, or the latest time with its zone.")


class DisputeFilter(Page):
    payment = Text(40, required=False)
    status = serializers.ChoiceField(Dispute.Status.values, required=False)


class JournalFilter(Page):
    payment = Text(40, required=False)


class EventFilter(JournalFilter):
    cursor = Cursor(r"(pay_\w+:)?\d{1,18}")


class BalanceFilter(Query):
    as_of = DateOrTime("A date (the end of that day in the books) or a time with its zone.")
    provider_account = Text(40, required=False)
