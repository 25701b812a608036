"""PayPal's activity download and monthly statement, in English, German, French, Spanish, Italian, Dutch or
Portuguese."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from reconciliation.formats.banks.balances import RunningBalances
from reconciliation.formats.controls import Controls, disagreement
from reconciliation.formats.options import Options
from reconciliation.formats.providers.paypal import rows as paypal
from reconciliation.formats.reading.columns import Header, folded
from reconciliation.formats.rows import Format, Row, RowKind

ACTIVITY_REPORT = Format("paypal-activity")
DATE = "date datum fecha data"
ZONE = "timezone zeitzone fuseauhoraire zonahoraria fusoorario tijdzone fusohorario"
TYPE = "type typ tipo description beschreibung descripcion descrizione omschrijving descricao"
CURRENCY = "currency wahrung devise divisa moneda valuta moeda"
GROSS = "gross brutto avantcommission brut bruto lordo"
FEE = "fee gebuhr entgelt commission frais comision tarifa tariffa kosten taxa"
NET = "net netto neto liquido"
BALANCE = "balance guthaben solde saldo"
TRANSACTION = (
    "transactionid transaktionscode numerodetransaction iddetransaccion codicetransazione "
    "transactiereferentie transactieid iddatransacao iddetransacao"
)
COLUMNS = (
    *(
        DATE,
        "time uhrzeit heure hora orario ora tijd",
        ZONE,
        TYPE,
        "transactioneventcode transaktionsereigniscode",
    ),
    "status etat estado stato",
    "balanceimpact auswirkungaufguthaben impactsurlesolde repercusionesenelsaldo impattosulsaldo "
    "effectopsaldo",
    *(CURRENCY, GROSS, FEE, NET, BALANCE, TRANSACTION),
    "referencetxnid zugehorigertransaktionscode numerodelatransactiondereference iddereferenciadetrans "
    "codicetransazionediriferimento iddereferenciadatransacao",
    "invoicenumber invoiceid rechnungsnummer numerodefacture identifiantdefacture numerodefactura "
    "iddefactura nordinecommerciante numerofattura factuurnummer factuurreferentie numerodafatura "
    "iddafatura",
    "customnumber customfield zollnummer numerodeclient numeropersonalizado numeropersonalizzato",
    "bankreferenceid bankreferenz identifiantbancaire",
)
# Parts of folded type names. The first that fits decides, so "chargeback fee" is a fee and "payment refund"
# a refund. The event code column, where there is one, is used instead.
TYPE_WORDS: tuple[tuple[RowKind | None, str], ...] = (
    (
        RowKind.HOLD,
        "(?<!with)hold|release|reserv|einbehalt|freigabe|retenc|retenu|liberac|suspen|blocc|bloq|vastgeh",
    ),
    (None, "^(general|re|voidof)?authori[sz]ation$|^order$|^(invoice|request)(sent|received)$|item$"),
    (None, "^(allgemeine)?autorisierung$|^(autorisation|autorizacion|autorizzazione|algemeneautorisatie)"),
    (RowKind.FEE, "fee|gebuhr|^frais|comision|tarif|kosten"),
    (RowKind.FINANCING, "workingcapital|businessloan|buyercredit"),
    (RowKind.TAX, "taxwithh"),
    (RowKind.TRANSFER, "^(general)?(paypal)?debitcardtransaction|^masspay(ment)?re"),
    (RowKind.CONVERSION, "conver[st]|umrechnung|omrekening"),
    (RowKind.CAPTURE_REVERSAL, "paymentreversal"),
    (RowKind.CHARGEBACK, "chargeback|ruckbuchung|contracargo|retrofacturation|terugvordering"),
    (RowKind.REFUND, "refund|ruckzahlung|rembours|reembolso|rimborso|terugbetaling"),
    (RowKind.PAYOUT, "withdraw|autosweep|abbuchung|retrait|virementstandard|retirada|prelievo|opname|saque"),
    (RowKind.ADJUSTMENT, "deposit|bankgutschrift|correction|adjustment|bonus|versamento|storting"),
    (RowKind.UNKNOWN, "revers|cancel|storn|annul|anula"),
    (RowKind.CAPTURE, "payment|checkout|zahlung|paiement|pago|pagamento|betaling"),
)
NO_IMPACT = re.compile("memo|nota|promemoria")
REFUSED = re.compile("denied|cancel|failed|expired|voided|abgelehnt|storniert|refuse|annul|denegad|rifiutat")


def recognise(header: Header) -> Format | None:
    if header.has(TRANSACTION, GROSS, f"{ZONE} referencetxnid") or header.has(DATE, ZONE, GROSS, NET):
        return ACTIVITY_REPORT
    # The short download of personal accounts, which is recognised only to name the columns that it lacks.
    is_short = header.has(DATE, ZONE, TYPE, CURRENCY, "receiptid fromemailaddress referencetxnid")
    return ACTIVITY_REPORT if is_short else None


def _kind_of(word: str) -> RowKind | None:
    """None for what moves no money."""
    return next((kind for kind, words in TYPE_WORDS if re.search(words, folded(word))), RowKind.UNKNOWN)


@lru_cache(maxsize=256)
def _moving_kind(word: str, code: str, status: str, impact: str) -> RowKind | None:
    """None for a row that does not move the balance."""
    kind = paypal.kind_of(code) if code else _kind_of(word)
    is_memo = kind in (None, RowKind.LIFECYCLE)
    if NO_IMPACT.match(folded(impact)) if impact else is_memo:
        return None
    # Pending rows do move the balance. Whether a refused one did is for a person to see.
    is_refused = kind in (RowKind.CAPTURE, RowKind.REFUND) and REFUSED.match(folded(status))
    return RowKind.UNKNOWN if is_memo or is_refused else kind


def read(header: Header, options: Options, controls: Controls) -> Iterator[Row]:
    named = {"Date": DATE, "Type": TYPE, "Currency": CURRENCY, "Gross": GROSS, "Net": NET}
    header.require(named | {"Transaction ID": TRANSACTION})
    if not header.has("gross") and not options.date_order:
        # Of these languages only English is ever written month first.
        options = replace(options, date_order="dmy")
    notation = header.notation(options, GROSS, FEE, NET, BALANCE)
    calendar = header.calendar(options, controls, DATE)
    has_fee = header.has(FEE)
    balances = RunningBalances()
    memos = 0

    def convert(
        line: int, day: str, clock: str, zone: str, word: str, code: str, status: str, impact: str,
        currency: str, written_gross: str, fee: str, written_net: str, balance: str, *references: str,
    ) -> Row | None:  # fmt: skip
        nonlocal memos
        moment = calendar.moment(f"{day} {clock}" if day and clock and ":" not in day else day, zone)
        kind = _moving_kind(word, code, status, impact)
        if kind is None:
            memos += 1
            return None
        amounts = notation[currency]
        gross, net = amounts.required(written_gross), amounts.required(written_net)
        contradiction = (
            disagreement("the net", net, gross + amounts[fee], amounts.currency) if has_fee else ""
        )
        row = paypal.row(
            line,
            kind,
            word,
            moment,
            amounts.currency,
            gross,
            net,
            paypal.References(*references),
            contradiction,
        )
        balances.add(row, amounts[balance] if balance else None)
        return row

    yield from header.rows(COLUMNS, convert, controls)
    balances.close(controls)
    if memos:
        controls.warn(f"rows that do not move the balance were left out: {memos}")
