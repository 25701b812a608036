"""Installs what a make target needs and is missing: .venv always, and `dev` or any group in SYSTEM.

It runs before anything is installed, so it uses only the standard library.
"""

import fcntl
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
sys.path.insert(0, str(ROOT))

from config.launcher import programs  # noqa: E402


class Package(NamedTuple):
    name: str
    present: Callable[[], object]
    apt: str
    brew: str
    otherwise: str = ""


def find_chromium() -> str | None:
    """The headless shell comes first, because it runs the tests with under half of the whole browser's CPU."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def is_debian() -> bool:
    """Ubuntu, which is not, has no package of the headless shell."""
    return bool(shutil.which("apt-get")) and platform.freedesktop_os_release()["ID"] == "debian"


SYSTEM = {
    "servers": [
        Package(
            f"PostgreSQL {programs.OLDEST_POSTGRES} or newer",
            programs.installed_postgres,
            "postgresql",
            "postgresql@17",
            " If your system's is older, see https://www.postgresql.org/download/.",
        ),
        Package("Redis", programs.installed_redis, "redis-server", "redis"),
    ],
    "browser": [
        Package(
            "Chromium", find_chromium, "chromium-headless-shell" if is_debian() else "chromium", "chromium"
        )
    ],
    "proxies": [
        Package("nginx", lambda: programs.installed("nginx"), "nginx-light", "nginx"),
        Package("PgBouncer", lambda: programs.installed("pgbouncer"), "pgbouncer", "pgbouncer"),
    ],
}
# Debian ships Python without the part that puts pip in a virtual environment.
VENV_MODULE = Package(
    "Python's venv module",
    lambda: importlib.invalidate_caches() or importlib.util.find_spec("ensurepip"),
    f"python3.{sys.version_info.minor}-venv",
    "python",
)


def main(wanted: list[str]) -> None:
    # A second run waits here, and then finds nothing left to do.
    fcntl.flock(os.open(ROOT, os.O_RDONLY), fcntl.LOCK_EX)
    install_system([package for name in wanted for package in SYSTEM.get(name, [])])
    if not (PYTHON.exists() and any(VENV.glob("lib/*/site-packages/pip"))):
        install_system([VENV_MODULE])
        run(sys.executable, "-m", "venv", "--clear", VENV)
    pip_install("requirements.txt", "--requirement", "requirements.txt")
    if "dev" in wanted:
        pip_install("requirements-dev.txt", "--requirement", "requirements-dev.txt")
    pip_install("pyproject.toml", "--no-deps", "--editable", ".")


def pip_install(source: str, *arguments: str) -> None:
    """Install, unless this version of `source` was installed in this place."""
    stamp = VENV / f"{source}.installed"
    digest = hashlib.sha256(bytes(ROOT) + (ROOT / source).read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing {source} into .venv", flush=True)
        run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)
        stamp.write_text(digest)


def install_system(packages: list[Package]) -> None:
    lacking = [package for package in packages if not package.present()]
    if not lacking:
        return
    print(f"Installing {' and '.join(package.name for package in lacking)}", flush=True)
    if shutil.which("apt-get"):
        install_with_apt([package.apt for package in lacking if not too_old_in_apt(package)])
    elif shutil.which("brew"):
        # Homebrew starts no service by itself.
        subprocess.run(["brew", "install", *(package.brew for package in lacking)])
    if problems := [
        f"{programs.missing(package.name, apt=package.apt, brew=package.brew)}{package.otherwise}"
        for package in lacking
        if not package.present()
    ]:
        sys.exit("\n".join(problems))


def too_old_in_apt(package: Package) -> bool:
    shown = subprocess.run(["apt-cache", "show", package.apt], capture_output=True, text=True).stdout
    majors = [int(major) for major in re.findall(r"^Depends: postgresql-(\d+)", shown, re.MULTILINE)]
    return bool(majors) and max(majors) < programs.OLDEST_POSTGRES


def install_with_apt(names: list[str]) -> None:
    command = ["sh", str(ROOT / "scripts" / "apt-install.sh"), *names]
    if names and os.geteuid() == 0:
        subprocess.run(command)
    elif names and shutil.which("sudo"):
        # With nobody there to type a password, sudo must fail and not wait.
        subprocess.run(["sudo", *([] if sys.stdin.isatty() else ["--non-interactive"]), *command])


def run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"This step failed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    main(sys.argv[1:])
