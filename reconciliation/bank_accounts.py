"""A merchant's bank accounts, and the saved mappings that their statements are read with."""

from django.db import transaction

from core.audit import audit_log
from core.audit.changes import Settings
from reconciliation.formats import Options, RowKind, Unreadable
from reconciliation.models import BankAccount, Import, ReportRow, StagedRow

# What a merchant's one bank account is called while no statement gives its number.
UNNAMED = "MAIN"


def normal_number(written: str) -> str:
    return "".join(written.split()).upper()


def settings_of(account: BankAccount) -> Settings:
    options = dict(account.options)
    columns = options.pop("mapping", None) or {}
    return options | {f"{role}_column": name for role, name in columns.items()}


def settings_by_number(merchant_id: str) -> dict[str, Settings]:
    return {each.number: settings_of(each) for each in BankAccount.objects.filter(merchant_id=merchant_id)}


@transaction.atomic
def save_mapping(merchant_id: str, bank_account: str, options: Options, *, actor: str) -> BankAccount:
    """Remember how this account's statements are read. Its later files find this by themselves.

    `bank_account` is its number, or any name if its statements give none.
    """
    saved, _ = BankAccount.objects.select_for_update(no_key=True).get_or_create(
        merchant_id=merchant_id, number=normal_number(bank_account)
    )
    before, saved.options = settings_of(saved), options.to_json()
    saved.save(update_fields=["options"])
    about = {"subject": saved.number, "merchant_id": merchant_id}
    audit_log.record_change(before, settings_of(saved), actor=actor, action="bank_mapping.save", **about)
    return saved


def saved_mappings(merchant_id: str) -> dict[str, Options]:
    """Each known bank account's number, with its options. They are empty where its format needs none."""
    accounts = BankAccount.objects.filter(merchant_id=merchant_id).order_by("number")
    return {account.number: Options.from_json(account.options) for account in accounts}


def currencies_of(merchant_id: str, number: str) -> set[str]:
    """Those of the account's stored lines."""
    lines = ReportRow.objects.filter(
        merchant=merchant_id, kind=RowKind.BANK_LINE, scope=f"{merchant_id}:{number}"
    )
    return set(lines.values_list("currency", flat=True).distinct())


def which_account(numbers: list[str]) -> Unreadable:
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
            raise which_account(used)
        known = used or list(saved_mappings(file.merchant_id))
        file.bank_account = known[0] if len(known) == 1 else UNNAMED
    for number in {each or file.bank_account for each in numbers}:
        BankAccount.objects.update_or_create(
            merchant_id=file.merchant_id,
            number=number,
            defaults={"options": file.options} if file.options else {},
        )
