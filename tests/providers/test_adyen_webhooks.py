"""Adyen's webhooks: what is verified, what is a duplicate, and what an unsigned field can and cannot do."""

import asyncio
import json
from base64 import b64encode
from dataclasses import replace

import pytest

from payments.providers.adyen import adapter
from payments.providers.adyen.signatures import signed_fields
from payments.providers.base import AccountConfig, BadSignature
from payments.providers.facts import About, FactOutcome
from tests.specs import load_spec, spec_path

# From Adyen's guide to HMAC signatures.
GUIDE_KEY = "44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056"
GUIDE_ITEM = {
    "additionalData": {"hmacSignature": "coqCmt/IZ4E3CzPvMY8zTjQVL5hYJUiBRg8UU+iCWo0="},
    "amount": {"value": 1130, "currency": "EUR"},
    "pspReference": "7914073381342284",
    "eventCode": "AUTHORISATION",
    "merchantAccountCode": "TestMerchant",
    "merchantReference": "TestPayment-1407325143704",
    "success": "true",
}
# From the tests of Adyen's Python library.
LIBRARY_KEY = "74F490DD33F7327BAECC88B2947C011FC02D014A473AAA33A8EC93E4DC069174"
ACCOUNT = AccountConfig(
    id="acct_1",
    live=False,
    api_base="http://127.0.0.1:1/adyen",
    credentials={"webhook_username": "adyen", "webhook_password": "sé:cret", "report_api_key": "report"},
    options={"merchant_account": "TestMerchant"},
    webhook_secrets=("not hexadecimal", LIBRARY_KEY, GUIDE_KEY),
)
BASIC = {"Authorization": "Basic " + b64encode("adyen:sé:cret".encode()).decode()}
BATCH = "/reports/download/MerchantAccount/TestMerchant/settlement_detail_report_batch_7.csv"


def envelope(*items, live="false"):
    entries = [{"NotificationRequestItem": item} for item in items]
    return json.dumps({"live": live, "notificationItems": entries}).encode()


def verify(*items, account=ACCOUNT, headers=BASIC, live="false"):
    return adapter.verify(account, headers, envelope(*items, live=live), None)


def read(account=ACCOUNT, **changes):
    return adapter.read(account, envelope(GUIDE_ITEM | changes))


@pytest.fixture
def sign(sandbox_controls):
    """Signs with the sandbox's code, which shares none with the adapter's."""
    sandbox = sandbox_controls.create_account("adyen")
    sandbox.configure_webhooks(secrets=[GUIDE_KEY])

    def signed(**changes):
        [entry] = sandbox.sign_webhook(envelope(GUIDE_ITEM | changes)).json()["notificationItems"]
        return entry["NotificationRequestItem"]

    return signed


def test_the_vector_of_the_guide_verifies_and_the_sandbox_reproduces_it(sign):
    [notice] = verify(GUIDE_ITEM)
    assert (notice.type, notice.object_reference, notice.live) == ("AUTHORISATION", "7914073381342284", False)
    assert sign() == GUIDE_ITEM


@pytest.mark.parametrize("name", ["backslash", "colon", "forwardslash", "mixed"])
def test_the_vectors_of_the_library_verify_under_their_key_only(name):
    item = json.loads(spec_path(f"adyen/hmac-vectors/{name}_notification.json").read_bytes())
    assert len(verify(item)) == 1
    with pytest.raises(BadSignature):
        verify(item, account=replace(ACCOUNT, webhook_secrets=(GUIDE_KEY,)))


@pytest.mark.parametrize(
    "changes",
    [
        {"pspReference": "7914073381342285"},
        {"originalReference": "1"},
        {"merchantAccountCode": "Other"},
        {"merchantReference": "other"},
        {"amount": {"value": 1131, "currency": "EUR"}},
        {"amount": {"value": 1130, "currency": "USD"}},
        {"amount": {"value": 1130.0, "currency": "EUR"}},
        {"amount": [1130]},
        {"eventCode": "CAPTURE"},
        {"success": "false"},
        {"additionalData": {}},
        {"additionalData": {"hmacSignature": "ñ"}},
    ],
)
def test_every_item_is_verified_and_one_bad_one_refuses_the_delivery(changes):
    with pytest.raises(BadSignature):
        verify(GUIDE_ITEM, GUIDE_ITEM | changes)


@pytest.mark.parametrize("header", ["", "Basic YWR5ZW46d3Jvbmc=", "Basic ñ", BASIC["Authorization"][6:]])
def test_a_good_signature_is_not_enough_without_basic_authentication(header):
    with pytest.raises(BadSignature, match="Basic"):
        verify(GUIDE_ITEM, headers={"Authorization": header})


@pytest.mark.parametrize("body", [b"", b"[]", b'{"notificationItems": []}', b'{"notificationItems": [7]}'])
def test_a_body_with_nothing_signed_is_refused(body):
    with pytest.raises(BadSignature):
        adapter.verify(ACCOUNT, BASIC, body, None)


def test_colons_in_a_reference_cannot_be_split_into_other_fields(sign):
    real = sign(merchantReference="tag:9900:EUR")
    moved = real | {"merchantReference": "tag", "amount": {"value": 9900, "currency": "EUR:1130:EUR"}}
    assert ":".join(signed_fields(real)).endswith(":tag:9900:EUR:1130:EUR:AUTHORISATION:true")
    assert len(verify(real)) == 1
    with pytest.raises(BadSignature, match="colon"):
        verify(moved)


