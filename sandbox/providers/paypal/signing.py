"""The key that signs webhooks, and its certificate, which like PayPal's is served without its issuer's."""

import time
import uuid
import zlib
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtendedKeyUsageOID, NameOID

from sandbox.providers.paypal.resources import stamp

CERTIFICATES = "/v1/notifications/certs"
SUBJECT = "messageverificationcerts.sandbox.paypal.com"
ISSUER = "Cuadre sandbox"
# PayPal's has 2048. This signs several times faster, so a benchmark measures Cuadre and not the sandbox.
KEY_BITS = 1024
# Wide, since tests travel in time.
VALID_FROM, VALID_UNTIL = datetime(2020, 1, 1, tzinfo=UTC), datetime(2049, 1, 1, tzinfo=UTC)
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Signer:
    def __init__(self, api_base: str, subject: str = SUBJECT, valid_until: datetime = VALID_UNTIL) -> None:
        self._key = rsa.generate_private_key(65537, KEY_BITS)
        authority = ec.generate_private_key(ec.SECP256R1())
        # A new name for each key, because receivers keep a certificate by its URL.
        name = f"CERT-{uuid.uuid4().hex}"
        self.url = f"{api_base}{CERTIFICATES}/{name}"
        issuer = (
            _certificate(ISSUER, authority.public_key(), VALID_UNTIL)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        published = x509.AccessDescription(
            AuthorityInformationAccessOID.CA_ISSUERS, x509.UniformResourceIdentifier(f"{self.url}-ISSUER")
        )
        own = _certificate(subject, self._key.public_key(), valid_until)
        for extension in (
            x509.SubjectAlternativeName([x509.DNSName(subject)]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            x509.AuthorityInformationAccess([published]),
        ):
            own = own.add_extension(extension, critical=False)
        self.files = {
            name: own.sign(authority, SHA256()).public_bytes(Encoding.PEM),
            f"{name}-ISSUER": issuer.sign(authority, SHA256()).public_bytes(Encoding.DER),
        }

    def headers(self, webhook_id: str, body: bytes) -> dict[str, str]:
        transmission, now = str(uuid.uuid4()), stamp(time.time())
        signed = f"{transmission}|{now}|{webhook_id}|{zlib.crc32(body)}".encode()
        return {
            "Content-Type": "application/json",
            "Paypal-Auth-Algo": "SHA256withRSA",
            "Paypal-Auth-Version": "v2",
            "Paypal-Cert-Url": self.url,
            "Paypal-Transmission-Id": transmission,
            "Paypal-Transmission-Sig": b64encode(
                self._key.sign(signed, padding.PKCS1v15(), SHA256())
            ).decode(),
            "Paypal-Transmission-Time": now,
        }


@cache
def signer_at(api_base: str) -> Signer:
    return Signer(api_base)


def _certificate(
    subject: str, key: rsa.RSAPublicKey | ec.EllipticCurvePublicKey, valid_until: datetime
) -> x509.CertificateBuilder:
    issuer_name, subject_name = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]) for name in (ISSUER, subject)
    )
    return (
        x509.CertificateBuilder(issuer_name, subject_name, key, x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(valid_until)
    )
