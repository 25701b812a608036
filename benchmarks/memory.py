"""The memory of all that `cuadre up` starts, when it is new and when it is idle again after some use."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import requests

from config.launcher.ports import LOOPBACK, Ports, is_listening
from config.launcher.process import Process
from config.launcher.service import CUADRE
from cuadre_client import Cuadre

MOST_MB = 400
# Long enough for every lane and the frequent timed tasks to have run.
IDLE_SECONDS = 35
PAYMENTS = 30
PAGES = ("/admin/", "/admin/payments/", "/admin/cases/")
ROLES = ("up", "web", "worker", "postgres", "redis-server")


def python(
    folder: Path, settings: dict[str, str], module: str, *arguments: object, **options: Any
) -> Process:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return Process(module, command, log=folder / f"{module}.log", env=os.environ | settings, **options)


def role_of(process: psutil.Process) -> str:
    words = {process.name(), *process.cmdline()}
    return next((role for role in ROLES if role in words), None) or role_of(psutil.Process(process.ppid()))


def measure(launcher: Process, when: str) -> float:
    """Pages that processes share are counted once (PSS)."""
    time.sleep(IDLE_SECONDS)
    used = Counter[str]()
    for pid in launcher.pids():
        with suppress(psutil.NoSuchProcess):
            used[role_of(psutil.Process(pid))] += psutil.Process(pid).memory_full_info().pss
    parts = ", ".join(f"{role} {used[role] / 2**20:.0f}" for role in ROLES)
    print(f"{when}: {used.total() / 2**20:.0f} MB ({parts})", flush=True)
    return used.total() / 2**20


def use(folder: Path, settings: dict[str, str], port: int) -> None:
    """Take payments at each provider, and open a checkout page and some of the console's."""
    url, sandbox_port, shop_port = f"http://{LOOPBACK}:{port}", port + 1, port + 2

    def serving(module: str, port: int) -> Process:
        return python(folder, settings, module, "--port", port, ready=partial(is_listening, port))

    with serving("sandbox.server", sandbox_port):
        urls = f"http://{LOOPBACK}:{sandbox_port}", f"http://{LOOPBACK}:{shop_port}/events"
        seeded = subprocess.check_output(
            [sys.executable, "-m", "sandbox.demo.seed", *urls], env=os.environ | settings
        )
        settings = (
            settings | json.loads(seeded) | {"CUADRE_URL": url, "SHOP_DATABASE": str(folder / "shop.db")}
        )
        with serving("sandbox.shop", shop_port), Cuadre(url, settings["CUADRE_API_KEY"]) as cuadre:
            pay(cuadre, settings)
            browse(url, settings)


def pay(cuadre: Cuadre, settings: dict[str, str]) -> None:
    providers = settings["SANDBOX_PROVIDERS"].split(",")
    create = partial(cuadre.payments.create, amount=2500, currency="EUR", capture="automatic")
    for number in range(PAYMENTS):
        account = settings[f"{providers[number % len(providers)].upper()}_ACCOUNT"]
        order = f"M-{number}"
        payment = create(
            order=order, idempotency_key=order, payment_method="pm_card_visa", provider_account=account
        )
        while cuadre.payments.get(payment.id).status != "captured":
            time.sleep(0.3)
    link = create(order="M-link", idempotency_key="M-link", return_url="https://shop.example").checkout_url
    requests.get(str(link), timeout=30).raise_for_status()


def browse(url: str, settings: dict[str, str]) -> None:
    with requests.Session() as browser:
        login = f"{url}/admin/login/"
        form = {
            "csrfmiddlewaretoken": browser.get(login).cookies["csrftoken"],
            "username": settings["CUADRE_OPERATOR"],
            "password": settings["CUADRE_OPERATOR_PASSWORD"],
        }
        browser.post(login, form)
        for path in PAGES:
            if (status := browser.get(url + path, allow_redirects=False).status_code) != 200:
                raise SystemExit(f"{path} answered {status}.")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="cuadre-bench-") as name:
        folder, ports = Path(name), Ports.free(3)
        # The launcher claims its port itself.
        ports.release()
        # In a demo the operator needs no second factor.
        settings = {
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "CUADRE_HOME": name,
            "CUADRE_DEMO": "true",
            "CUADRE_PRIVATE_ENDPOINT_NETWORKS": "127.0.0.0/8",
        }
        with python(
            folder, settings, CUADRE, "up", "--port", ports.first, ready=(folder / "up.env").exists
        ) as launcher:
            measure(launcher, "New")
            use(folder, settings, ports.first)
            used = measure(launcher, f"After {PAYMENTS} payments and {len(PAGES) + 1} pages")
    sys.exit(f"MISS under {MOST_MB} MB" if used >= MOST_MB else 0)


if __name__ == "__main__":
    main()
