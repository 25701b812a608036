"""The certificates that sign PayPal's webhooks. The sender names the URL, and nothing vouches for that."""

import re
import time
import warnings
from collections import defaultdict, deque
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from core import outbound
from payments.providers.base import Account, BadSignature
from payments.providers.paypal.shared_fetch import shared_fetch
from payments.providers.transport import Line, NotRun

# By whether the account is live.
_ORIGINS = {
    True: ("https://api.paypal.com", "https://api-m.paypal.com"),
    False: ("https://api.sandbox.paypal.com", "https://api-m.sandbox.paypal.com"),
}
_SUBJECTS = {
    True: "messageverificationcerts.paypal.com",
    False: "messageverificationcerts.sandbox.paypal.com",
}
_URL = re.compile(r"(.+)/v1/notifications/certs/[A-Za-z0-9_-]{1,100}")
# PayPal's certificate authority.
_ISSUER_URL = re.compile(r"https?://(cacerts\.digicert\.com/[A-Za-z0-9_-]{1,100}\.crt)")

# A chain of three is about 6 kB.
MAX_BYTES = 64 * 1024
# A web thread waits for the fetch.
FETCH_SECONDS = 5.0
# PayPal changes its certificate about once a year.
MAX_KEPT = 32
# Per account and process. Beyond it, a delivery under an unknown URL is answered 5xx and PayPal retries.
FETCHES_A_MINUTE = 6


class _Signer(NamedTuple):
    key: RSAPublicKey
    valid_until: datetime


# Only a certificate that passed every check is kept, so made-up URLs cannot push a real one out.
# Web threads read it, and only the outbound loop's thread changes either.
_signers: dict[str, _Signer] = {}
_fetches: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=FETCHES_A_MINUTE))


def signing_key(account: Account, url: str, now: datetime) -> RSAPublicKey:
    """Raises BadSignature for a URL or a certificate that is not PayPal's, and ProviderError for no answer."""
    origin = _origin(url)
    at_paypal = origin in _ORIGINS[account.live]
    if not (at_paypal or (origin == account.api_base and not account.live)):
        raise BadSignature("PAYPAL-CERT-URL is not an address of PayPal's certificates.")
    signer = _signers.get(url)
    if signer is None or signer.valid_until < now:
        signer = outbound.wait_for(lambda: shared_fetch(url, partial(_fetch, account, url, at_paypal, now)))
    return signer.key


async def _fetch(account: Account, url: str, at_paypal: bool, now: datetime) -> _Signer:
    # Another fetch may have ended since the web thread looked.
    if (signer := _signers.get(url)) and signer.valid_until >= now:
        return signer
    recent = _fetches[account.id]
    if len(recent) == FETCHES_A_MINUTE and time.monotonic() - recent[0] < 60:
        raise NotRun("too many unknown certificates were asked for in the last minute")
    recent.append(time.monotonic())
    line = Line(FETCH_SECONDS)
    try:
        chain = x509.load_pem_x509_certificates(await _download(line, url))
        if len(chain) == 1:
            issuer = await _download(line, _issuer_url(chain[0], account, at_paypal))
            chain.append(x509.load_der_x509_certificate(issuer))
    except ValueError:
        raise NotRun("the signing certificate is unreadable") from None
    # A test account's own server already holds its credentials, so it may also vouch for its certificate.
    roots = _public_roots() if at_paypal else Store(chain[-1:])
    signer = _checked(chain, roots, _SUBJECTS[account.live], now)
    _signers[url] = signer
    if len(_signers) > MAX_KEPT:
        del _signers[next(iter(_signers))]
    return signer


async def _download(line: Line, url: str) -> bytes:
    reply = await line.request("GET", url, {}, max_bytes=MAX_BYTES)
    if reply.status != 200:
        raise NotRun(f"HTTP {reply.status} for a certificate")
    return reply.body


def _issuer_url(certificate: x509.Certificate, account: Account, at_paypal: bool) -> str:
    """PayPal may serve its certificate alone, and then that says where its issuer's is published."""
    named = [
        str(access.access_location.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.AuthorityInformationAccess)
        for access in extension.value
    ]
    for url in named:
        if at_paypal and (found := _ISSUER_URL.fullmatch(url)):
            return f"https://{found[1]}"
        if not at_paypal and _origin(url) == account.api_base:
            return url
    raise BadSignature("The certificate comes without its issuer's, and names no allowed address for it.")


def _origin(url: str) -> str:
    return found[1] if (found := _URL.fullmatch(url)) else ""


def _checked(chain: list[x509.Certificate], roots: Store, subject: str, now: datetime) -> _Signer:
    verifier = PolicyBuilder().store(roots).time(now).build_server_verifier(x509.DNSName(subject))
    try:
        path = verifier.verify(chain[0], chain[1:])
    except VerificationError:
        raise BadSignature(f"The certificate is not a valid one for {subject}.") from None
    key = chain[0].public_key()
    if not isinstance(key, RSAPublicKey):
        raise BadSignature("The certificate has no RSA key.")
    return _Signer(key, min(each.not_valid_after_utc for each in path))


@cache
def _public_roots() -> Store:
    roots = []
    # A few old roots have a serial number of zero, which the library warns of and will one day refuse.
    with warnings.catch_warnings(action="ignore"):
        for pem in re.findall(r"-----BEGIN[^-]+-----[^-]+-----END[^-]+-----", certifi.contents()):
            with suppress(ValueError):
                roots.append(x509.load_pem_x509_certificate(pem.encode()))
    return Store(roots)
