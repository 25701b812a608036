"""Reads a request's JSON, and refuses what must never be stored: card data, and text PostgreSQL cannot hold."""

import json
import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from django.http import HttpRequest

from core.http.problems import Problem, read_body

# Apart from a cart, the largest real body is a 3DS result, which stays under 50 kB.
MAX_BODY_BYTES = 128 * 1024
MAX_BODY_WITH_ITEMS_BYTES = 512 * 1024
MAX_ITEMS = 500
# An item, with the name and value of each of its fields.
_VALUES_PER_ITEM = 9
MAX_DEPTH = 8
# Each value, and each group of digits in a text, is screened. Both limits are above what full metadata holds.
MAX_VALUES = 1000
MAX_DIGIT_GROUPS = 13_000

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Text in which this finds nothing is storable, and has too few digits together for a card number or a code.
_WORTH_SCREENING = re.compile("\\d[ .-]?\\d|[\x00\ud800-\udfff]")
_MAX_REMEMBERED_NAME = 40
_DIGIT_GROUPS = re.compile(r"(?<![A-Za-z0-9])\d+(?:[ .\-]\d+)*(?![A-Za-z0-9])", re.ASCII)
# The lengths that each network issues, by its leading digits.
_ISSUED = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12,17}|35\d{14,17}|(5[06-8]|6\d)\d{14,17}"
)
_CODE_WORDS = r"cvc2?|cvv2?|cvn|csc|ccv|security.?code|card.?code|verification.?value"
_CODE_NAME = re.compile(
    rf"(?:^|[^a-z]|card|encrypted)(?:{_CODE_WORDS})(?:[^a-z]|$|code|number)", re.IGNORECASE
)
_CODE_IN_TEXT = re.compile(
    rf"(?<![a-z])(?:{_CODE_WORDS})[\W_]{{1,5}}(?:is )?\d{{3,4}}(?![a-z\d])", re.IGNORECASE
)
_JOINED_DIGITS = re.compile(r"\d[ .\-](?=\d)", re.ASCII)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
# Words in a field's name or text that say what kind of number it holds.
_CARD_WORD = re.compile(r"card|visa|payment.?method|(?<![a-z])(?:pan|cc)(?![a-z])", re.IGNORECASE)
# Too weak to doubt a phone number or an SKU, and enough to doubt a number that only might be a barcode.
_CARD_HINT = re.compile(
    r"credit|debit|account|acct|tarjeta|carte|karte|cart[aã]o|(?<![\d/])(?:0?[1-9]|1[0-2]) ?/ ?(?:20)?\d\d(?![\d/])",
    re.IGNORECASE,
)
_EXPIRY_WORD = re.compile(
    r"expir|valid.?(?:thru|until)|(?<![a-z])exp(?:[^a-z]|$|month|year|date)", re.IGNORECASE
)
_BARCODE_WORD = re.compile(r"bar.?code|gtin|sscc|(?<![a-z])(?:ean|upc|itf)(?![a-z])", re.IGNORECASE)
# Where a shop names its products.
_PRODUCT_FIELDS = ("metadata", "description", "items", "reason")
_BARE_CODE = re.compile(r"\s*\d{3,4}\s*")
# The shop's own numbers can look like a card's by chance, and are no place where one is put by mistake.
_NOT_SCREENED = {
    *("order", "amount", "return_url", "customer_email", "customer", "buyer.ip", "buyer.user_agent"),
    *("items.sku", "items.unit_amount", "shipping_amount", "tax_amount", "discount_amount"),
    *("shipping.phone", "billing.phone"),
}
# Elsewhere, as in metadata, such a number is known by the field's name or by the word before it.
_OWN_NUMBER_LABEL = re.compile(
    r"(?:phone|mobile|(?<![a-z])tel|sku|customer)[\W_]?(?:id|number|no|ref)?[\W_]{0,3}$", re.IGNORECASE
)
_MAX_PHONE_DIGITS = 15


def invalid(errors: dict[str, str], code: str = "invalid_request") -> Problem:
    detail = " ".join(f"{name}: {message}" for name, message in errors.items())
    return Problem(
        400, code, detail, errors=[{"field": name, "message": text} for name, text in errors.items()]
    )


def read_json(request: HttpRequest) -> dict[str, Any]:
    raw = read_body(request, MAX_BODY_WITH_ITEMS_BYTES)
    if len(raw) > MAX_BODY_BYTES and b'"items"' not in raw:
        detail = f"A body without `items` may have at most {MAX_BODY_BYTES} bytes."
        raise Problem(413, "request_too_large", detail)
    # Broken bytes become lone surrogates, so that the field that holds them can be named.
    text = raw.decode(errors="surrogateescape")
    try:
        body = json.loads(text) if text.strip() else {}
    except RecursionError:
        raise invalid({"body": f"It may be nested at most {MAX_DEPTH} deep."}) from None
    except ValueError as error:
        raise invalid({"body": f"It is not JSON: {error}."}) from None
    if not isinstance(body, dict):
        raise invalid({"body": "It must be a JSON object."})
    if len(text) > 2 * MAX_VALUES:
        _check_size(body)
    screen(body)
    if _BARE_CODE.fullmatch(str(body.get("payment_method", ""))):
        raise _card_data("payment_method")
    return body


def screen(body: dict[str, Any]) -> None:
    """Raises a Problem if it holds card data, or anything else that cannot be stored."""
    _screen(body, "", 0, card_data=True)


