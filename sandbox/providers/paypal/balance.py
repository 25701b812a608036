"""A PayPal account's balance: a transaction for each movement, as Transaction Search and the report show it."""

import csv
import io
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from sandbox.providers.paypal.resources import Capture, Json, decimals, money, present, stamp

# PayPal's transaction event codes.
CARD_PAYMENT, WALLET_PAYMENT, WITHDRAWAL, WITHDRAWAL_RETURNED = "T0005", "T0006", "T0400", "T1101"
REVERSAL, REFUND, REFUND_RETURNED, CHARGEBACK, CHARGEBACK_RETURNED = (
    "T1106",
    "T1107",
    "T1100",
    "T1201",
    "T1202",
)
CHARGEBACK_FEE = "T0106"

COLUMNS = (
    *("Transaction ID", "Invoice ID", "PayPal Reference ID", "PayPal Reference ID Type"),
    *("Transaction Event Code", "Transaction Initiation Date", "Transaction Completion Date"),
    *("Transaction Debit or Credit", "Gross Transaction Amount", "Gross Transaction Currency"),
    *("Fee Debit or Credit", "Fee Amount", "Fee Currency", "Custom Field", "Consumer ID"),
    *("Payment Tracking ID", "Store ID", "Bank Reference ID"),
)


@dataclass(slots=True, kw_only=True, eq=False)
class Transaction:
    id: str
    code: str
    at: float
    amount: int  # signed
    currency: str
    fee: int = 0
    parent: str = ""
    invoice_id: str = ""
    custom_id: str = ""
    bank_reference: str = ""

    def json(self) -> Json:
        return present(
            transaction_id=self.id,
            paypal_reference_id=self.parent,
            paypal_reference_id_type=self.parent and "TXN",
            transaction_event_code=self.code,
            transaction_initiation_date=stamp(self.at),
            transaction_updated_date=stamp(self.at),
            transaction_amount=money(self.amount, self.currency),
            fee_amount=self.fee and money(-self.fee, self.currency),
            transaction_status="S",
            invoice_id=self.invoice_id,
            custom_field=self.custom_id,
            bank_reference_id=self.bank_reference,
        )

    def cells(self) -> list[object]:
        when = _report_time(self.at)
        return [
            *(self.id, self.invoice_id, self.parent, self.parent and "TXN", self.code, when, when),
            *(*_directed(self.amount, self.currency), self.currency),
            *(*_directed(-self.fee, self.currency), self.currency),
            *(self.custom_id, "", "", "", self.bank_reference),
        ]


class Balance:
    def __init__(self) -> None:
        self.transactions: list[Transaction] = []
        self.available: Counter[str] = Counter()
        # Fixed fees are in the smallest unit of the payment's currency.
        self.fee_percent, self.fixed_fee, self.dispute_fee = Decimal("2.9"), 35, 1600

    def fee_on(self, amount: int) -> int:
        return int((amount * self.fee_percent / 100).to_integral_value(ROUND_HALF_UP)) + self.fixed_fee

    def book(self, transaction: Transaction) -> Transaction:
        self.transactions.append(transaction)
        self.available[transaction.currency] += transaction.amount - transaction.fee
        return transaction

    def book_on(self, capture: Capture, own_id: str, code: str, amount: int, at: float) -> Transaction:
        """A movement that follows from a capture, and inherits its references."""
        return self.book(
            Transaction(
                id=own_id,
                code=code,
                at=at,
                amount=amount,
                currency=capture.order.currency,
                parent=capture.id,
                invoice_id=capture.invoice_id,
                custom_id=capture.order.custom_id,
            )
        )

    def up_to(self, withdrawal: Transaction) -> list[Transaction]:
        """What a withdrawal paid out, and last the withdrawal itself."""
        members: list[Transaction] = []
        for each in self.transactions:
            if each.currency == withdrawal.currency:
                members.append(each)
                if each is withdrawal:
                    break
                if each.code == WITHDRAWAL:
                    members.clear()
        return members


def settlement_report(transactions: Sequence[Transaction], account_number: str, now: float) -> str:
    """Each currency starts from zero, since a report begins at the account's start or after a withdrawal."""
    footers = []
    for currency in sorted({each.currency for each in transactions}):
        own = [each for each in transactions if each.currency == currency]
        credits, debits = (sum(max(sign * each.amount, 0) for each in own) for sign in (1, -1))
        fees = sum(each.fee for each in own)
        totals = [_directed(total, currency)[1] for total in (credits, debits, 0, fees)]
        balances = ["CR", 0, *_directed(credits - debits - fees, currency)]
        footers.append([currency, *totals, *balances, *balances, "CR", 0, "CR", 0, len(own)])
    began, count = transactions[0].at if transactions else now, len(transactions)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [
            ["RH", _report_time(now), "A", account_number, 11],
            ["FH", 1],
            ["SH", _report_time(began), _report_time(now), account_number, ""],
            ["CH", *COLUMNS],
            *(["SB", *each.cells()] for each in transactions),
            *(["SF", *footer] for footer in footers),
            ["SC", count],
            *(["RF", *footer] for footer in footers),
            ["RC", count],
            ["FF", count],
        ]
    )
    return text.getvalue()


def _directed(amount: int, currency: str) -> tuple[str, int]:
    """The report writes every currency in hundredths, with the sign apart."""
    return "DR" if amount < 0 else "CR", abs(amount) * 10 ** (2 - decimals(currency))


def _report_time(at: float) -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S +0000", time.gmtime(at))
