"""Stripe's itemized reports, and the Dashboard's balance history and payout exports."""

from collections.abc import Iterator
from datetime import date, datetime
from functools import lru_cache

from reconciliation.formats.controls import Controls, disagreement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.limits import MAX_TEXT_CHARS
from reconciliation.formats.options import Options
from reconciliation.formats.providers.base import our_tag
from reconciliation.formats.reading.columns import Header, folded
from reconciliation.formats.rows import Format, Row, RowKind

ITEMIZED_REPORT, DASHBOARD_REPORT = Format("stripe-itemized"), Format("stripe-dashboard")
# Reporting categories, then the balance transaction types that the Dashboard shows in their place.
WORDS = {
    RowKind.CAPTURE: "charge payment",
    RowKind.CAPTURE_REVERSAL: "charge_failure payment_failure_refund payment_reversal",
    RowKind.UNCAPTURED: "partial_capture_reversal",
    RowKind.REFUND: "refund payment_refund",
    RowKind.REFUND_REVERSAL: "refund_failure",
    RowKind.CHARGEBACK: "dispute",
    RowKind.CHARGEBACK_REVERSAL: "dispute_reversal",
    RowKind.FEE: "fee network_cost tax stripe_fee stripe_fx_fee tax_fee",
    RowKind.ADJUSTMENT: "other_adjustment adjustment contribution topup topup_reversal revenue_share reward "
    "unreconciled_customer_funds payment_unreconciled",
    RowKind.FINANCING: "financing_payout financing_payout_reversal financing_paydown financing_paydown_reversal "
    "advance advance_funding anticipation_repayment",
    RowKind.TRANSFER: "transfer transfer_reversal transfer_cancel transfer_failure transfer_refund "
    "connect_collection_transfer platform_earning platform_earning_refund platform_fee_transfer "
    "application_fee application_fee_refund inbound_transfer inbound_transfer_reversal "
    "issuing_transaction issuing_disbursement issuing_dispute issuing_dispute_fraud_liability_debit "
    "issuing_dispute_provisional_credit issuing_dispute_provisional_credit_reversal "
    "climate_order_purchase climate_order_refund fee_credit_funding "
    "stripe_balance_payment_debit stripe_balance_payment_debit_reversal "
    "obligation obligation_outbound obligation_reversal_inbound",
    RowKind.TAX: "tax_withholding tax_fund",
    RowKind.CONVERSION: "currency_conversion",
    RowKind.PAYOUT: "payout",
    RowKind.PAYOUT_REVERSAL: "payout_reversal payout_failure payout_cancel",
    RowKind.HOLD: "risk_reserved_funds connect_reserved_funds reserved_funds reserve_transaction reserve_hold "
    "payout_minimum_balance_hold payment_network_reserve_hold issuing_authorization_hold",
    RowKind.RELEASE: "reserve_release payout_minimum_balance_release payment_network_reserve_release "
    "issuing_authorization_release",
}
KINDS = {folded(word): kind for kind, words in WORDS.items() for word in words.split()}
PAYOUT_KINDS = frozenset({RowKind.PAYOUT, RowKind.PAYOUT_REVERSAL})
REFUND_KINDS = frozenset({RowKind.REFUND, RowKind.REFUND_REVERSAL})
# Any other description is the merchant's or the buyer's own text, and may be personal.
DESCRIBED_KINDS = PAYOUT_KINDS | {RowKind.FEE, RowKind.ADJUSTMENT}
SIGN_DECIDES = frozenset({RowKind.ADJUSTMENT, RowKind.HOLD})
CHARGE_PREFIXES = ("ch_", "py_")

ID = "balancetransactionid id"
UTC_TIME = "createdutc createddateutc effectiveatutc"
TIME = f"{UTC_TIME} created createddate effectiveat"
CATEGORY = "reportingcategory type"
GROSS = "gross amount"
SOURCE = "sourceid source payoutid"
PAYMENT_TAG = "paymentmetadatacuadre cuadremetadata"
ARRIVAL = (
    "payoutexpectedarrivaldate automaticpayouteffectiveatutc automaticpayouteffectiveat "
    "transferdateutc transferdate arrivaldateutc arrivaldate"
)
COLUMNS = (
    *(ID, TIME, CATEGORY, "currency", GROSS, "fee", "net", "customerfacingcurrency", "customerfacingamount"),
    *(
        "paymentintentid",
        SOURCE,
        "chargeid",
        PAYMENT_TAG,
        "paymentmetadatacuadrecapture cuadrecapturemetadata",
    ),
    *("refundmetadatacuadre", "automaticpayoutid transfer", ARRIVAL, "traceid", "description"),
)


def recognise(header: Header) -> Format | None:
    if header.has("balancetransactionid reportingcategory", "currency gross net"):
        return ITEMIZED_REPORT
    if header.has("id", "convertedamount amountrefunded"):
        cause = "this is Stripe's list of payments, which leaves out refunds' own ids, disputes and payouts"
        raise Unreadable(
            cause, "Export the balance transactions, or an itemized balance report", line=header.line
        )
    if header.has("createdutc createddateutc availableonutc availableon arrivaldateutc", "amount net"):
        return DASHBOARD_REPORT
    return DASHBOARD_REPORT if header.has("id", "source", "fee", "net") else None


@lru_cache(maxsize=256)
def _listed_kind(word: str) -> RowKind:
    return KINDS.get(folded(word), RowKind.UNKNOWN)


