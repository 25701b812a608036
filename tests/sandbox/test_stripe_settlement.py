import csv
from decimal import Decimal
from xml.etree import ElementTree

import pytest


def report_rows(api, payout=None):
    return list(csv.DictReader(api.account.report(payout).splitlines()))


def bank_entries(api):
    statement = ElementTree.fromstring(api.account.bank_statement())
    return [
        (entry.findtext("{*}CdtDbtInd"), entry.findtext("{*}Amt"), entry.find("{*}Amt").get("Ccy"))
        for entry in statement.iterfind(".//{*}Ntry")
    ]


def test_the_api_the_report_and_the_bank_agree_on_a_payout(api):
    paid, disputed = api.pay(metadata={"operation": "op-1"}), api.pay(amount=10000)
    api.refund(paid, amount=1000)
    api.account.fail_refund(api.refund(paid, amount=500).id)
    api.account.open_dispute(disputed.id)
    api.account.close_dispute(disputed.id, won=True)
    [payout] = api.account.make_payouts()
    api.pay()

    listed = api.sdk.balance_transactions.list(
        {"payout": payout["id"], "limit": 3, "expand": ["data.source"]}
    )
    assert [
        (each.reporting_category, each.source.object, each.amount, each.fee)
        for each in listed.auto_paging_iter()
    ] == [
        ("payout", "payout", -13892, 0),
        ("dispute_reversal", "dispute", 10000, 0),
        ("dispute", "dispute", -10000, 2000),
        ("refund_failure", "refund", 500, 0),
        ("refund", "refund", -500, 0),
        ("refund", "refund", -1000, 0),
        ("charge", "charge", 10000, 175),
        ("charge", "charge", 7200, 133),
    ]
    rows = report_rows(api, payout["id"])
    assert sum(Decimal(row["net"]) for row in rows) == Decimal("138.92")
    assert (rows[0]["payment_intent_id"], rows[0]["payment_metadata[operation]"]) == (paid.id, "op-1")
    assert report_rows(api)[-1]["automatic_payout_id"] == ""
    assert bank_entries(api) == [("CRDT", "138.92", "EUR")]
    assert api.sdk.payouts.retrieve(payout["id"]).trace_id.value in api.account.bank_statement()


def test_a_failed_payout_leaves_the_bank_and_joins_the_next(api):
    api.pay()
    [failed] = api.account.make_payouts()
    api.account.fail_payout(failed["id"])
    [second] = api.account.make_payouts()

    assert [payout.id for payout in api.sdk.payouts.list({"status": "failed"})] == [failed["id"]]
    assert [row["reporting_category"] for row in report_rows(api, second["id"])] == ["payout_reversal"]
    assert bank_entries(api) == [(sign, "70.67", "EUR") for sign in ("CRDT", "DBIT", "CRDT")]


def test_a_negative_balance_is_not_paid_out(api):
    api.refund(api.pay())
    assert api.account.make_payouts() == []
    api.pay()
    assert [payout["amount"] for payout in api.account.make_payouts()] == [7200 - 2 * 133]


def test_dollars_settle_as_pounds_at_the_set_rate(api):
    api.account.control("set_settlement", currency="GBP", rate=0.8)
    api.account.control("set_fees", percent=2.5, fixed=20)
    api.pay(amount=5000, currency="usd")
    api.account.make_payouts()

    [row] = report_rows(api)
    assert (row["customer_facing_amount"], row["customer_facing_currency"]) == ("50.00", "usd")
    assert (row["gross"], row["fee"], row["net"], row["currency"]) == ("40.00", "1.20", "38.80", "gbp")
    assert api.sdk.balance_transactions.list({"type": "charge"}).data[0].exchange_rate == 0.8
    assert bank_entries(api) == [("CRDT", "38.80", "GBP")]


@pytest.mark.parametrize(
    ("currency", "amount", "in_report", "at_bank"),
    [
        ("jpy", 500, "500", "500"),
        ("kwd", 1250, "1.250", "1.250"),
        ("isk", 50000, "500.00", "500"),
        ("mga", 500, "500", "500.00"),
    ],
)
def test_each_currency_keeps_its_scale(api, currency, amount, in_report, at_bank):
    api.account.control("set_fees", percent=0, fixed=0)
    api.pay(amount=amount, currency=currency)
    api.account.make_payouts()
    assert report_rows(api)[0]["gross"] == in_report
    assert bank_entries(api) == [("CRDT", at_bank, currency.upper())]
