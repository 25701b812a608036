"""Whose wrong passwords django-axes counts together."""

from django.http import HttpRequest

from core.http.client_address import client_address as address_in


def client_address(request: HttpRequest) -> str | None:
    return address_in(request.META) or None
