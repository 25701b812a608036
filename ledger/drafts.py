"""What other apps hand to the ledger: plain values, made without a database."""

from datetime import datetime
from typing import NamedTuple

from django.db import models


class Account(models.TextChoices):
    PROCESSOR_RECEIVABLE = "processor_receivable"
    MERCHANT_PAYABLE = "merchant_payable"
    SUSPENSE = "suspense"
    OUTSIDE_ACTIVITY = "outside_activity"
    PROVIDER_FEES = "provider_fees"
    CHARGEBACKS = "chargebacks"
    PROVIDER_ADJUSTMENTS = "provider_adjustments"
    PROVIDER_FINANCING = "provider_financing"
    TRANSFERS = "transfers"
    TAX_WITHHELD = "tax_withheld"
    CURRENCY_CONVERSION = "currency_conversion"
    PAYOUTS_IN_TRANSIT = "payouts_in_transit"
    BANK = "bank"


class EntryDraft(NamedTuple):
    """One entry. A positive amount is a debit and a negative one a credit."""

    account: Account
    amount: int
    currency: str


class JournalDraft(NamedTuple):
    source_key: str
    # What it books, such as `capture`, `refund` or `fee`. Reports group by it.
    kind: str
    merchant_id: str
    provider_account_id: str
    lines: tuple[EntryDraft, ...]
    actor: str
    # When the money moved. Its day in the merchant's time zone is the effective date.
    effective_at: datetime
    operation_id: str = ""
    # The source key of the journal that this one reverses or corrects. It may be in the same batch.
    compensates: str = ""
    memo: str = ""


class HoldDraft(NamedTuple):
    """What one cause holds now. An amount of zero releases it."""

    key: str
    merchant_id: str
    provider_account_id: str
    currency: str
    amount: int
    reason: str
