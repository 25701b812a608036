"""The step between the password and the console: enrol a device, or give its code."""

from base64 import b32encode
from textwrap import wrap
from typing import Any

import django_otp
from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django_otp.models import Device
from django_otp.plugins.otp_totp.models import TOTPDevice, default_key

from console.common.forms import carry_out, posted
from console.common.pages import StaffRequest, action, show
from console.common.qr_codes import qr_code
from console.login import two_factor

# In the session until it is confirmed, so that nobody else who has the password can see the same key.
_OFFERED_KEY = "offered_totp_key"


class CodeForm(forms.Form):
    code = forms.CharField(
        max_length=20, widget=forms.TextInput({"autocomplete": "one-time-code", "autofocus": True})
    )


def second_factor(request: StaffRequest) -> HttpResponse:
    """console/site.py serves it to staff who have given their password."""
    user, form, onward = request.user, CodeForm(posted(request)), request.GET.get("next", "")
    if not url_has_allowed_host_and_scheme(onward, None) or not onward.startswith("/"):
        onward = reverse("admin:index")

    def verify(given: dict[str, Any]) -> HttpResponse:
        _admit(request, two_factor.verify(user, given["code"]))
        return redirect(onward)

    if two_factor.is_enrolled(user):
        return carry_out(request, form, verify, "console/login/code.html", title="Two-factor login")

    offered = TOTPDevice(user=user, key=request.session.setdefault(_OFFERED_KEY, default_key()))

    def enrol(given: dict[str, Any]) -> HttpResponse:
        device, codes = two_factor.enrol(user, offered.key, given["code"])
        del request.session[_OFFERED_KEY]
        _admit(request, device)
        return show(request, "console/login/codes.html", title="Recovery codes", codes=codes, onward=onward)

    return carry_out(
        request,
        form,
        enrol,
        "console/login/code.html",
        title="Set up two-factor login",
        qr_code=qr_code(offered.config_url),
        key=" ".join(wrap(b32encode(offered.bin_key).decode(), 4)),
    )


def _admit(request: StaffRequest, device: Device) -> None:
    request.session.cycle_key()
    django_otp.login(request, device)


@action("recovery-codes/", needs=())
def recovery_codes(request: StaffRequest) -> HttpResponse:
    def do(given: dict[str, Any]) -> HttpResponse:
        two_factor.verify(request.user, given["code"])
        codes, onward = two_factor.replace_codes(request.user), reverse("admin:index")
        return show(request, "console/login/codes.html", title="Recovery codes", codes=codes, onward=onward)

    lead = f"You have {two_factor.codes_left(request.user)} left. Give your app's code to replace them all."
    return carry_out(
        request, CodeForm(posted(request)), do, title="Recovery codes", lead=lead, button="Replace them"
    )
