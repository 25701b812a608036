"""Reports that arrive without a person."""

import io
from datetime import timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from django.core.management import call_command
from django.utils import timezone

from core.http import outbound
from core.models import Job, Lane, ProviderAccount
from reconciliation import jobs
from reconciliation.finance.months import today
from reconciliation.importing import fetching, imports
from reconciliation.matching import coverage
from reconciliation.models import AccountState, Import, Match, Payout
from tests.fixtures import books


@pytest.fixture(params=["stripe", "paypal"])
def listed(request, make_world):
    return make_world(request.param)


def beat(world):
    fetching.queue_due()
    world.work(Lane.IMPORTS)


def test_the_daily_fetch_reconciles_down_to_the_deposit_by_its_reference(listed):
    listed.paid().refund(amount=1200)
    listed.catch_up()
    listed.sandbox.make_payouts()
    beat(listed)
    assert not Import.objects.exists()

    listed.jump(days=1)
    beat(listed)
    beat(listed)
    books.take_statement(listed)

    assert (Import.objects.filter(origin="fetch").count(), Payout.objects.get().matched_by) == (
        1,
        "reference",
    )
    assert (books.unsettled(listed), listed.cases()) == ((0, 0), [])
    assert books.take_report(listed).rows_added == 0


def test_downtime_and_an_outage_leave_no_gap(listed):
    for _ in range(3):
        listed.paid()
        listed.jump(days=6)
    listed.sandbox.set_outage("503")
    beat(listed)
    assert not Match.objects.exists()
    listed.sandbox.set_outage(None)

    listed.jump(minutes=1)
    listed.work(Lane.IMPORTS)

    windows = list(Import.objects.order_by("id"))
    assert len(windows) == 3 and all(later.first_day <= each.last_day for each, later in pairwise(windows))
    assert (Match.objects.filter(state="matched").count(), listed.cases()) == (3, [])


def test_books_that_are_moved_back_get_the_days_that_they_gain(stripe_world):
    world, first_day = stripe_world, stripe_world.account.books_from
    world.paid()
    world.jump(days=10)
    for books_from, rows in ((first_day + timedelta(days=9), 0), (first_day, 1)):
        ProviderAccount.objects.update(books_from=books_from)
        world.jump(hours=1)
        fetching.fetch_now(world.account.id)
        world.work(Lane.IMPORTS)
        assert Match.objects.filter(state="matched").count() == rows
    assert (fetching.fetch_now(world.account.id), world.cases()) == ([], [])


@pytest.mark.parametrize("stuck", [False, True])
def test_books_older_than_paypal_lists_are_fetched_from_the_first_day_that_it_does(make_world, stuck):
    world = make_world("paypal")
    long_ago = timezone.now() - timedelta(days=4 * 365)
    ProviderAccount.objects.update(books_from=long_ago.date())
    world.jump()
    if stuck:
        file = imports.begin(world.account, name="old", origin="fetch", actor="system", declared="report")
        window = {"fetch_start": long_ago, "fetch_end": long_ago + timedelta(days=7)}
        AccountState.objects.create(account=world.account, fetching=file, **window)

    page = fetching.next_page(world.account.id, least=timedelta(hours=1))
    fetching.store_page(page, *outbound.wait_for(fetching.asking_for(page)))

    assert 3 * 365 - 3 <= (timezone.now() - page.start).days < 3 * 365
    assert (AccountState.objects.get().fetched_until, Import.objects.count()) == (page.end, 1)


def test_a_day_that_was_fetched_only_in_part_is_missing_from_its_month(stripe_world):
    world, merchant = stripe_world, stripe_world.account.merchant

    def fetch_and_list_missing():
        call_command("fetch_reports", account=world.account.id, stdout=io.StringIO())
        return coverage.missing_for_month(merchant, day)

    world.jump(hours=36 - timezone.localtime(timezone=ZoneInfo(merchant.time_zone)).hour)
    day = today(merchant)
    world.paid()
    assert fetch_and_list_missing() == [f"No report of {world.account} covers {day}."]
    world.jump(days=1)
    assert fetch_and_list_missing() == []


def test_a_provider_that_stays_down_becomes_a_case(stripe_world):
    stripe_world.sandbox.set_outage("503")
    stripe_world.jump(days=1)
    beat(stripe_world)
    stripe_world.jump(hours=13)
    stripe_world.work(Lane.IMPORTS)
    assert stripe_world.cases() == ["technical_error"]
    stripe_world.sandbox.set_outage(None)
    beat(stripe_world)
    assert stripe_world.cases() == []


def test_a_fetch_adds_the_payouts_own_row_to_one_that_an_export_implied(stripe_world):
    world, said = stripe_world, io.StringIO()
    world.paid()
    [first] = world.sandbox.make_payouts()
    world.sandbox.fail_payout(first["id"])
    world.sandbox.make_payouts()
    books.take_report(world)
    journals = books.journal_count()
    world.jump(hours=2)

    call_command("fetch_reports", account=world.account.id, stdout=said)

    assert ("2 added" in said.getvalue(), books.journal_count()) == (True, journals)
    books.take_statement(world)
    assert list(Payout.objects.values_list("matched_by", flat=True)) == ["reference"] * 3
    assert (books.unsettled(world), world.cases()) == ((0, 0), [])


def test_a_report_that_the_provider_offers_is_downloaded_and_reconciled(make_world):
    world = make_world("adyen")
    world.paid()
    [payout] = world.sandbox.make_payouts()
    world.catch_up()
    assert Import.objects.values_list("name", "status").get() == (
        "settlement_detail_report_batch_1.csv",
        "done",
    )
    assert (books.unsettled(world), world.cases()) == ((0, payout["amount"]), [])


def test_a_download_has_more_time_than_a_call_and_keeps_its_job_meanwhile(make_world, monkeypatch):
    world, leases = make_world("adyen"), []
    world.paid()
    world.sandbox.make_payouts()
    store = fetching.store_download

    def store_and_note_the_lease(*arguments):
        leases.append(Job.objects.get(id__startswith="download:").leased_until - timezone.now())
        store(*arguments)

    monkeypatch.setattr(fetching, "store_download", store_and_note_the_lease)
    monkeypatch.setattr(outbound, "CALL_SECONDS", 0)
    world.catch_up()

    assert Import.objects.get().status == "done"
    assert leases[0] > jobs.DOWNLOAD_TIME


def test_an_accounting_report_resolves_an_unknown_capture_and_books_nothing_else(make_world):
    world = make_world("adyen")
    order = world.authorized()
    world.sandbox.add_fault("response_lost", "capture")
    order.capture()
    world.work()
    world.webhooks()
    [settled, _] = books.read_rows(world.sandbox.report())
    same = ("Psp Reference", "Merchant Reference", "Modification Merchant Reference", "TimeZone")
    row = {name: settled[name] for name in same} | {
        "Booking Date": settled["Creation Date"],
        "Modification Psp Reference": settled["Modification Reference"],
        "Payment Currency": "EUR",
        "Captured (PC)": "72.00",
        "Settlement Currency": "EUR",
        "Payable (SC)": "70.00",
        "Commission (SC)": "2.00",
    }

    books.take(
        world, books.write_rows([row | {"Record Type": word} for word in ("SentForSettle", "Settled")])
    )

    assert (order.status, books.journal_count(), world.cases()) == ("captured", 1, [])
