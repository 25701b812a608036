"""Fields that the console's forms share, and the one way in which a form is shown and carried out."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.common.access import scoped
from console.common.pages import StaffRequest, show
from console.models import SentForm
from core import money
from core.cases import approvals, operators
from core.models import Merchant
from payments.providers.base import Unsupported
from payments.rules.requests import RequestRefused


class AmountField(forms.CharField):
    """Typed in major units, as on a receipt. Its initial and cleaned values are in minor units."""

    def __init__(
        self, currency: str, *, signed: bool = False, may_be_zero: bool = False, **options: Any
    ) -> None:
        self.currency, self.signed, self.may_be_zero = currency, signed, may_be_zero
        options.setdefault("label", f"Amount in {currency}")
        widget = forms.TextInput({"inputmode": "decimal", "autocomplete": "off", "class": "c-amount"})
        super().__init__(widget=widget, **options)

    def prepare_value(self, value: Any) -> Any:
        return f"{money.to_major(value, self.currency):f}" if isinstance(value, int) else value

    def to_python(self, value: Any) -> Any:
        text = "".join((super().to_python(value) or "").split())
        if not text:
            return None
        # A comma is refused: 1,250 is a thousand times more to one reader than to another.
        if not re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]{1,20})?", text):
            example = self.prepare_value(1250)
            raise ValidationError(f"Write digits with no comma or symbol, such as {example}.")
        try:
            minor = money.to_minor(Decimal(text), self.currency)
        except money.MoneyError as error:
            raise ValidationError(f"{error}.") from None
        if (minor == 0 and not self.may_be_zero) or (minor < 0 and not self.signed):
            raise ValidationError(
                "The amount must not be zero." if self.signed else "The amount must be above zero."
            )
        return minor


class ReasonField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        options.setdefault("help_text", "Kept in the audit log, with your name.")
        super().__init__(max_length=500, widget=forms.Textarea({"rows": 2}), **options)


class SecretField(forms.CharField):
    """A password or key. A form that comes back has it empty, which must not be taken for "keep the old one"."""

    was_typed = False

    def __init__(self, **options: Any) -> None:
        super().__init__(widget=forms.PasswordInput({"autocomplete": "new-password"}), **options)

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        # Django calls this before it validates. console/parts/fields.html sends the marker back.
        self.was_typed = bool(form.data.get(field_name) or form.data.get(f"{field_name}_was_typed"))
        self.required = self.required or self.was_typed
        return super().get_bound_field(form, field_name)


class OnceField(forms.RegexField):
    """A key that is new each time a form is opened, and the same however often that form is sent."""

    def __init__(self) -> None:
        super().__init__(r"^[0-9a-f]{32}\Z", widget=forms.HiddenInput, initial=lambda: secrets.token_hex(16))


@contextmanager
def only_once(key: str) -> Iterator[None]:
    """A transaction that runs once per OnceField key, for an action that has no idempotency of its own."""
    with transaction.atomic():
        if not SentForm.objects.get_or_create(key=key)[1]:
            raise ValidationError("This form was already sent, and nothing was done twice.")
        yield


class Filters(forms.Form):
    """A list's filters, for console/parts/filters.html. It starts with a choice among the user's merchants."""

    # Whether the list makes sense only for one merchant at a time.
    one_merchant = False

    merchant = forms.ChoiceField(required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        self.merchants = list(scoped(request.user, Merchant).order_by("mode", "name"))
        choices = [(each.id, str(each)) for each in self.merchants]
        self.fields["merchant"] = forms.ChoiceField(
            required=False, choices=choices if self.one_merchant else [("", "All merchants"), *choices]
        )
        self.full_clean()

    def chosen(self, name: str) -> Any:
        return self.cleaned_data.get(name)

    @property
    def has_typed_fields(self) -> bool:
        """A choice applies as soon as it is made, so only these need a button."""
        return not all(isinstance(field, forms.ChoiceField) for field in self.fields.values())

    @property
    def merchant_ids(self) -> list[str]:
        if "merchant" in self.errors:
            return []
        ids = [self.chosen("merchant")] if self.chosen("merchant") else [each.id for each in self.merchants]
        return ids[:1] if self.one_merchant else ids


class ReasonForm(forms.Form):
    reason = ReasonField()


def posted(request: HttpRequest) -> Any:
    """A form's `data`: None unless this is a POST."""
    return request.POST if request.method == "POST" else None


def carry_out(
    request: HttpRequest,
    form: forms.BaseForm,
    do: Callable[[dict[str, Any]], HttpResponse],
    template: str = "console/form.html",
    **context: Any,
) -> HttpResponse:
    """Show the form, or call `do` with its cleaned data. What the domain refuses appears on the form.

    console/form.html reads `title`, `lead`, `facts` [(label, value)], `button`, `danger` and `back`.
    """
    if form.is_valid():
        try:
            return do(form.cleaned_data)
        except (RequestRefused, Unsupported, operators.Refused) as error:
            form.add_error(None, str(error))
        except ValidationError as error:
            for field, problems in error.update_error_dict({}).items():
                form.add_error(field if field in form.fields else NON_FIELD_ERRORS, problems)
    return show(request, template, form=form, **context)


def review(
    request: StaffRequest,
    form: forms.Form,
    name: str,
    arguments: approvals.Arguments,
    template: str,
    **context: Any,
) -> HttpResponse:
    """For a `do`: show an action's `plan` or, once its digest comes back as `seen`, submit it and go `back`."""
    if not (seen := request.POST.get("seen")):
        return show(request, template, form=form, plan=approvals.plan(name, arguments), **context)
    outcome = approvals.submit(
        name, arguments, operator=request.user, reason=form.cleaned_data["reason"], seen=seen
    )
    (messages.warning if outcome.approval else messages.success)(request, outcome.message)
    return redirect(context["back"])
