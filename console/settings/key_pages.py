"""Issuing and revoking a merchant's API keys."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.common.access import Can, find
from console.common.forms import OnceField, ReasonField, ReasonForm, carry_out, only_once, posted
from console.common.pages import StaffRequest, action, show
from console.settings.merchant_pages import under
from core.merchants import keys
from core.models import ApiKey, Merchant, Scope


class KeyForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What will use it, such as the storefront.")
    scopes = forms.MultipleChoiceField(choices=Scope.choices, widget=forms.CheckboxSelectMultiple)
    reason = ReasonField()
    once = OnceField()


@action("merchants/<merchant_id>/keys/new/", needs=Can.CONFIGURE)
def new_key(request: StaffRequest, merchant_id: str) -> HttpResponse:
    row = find(request.user, Merchant, merchant_id)

    def do(given: dict[str, Any]) -> HttpResponse:
        with only_once(given["once"]):
            _, token = keys.issue_key(
                row,
                name=given["name"],
                scopes=given["scopes"],
                actor=request.user.username,
                reason=given["reason"],
            )
        lead = "Send it as a bearer token. Only its digest is stored."
        return show(
            request,
            "console/settings/secret.html",
            title="New API key",
            lead=lead,
            secret=token,
            **under(row),
        )

    form = KeyForm(posted(request), initial={"scopes": [Scope.READ, Scope.WRITE]})
    return carry_out(request, form, do, title="New API key", button="Issue the key", **under(row))


@action("merchants/keys/<key_id>/revoke/", needs=Can.CONFIGURE)
def revoke_key(request: StaffRequest, key_id: str) -> HttpResponse:
    key = find(request.user, ApiKey, key_id)

    def do(given: dict[str, Any]) -> HttpResponse:
        keys.revoke_key(key, actor=request.user.username, reason=given["reason"])
        messages.success(request, "The key is revoked.")
        return redirect("admin:merchant", key.merchant_id)

    return carry_out(
        request,
        ReasonForm(posted(request)),
        do,
        title="Revoke a key",
        lead="Whatever uses it is refused from now on. This cannot be undone.",
        facts=[("Key", key)],
        button="Revoke",
        danger=True,
        **under(key.merchant),
    )
