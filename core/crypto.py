"""Signatures, and encryption at rest with AES-256-GCM. The first key encrypts and every key decrypts."""

import hashlib
import os
from functools import cache, lru_cache

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from django.conf import settings

_KEY_ID_BYTES = 4
_NONCE_BYTES = 12


def sign(key: bytes, message: bytes) -> bytes:
    """HMAC-SHA256. `hmac.digest` would set the key up each time, and let another thread interrupt the batch."""
    signer = _signer(key).copy()
    signer.update(message)
    return signer.finalize()


@lru_cache(maxsize=1024)
def _signer(key: bytes) -> HMAC:
    return HMAC(key, SHA256())


class MissingKey(Exception):
    pass


@cache
def _ciphers(*keys: bytes) -> dict[bytes, AESGCM]:
    return {hashlib.sha256(key).digest()[:_KEY_ID_BYTES]: AESGCM(key) for key in keys}


def current_key_id() -> bytes:
    """Every ciphertext starts with the id of the key that made it."""
    return next(iter(_ciphers(*settings.ENCRYPTION_KEYS)))


def encrypt(plain: bytes, *, owner: str) -> bytes:
    """`owner` is the id of the row. A ciphertext that is copied to another row does not open."""
    key_id, cipher = next(iter(_ciphers(*settings.ENCRYPTION_KEYS).items()))
    nonce = os.urandom(_NONCE_BYTES)
    return key_id + nonce + cipher.encrypt(nonce, plain, owner.encode())


def decrypt(stored: bytes | memoryview, *, owner: str) -> bytes:
    data = bytes(stored)
    cipher = _ciphers(*settings.ENCRYPTION_KEYS).get(data[:_KEY_ID_BYTES])
    if cipher is None:
        raise MissingKey("the key that encrypted this is not in CUADRE_ENCRYPTION_KEYS")
    start = _KEY_ID_BYTES + _NONCE_BYTES
    return cipher.decrypt(data[_KEY_ID_BYTES:start], data[start:], owner.encode())
