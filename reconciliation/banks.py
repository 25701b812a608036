"""A merchant's bank accounts, and the saved mappings that their statements are read with."""

from typing import IO

from django.db import transaction

from core import audit_log
from reconciliation.formats import Format, Options, Unreadable, open_report, preview
from reconciliation.models import BankAccount, Import, StagedRow

# What a merchant's one bank account is called while no statement gives its number.
UNNAMED = "MAIN"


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


def recall_options(file: Import, content: IO[bytes]) -> tuple[Options, str]:
    """For a file that came without options: those of the last one like it, and whose bank account it is."""
    try:
        format = open_report(content).format
    except Unreadable as fault:
        if not fault.option:
            raise
        format = Format.BANK_CSV
    if format.source != "bank":
        earlier = Import.objects.filter(account=file.account_id, format=format, status=Import.Status.DONE)
        last = earlier.exclude(options={}).order_by("id").last()
        return Options.from_json(last.options if last else {}), ""
    saved = saved_mappings(file.merchant_id)
    if file.bank_account:
        return saved.get(file.bank_account, Options()), file.bank_account
    fitting = [
        (options, number)
        for number, options in saved.items()
        if format is Format.BANK_CSV and options.to_json() and _fits(content, options)
    ]
    if len(fitting) > 1:
        raise _which([number for _, number in fitting])
    return fitting[0] if fitting else (Options(), "")


def _fits(content: IO[bytes], options: Options) -> bool:
    try:
        preview(content, options, count=1)
    except Unreadable:
        return False
    return True


def _which(numbers: list[str]) -> Unreadable:
    fix = f"Say which: {', '.join(sorted(numbers))}, or a new one"
    return Unreadable("this could be a statement of more than one bank account", fix, option="bank_account")


def name_account(file: Import) -> None:
    """Note a statement's bank accounts and options, and decide whose its lines are if it does not say."""
    written = StagedRow.objects.filter(file=file).values_list("named_account", flat=True).distinct()
    numbers = {normal_number(each) for each in written}
    if "" in numbers and not file.bank_account:
        # The same answer as for earlier files, or their overlap would be stored twice.
        earlier = Import.objects.filter(merchant=file.merchant_id, rows_taken__gt=0).exclude(bank_account="")
        used = list(earlier.values_list("bank_account", flat=True).distinct())
        if len(used) > 1:
            raise _which(used)
        known = used or list(saved_mappings(file.merchant_id))
        file.bank_account = known[0] if len(known) == 1 else UNNAMED
    for number in {each or file.bank_account for each in numbers}:
        BankAccount.objects.update_or_create(
            merchant_id=file.merchant_id,
            number=number,
            defaults={"options": file.options} if file.options else {},
        )
