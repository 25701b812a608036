"""What a bank's table says of itself: whose account it is, and in which currency."""

import re
from contextlib import suppress

from reconciliation.formats.banks.bank_words import COLUMN_NAMES
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Mapping
from reconciliation.formats.reading.amounts import SYMBOLS, currency_code
from reconciliation.formats.reading.columns import Header, folded

ACCOUNT = re.compile(
    r"\b(?i:account(?: number| no)?|iban|konto(?:nummer)?|cuenta|compte|rekening)\W{1,4}"
    r"([A-Z]{0,2}\d[\dA-Z -]{3,40}\d)"
)
# A currency after a column's name, as in "Amount (EUR)" or "Betrag in €".
UNIT = re.compile(
    r"(?:\s+(?:in|en))?(?:\s*[(\[\uff08]\s*([A-Za-z]{3}|[€£$])\s*[)\]\uff09]|[\s_]+([A-Z]{3}|[€£$]))\s*$"
)
# Currency codes that a title such as "ALL TRANSACTIONS" may hold by chance.
WORDS_LIKE_CODES = re.compile(r"\b(ALL|AMD|BAM|BOB|CUP|GEL|MAD|MOP|PEN|PHP|SOS|TOP|TRY)\b")
LABELLED_CURRENCY = re.compile(rf"\b(?:{'|'.join(COLUMN_NAMES['currency'])}|währung)\W{{1,4}}([a-z]{{3}})\b")


def _titles(header: Header) -> str:
    return "\n".join(";".join(cells) for _, cells in header.preamble())


def _first_cells(header: Header, places: list[int]) -> list[str]:
    return [cells[at] for cells in header.first_dated_rows() for at in places if 0 <= at < len(cells)]


def account_in_titles(header: Header) -> str:
    return match[1].strip() if (match := ACCOUNT.search(_titles(header))) else ""


def stated_account(header: Header, mapping: Mapping) -> str:
    """The first account that the file names. Empty if it names none."""
    in_rows = _first_cells(header, [header.index(folded(mapping.account))])
    return next(filter(None, in_rows), account_in_titles(header))


def stated_currency(header: Header, mapping: Mapping) -> str:
    """The one currency that the amounts, a column or the titles show. Empty if none does."""
    money = [name for name in (mapping.amount, mapping.debit, mapping.credit) if name]
    currency_names = (*COLUMN_NAMES["currency"], *filter(None, [folded(mapping.currency)]))
    currency_columns = [at for at, name in enumerate(header.written) if folded(name) in currency_names]
    titles = _titles(header)
    for text in (
        " ".join(unit[0].upper() for unit in map(UNIT.search, money) if unit),
        " ".join(_first_cells(header, [header.index(folded(name)) for name in money])),
        " ".join(LABELLED_CURRENCY.findall(titles.lower())).upper(),
        " ".join(_first_cells(header, currency_columns)).upper(),
        WORDS_LIKE_CODES.sub("", titles),
    ):
        codes = set()
        for word in re.findall(r"(?<![A-Za-z])[A-Z]{3}(?![A-Za-z])|[€£]", text):
            with suppress(Unreadable):
                codes.add(currency_code(SYMBOLS.get(word, word)))
        if len(codes) == 1:
            return codes.pop()
    return ""
