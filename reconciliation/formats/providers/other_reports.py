"""Telling a payment provider's report that Cuadre does not read from a bank's table.

Both have dates and amounts. Read as a statement, a report's payout row would pass for the deposit.
"""

import re

from payments.providers import get_adapter
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.providers.paypal import activity as paypal_activity
from reconciliation.formats.providers.traits import READERS
from reconciliation.formats.reading.columns import Header

# A bank may show a payout's id as its reference, but never as a line's own id, and it knows of no charge.
STRIPE_PAYMENT = re.compile(r"(ch|py|pi)_[A-Za-z0-9]+")
STRIPE_OBJECT = re.compile(r"(ch|py|pi|re|dp|du|po|tr|txn)_[A-Za-z0-9]+")


def refuse_providers_table(header: Header) -> None:
    if whose := _provider(header):
        cause = f"this looks like a report from {whose}, and is not one that Cuadre reads"
        fix = (
            "Import Stripe's itemized balance report, Adyen's settlement details, "
            "or PayPal's activity download or settlement report"
        )
        raise Unreadable(cause, fix, line=header.line)


def _provider(header: Header) -> str:
    for provider, reader in READERS.items():
        if header.has(reader.own_columns):
            return get_adapter(provider).label
    for cells in header.first_dated_rows():
        for name, cell in zip(header.names, cells, strict=False):
            if (STRIPE_OBJECT if name in ("id", "source") else STRIPE_PAYMENT).fullmatch(cell):
                return "Stripe"
    before_fees = f"{paypal_activity.GROSS} fee fees"
    return "a payment provider" if header.has(before_fees, paypal_activity.NET) else ""
