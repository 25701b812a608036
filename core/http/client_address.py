from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any

from django.conf import settings


def client_address(environ: Mapping[str, Any]) -> str:
    """Each of our proxies appends the address that it saw. What stands further left, the client wrote."""
    peer = environ.get("REMOTE_ADDR", "")
    hops = [*environ.get("HTTP_X_FORWARDED_FOR", "").split(","), peer]
    try:
        return str(ip_address(hops[-1 - settings.PROXIES].strip()))
    except (IndexError, ValueError):
        return peer
