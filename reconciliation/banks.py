"""A merchant's bank accounts, and the saved mappings that their statements are read with."""

from django.db import transaction

from core import audit_log
from reconciliation.formats import Options
from reconciliation.models import BankAccount


def normal_number(written: str) -> str:
    return "".join(written.split()).upper()


@transaction.atomic
def save_mapping(merchant_id: str, bank_account: str, options: Options, *, actor: str) -> BankAccount:
    """Remember how this account's statements are read. A later file that needs a mapping finds it by itself.

    `bank_account` is its number, or any name if its statements give none.
    """
    saved, _ = BankAccount.objects.update_or_create(
        merchant_id=merchant_id, number=normal_number(bank_account), defaults={"options": options.to_json()}
    )
    audit_log.record(
        actor=actor,
        action="bank_mapping.save",
        subject=saved.number,
        merchant_id=merchant_id,
        **saved.options,
    )
    return saved


def saved_mappings(merchant_id: str) -> dict[str, Options]:
    """Each known bank account's number, with its options. They are empty where its format needs none."""
    accounts = BankAccount.objects.filter(merchant_id=merchant_id).order_by("number")
    return {account.number: Options.from_json(account.options) for account in accounts}
