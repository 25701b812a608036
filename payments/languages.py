"""The buyer's language, and how amounts, times and payment methods are written in it. The texts are in locale/."""

from datetime import datetime

from django.utils import formats, translation
from django.utils.translation import gettext_lazy as _

from core.money import to_major

TRANSLATED = ("en", "es", "fr", "de", "pt")
_METHODS = {
    "card": _("Card"),
    "ideal": "iDEAL",
    "bancontact": "Bancontact",
    "klarna": "Klarna",
    "bizum": "Bizum",
    "sepa_debit": _("SEPA Direct Debit"),
    "oxxo": "OXXO",
    "paypal": "PayPal",
}


def language_for(locale: str | None) -> str:
    """The nearest of settings.LANGUAGES to a tag such as `es-MX`, or else English."""
    try:
        return translation.get_supported_language_variant((locale or "en").lower())
    except LookupError:
        return "en"


def in_language(locale: str | None) -> translation.override:
    return translation.override(language_for(locale))


def local_money(minor: int, currency: str) -> str:
    """With the currency's code, since many currencies share a symbol."""
    return f"{formats.number_format(to_major(minor, currency), force_grouping=True)} {currency}"


def local_moment(moment: datetime) -> str:
    return f"{formats.date_format(moment, 'DATETIME_FORMAT')} ({moment:%Z})"


def method_name(method: str) -> str:
    return str(_METHODS.get(method) or method.replace("_", " ").capitalize())
