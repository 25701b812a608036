"""Telling our own references from other people's, and from ones that a spreadsheet has damaged."""

import re

from reconciliation.formats.errors import Unreadable

TAG_PREFIX = "cuadre-"
SHOWN_AS_NUMBER = re.compile(r"\d[.,]\d+[eE]\+\d+|\d{1,3}([.,\s]\d{3}){4,}")


def our_tag(text: str) -> str:
    return text if text.startswith(TAG_PREFIX) else ""


def refuse_rounded(reference: str) -> None:
    """A spreadsheet saves a long number as 4.81477E+15, and the digits that it drops are gone."""
    if SHOWN_AS_NUMBER.fullmatch(reference):
        raise Unreadable("is a reference that a spreadsheet has turned into a number", value=reference)
