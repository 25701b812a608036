import random
from datetime import UTC, date, datetime, timedelta

import pytest
from django.core.management import call_command

from core.money import MAX_AMOUNT
from ledger import checks, projection
from ledger.balances import Turnover, turnover
from ledger.drafts import Account
from ledger.models import Entry, Total
from ledger.posting import post
from ledger.seal import catch_up

NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)


@pytest.fixture
def history(books, raw, monkeypatch):
    """Captures posted from microseconds to months around a new year. The last few are still in the tail."""
    monkeypatch.setattr(projection, "JOURNALS_PER_SLICE", 7)
    rng = random.Random(1)

    def moment():
        return NEW_YEAR + timedelta(seconds=rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 7))

    for number in range(60):
        draft = books.capture(rng.randrange(1, 10**6), effective_at=moment())
        post([draft])
        at = moment()
        raw.without_triggers()
        raw.execute("UPDATE ledger_journal SET posted_at = %s WHERE source_key = %s", [at, draft.source_key])
        raw.execute("UPDATE ledger_tail SET posted_at = %s WHERE posted_at > '2025-12-01'", [at])
        raw.commit()
        if number in (20, 45):
            catch_up()
    credits = Entry.objects.filter(account=Account.MERCHANT_PAYABLE)
    return list(credits.values_list("journal__posted_at", "journal__book_date", "amount"))


def assert_exact(books, history):
    assert books.payable() == sum(amount for *_, amount in history)
    for posted_at, book_date, _ in history:
        for at in (posted_at, posted_at - timedelta(microseconds=1)):
            assert books.payable(as_of=at) == sum(amount for when, _, amount in history if when <= at)
        for day in (book_date, book_date - timedelta(days=1)):
            assert books.payable(as_of=day) == sum(amount for _, when, amount in history if when <= day)


def test_a_balance_is_exact_at_every_moment_and_day(books, history):
    assert_exact(books, history)
    assert list(checks.problems()) == []


@pytest.mark.parametrize(
    "damage",
    [
        "TRUNCATE ledger_total",
        "DELETE FROM ledger_tail",
        "UPDATE ledger_total SET credit = credit + 1 WHERE grain IN ('second', 'month')",
        "UPDATE ledger_total SET currency = 'USD' WHERE grain = 'day'",
    ],
)
def test_a_rebuild_repairs_the_projection(books, history, raw, damage, capsys):
    raw.execute(damage)
    raw.commit()
    assert "differs from its entries" in next(checks.problems())

    call_command("rebuild_balances")

    assert "Rows corrected" in capsys.readouterr().out
    assert_exact(books, history)
    assert not Total.objects.filter(currency="USD").exists()
    assert list(checks.problems()) == []


def test_turnover_is_by_provider_account_and_kind(books, open_books):
    other = books.add_account()
    post([books.capture(100), books.capture(7, provider_account_id=other), open_books().capture()])
    catch_up()
    post([books.capture(-30, kind="refund"), books.capture(9, effective_at=NEW_YEAR)])

    march = turnover(books.id, first=date(2025, 3, 1), last=date(2025, 3, 31))
    receivable = Account.PROCESSOR_RECEIVABLE
    assert [row for row in march if row.account == receivable] == [
        Turnover(books.account_id, "EUR", receivable, "capture", 100, 0),
        Turnover(books.account_id, "EUR", receivable, "refund", 0, 30),
        Turnover(other, "EUR", receivable, "capture", 7, 0),
    ]
    assert (books.payable(), books.payable(provider_account_id=other)) == (86, 7)


def test_a_balance_may_pass_64_bits(books):
    post([books.capture(MAX_AMOUNT) for _ in range(9300)])
    catch_up()
    assert books.payable() == 9300 * MAX_AMOUNT > 2**63
    assert list(checks.problems()) == []


def test_the_first_and_last_days_can_be_asked_for(books):
    post([books.capture()])
    assert (books.payable(as_of=date.min), books.payable(as_of=date.max)) == (0, 7200)