def kind_of(word: str, source: str, gross: int) -> RowKind:
    kind = _listed_kind(word)
    if kind not in SIGN_DECIDES:
        return kind
    if kind is RowKind.HOLD:
        return RowKind.RELEASE if gross > 0 else kind
    # Without a reporting category, disputes and failed refunds are all "adjustment".
    if source.startswith(("dp_", "du_")):
        return RowKind.CHARGEBACK_REVERSAL if gross > 0 else RowKind.CHARGEBACK
    return RowKind.REFUND_REVERSAL if source.startswith(("re_", "pyr_")) and gross > 0 else kind


def payout_row(
    line: int,
    payout: str,
    transaction: str,
    moment: tuple[date, datetime | None],
    currency: str,
    amount: int,
    arrival: date | None,
    trace_id: str,
) -> Row:
    """A payout, under the key of its balance transaction so that it does not count twice.

    One that failed does not say when, so its return is left to that balance transaction's own row.
    """
    if not transaction:
        raise Unreadable("is a payout that names no balance transaction", value=payout)
    row = Row(
        line, transaction, RowKind.PAYOUT, "payout", *moment, currency, -amount, 0, -amount, currency, -amount
    )
    return row._replace(payout=payout, value_day=arrival, reference=payout, bank_reference=trace_id)


def read(header: Header, options: Options, controls: Controls) -> Iterator[Row]:
    if header.has("id", "arrivaldateutc arrivaldate") and not header.has("net"):
        return _read_payouts(header, options, controls)
    named = {"balance_transaction_id": ID, "created": TIME, "reporting_category": CATEGORY}
    header.require(named | {"currency": "currency", "gross": GROSS, "net": "net"})
    notation = header.notation(options, GROSS, "fee", "net", "customerfacingamount", usual_mark=".")
    calendar = header.calendar(options, controls, TIME, ARRIVAL, "availableonutc availableon")
    moment, arrival_day = calendar.moment, lru_cache(maxsize=1024)(calendar.day)
    zone = "UTC" if header.has(UTC_TIME) else ""
    has_fee = header.has("fee")
    # The payouts report shows money that left the balance as positive.
    lists_payouts = header.has("payoutid", "effectiveatutc effectiveat")
    # The Dashboard's metadata columns describe the row's source, which for a refund is the refund.
    tags_source = header.has("cuadremetadata")
    controls.names_payments = header.has(f"paymentintentid chargeid {SOURCE} {PAYMENT_TAG}")
    if not controls.names_payments:
        controls.warn("no column names the payments: export again with payment_intent_id and source_id")

    def convert(
        line: int, key: str, created: str, word: str, written_currency: str, written_gross: str,
        written_fee: str, written_net: str, paid_currency: str, written_paid: str, intent: str, source: str,
        charge: str, payment_tag: str, capture_tag: str, refund_tag: str, payout: str, arrival: str,
        trace_id: str, description: str,
    ) -> Row:  # fmt: skip
        day, time = moment(created, zone)
        amounts = notation[written_currency]
        currency = amounts.currency
        if not (key and written_gross and written_net):
            raise Unreadable("the balance transaction id, the gross or the net is missing")
        gross, net = amounts[written_gross], amounts[written_net]
        contradiction = ""
        if amounts[written_fee] != gross - net and has_fee:
            contradiction = disagreement(
                f"the net of {key[:40]}", net, gross - amounts[written_fee], currency
            )
        kind = kind_of(word, source, gross)
        if kind in PAYOUT_KINDS:
            # Money that came back is a member of the next payout, and its source is the one that failed.
            payout = (source or payout) if kind is RowKind.PAYOUT else payout
            if lists_payouts and (gross > 0) == (kind is RowKind.PAYOUT):
                gross, net = -gross, -net
        else:
            trace_id = ""
        if written_paid and paid_currency:
            paid = notation[paid_currency]
            paid_currency, payment = paid.currency, abs(paid[written_paid]) * (-1 if gross < 0 else 1)
        else:
            paid_currency, payment = currency, gross
        payment_tag = payment_tag and our_tag(payment_tag)
        if kind not in REFUND_KINDS:
            tag = (capture_tag and our_tag(capture_tag)) or payment_tag
        elif tags_source and not source.startswith(CHARGE_PREFIXES):
            tag, payment_tag = payment_tag, ""
        else:
            tag = our_tag(refund_tag) or payment_tag
        return Row(
            line, key, kind, word, day, time, currency, gross, gross - net, net, paid_currency, payment,
            intent, source, charge or (source if source.startswith(CHARGE_PREFIXES) else ""), tag,
            payment_tag, payout, trace_id, "",
            description[:MAX_TEXT_CHARS] if kind in DESCRIBED_KINDS else "",
            arrival_day(arrival) if arrival else None, "", contradiction,
        )  # fmt: skip

    return header.rows(COLUMNS, convert, controls)


def _read_payouts(header: Header, options: Options, controls: Controls) -> Iterator[Row]:
    named = {"Created (UTC)": TIME, "Amount": "amount", "Currency": "currency"}
    header.require(named | {"Balance Transaction": "balancetransaction"})
    notation = header.notation(options, "amount", usual_mark=".")
    calendar = header.calendar(options, controls, TIME, ARRIVAL)
    zone = "UTC" if header.has(UTC_TIME) else ""

    def convert(
        line: int,
        payout: str,
        sent: str,
        created: str,
        currency: str,
        amount: str,
        arrival: str,
        trace_id: str,
    ) -> Row:
        moment, amounts = calendar.moment(created, zone), notation[currency]
        due = calendar.day(arrival) if arrival else None
        return payout_row(
            line, payout, sent, moment, amounts.currency, amounts.required(amount), due, trace_id
        )

    columns = ("id", "balancetransaction", TIME, "currency", "amount", ARRIVAL, "traceid")
    return header.rows(columns, convert, controls)
