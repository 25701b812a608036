"""Finds the installed servers. scripts/install.py uses it too, so it imports only the standard library."""

import re
import shutil
import subprocess
from glob import glob
from pathlib import Path

from config.launcher.errors import CannotStart

OLDEST_POSTGRES = 15
# Debian, Red Hat and Homebrew keep the server's programs off the PATH.
POSTGRES_PLACES = (
    "/usr/lib/postgresql/*/bin/postgres",
    "/usr/pgsql-*/bin/postgres",
    "/opt/homebrew/opt/postgresql*/bin/postgres",
    "/usr/local/opt/postgresql*/bin/postgres",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin/postgres",
)


def installed_postgres() -> dict[int, Path]:
    """The folder of programs of each major version that is new enough."""
    found = {}
    for program in [shutil.which("postgres"), *(path for place in POSTGRES_PLACES for path in glob(place))]:
        if program:
            banner = subprocess.run([program, "--version"], capture_output=True, text=True, cwd="/").stdout
            if (major := re.search(r"\d+", banner)) and int(major[0]) >= OLDEST_POSTGRES:
                found[int(major[0])] = Path(program).resolve().parent
    return found


def installed(name: str) -> str | None:
    """Debian keeps servers in /usr/sbin, which is not on an ordinary user's PATH."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


def installed_redis() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def missing(what: str, *, apt: str, brew: str) -> CannotStart:
    return CannotStart(
        f"{what} is not installed. Run `sudo apt-get install {apt}` on Debian or Ubuntu, "
        f"or `brew install {brew}` on macOS."
    )
