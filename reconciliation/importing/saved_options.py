"""Choosing the saved options that a file is read with. What the file states comes before them."""

from dataclasses import replace
from typing import IO

from reconciliation import bank_accounts
from reconciliation.formats import (
    BANK_CSV,
    Format,
    Mapping,
    Options,
    Proposal,
    Unreadable,
    preview,
    propose_mapping,
)
from reconciliation.formats.banks.mapping import is_complete
from reconciliation.models import Import

# The rows in which a file may show another notation than the saved one. Further on, that refuses the file.
ROWS_TRIED = 2000


def recall(file: Import, content: IO[bytes], format: Format) -> tuple[Options, str]:
    """The options that came with the file, completed by the saved ones, and whose bank account it is."""
    given, bank_account = Options.from_json(file.options), file.bank_account
    if given.mapping:
        return given, bank_account
    if format.source != "bank":
        earlier = Import.objects.filter(account=file.account_id, format=format, status=Import.Status.DONE)
        last = earlier.exclude(options={}).order_by("id").last()
        saved = Options.from_json(last.options if last else {})
    else:
        accounts = bank_accounts.saved_mappings(file.merchant_id)
        if format == BANK_CSV:
            bank_account = _account_of_table(file, content, accounts)
        saved = accounts.get(bank_account, Options())
    options = Options.from_json(saved.to_json() | given.to_json())
    for notation in ("date_order", "decimal_mark"):
        if getattr(saved, notation) and not getattr(given, notation):
            without = Options.from_json(options.to_json() | {notation: ""})
            if not _can_read(content, options) and _can_read(content, without):
                options = without
    return options, bank_account


def _can_read(content: IO[bytes], options: Options) -> bool:
    try:
        preview(content, options, count=ROWS_TRIED)
    except Unreadable:
        return False
    return True


def fitting_accounts(content: IO[bytes], accounts: dict[str, Options], encoding: str) -> dict[str, Proposal]:
    """The accounts whose saved options can read this table, each with what the table says when read so."""
    fitting = {}
    for number, options in accounts.items():
        if not options.to_json():
            continue
        try:
            found = propose_mapping(content, replace(options, encoding=encoding or options.encoding))
        except Unreadable:
            continue
        # Where the saved mapping does not fit, another one is proposed.
        if is_complete(found.mapping) and set(found.mapping.columns()) >= set(
            (options.mapping or Mapping()).columns()
        ):
            fitting[number] = found
    return fitting


def _account_of_table(file: Import, content: IO[bytes], accounts: dict[str, Options]) -> str:
    """The account whose options apply: the one that the table names, or a person, or the only likely one."""
    fitting = fitting_accounts(content, accounts, file.options.get("encoding", ""))
    named = {bank_accounts.normal_number(each.account) for each in fitting.values()} - {""}
    if own := sorted(named & set(fitting)):
        return own[0]
    if named or file.bank_account or not fitting:
        return file.bank_account
    likely = [
        number
        for number, found in fitting.items()
        if not found.currency or found.currency in _currencies(file, number, accounts[number], found)
    ]
    if len(likely) != 1:
        raise bank_accounts.which_account(likely or list(fitting))
    return likely[0]


def _currencies(file: Import, number: str, saved: Options, found: Proposal) -> set[str]:
    """Those that an account is known to hold. One that has no lines yet may hold the table's."""
    return bank_accounts.currencies_of(file.merchant_id, number) or {saved.currency.upper() or found.currency}
