"""The tag that travels with every provider call: this installation's mark and the operation's id."""

import hashlib
import re
import secrets
from typing import NamedTuple

from core import db
from core.ids import ID_BODY
from core.models import Installation
from core.ttl_cache import cached

_TAG = re.compile(f"cuadre-([0-9a-f]{{8}})-(op_{ID_BODY})")
_SAVING_TAG = re.compile(f"cuadre-([0-9a-f]{{8}})-((?:op|set)_{ID_BODY})")
# Starts the order of each trial payment, which is one that `cuadre verify_account` makes. An order never changes,
# and it comes back from the provider when a restored backup is recovered.
TRIAL_ORDER_PREFIX = "cuadre-verify-"


class Tag(NamedTuple):
    installation: str
    operation_id: str


@cached
def installation() -> str:
    for (tag,) in db.run("SELECT tag FROM core_installation"):
        return tag
    return Installation.objects.get_or_create(defaults={"tag": secrets.token_hex(4)})[0].tag


def tag_of(operation_id: str) -> str:
    return f"cuadre-{installation()}-{operation_id}"


def parse(text: str) -> Tag | None:
    found = _TAG.fullmatch(text)
    return Tag(*found.groups()) if found else None


def is_trial(order: str) -> bool:
    """A trial payment is booked like any other, but it has no events and does not count as a sale."""
    return order.startswith(TRIAL_ORDER_PREFIX)


def setup_tag(consent_id: str) -> str:
    return tag_of(f"set_{consent_id.partition('_')[2]}")


def saving_id(text: str) -> str:
    """The id in this installation's tag of an attempt or of a setup's page. Empty for any other text."""
    found = _SAVING_TAG.fullmatch(text)
    return found[2] if found and found[1] == installation() else ""


def customer_reference(merchant_id: str, customer: str) -> str:
    """What providers are told of a customer, since the shop's own id may be an e-mail address."""
    return "cr_" + hashlib.sha256(f"{installation()}:{merchant_id}:{customer}".encode()).hexdigest()[:28]