def _check_size(body: dict[str, Any]) -> None:
    items = len(body["items"]) if isinstance(body.get("items"), list) else 0
    if items > MAX_ITEMS:
        raise invalid({"items": f"Give at most {MAX_ITEMS}. Put the rest together as one item."})
    values: list[Any] = [body]
    groups = 0
    for value in values:
        if isinstance(value, str):
            groups += len(_JOINED_DIGITS.findall(value))
        elif isinstance(value, (dict, list)):
            values += [*value, *value.values()] if isinstance(value, dict) else value
            if len(values) > MAX_VALUES + items * _VALUES_PER_ITEM:
                raise invalid(
                    {"body": f"Beside its items, it may hold at most {MAX_VALUES} names and values."}
                )
    if groups > MAX_DIGIT_GROUPS:
        raise invalid({"body": f"Its texts may hold at most {MAX_DIGIT_GROUPS} groups of digits in rows."})


def check_text(name: str, text: str) -> None:
    if _UNSTORABLE.search(text):
        raise invalid({name: "It holds a NUL character or broken Unicode."})


def _screen(value: Any, name: str, depth: int, *, card_data: bool, siblings: Iterable[str] = ()) -> None:
    """`siblings` are the names of the fields beside it."""
    if isinstance(value, str):
        if _WORTH_SCREENING.search(value):
            check_text(name, value)
            if card_data and _holds_card_data(name, value, siblings):
                raise _card_data(name)
    elif isinstance(value, (dict, list)) and depth >= MAX_DEPTH:
        raise invalid({name: f"It may be nested at most {MAX_DEPTH} deep."})
    elif isinstance(value, list):
        for item in value:
            _screen(item, name, depth + 1, card_data=card_data, siblings=siblings)
    elif isinstance(value, dict):
        for key, item in value.items():
            path = f"{name}.{key[:100]}" if name and key else name or key[:100]
            if len(key) > _MAX_REMEMBERED_NAME or not _is_harmless_name(key):
                # A key is screened before it is ever repeated in an answer.
                _screen(key, name or "body", depth, card_data=card_data)
                if card_data and item and _CODE_NAME.search(key) and any(map(str.isdigit, str(item))):
                    raise _card_data(path)
            _screen(item, path, depth + 1, card_data=card_data and path not in _NOT_SCREENED, siblings=value)
    elif isinstance(value, (int, float)):
        if card_data and _holds_card_data(name, str(value), siblings):
            raise _card_data(name)
        if not abs(value) < 2**63 or math.isnan(value):
            raise invalid({name: "The number is too large."})


@lru_cache(maxsize=1024)
def _is_harmless_name(key: str) -> bool:
    return not (_WORTH_SCREENING.search(key) or _CODE_NAME.search(key))


def _holds_card_data(name: str, text: str, siblings: Iterable[str]) -> bool:
    # A product may well be called "CSC 101".
    if _CODE_IN_TEXT.search(text) and name != "items.name":
        return True
    runs = _long_numbers(name, text) if len(text) >= 13 else []
    barcode_lengths = _barcode_lengths(name, text, siblings) if runs else ()
    for found in runs:
        groups = re.split(r"\D", found)
        # A number may be followed or preceded by its expiry, so every run of whole groups is tried.
        for start in range(len(groups)):
            digits = ""
            for group in groups[start : start + 19]:
                digits += group
                if len(digits) > 19 or (len(group) in barcode_lengths and _passes_gs1(group)):
                    break
                if (
                    len(digits) >= 13
                    and _ISSUED.fullmatch(digits)
                    and _passes_luhn(digits)
                    and not (len(digits) in barcode_lengths and _is_printed_barcode(digits, groups[start:]))
                ):
                    return True
    return False


def _long_numbers(name: str, text: str) -> list[str]:
    """Runs of digits that are long enough for a card, apart from phone numbers, SKUs and customer ids."""
    found = [run for run in _DIGIT_GROUPS.finditer(text) if len(run[0]) >= 13]
    if found and not _CARD_WORD.search(f"{name} {text}"):
        found = [run for run in found if not _is_shops_own(name, run)]
    return [run[0] for run in found]


def _is_shops_own(name: str, run: re.Match[str]) -> bool:
    before = run.string[max(0, run.start() - 20) : run.start()]
    if before.endswith("+") and sum(map(str.isdigit, run[0])) <= _MAX_PHONE_DIGITS:
        return True
    return bool(_OWN_NUMBER_LABEL.search(before or name))


def _barcode_lengths(name: str, text: str, siblings: Iterable[str]) -> tuple[int, ...]:
    """The lengths at which a number with a barcode's check digit is taken for a barcode.

    One barcode in ten passes a card's check digit too, so only the context can tell them apart. Cards of 13 digits
    have all but gone, so such a number is a barcode where a product may be named, unless anything hints at a card.
    Longer cards are in use, so there it must be called a barcode.
    """
    context = f"{name} {text}"
    if _BARCODE_WORD.search(context):
        return (13, 14, 18)
    is_card = (
        _CARD_WORD.search(context)
        or _CARD_HINT.search(context)
        or _EXPIRY_WORD.search(" ".join((context, *siblings)))
    )
    return (13,) if name.startswith(_PRODUCT_FIELDS) and not is_card else ()


def _is_printed_barcode(digits: str, groups: list[str]) -> bool:
    """A card's number starts with a group of four, and a barcode's does not."""
    return len(groups[0]) != 4 and _passes_gs1(digits)


def _passes_gs1(digits: str) -> bool:
    return (sum(map(int, digits[::-2])) + 3 * sum(map(int, digits[-2::-2]))) % 10 == 0


def _passes_luhn(digits: str) -> bool:
    codes = digits.encode()
    return (sum(codes[::-2]) + sum(codes[-2::-2].translate(_DOUBLED)) - ord("0") * len(codes)) % 10 == 0


def _card_data(name: str) -> Problem:
    message = "It looks like a card number or security code. Send only the provider's token."
    return invalid({name: message}, "card_data_refused")
