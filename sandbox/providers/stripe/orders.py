"""Stripe's rules for what a payment tells about its order."""

import re
from collections.abc import Collection

from sandbox.providers.stripe.errors import Invalid
from sandbox.providers.stripe.objects import Json
from sandbox.providers.stripe.params import Params

ORDER_PARAMS = frozenset({"description", "shipping", "statement_descriptor", "statement_descriptor_suffix"})
ADDRESS = ("city", "country", "line1", "line2", "postal_code", "state")
MAX_AMOUNT_LINES = 200


def order_fields(params: Params, method_types: Collection[str]) -> Json:
    """The fields that an intent shows again."""
    if "card" in method_types and params.text("statement_descriptor"):
        raise Invalid("A card takes only a statement_descriptor_suffix.", params.path("statement_descriptor"))
    return {
        "description": params.text("description", longest=1000),
        "shipping": _shipping(params),
        "statement_descriptor": _descriptor(params, "statement_descriptor", shortest=5),
        "statement_descriptor_suffix": _descriptor(params, "statement_descriptor_suffix", shortest=1),
    }


def _descriptor(params: Params, name: str, shortest: int) -> str | None:
    text = params.text(name, longest=22)
    if text and (
        len(text) < shortest or re.search(r"""[^ -~]|[<>\\'"*]""", text) or not re.search("[A-Za-z]", text)
    ):
        message = f"It needs {shortest} to 22 Latin characters, with a letter and none of < > \\ ' \" *."
        raise Invalid(message, params.path(name))
    return text


def _shipping(params: Params) -> Json | None:
    if not (shipping := params.nested("shipping", ("address", "name", "phone"))):
        return None
    address = shipping.nested("address", ADDRESS)
    address.required("line1")
    return {
        "name": shipping.required("name"),
        "phone": shipping.text("phone"),
        "address": {name: address.text(name) for name in ADDRESS},
    }


def check_amount_details(params: Params, amount: int, earlier_total: int | None = None) -> int | None:
    """Returns what the lines add up to, if there are any. A capture is held to the lines of its intent."""
    names = ("discount_amount", "enforce_arithmetic_validation", "line_items", "shipping", "tax")
    details, total = params.nested("amount_details", names), earlier_total
    fields = ("product_code", "product_name", "quantity", "unit_cost")
    if lines := details.each("line_items", fields, most=MAX_AMOUNT_LINES):
        total = -(details.positive("discount_amount") or 0)
        for line in lines:
            line.required("product_name", longest=1024)
            line.text("product_code", longest=12)
            total += line.number("unit_cost", minimum=0) * line.number("quantity", minimum=1)
        for name, field in (("shipping", "amount"), ("tax", "total_tax_amount")):
            if part := details.nested(name, (field,)):
                total += part.number(field, minimum=0)
    if total not in (None, amount) and details.flag("enforce_arithmetic_validation") is not False:
        raise Invalid("The line items do not add up to the amount.", "amount_details")
    return total
