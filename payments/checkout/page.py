"""Renders the checkout page. It has no script, and its only other file is the merchant's logo."""

from functools import cache
from typing import Any

from django.http import HttpResponse
from django.template.loader import render_to_string
from django.utils import translation
from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _

from core.merchants.profile import get_merchant, local_time
from core.models import Merchant, Mode
from core.models.merchants import DEFAULT_BRAND_COLOR
from payments import links
from payments.checkout.states import MESSAGES, PAYABLE, State
from payments.languages import local_moment, local_money, method_name
from payments.models import Payment
from payments.providers.facts import FailureCode
from payments.rules import render, saving
from payments.rules.aggregate import PaymentAggregate
from payments.services import offers

# A longer cart is summed up in one more line, which keeps the page small and quick.
MAX_ITEMS = 10
# What the template tests for. A name that is missing costs Django several exceptions.
_NOT_SHOWN = dict.fromkeys(
    ("heading", "can_confirm", "can_go_back", "can_save", "saves", "charged", "deadline"), ""
)


def show(
    aggregate: PaymentAggregate,
    state: State,
    *,
    choosing: bool,
    notice: str = "",
    status: int = 200,
    save: bool = True,
) -> HttpResponse:
    """`choosing` shows the methods where the state allows it, and not the state's own message.

    `save` is false once the buyer has chosen to pay without saving their method.
    """
    payment, merchant = aggregate.payment, get_merchant(aggregate.payment.merchant_id)
    context = _order(aggregate, state) | {"notice": notice or _last_failure(aggregate, state)}
    if not (choosing and state in PAYABLE):
        context |= _result(aggregate, state)
    elif payment.expires_at is None:
        # The shop opened this attempt from its own form, so the choice of another is made there.
        context |= _message(State.DECLINED if state is State.DECLINED else State.UNPAID)
    else:
        context["deadline"] = local_moment(local_time(payment.expires_at, merchant.id))
        context["choices"] = [(each, method_name(each.method)) for each in offers.offered(payment)]
        if saving.link_saves(payment):
            context |= {
                "can_save": True,
                "saves": save,
                "replaces": bool(saving.replaced_method(payment.checkout)),
            }
    return HttpResponse(render_page(context, merchant), status=status)


def ask_to_confirm(aggregate: PaymentAggregate) -> HttpResponse:
    """The provider's page reads as approved whether or not the buyer has chosen other funding, so they must say."""
    merchant = get_merchant(aggregate.payment.merchant_id)
    text = _("Your last try was declined. If you have since chosen another way to pay, confirm it here.")
    context = _order(aggregate, State.DECLINED) | _result(aggregate, State.UNPAID)
    return HttpResponse(render_page(context | {"text": text, "can_confirm": True}, merchant))


def _order(aggregate: PaymentAggregate, state: State) -> dict[str, Any]:
    payment = aggregate.payment
    return {
        "state": state.value,
        "order": payment.order,
        "description": payment.details.get("description", ""),
        "amount": local_money(payment.amount, payment.currency),
        "lines": _lines(payment),
        "link": links.checkout_path(payment.id),
        "shop_url": iri_to_uri(aggregate.return_url),
    }


def show_error(status: int, heading: str, text: str) -> HttpResponse:
    return HttpResponse(_error_page(heading, text, translation.get_language()), status=status)


@cache
def _error_page(heading: str, text: str, language: str) -> str:
    """It is kept, so that a server that is too busy spends little on saying so."""
    return render_page({"state": "error", "heading": heading, "text": text, "icon": "stop"}, None)


def render_page(
    context: dict[str, Any], merchant: Merchant | None, template: str = "checkout/page.html"
) -> str:
    if merchant:
        logo = merchant.logo_digest and links.logo_path(merchant.id, merchant.logo_digest)
        context |= {"merchant": merchant.name, "logo": logo, "is_test": merchant.mode == Mode.TEST}
    color = merchant.brand_color if merchant else DEFAULT_BRAND_COLOR
    language, dash, region = (translation.get_language() or "en").partition("-")
    context |= {"language": language + dash + region.upper(), "color": color, "on_color": _text_on(color)}
    return render_to_string(template, _NOT_SHOWN | context)


def _text_on(color: str) -> str:
    """Black or white. By WCAG's formula, the better of the two has enough contrast on any colour."""
    channels = (each / 255 for each in bytes.fromhex(color[1:]))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return "#000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179 else "#fff"


def _message(state: State) -> dict[str, Any]:
    return dict(zip(("heading", "text", "icon"), MESSAGES[state], strict=True))


def _result(aggregate: PaymentAggregate, state: State) -> dict[str, Any]:
    payment = aggregate.payment
    if payment.captured_amount not in (0, payment.amount):
        return _message(state) | {"charged": local_money(payment.captured_amount, payment.currency)}
    return _message(state) | {"can_go_back": state in PAYABLE and payment.is_checkout}


def _last_failure(aggregate: PaymentAggregate, state: State) -> str:
    payment, attempt = aggregate.payment, aggregate.current_attempt
    if state is State.DECLINED:
        # A decline of what the buyer approved leaves the payment open, with no failure of its own.
        return render.buyer_message(
            payment.failure_code or FailureCode.CARD_DECLINED, aggregate.attempt.method
        )
    if state is State.UNPAID and attempt and attempt.failed and attempt.is_unopened_page:
        return _("The payment page could not be opened, and you were not charged. Please try again.")
    return ""


def _lines(payment: Payment) -> list[tuple[str, str]]:
    details = payment.details
    items = details.get("items", ())
    lines = [
        (
            each["name"] + (f" \N{MULTIPLICATION SIGN} {each['quantity']}" if each["quantity"] > 1 else ""),
            each["quantity"] * each["unit_amount"],
        )
        for each in items[:MAX_ITEMS]
    ]
    if rest := items[MAX_ITEMS:]:
        name = _("Other items (%(count)d)") % {"count": sum(each["quantity"] for each in rest)}
        lines.append((name, sum(each["quantity"] * each["unit_amount"] for each in rest)))
    if discount := details.get("discount_amount"):
        lines.append((_("Discount"), -discount))
    if shipping := details.get("shipping_amount"):
        lines.append((_("Shipping"), shipping))
    if tax := details.get("tax_amount"):
        lines.append((_("Tax"), tax))
    return [(name, local_money(amount, payment.currency)) for name, amount in lines]