def test_each_item_of_a_delivery_is_a_webhook_of_its_own(sign):
    notices = verify(GUIDE_ITEM, sign(pspReference="SECOND"))
    facts = [fact for notice in notices for fact in adapter.read(ACCOUNT, notice.body).facts]
    assert [fact.attempt_reference for fact in facts] == ["7914073381342284", "SECOND"]


def test_duplicates_share_a_key_and_news_does_not(sign):
    def key(live="false", **changes):
        return verify(sign(**changes), live=live)[0].event_id

    assert key() == key(eventDate="2026-03-02T00:00:00+01:00", reason="other")
    capture = {"eventCode": "CAPTURE", "eventDate": "2026-03-02T00:00:00+01:00"}
    news = [
        key(),
        key(success="false"),
        key(live="true"),
        key(**capture),
        key(**capture, reason="Transaction Recaptured"),
        key(**capture | {"eventDate": "2026-03-09T00:00:00+01:00"}),
        key(eventCode="REPORT_AVAILABLE", reason="one"),
        key(eventCode="REPORT_AVAILABLE", reason="another"),
    ]
    assert len(set(news)) == len(news)


def test_unsigned_fields_do_not_change_what_an_authorization_says():
    extra = {"cardSummary": "1111", "manualCapture": "false", "metadata.cuadre": "x"}
    assert read(additionalData=extra, operations=["REFUND"], eventDate="2020-01-01T00:00:00Z") == read()


@pytest.mark.parametrize(
    ("event", "success", "about", "outcome"),
    [
        ("AUTHORISATION", "false", About.AUTHORIZE, FactOutcome.FAILED),
        ("CAPTURE", "false", About.CAPTURE, FactOutcome.FAILED),
        ("CAPTURE_FAILED", "true", About.CAPTURE, FactOutcome.REVERSED),
        ("REFUNDED_REVERSED", "true", About.REFUND, FactOutcome.REVERSED),
        ("OFFER_CLOSED", "true", About.AUTHORIZE, FactOutcome.EXPIRED),
        ("CHARGEBACK_REVERSED", "true", About.DISPUTE, FactOutcome.PENDING),
        ("SECOND_CHARGEBACK", "true", About.DISPUTE, FactOutcome.LOST),
    ],
)
def test_what_an_event_means(event, success, about, outcome):
    [fact] = read(eventCode=event, success=success, originalReference="PAYMENT").facts
    assert (fact.about, fact.outcome, fact.tag) == (about, outcome, GUIDE_ITEM["merchantReference"])


def test_what_is_not_understood_goes_to_a_person_and_what_is_not_ours_is_filed():
    for changes in ({"eventCode": "CAPTURE_RESCINDED"}, {"eventCode": "CAPTURE_FAILED", "success": "false"}):
        assert not any(read(**changes))
    for changes in ({"merchantAccountCode": "Other"}, {"amount": {"value": 0, "currency": "EUR"}}):
        assert read(**changes).irrelevant
    for changes in ({"success": "maybe"}, {"eventCode": "TECHNICAL_CANCEL"}):
        with pytest.raises(ValueError):
            read(**changes)


def test_adyens_own_examples_of_the_events_we_ask_for_are_read():
    account = replace(ACCOUNT, options={"merchant_account": "YOUR_MERCHANT_ACCOUNT"})
    seen = set()
    for example in load_spec("adyen/Webhooks-v1.json.gz").document["components"]["examples"].values():
        if "notificationItems" not in example["value"]:
            continue
        item = example["value"]["notificationItems"][0]["NotificationRequestItem"]
        ours = item["merchantAccountCode"] == "YOUR_MERCHANT_ACCOUNT" and item["amount"]["value"]
        if ours and item["eventCode"] in adapter.webhook_events[:-1]:
            assert adapter.read(account, envelope(item)).facts, item["eventCode"]
            seen.add(item["eventCode"])
    assert len(seen) >= 15


def test_a_report_is_offered_only_from_the_host_of_the_accounts_mode():
    live = replace(ACCOUNT, live=True)
    for account, base in ((ACCOUNT, "https://ca-test.adyen.com"), (live, "https://ca-live.adyen.com")):
        assert read(account, eventCode="REPORT_AVAILABLE", reason=base + BATCH).report_url == base + BATCH
    for base in ("https://ca-test.adyen.com", live.api_base):
        with pytest.raises(ValueError):
            read(live, eventCode="REPORT_AVAILABLE", reason=base + BATCH)


@pytest.mark.parametrize(
    "url",
    [
        "http://ca-test.adyen.com" + BATCH,
        "https://ca-test.adyen.com.example" + BATCH,
        "https://ca-test.adyen.com@elsewhere.example" + BATCH,
        "https://ca-test.adyen.com:8443" + BATCH,
        "https://ca-test.adyen.com/reports/download/../../settlement_detail.csv",
        "https://ca-test.adyen.com" + BATCH + "?next=elsewhere",
        "https://ca-test.adyen.com" + BATCH + "\n",
    ],
)
def test_a_report_anywhere_else_is_neither_offered_nor_fetched(url):
    with pytest.raises(ValueError, match="not under"):
        read(eventCode="REPORT_AVAILABLE", reason=url)
    with pytest.raises(ValueError, match="not under"):
        # With no line, so that nothing can be dialled even if the check breaks.
        asyncio.run(adapter.download_report(None, ACCOUNT, url))
