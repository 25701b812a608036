"""Settlement batches: what each movement nets, and the settlement details report that lists them."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from sandbox.providers.adyen.objects import DECIMALS, ISO_DECIMALS, Modification, Payment, in_major_units

COLUMNS = (
    "Company Account,Merchant Account,Psp Reference,Merchant Reference,Payment Method,Creation Date,TimeZone,"
    "Type,Modification Reference,Gross Currency,Gross Debit (GC),Gross Credit (GC),Exchange Rate,Net Currency,"
    "Net Debit (NC),Net Credit (NC),Commission (NC),Markup (NC),Scheme Fees (NC),Interchange (NC),"
    "Payment Method Variant,Modification Merchant Reference,Batch Number"
)
_DEBITS = ("Refunded", "Chargeback", "SecondChargeback", "SettledReversed")


class Entry(NamedTuple):
    """In major units, and positive when it adds to the balance."""

    type: str
    at: float
    currency: str
    net: Decimal
    text: str = ""
    payment: Payment | None = None
    modification: Modification | None = None
    fee: Decimal = Decimal(0)
    rate: Decimal = Decimal(1)


@dataclass
class Batches:
    fee_percent: Decimal = Decimal("1.5")
    fixed_fee: int = 25
    dispute_fee: int = 2000
    settlement_currency: str | None = None
    rate: Decimal = Decimal(1)
    closed: list[list[Entry]] = field(default_factory=list)
    open: list[Entry] = field(default_factory=list)

    def book(self, kind: str, payment: Payment, modification: Modification, at: float) -> None:
        currency = self.settlement_currency or payment.currency
        rate = Decimal(1) if currency == payment.currency else self.rate
        gross = _rounded(in_major_units(modification.amount, payment.currency) * rate, currency)
        fee = Decimal(0)
        if kind == "Settled":
            fee = gross * self.fee_percent / 100 + in_major_units(self.fixed_fee, currency)
        elif kind == "Chargeback":
            fee = in_major_units(self.dispute_fee, currency)
        fee = _rounded(fee, currency)
        net = (-gross if kind in _DEBITS else gross) - fee
        self.open.append(Entry(kind, at, currency, net, "", payment, modification, fee, rate))

    def balances(self) -> dict[str, Decimal]:
        found: defaultdict[str, Decimal] = defaultdict(Decimal)
        for entry in self.open:
            found[entry.currency] += entry.net
        return {currency: balance for currency, balance in found.items() if balance}

    def close(self, at: float) -> None:
        """Every batch sums to zero: what was not paid out is carried into the next."""
        number, left = len(self.closed) + 1, self.balances().items()
        self.open += [
            Entry("Balancetransfer", at, code, -net, f"To batch {number + 1}") for code, net in left
        ]
        self.closed.append(self.open)
        self.open = [Entry("Balancetransfer", at, code, net, f"From batch {number}") for code, net in left]

    def report(self, merchant_account: str, numbers: Iterable[int]) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, COLUMNS.split(","), lineterminator="\n")
        writer.writeheader()
        for number in numbers:
            whose = {
                "Company Account": "Sandbox",
                "Merchant Account": merchant_account,
                "Batch Number": number,
            }
            writer.writerows(_row(entry) | whose for entry in self.closed[number - 1])
        return text.getvalue()


def _rounded(amount: Decimal, currency: str) -> Decimal:
    """To what both Adyen and the bank can count."""
    return amount.quantize(Decimal(1).scaleb(-min(DECIMALS[currency], ISO_DECIMALS[currency])), ROUND_HALF_UP)


def _row(entry: Entry) -> dict[str, object]:
    row: dict[str, object] = {
        "Creation Date": f"{datetime.fromtimestamp(entry.at, UTC):%Y-%m-%d %H:%M:%S}",
        "TimeZone": "UTC",
        "Type": entry.type,
        "Modification Reference": entry.text,
        "Net Currency": entry.currency,
        f"Net {'Debit' if entry.net < 0 else 'Credit'} (NC)": f"{abs(entry.net):f}",
    }
    if (payment := entry.payment) and (modification := entry.modification):
        gross = in_major_units(modification.amount, payment.currency)
        row |= {
            "Psp Reference": payment.id,
            "Merchant Reference": payment.reference,
            "Payment Method": payment.variant,
            "Payment Method Variant": payment.variant,
            "Modification Reference": modification.id,
            "Modification Merchant Reference": modification.reference,
            "Gross Currency": payment.currency,
            f"Gross {'Debit' if entry.type in _DEBITS else 'Credit'} (GC)": f"{gross:f}",
            "Exchange Rate": f"{entry.rate:f}",
            "Commission (NC)": f"{entry.fee:f}",
        }
    return row
