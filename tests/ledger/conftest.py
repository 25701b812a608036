import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import psycopg
import pytest
from django.db import connection

from ledger.balances import balances
from ledger.drafts import Account, EntryDraft, HoldDraft, JournalDraft
from tests.fixtures.factories import AccountFactory, MerchantFactory

MID_MARCH = datetime(2025, 3, 15, 12, tzinfo=UTC)


class Books:
    """A merchant with one provider account, and short ways to write and read its ledger."""

    def __init__(self, time_zone="Europe/Madrid"):
        self.merchant = MerchantFactory(time_zone=time_zone)
        self.id = self.merchant.id
        self.account_id = self.add_account()
        self._numbers = count()

    def add_account(self):
        return AccountFactory(merchant=self.merchant).id

    def capture(self, amount=7200, currency="EUR", **changes):
        lines = (
            EntryDraft(Account.PROCESSOR_RECEIVABLE, amount, currency),
            EntryDraft(Account.MERCHANT_PAYABLE, -amount, currency),
        )
        key = f"{self.id}:{next(self._numbers)}"
        return JournalDraft(key, "capture", self.id, self.account_id, lines, "system", MID_MARCH)._replace(
            **changes
        )

    def hold(self, amount, currency="EUR", key="mismatch"):
        return HoldDraft(key, self.id, self.account_id, currency, amount, "external only")

    def payable(self, **filters):
        return sum(b.balance for b in balances(self.id, **filters) if b.account == Account.MERCHANT_PAYABLE)


@pytest.fixture
def open_books(db):
    return Books


@pytest.fixture
def books(open_books):
    return open_books()


class Raw:
    """Plain SQL on a connection of its own, with none of the application's settings."""

    def __init__(self, books):
        self.books = books
        settings = connection.settings_dict
        self.connection = psycopg.connect(
            host=settings["HOST"], port=settings["PORT"], user=settings["USER"],
            password=settings["PASSWORD"], dbname=settings["NAME"],
        )  # fmt: skip
        self.execute, self.commit = self.connection.execute, self.connection.commit

    def _insert(self, table, **values):
        marks = ", ".join(["%s"] * len(values))
        self.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", list(values.values()))

    def journal(self, id="jrn_raw", **changes):
        day = MID_MARCH.date()
        usual = {"source_key": id, "kind": "capture", "actor": "dba", "effective_date": day, "book_date": day}
        owner = {"merchant_id": self.books.id, "provider_account_id": self.books.account_id}
        self._insert("ledger_journal", id=id, **owner | usual | changes)

    def entry(self, direction, amount=100, **changes):
        account = "processor_receivable" if direction == "debit" else "merchant_payable"
        usual = {"journal_id": "jrn_raw", "account": account, "currency": "EUR"}
        self._insert("ledger_entry", direction=direction, amount=amount, **usual | changes)

    def balanced(self, id="jrn_raw", **changes):
        self.journal(id, **changes)
        self.entry("debit", journal_id=id)
        self.entry("credit", journal_id=id)

    def without_triggers(self):
        self.execute("SET LOCAL session_replication_role = replica")


@pytest.fixture
def raw(books):
    session = Raw(books)
    yield session
    session.connection.close()


@pytest.fixture
def elsewhere(db):
    """Runs a function on another thread and connection, and returns its future."""

    def run(function, *args):
        try:
            return function(*args)
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as pool:
        yield lambda function, *args: pool.submit(run, function, *args)


@pytest.fixture
def wait_until_blocked(db):
    def wait(future):
        with connection.cursor() as cursor:
            while not future.done():
                cursor.execute(
                    "SELECT 1 FROM pg_locks JOIN pg_database d ON d.oid = database"
                    " WHERE NOT granted AND datname = current_database()"
                )
                if cursor.fetchone():
                    return
                time.sleep(0.005)
        pytest.fail(f"It did not wait, and gave {future.result()!r}")

    return wait
