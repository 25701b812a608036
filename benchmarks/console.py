"""Times each list, search and detail page of the console, and the dashboard, and counts their queries.

    DATABASE_URL=postgres://…/scratch python -m benchmarks.console

Fill the database with benchmarks/seed.py first. It exits non-zero if a page's slowest load passes the limit.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from unittest.mock import patch

from benchmarks import seed  # noqa: F401 (it sets Django up, with the seed's keys)

# isort: split
import psycopg
from django.contrib.auth.models import Group, User
from django.test import Client
from django.urls import reverse
from django.utils import timezone
from django_otp import DEVICE_ID_SESSION_KEY
from django_otp.plugins.otp_totp.models import TOTPDevice

from console.common.pages import PAGES
from console.models import Reach
from core.models import Case, Merchant
from ledger.models import Journal
from payments.models import Payment

LIMIT_MS = 500
LOADS = 5


def log_in(name: str, limited_to: Merchant | None) -> Client:
    user, _ = User.objects.get_or_create(username=name, is_staff=True)
    user.groups.set(Group.objects.filter(name="administrator"))
    if limited_to:
        Reach.objects.update_or_create(user=user, defaults={"merchant_ids": [limited_to.id]})
    client = Client(SERVER_NAME="127.0.0.1")
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    session = client.session
    session[DEVICE_ID_SESSION_KEY] = TOTPDevice.objects.get_or_create(user=user)[0].persistent_id
    session.save()
    return client


def pages(merchant: Merchant, user: User) -> Iterator[tuple[str, str]]:
    def at(name: str, *arguments: str, **query: Any) -> str:
        return reverse(f"admin:{name}", args=arguments, query=query)

    yield "dashboard", at("index")
    for page in PAGES.values():
        if page.route and "<" not in page.route and not page.takes_post and page.is_open_to(user):
            yield page.name, at(page.name)
    payment = Payment.objects.filter(merchant=merchant, status="refunded").order_by("id")[:1].get()
    refund = max(payment.operations.all(), key=lambda each: each.id)
    journal = Journal.objects.get(source_key=refund.id)
    receipt = refund.id.replace("op_", "rcp_")
    yield "payments, oldest page", at("payments", after=payment.id)
    yield "payments, a week ago", at("payments", until=timezone.localdate() - timedelta(days=7))
    yield "payments of a status", at("payments", status="refunded")
    yield "payments of an unused status", at("payments", status="reversed")
    yield "payments of a merchant", at("payments", merchant=merchant.id)
    yield "receipts of a merchant", at("receipts", merchant=merchant.id)
    yield "receipts of an unused status", at("receipts", status="parked")
    yield "journals, oldest page", at("journals", merchant=merchant.id, after=journal.id)
    yield "balances a week ago", at("balances", as_of=timezone.localdate() - timedelta(days=7))
    yield "audit log of a subject", at("audit_log", subject=payment.id)
    yield "audit log of nobody", at("audit_log", actor="nobody")
    for by, text in {
        "order": payment.order,
        "id": refund.id,
        "reference": refund.provider_reference,
        "e-mail": payment.customer_email,
        "last four": "1234",
        "common last four": "4242",
        "nothing": "nothing",
    }.items():
        yield f"search by {by}", at("search", q=text)
    yield "payment", at("payment", payment.id)
    yield "receipt", at("receipt", receipt)
    yield "journal", at("journal", journal.id)
    yield "merchant", at("merchant", merchant.id)
    yield "account", at("account", payment.account_id)
    if case := Case.objects.filter(merchant=merchant, resolved_at=None).first():
        yield "case", at("case", case.id)


def load(client: Client, path: str) -> tuple[float, int]:
    """Milliseconds and queries. They are counted in the driver, since core.db goes round Django's cursor."""
    with patch.object(
        psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute
    ) as execute:
        began = time.perf_counter()
        response = client.get(path, follow=True)
        elapsed = time.perf_counter() - began
    if response.status_code != 200:
        sys.exit(f"{path} answered {response.status_code}")
    return elapsed * 1000, execute.call_count


def main() -> None:
    large, small = (Merchant.objects.get(name=name) for name in ("Large", "Small"))
    slowest = 0.0
    for who, merchant, limit in (("everything", large, None), ("the smallest merchant", small, small)):
        name = f"benchmark-{merchant.name.lower()}"
        client = log_in(name, limit)
        # Templates and code are loaded once per process, and that is not a page's time.
        load(client, reverse("admin:recovery_codes"))
        print(f"\n{f'Staff who reach {who}':40} {'first':>8} {'median':>8} {'queries':>8}")
        for label, path in pages(merchant, User.objects.get(username=name)):
            times, queries = zip(*(load(client, path) for _ in range(LOADS)), strict=True)
            slowest = max(slowest, *times)
            print(f"{label:40} {times[0]:5.0f} ms {statistics.median(times):5.0f} ms {queries[-1]:8}")
    print(f"\nThe slowest load took {slowest:.0f} ms, and the limit is {LIMIT_MS} ms.")
    sys.exit(slowest > LIMIT_MS)


if __name__ == "__main__":
    main()
