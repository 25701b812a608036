"""What PayPal's three reports share: event codes, and one key for a movement whichever report shows it."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import lru_cache

from reconciliation.formats.errors import Unreadable
from reconciliation.formats.limits import MAX_TEXT_CHARS
from reconciliation.formats.providers.base import our_tag, refuse_rounded
from reconciliation.formats.rows import Row, RowKind

# By whole event code, or else by its group.
CODES = {
    RowKind.CAPTURE: "T00",
    RowKind.FEE: "T01 T1108 T1109",
    RowKind.CONVERSION: "T02",
    RowKind.ADJUSTMENT: "T03 T07 T08 T09 T12 T14 T19 T99 T1103 T1104 T1117",
    RowKind.FINANCING: "T16 T18 T97 T2004",
    RowKind.TRANSFER: "T05 T06 T10 T20 T22 T30 T50 T1102 T1113 T1114 T1115 T1119",
    RowKind.TAX: "T23",
    RowKind.PAYOUT: "T04 T17",
    RowKind.PAYOUT_REVERSAL: "T1101",
    RowKind.REFUND: "T1107",
    RowKind.CAPTURE_REVERSAL: "T1106",
    RowKind.REVERSAL: "T1100 T1112 T1116 T1118",
    RowKind.CHARGEBACK: "T1201",
    RowKind.CHARGEBACK_REVERSAL: "T1202 T1205 T1207 T1208",
    RowKind.HOLD: "T15 T21 T1105 T1110 T1111",
    # Authorizations, and rows that are for display only.
    RowKind.LIFECYCLE: "T13 T98",
}
KINDS = {code: kind for kind, codes in CODES.items() for code in codes.split()}
# What a kind is when the money moves the other way, as for a purchase that the merchant made, or its refund.
WHEN_INCOMING = {
    RowKind.HOLD: RowKind.RELEASE,
    RowKind.PAYOUT: RowKind.PAYOUT_REVERSAL,
    RowKind.CHARGEBACK: RowKind.CHARGEBACK_REVERSAL,
    RowKind.REFUND: RowKind.REVERSAL,
    RowKind.CAPTURE_REVERSAL: RowKind.REVERSAL,
}
WHEN_OUTGOING = {RowKind.CAPTURE: RowKind.TRANSFER, RowKind.CHARGEBACK_REVERSAL: RowKind.CHARGEBACK}


@lru_cache(maxsize=256)
def kind_of(code: str) -> RowKind:
    return KINDS.get(code.upper()) or KINDS.get(code.upper()[:3], RowKind.UNKNOWN)


@dataclass
class References:
    transaction: str
    parent: str
    invoice: str
    custom: str
    bank: str
    account: str = ""


def row(
    line: int,
    kind: RowKind,
    word: str,
    moment: tuple[date, datetime | None],
    currency: str,
    gross: int,
    net: int,
    references: References,
    contradiction: str = "",
) -> Row:
    own = references.transaction
    if not own:
        raise Unreadable("the transaction id is missing")
    refuse_rounded(own)
    kind = (WHEN_INCOMING if gross > 0 else WHEN_OUTGOING).get(kind, kind)
    day, time = moment
    key = f"{own}|{currency}|{gross}"
    # An order's tag travels as the custom field and a capture's as the invoice id.
    invoice, custom = our_tag(references.invoice), our_tag(references.custom)
    tag, payment_tag, payment, payout = invoice or custom, custom, references.parent, ""
    match kind:
        case RowKind.CAPTURE:
            payment = own
        case RowKind.REFUND:
            # It replaces the custom field with its own, and inherits the invoice id.
            tag, payment_tag = custom or invoice, invoice
        case RowKind.HOLD | RowKind.RELEASE:
            # These reuse one transaction id, and the same amount can be held again.
            key += f"|{time.astimezone(UTC).date() if time else day}"
        case RowKind.TRANSFER if tag:
            # It concerns a buyer's payment, whose own record may hold the same money.
            kind = RowKind.UNKNOWN
        case RowKind.PAYOUT:
            payment, payout = "", own
        case RowKind.PAYOUT_REVERSAL:
            payment, payout = "", references.parent or own
    return Row(
        line, key, kind, word, day, time, currency, gross, gross - net, net, currency, gross, payment, own, "", tag,
        payment_tag, payout, references.bank, references.account,
        "" if invoice else references.invoice[:MAX_TEXT_CHARS], None, "", contradiction,
    )  # fmt: skip
