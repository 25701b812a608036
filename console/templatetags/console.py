"""`{% load console %}`: money, times, ages, states and links, written the same way on every page."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from django import template
from django.contrib.auth.models import User
from django.utils import timezone
from django.utils.html import format_html

from console.common.links import address
from core.money import EXPONENTS, to_major

register = template.Library()

_THIN_SPACE = "\N{NARROW NO-BREAK SPACE}"
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_TONES = {
    "good": "captured succeeded done applied active live resolved approved won",
    "info": "authorized partially_refunded refunded",
    "warn": "created requires_action pending sending received waiting paused test",
    "bad": "failed reversed unknown uncertain parked lost open",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}

register.filter(address)


@register.filter
def money(minor: int | None, currency: str) -> str:
    """`{{ 125000|money:"EUR" }}` is 1 250.00 EUR. A thin space groups digits, since a comma can be misread."""
    if minor is None or minor == "":
        return "—"
    if currency not in EXPONENTS:
        return f"{minor} minor units of {currency or 'no known currency'}"
    return f"{to_major(minor, currency):,f} {currency}".replace(",", _THIN_SPACE)


@register.filter
def when(moment: datetime | str | None, zone: str = "") -> str:
    """A time with its zone, which is UTC unless one is named. Its tooltip is the age."""
    if not moment:
        return "—"
    at = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    shown = at.astimezone(ZoneInfo(zone) if zone else UTC).strftime("%Y-%m-%d %H:%M:%S %Z")
    hint = f"{age(at)} ago" if at <= timezone.now() else f"in {age(at)}"
    return format_html('<time datetime="{}" title="{}">{}</time>', at.isoformat(), hint, shown)


@register.filter
def age(value: datetime | timedelta | float | None) -> str:
    """The distance of a time from now, a duration, or seconds, in two units at most: `1 d 3 h`."""
    if value is None or value == "":
        return "—"
    span = timezone.now() - value if isinstance(value, datetime) else value
    seconds = abs(int(span.total_seconds() if isinstance(span, timedelta) else span))
    parts: list[str] = []
    for unit, length in _UNITS:
        count, seconds = divmod(seconds, length)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0 s"


@register.filter
def words(code: str) -> str:
    return str(code).replace("_", " ")


@register.filter
def badge(state: str, tone: str = "") -> str:
    """A state as a coloured label. The tones are good, info, warn, bad and plain."""
    return format_html('<span class="c-badge c-{}">{}</span>', tone or tone_of(state), words(state))


@register.filter
def link(identifier: str, user: User) -> str:
    """`{{ payment.id|link:user }}` is an id, linked to its page if the user may open that."""
    if page := address(identifier, user):
        return format_html('<a class="c-id" href="{}">{}</a>', page, identifier)
    return format_html('<span class="c-id">{}</span>', identifier)


@register.simple_block_tag(takes_context=True)
def linked(context: template.Context, content: str, identifier: str) -> str:
    """`{% linked payment.id %}…{% endlinked %}` is `link` with other words than the id."""
    page = address(identifier, context["user"])
    return format_html('<a href="{}">{}</a>', page, content) if page else content


@register.filter
def pretty(value: Any) -> str:
    """Indented JSON, for a `<pre class="c-code">`."""
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


@register.filter
def host(url: str) -> str:
    """An endpoint's host alone, since its path or user part can hold a secret."""
    return urlsplit(url).netloc.rpartition("@")[2]


@register.filter
def number(count: int) -> str:
    return f"{count:,}".replace(",", _THIN_SPACE)


@register.filter(name="tone")
def tone_of(state: str) -> str:
    return _TONE_OF.get(state, "plain")
