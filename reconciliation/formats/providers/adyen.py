"""Adyen's settlement details and payment accounting reports.

Both write major units, so the decimals that Adyen's API gives ISK, CLP, IDR and CVE play no part.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from core.money import exponent, format_money
from payments.providers.facts import About, FactOutcome
from reconciliation.formats.controls import Controls, disagreement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.limits import MAX_TEXT_CHARS
from reconciliation.formats.options import Options
from reconciliation.formats.providers.base import (
    ReportReader,
    Traits,
    check_references,
    our_tag,
)
from reconciliation.formats.reading.amounts import whole_number
from reconciliation.formats.reading.columns import Header, folded
from reconciliation.formats.reading.workbooks import Sheet
from reconciliation.formats.rows import Format, Row, RowKind

SETTLEMENT_REPORT, ACCOUNTING_REPORT = Format("adyen-settlement"), Format("adyen-accounting")
WORDS = {
    RowKind.CAPTURE: "Settled",
    RowKind.CAPTURE_REVERSAL: "SettledReversed CaptureFailed",
    RowKind.REFUND: "Refunded",
    RowKind.REFUND_REVERSAL: "RefundedReversed RefundFailed",
    RowKind.CHARGEBACK: "Chargeback SecondChargeback",
    RowKind.CHARGEBACK_REVERSAL: "ChargebackReversed",
    RowKind.FEE: "Fee PaymentCost MiscCosts InvoiceDeduction AuthorisationSchemeFee SettleCost",
    RowKind.ADJUSTMENT: "ManualCorrected MatchedStatement MerchantPayin EpaPaid",
    RowKind.TRANSFER: "PaidOut PaidOutReversed InternalCompanyPayout",
    RowKind.PAYOUT: "MerchantPayout",
    RowKind.PAYOUT_REVERSAL: "BankInstructionReturned MerchantPayoutReversed",
    RowKind.BALANCE_TRANSFER: "Balancetransfer",
    RowKind.HOLD: "DepositCorrection ReserveAdjustment",
}
KINDS = {folded(word): kind for kind, words in WORDS.items() for word in words.split()}
# The accounting records that change what Adyen owes for good. Earlier steps repeat their amounts.
FINAL_RECORDS = frozenset(
    {"settled", "settledreversed", "refunded", "refundedreversed"}
    | {"chargeback", "secondchargeback", "chargebackreversed"}
)
OUTGOING_RECORDS = re.compile(
    r"(sentforrefund|refunded|(second)?chargeback|capturefailed|settledreversed)(?!rev)"
)
PAYOUT_TOKEN = re.compile(r"TX\d+XT")
HOLD = RowKind.HOLD

PSP = "pspreference"
MERCHANT = ("merchantaccount", PSP, "merchantreference", "modificationmerchantreference")
NET = ("netcurrency", "netdebitnc", "netcreditnc")
GROSS = ("grosscurrency", "grossdebitgc", "grosscreditgc")
FEES = ("commissionnc", "markupnc", "schemefeesnc", "interchangenc")
REGISTERS = ("capturedpc", "authorisedpc", "receivedpc")


def recognise(header: Header) -> Format | None:
    if header.has("recordtype", f"{PSP} payablesc"):
        return ACCOUNTING_REPORT
    if header.has("netdebitnc netcreditnc") or header.has(PSP, "modificationreference"):
        return SETTLEMENT_REPORT
    if header.has(PSP, "merchantaccount merchantreference"):
        cause = "this Adyen report is neither settlement details nor payment accounting"
        raise Unreadable(cause, "Download one of those two", line=header.line)
    return None


@lru_cache(maxsize=256)
def _kind_of(word: str) -> RowKind:
    if not word:
        raise Unreadable("the type is missing")
    return KINDS.get(folded(word), RowKind.UNKNOWN)


@lru_cache(maxsize=4096)
def _rate(text: str) -> tuple[float, float]:
    """An exchange rate, and how far off its rounding may be. It only checks, and books nothing."""
    text = unicodedata.normalize("NFKC", text)
    match = re.fullmatch(r"(?=.?\d)\d{0,12}(?:[.,](\d{0,30}))?(?:[eE]([-+]?\d\d?))?", text)
    if not match:
        raise Unreadable("is not an exchange rate", value=text)
    return float(text.replace(",", ".")), 10.0 ** (int(match[2] or 0) - len(match[1] or "")) / 2


def read_settlement(header: Header, options: Options, controls: Controls) -> Iterator[Row]:
    named = {"Psp Reference": PSP, "Modification Reference": "modificationreference", "Type": "type"}
    named |= {"Creation Date": "bookingdate creationdate"}
    header.require(named | dict(zip(("Net Currency", "Net Debit (NC)", "Net Credit (NC)"), NET, strict=True)))
    if header.has(" ".join(GROSS)):
        header.require(
            dict(zip(("Gross Currency", "Gross Debit (GC)", "Gross Credit (GC)"), GROSS, strict=True))
        )
    # Newer reports can give the fees as one sum, beside their parts or in their place.
    fees = FEES if header.has(*FEES) or not header.has("paymentfeesnc") else ("paymentfeesnc", "", "", "")
    has_fees = header.has(" ".join(fees))
    # Optional columns in the net currency, such as DCC Markup (NC), may explain a net that the fees do not.
    further = [
        name
        for name, cell in zip(header.names, header.cells, strict=True)
        if cell.endswith("(NC)") and name not in (*NET, *FEES, "paymentfeesnc")
    ]
    notation = header.notation(options, *NET[1:], *GROSS[1:], *fees, usual_mark=".")
    moment = header.calendar(options, controls, "bookingdate", "creationdate").moment
    if not header.has("batchnumber"):
        controls.warn(
            "no column gives the batch, so payouts cannot be tied to their payments: add Batch Number"
        )
    in_workbook = isinstance(header.table, Sheet)
    batch_number = lru_cache(maxsize=1024)(lambda text: text and str(whole_number(text)))
    sums: dict[tuple[str, str, str], int] = defaultdict(int)

    def convert(
        line: int, account: str, psp: str, order: str, modification_order: str, modification: str, word: str,
        batch: str, booked: str, booked_zone: str, created: str, zone: str, net_currency: str, net_debit: str,
        net_credit: str, gross_currency: str, gross_debit: str, gross_credit: str, rate: str, commission: str,
        markup: str, scheme_fees: str, interchange: str, *further_amounts: str,
    ) -> Row:  # fmt: skip
        day, time = moment(booked, booked_zone or zone) if booked else moment(created, zone)
        kind, amounts, batch = _kind_of(word), notation[net_currency], batch_number(batch)
        currency = paid_currency = amounts.currency
        gross = payment = net = amounts[net_credit] - amounts[net_debit]
        fee = amounts[commission] + amounts[markup] + amounts[scheme_fees] + amounts[interchange]
        contradiction = ""
        if gross_debit or gross_credit:
            paid = notation[gross_currency]
            paid_currency, payment = paid.currency, paid[gross_credit] - paid[gross_debit]
            if paid is amounts:
                gross = expected = payment
            else:
                gross = net + fee
                expected = _converted(payment, paid_currency, currency, rate, gross)
            if expected - fee != net and has_fees:
                explained = sum(abs(amounts[each]) for each in further_amounts)
                # Each converted figure is rounded by itself.
                if not explained or abs(abs(expected - fee - net) - explained) > (paid is not amounts):
                    contradiction = disagreement("the net", net, expected - fee, currency)
        elif psp and not gross_currency:
            gross = payment = net + fee
        if psp and (in_workbook or not (psp + modification).isalnum()):
            check_references(header, controls, psp, modification)
        if kind is HOLD and net > 0:
            kind = RowKind.RELEASE
        sums[account, batch, currency] += net
        payment_tag = our_tag(order)
        if psp:
            text, token = "" if payment_tag else order, ""
        else:
            # A row about no payment has prose where the reference would be.
            text, modification = modification, ""
            token = "".join(PAYOUT_TOKEN.findall(text)[:1])
        return Row(
            line, f"{folded(account)}|{batch or day}|{folded(word)}|{psp}|{modification}|{currency}|{net}",
            kind, word, day, time, currency, gross, gross - net, net, paid_currency, payment, psp,
            modification, "", our_tag(modification_order) or payment_tag, payment_tag, batch, token, account,
            text[:MAX_TEXT_CHARS], None, "", contradiction,
        )  # fmt: skip

    times = ("bookingdate", "bookingdatetimezone", "creationdate", "timezone")
    columns = (
        *MERCHANT,
        "modificationreference",
        "type",
        "batchnumber",
        *times,
        *NET,
        *GROSS,
        "exchangerate",
    )
    yield from header.rows((*columns, *fees, *further), convert, controls)
    for (account, batch, currency), total in sums.items():
        if batch:
            controls.batches.add((account, int(batch)))
        if total:
            controls.fail(f"batch {batch or '(unnumbered)'} sums to {format_money(total, currency)}, not 0")


def _converted(payment: int, paid_currency: str, currency: str, written_rate: str, stated: int) -> int:
    """The stated gross if the rate leads to it within rounding, and otherwise what the rate leads to."""
    if not written_rate:
        return stated
    rate, error = _rate(written_rate)
    scaled = payment * 10.0 ** (exponent(currency) - exponent(paid_currency))
    return (
        stated
        if abs(scaled * rate - stated) <= 1 + abs(scaled) * min(error, rate / 1000)
        else round(scaled * rate)
    )


def read_accounting(header: Header, options: Options, controls: Controls) -> Iterator[Row]:
    named = {"Psp Reference": PSP, "Booking Date": "bookingdate", "Payment Currency": "paymentcurrency"}
    named |= {"Captured (PC)": "capturedpc", "Settlement Currency": "settlementcurrency"}
    header.require(named | {"Payable (SC)": "payablesc"})
    fee_columns = ("commissionsc", "markupsc", "schemefeessc", "interchangesc")
    notation = header.notation(options, "mainamount", "payablesc", *REGISTERS, *fee_columns, usual_mark=".")
    calendar = header.calendar(options, controls, "bookingdate")

    def convert(
        line: int, account: str, psp: str, order: str, modification_order: str, modification: str, word: str,
        booked: str, zone: str, batch: str, main_currency: str, main_amount: str, paid_currency: str,
        net_currency: str, payable: str, captured: str, authorised: str, received: str, *fees: str,
    ) -> Row:  # fmt: skip
        day, time = calendar.moment(booked, zone)
        record = folded(word)
        if not record:
            raise Unreadable("the record type is missing")
        check_references(header, controls, psp, modification)
        paid = notation[paid_currency or main_currency or net_currency]
        amounts = notation[net_currency or paid.currency]
        # The amount moves from one register to the next, so each one that it touches shows it.
        payment = abs(paid[captured] or paid[authorised] or paid[received])
        if not payment and main_currency.upper() == paid.currency:
            payment = abs(paid[main_amount])
        fee = net = 0
        if record in FINAL_RECORDS:
            fee, net = sum(amounts[each] for each in fees), amounts.required(payable)
            if record == "settled" and paid is amounts and captured and header.has(*fee_columns):
                controls.compare(f"line {line}: the payable", net, payment - fee, paid.currency)
        payment_tag = our_tag(order)
        return Row(
            line, f"{folded(account)}|lifecycle|{record}|{psp}|{modification}|{day}", RowKind.LIFECYCLE, word,
            day, time, amounts.currency, net + fee, fee, net, paid.currency,
            -payment if OUTGOING_RECORDS.match(record) else payment, psp, modification, "",
            our_tag(modification_order) or payment_tag, payment_tag, batch, "", account,
            "" if payment_tag else order[:MAX_TEXT_CHARS],
        )  # fmt: skip

    columns = (*MERCHANT, "modificationpspreference", "recordtype", "bookingdate", "timezone", "payablebatch")
    money = ("maincurrency", "mainamount", "paymentcurrency", "settlementcurrency", "payablesc")
    return header.rows((*columns, *money, *REGISTERS, *fee_columns), convert, controls)


reader = ReportReader(
    traits=Traits(
        names_attempts=True,
        has_batches=True,
        implies_payouts=False,
        payment_ids="[0-9A-Z]{16}",
        payment_id_name="the PSP reference of 16 characters",
    ),
    own_columns="pspreference merchantaccount companyaccount modificationreference",
    tables={SETTLEMENT_REPORT: read_settlement, ACCOUNTING_REPORT: read_accounting},
    recognise=recognise,
    evidence_only=[ACCOUNTING_REPORT],
    lifecycle={
        "authorised": (About.AUTHORIZE, FactOutcome.SUCCEEDED),
        "refused": (About.AUTHORIZE, FactOutcome.FAILED),
        "cancelled": (About.CANCEL, FactOutcome.SUCCEEDED),
        "sentforsettle": (About.CAPTURE, FactOutcome.SUCCEEDED),
        "settled": (About.CAPTURE, FactOutcome.SUCCEEDED),
        "sentforrefund": (About.REFUND, FactOutcome.SUCCEEDED),
        "refunded": (About.REFUND, FactOutcome.SUCCEEDED),
    },
    final_records=FINAL_RECORDS,
)
