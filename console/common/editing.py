"""Edit forms. Each carries the settings that it was opened with, and saves only while those still stand."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from django import forms
from django.core import signing
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html

from console.common.forms import carry_out
from core.audit import changes
from core.audit.changes import Settings

M = TypeVar("M", bound=Model)


class OpenedField(forms.CharField):
    widget = forms.HiddenInput

    def __init__(self, settings: Settings) -> None:
        self.signer = signing.Signer(salt=__name__)
        super().__init__(initial=self.signer.sign_object(changes.as_json(settings), compress=True))

    def clean(self, value: Any) -> Settings:
        try:
            return self.signer.unsign_object(super().clean(value))
        except signing.BadSignature:
            raise ValidationError("This is not what the form was opened with.") from None


def refuse_if_changed(request: HttpRequest, opened: Settings, stored: Settings) -> None:
    if meanwhile := changes.between(opened, stored):
        raise ValidationError(
            format_html(
                "Nothing was saved, because this was changed after you opened the form. {}. "
                '<a href="{}">Open the form again</a> to start from the present values.',
                ". ".join(changes.in_words(meanwhile)),
                request.get_full_path(),
            )
        )


class Edit(Generic[M]):
    """One use of an edit form. Make it before the form, so that the form never shows older values than it holds.

    `settings_of` lists all that the form can overwrite. `lock` is the row that its writers lock, if not `row`.
    """

    def __init__(self, row: M, settings_of: Callable[[M], Settings], *, lock: Model | None = None) -> None:
        self.row, self.settings_of, self.lock = row, settings_of, lock or row
        # A row that is being created has nothing to overwrite.
        self.opened = settings_of(row) if row.pk else None

    def carry_out(
        self,
        request: HttpRequest,
        form: forms.BaseForm,
        do: Callable[[dict[str, Any]], HttpResponse],
        template: str = "console/form.html",
        **context: Any,
    ) -> HttpResponse:
        """As forms.carry_out, but `do` runs under the lock, and only if nobody has saved a change since."""
        if self.opened is None:
            return carry_out(request, form, do, template, **context)
        form.fields["opened"] = OpenedField(self.opened)

        @transaction.atomic
        def do_unless_stale(given: dict[str, Any]) -> HttpResponse:
            type(self.lock)._default_manager.select_for_update(no_key=True).get(pk=self.lock.pk)
            stored = self.settings_of(type(self.row)._default_manager.get(pk=self.row.pk))
            refuse_if_changed(request, given.pop("opened"), stored)
            return do(given)

        return carry_out(request, form, do_unless_stale, template, **context)
