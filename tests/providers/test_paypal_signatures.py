"""Webhook signatures, and what a sender can and cannot make us fetch."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from core import outbound
from payments.providers.base import Account, BadSignature
from payments.providers.paypal import adapter, certificates, shared_fetch
from payments.providers.transport import ProviderError
from sandbox.providers.paypal.signing import CERTIFICATES, SUBJECT, Signer
from tests.fixtures.paypal import scripted_server

BODY = b'{"id":"WH-1","event_type":"PAYMENT.CAPTURE.COMPLETED","resource":{"id":"C1"}}'


@pytest.fixture
def server(monkeypatch):
    """As a new process meets it."""
    monkeypatch.setattr(certificates, "_signers", {})
    monkeypatch.setattr(certificates, "_tried", set())
    with scripted_server() as server:
        server.account = Account(secrets.token_hex(8), False, server.url, {}, {}, ("NEW", "OLD"))
        yield server


def publish(server, **options):
    signer = Signer(server.url, **options)
    server.replies |= {f"{CERTIFICATES}/{name}": (200, file) for name, file in signer.files.items()}
    return signer


def verify(account, headers, body=BODY, **later):
    return adapter.verify(account, headers, body, datetime.now(UTC) + timedelta(**later))


def finish_fetches():
    async def ended():
        await asyncio.gather(*shared_fetch._under_way.values(), return_exceptions=True)

    outbound.wait_for(ended)


def verify_on_retry(account, headers):
    with pytest.raises(ProviderError, match="not known yet"):
        verify(account, headers)
    finish_fetches()
    return verify(account, headers)


def test_each_webhook_id_in_its_window_verifies_with_one_fetch(server):
    signer = publish(server)
    with ThreadPoolExecutor(8) as pool:
        found = list(
            pool.map(lambda each: verify(server.account, signer.headers(each, BODY)), ["NEW", "OLD"] * 8)
        )
    assert len({notice.event_id for [notice] in found}) == 1
    assert (found[0][0].type, found[0][0].object_reference) == ("PAYMENT.CAPTURE.COMPLETED", "C1")
    assert len(server.asked) == len(signer.files)


@pytest.mark.parametrize(
    "changes",
    [
        {"Paypal-Auth-Algo": "SHA1withRSA"},
        {"Paypal-Transmission-Id": "another"},
        {"Paypal-Transmission-Sig": "not base64 é"},
        {"Paypal-Transmission-Sig": ""},
        {"Paypal-Transmission-Time": "2026-03-01T10:00:00"},
        {"Paypal-Cert-Url": ""},
    ],
)
def test_a_changed_header_is_refused(server, changes):
    with pytest.raises(BadSignature):
        verify(server.account, publish(server).headers("NEW", BODY) | changes)


def test_another_body_another_webhook_and_a_month_old_delivery_are_refused(server):
    signer = publish(server)
    assert verify(server.account, signer.headers("NEW", BODY), days=4)
    for webhook_id, body, days in (("NEW", BODY + b" ", 0), ("THEIRS", BODY, 0), ("NEW", BODY, 31)):
        with pytest.raises(BadSignature):
            verify(server.account, signer.headers(webhook_id, BODY), body, days=days)


def test_no_other_address_is_fetched(server):
    with scripted_server() as other:
        theirs, ours = publish(other), publish(server)
        for url in (
            theirs.url,
            theirs.url.replace("http://", f"{server.url}@"),
            f"{ours.url}?x=1",
            f"{server.url}{CERTIFICATES}/../../oauth2/token",
            f"{server.url}/elsewhere{CERTIFICATES}/CERT-1",
        ):
            with pytest.raises(BadSignature):
                verify(server.account, theirs.headers("NEW", BODY) | {"Paypal-Cert-Url": url})
        assert server.asked == other.asked == []


def test_a_live_account_trusts_no_test_server_even_from_the_cache(server):
    headers = publish(server).headers("NEW", BODY)
    verify(server.account, headers)
    with pytest.raises(BadSignature):
        verify(replace(server.account, live=True), headers)


def test_neither_a_redirect_nor_a_certificate_leads_to_another_server(server, caplog):
    with scripted_server() as other:
        theirs, path = publish(other), f"{CERTIFICATES}/CERT-1"
        headers = theirs.headers("NEW", BODY) | {"Paypal-Cert-Url": server.url + path}
        server.replies[path] = (302, b"", ("Location", theirs.url))
        with pytest.raises(ProviderError):
            verify(server.account, headers)
        server.replies[path] = (200, next(iter(theirs.files.values())))
        with pytest.raises(ProviderError):
            verify_on_retry(server.account, headers)
        assert (other.asked, "without its issuer's" in caplog.text) == ([], True)


@pytest.mark.parametrize("fault", ["down", "missing", "html", "huge"])
def test_a_failed_fetch_asks_for_a_retry_and_is_not_remembered(server, fault):
    signer = publish(server)
    path = signer.url.removeprefix(server.url)
    good = server.replies[path]
    padded = good[1] + b"\n" * certificates.MAX_BYTES
    faults = {"down": (503, b""), "missing": (404, b""), "html": (200, b"<html>"), "huge": (200, padded)}
    server.replies[path] = faults[fault]
    with pytest.raises(ProviderError):
        verify(server.account, signer.headers("NEW", BODY))
    server.replies[path] = good
    assert verify_on_retry(server.account, signer.headers("NEW", BODY))


@pytest.mark.parametrize("fault", ["name", "issuer"])
def test_a_certificate_needs_paypals_name_and_its_issuers_signature(server, fault):
    misnamed, orphan = publish(server, subject="shop.example"), publish(server)
    issuers = [f"{each.url}-ISSUER".removeprefix(server.url) for each in (orphan, misnamed)]
    server.replies[issuers[0]] = server.replies[issuers[1]]
    with pytest.raises(BadSignature, match="not a valid one"):
        verify(server.account, (misnamed if fault == "name" else orphan).headers("NEW", BODY))


def test_a_kept_certificate_stops_working_when_it_runs_out(server, caplog):
    headers = publish(server, valid_until=datetime.now(UTC) + timedelta(days=1)).headers("NEW", BODY)
    assert verify(server.account, headers)
    with pytest.raises(ProviderError):
        verify(server.account, headers, days=2)
    finish_fetches()
    assert "not a valid one" in caplog.text


def test_the_sandboxs_authority_is_not_a_public_one(server):
    own, issuer = publish(server).files.values()
    chain = [x509.load_pem_x509_certificate(own), x509.load_der_x509_certificate(issuer)]
    with pytest.raises(BadSignature):
        certificates._checked(chain, certificates._public_roots(), SUBJECT, datetime.now(UTC))


def test_made_up_urls_hold_no_thread_and_cause_one_fetch_at_a_time(server, monkeypatch):
    monkeypatch.setattr(certificates, "PAUSE_SECONDS", 3600)
    headers = publish(server).headers("NEW", BODY)
    verify(server.account, headers)
    server.asked.clear()
    server.answering.clear()
    for number in range(500):
        with pytest.raises(ProviderError, match="not known yet"):
            verify(server.account, headers | {"Paypal-Cert-Url": f"{server.url}{CERTIFICATES}/CERT-{number}"})
        assert verify(server.account, headers)
    server.answering.set()
    finish_fetches()
    assert (server.asked, len(certificates._signers)) == ([f"{CERTIFICATES}/CERT-0"], 1)


def test_a_new_certificate_works_when_paypal_delivers_again(server):
    old, new = (publish(server).headers("NEW", BODY) for _ in range(2))
    assert verify(server.account, old)
    assert verify_on_retry(server.account, new)
    assert verify(server.account, old)


def test_other_valid_certificates_do_not_push_out_the_one_in_use(server, monkeypatch):
    monkeypatch.setattr(certificates, "MAX_KEPT", 2)
    monkeypatch.setattr(certificates, "PAUSE_SECONDS", 0)
    in_use = publish(server).headers("NEW", BODY)
    verify(server.account, in_use)
    for _ in range(3):
        verify_on_retry(server.account, publish(server).headers("NEW", BODY))
    assert verify(server.account, in_use)
    assert len(certificates._signers) == 2
