"""Reads the environment for the settings, and stops the start with the name of whatever is wrong."""

import base64
import os
import shlex
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured
from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from config.launcher.files import home

T = TypeVar("T")
REQUIRED: Any = object()
# A slip of one or two letters. Other names may be a script's or a platform's, and are let be.
NEARLY = 0.88

NAMES = {"CUADRE_HOME"}


def join_local_service() -> None:
    """Take the settings that a running demo, or else `cuadre up`, left in the home folder.

    A file counts only if the environment names no database or names the file's own, so its secrets
    are never paired with another installation's data.
    """
    for file in (home() / "demo.env", home() / "up.env"):
        if not file.exists():
            continue
        database = os.environ.get("DATABASE_URL")
        if database is None or database in file.read_text():
            # As a shell reads it, since a path may have a quote in it.
            for assignment in shlex.split(file.read_text()):
                os.environ.setdefault(*assignment.split("=", 1))
            return


def setting(name: str, parse: Callable[[str], T], default: Any = REQUIRED) -> T:
    NAMES.add(name)
    text = os.environ.get(name, "").strip()
    if not text:
        if default is REQUIRED:
            raise ImproperlyConfigured(f"{name} is not set. Set it, or use `cuadre up`, which makes its own.")
        return default
    try:
        return parse(text)
    except (ValueError, KeyError, ImproperlyConfigured) as error:
        raise ImproperlyConfigured(f"{name} is not valid: {error}") from None


def refuse_misspelt() -> None:
    """Call it once every setting has been read. A misspelt one would silently keep its default."""
    for name in sorted(os.environ.keys() - NAMES):
        if name.startswith("CUADRE_") and not name.startswith("CUADRE_SETUP_"):
            unprefixed = NAMES & {name.removeprefix("CUADRE_")}
            for meant in unprefixed or get_close_matches(name, NAMES, 1, NEARLY):
                raise ImproperlyConfigured(f"{name} is not a setting. Did you mean {meant}?")


def flag(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0", "yes", "no", "on", "off"):
        raise ValueError("write true or false")
    return text.lower() in ("true", "1", "yes", "on")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError("write a whole number above zero")
    return int(text)


def absolute_path(text: str) -> Path:
    if not Path(text).is_absolute():
        raise ValueError("write a path that starts with /")
    return Path(text)


def several(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: [parse(part.strip()) for part in text.split(",") if part.strip()]


def url(*schemes: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not text.startswith(tuple(f"{scheme}://" for scheme in schemes)):
            raise ValueError(f"it must start with {' or '.join(f'{scheme}://' for scheme in schemes)}")
        return text.rstrip("/")

    return parse


def origin(text: str) -> str:
    parts = urlsplit(text := url("https", "http")(text))
    if not parts.hostname or parts.port == 0 or text != f"{parts.scheme}://{parts.netloc}":
        raise ValueError("write a host with no path, like https://pay.example.com")
    return text


def one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"write {' or '.join(words)}")
        return text.lower()

    return parse


def email(text: str) -> str:
    if "@" not in text or len(text.split()) > 1:
        raise ValueError("write e-mail addresses with commas between them")
    return text


def signing_secret(text: str) -> str:
    if len(base64.b64decode(text.removeprefix("whsec_"), validate=True)) < 24:
        raise ValueError("use 24 random bytes or more in base64, such as `openssl rand -base64 24` prints")
    return text


def database(text: str) -> dict[str, Any]:
    address, mark, query = url("postgres", "postgresql")(text).partition("?")
    if "," not in address.rpartition("@")[2]:
        return dict(environ.Env.db_url_config(text))
    # django-environ gives one host's port to the others, so a list is read as libpq reads it.
    try:
        named = conninfo_to_dict(address)
    except ProgrammingError:
        raise ValueError("write postgres://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME") from None
    found = environ.Env.db_url_config(f"postgres://{mark}{query}")
    for name, key in (
        ("HOST", "host"),
        ("PORT", "port"),
        ("USER", "user"),
        ("PASSWORD", "password"),
        ("NAME", "dbname"),
    ):
        found[name] = named.get(key, "")
    # Otherwise the first host that answers is used, and after a failover that may be a standby.
    return {**found, "OPTIONS": {"target_session_attrs": "read-write", **found.get("OPTIONS", {})}}


def secret(text: str) -> str:
    if len(text) < 50:
        raise ValueError("use 50 random characters or more, such as `openssl rand -hex 32` prints")
    return text


def encryption_key(text: str) -> bytes:
    if len(text) != 64:
        raise ValueError("each key is 64 hex digits, such as `openssl rand -hex 32` prints")
    return bytes.fromhex(text)
