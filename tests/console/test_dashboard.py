from datetime import timedelta
from zoneinfo import ZoneInfo

from django.utils import timezone
from playwright.sync_api import expect

from console.common import paging
from console.operations.dashboard import daily_counts
from console.operations.dashboard.sales import ApprovalRate, Takings
from core.cases.lifecycle import CaseDraft, open_cases
from core.models import Case, Job, Lane
from core.outbox import queue
from ledger import posting, seal
from ledger.drafts import Account, EntryDraft, JournalDraft
from payments.providers.facts import About, FactOutcome
from tests.fixtures.console import text_of, url
from tests.fixtures.world import at_once
from tests.remedies.test_ways_out import hear

DECLINED = "pm_card_visa_chargeDeclined"


def stages(client, **query):
    charts = client.get(url("index"), query).context["charts"]
    return {chart.stage: (chart.number, chart.amount) for chart in charts.stages}, charts.deposited


def book(world, kind, debit, credit, amount):
    lines = (EntryDraft(debit, amount, "EUR"), EntryDraft(credit, -amount, "EUR"))
    posting.post(
        [JournalDraft(kind, kind, world.merchant.id, world.account.id, lines, "test", timezone.now())]
    )


def test_the_charts_keep_stages_and_currencies_apart(stripe_world, staff):
    world, client = stripe_world, staff("finance")
    world.create(DECLINED, 100)
    world.create(amount=4000, capture="automatic")
    world.authorized(amount=200)
    world.paid(amount=1000).refund(amount=300)
    world.paid(amount=500, currency="JPY")
    book(world, "payout", Account.PAYOUTS_IN_TRANSIT, Account.PROCESSOR_RECEIVABLE, 900)
    seal.catch_up()
    book(world, "deposit", Account.BANK, Account.PAYOUTS_IN_TRANSIT, 800)
    world.jump(minutes=2)
    at_once(daily_counts.catch_up, daily_counts.catch_up)
    daily_counts.catch_up()

    euros = {"accepted": (4, 5300), "authorized": (3, 5200), "captured": (2, 5000), "refunded": (1, 300)}
    assert stages(client) == (euros | {"settled": (0, 900)}, 800)
    shown = text_of(client.get(url("index")))
    for rate in ("98.1% of accepted", "96.2% of authorized", "6.0% of captured", "18.0% of captured"):
        assert rate in shown
    assert stages(client, currency="JPY")[0]["captured"] == (1, 500)
    counted = text_of(staff("support").get(url("index")))
    assert "50.00 EUR" not in counted and "75.0% of accepted" in counted


def test_a_payment_in_parts_is_charted_once_with_all_its_money(stripe_world, staff):
    order, client = stripe_world.in_parts(6000, 2500), staff("finance")
    stripe_world.jump(minutes=2)
    daily_counts.catch_up()

    assert [stages(client)[0][stage] for stage in ("authorized", "captured")] == [(1, 10000), (1, 8500)]
    assert client.get(url("index")).context["takings"][0].amount == 8500
    assert order["order"] in text_of(client.get(url("payments"), {"status": "partially_captured"}))


def test_money_that_came_back_is_not_charted_as_refunded_or_captured(stripe_world, staff, browse):
    world, client = stripe_world, staff("finance")
    order = world.paid(amount=10000)
    for amount in (3000, 1000):
        order.refund(amount=amount)
    world.catch_up()
    failed = order.operations("refund")[0]["provider_reference"]
    world.sandbox.fail_refund(failed)
    world.catch_up()
    hear(world, world.paid(amount=500), About.CAPTURE, FactOutcome.REVERSED)

    def charted():
        world.jump(minutes=2)
        daily_counts.catch_up()
        return [stages(client)[0][stage] for stage in ("captured", "refunded")]

    assert charted() == [(1, 10000), (1, 1000)]
    page = browse(client)
    page.goto(url("index"))
    expect(page.locator("#refunded figcaption")).to_contain_text("10.00 EUR 1 returned to the buyer")

    hear(world, order, About.REFUND, FactOutcome.RESTORED, reference=failed)
    assert charted() == [(1, 10000), (2, 4000)]


def test_a_provider_outage_and_silent_workers_show(stripe_world, staff):
    world, client = stripe_world, staff("operator")
    world.create("pm_sandbox_silent")
    world.work(Lane.CALLS)
    world.jump(minutes=2)
    daily_counts.catch_up()
    response = client.get(url("index"))
    [health] = response.context["accounts"]
    assert health.retrying == 1 and health.error
    assert "0 answered, 1 failed" in text_of(client.get(url("account_health", world.account.id)))
    assert response.context["unknown"].number == 1 and "The oldest for 2 min" in text_of(response)
    assert "No worker is serving: provider calls" in text_of(response)


def test_a_call_whose_worker_has_died_is_not_shown_as_under_way(stripe_world, staff):
    world, page = stripe_world, url("account_health", stripe_world.account.id)
    world.create()
    queue.claim(Lane.CALLS, {world.account.id: 1}, timezone.now())
    client = staff("operator")
    assert "Under way" in text_of(client.get(page))
    world.jump(seconds=31)
    assert "Under way" not in text_of(client.get(page))


def test_limited_staff_see_their_own_backlog_and_no_lanes(make_world, staff):
    ours, theirs = make_world("stripe"), make_world("stripe", name="Other")
    for world in (ours, theirs, theirs):
        world.create()
        world.post_webhook(world.sandbox.sign_webhook({"id": world.request()["order"], "type": "new.type"}))
    context = staff("operator", merchants=[ours.merchant]).get(url("index")).context
    assert [(each.type, each.number) for each in context["waiting"]] == [
        ("Provider calls to make", 1),
        ("Receipts to read", 1),
    ]
    assert context["lanes"] == []


def test_the_oldest_job_of_each_kind_is_named_and_measured_among_fresh_ones(stripe_world, staff, scrape):
    now = timezone.now()
    ages = {"send:op_1": 5, "send:op_2": 7200, "send:op_3": 60, "look_up:op_4": 60, "mail:eff_1": 600}
    Job.objects.bulk_create(
        Job(key, Lane.CALLS, key[-1], rank=0, since=now - timedelta(seconds=age)) for key, age in ages.items()
    )
    waiting = staff("operator").get(url("index")).context["waiting"]
    assert [(each.oldest, each.number) for each in waiting] == [("op_2", 3), ("eff_1", 1), ("op_4", 1)]
    metric = scrape()
    assert [metric("job_oldest_seconds", kind=kind) // 60 for kind in ("send", "mail", "deliver")] == [
        120,
        10,
        0,
    ]


def test_a_mail_may_wait_longer_than_a_delivery_to_the_shop(stripe_world, staff):
    since = timezone.now() - timedelta(hours=2)
    Job.objects.bulk_create(
        Job(key, Lane.EFFECTS, key[-1], rank=0, since=since) for key in ("deliver:eff_1", "mail:eff_2")
    )

    def tones():
        return {each.oldest: each.tone for each in staff("operator").get(url("index")).context["waiting"]}

    assert tones() == {"eff_1": "bad", "eff_2": "warn"}
    Job.objects.update(since=since - timedelta(days=3))
    assert tones() == {"eff_1": "bad", "eff_2": "bad"}


def test_refunds_have_a_row_and_a_limit_of_their_own(stripe_world, staff):
    refund = stripe_world.paid().refund()["id"]

    def row():
        waiting = staff("operator").get(url("index")).context["waiting"]
        return [(each.oldest, each.tone) for each in waiting if each.type.startswith("Refunds")]

    stripe_world.jump(hours=2)
    assert row() == [(refund, "warn")]
    stripe_world.jump(hours=23)
    assert row() == [(refund, "bad")]
    stripe_world.catch_up()
    assert row() == []


def test_each_tile_opens_a_list_of_exactly_the_cases_that_it_counts(stripe_world, staff):
    client = staff("finance")
    kinds = ["unbalanced_ledger"] * 3 + ["unmatched_webhook"] * 5
    open_cases(
        [CaseDraft(key=f"k{n}", kind=kind, subject=f"s{n}", summary="") for n, kind in enumerate(kinds)]
    )
    Case.objects.filter(key__in=["k0", "k3", "k4", "k5"]).update(due_at=timezone.now())
    Case.objects.filter(key__in=["k1", "k3"]).update(owner=client.user)

    tiles = client.get(url("index")).context["tiles"]
    counted = {"unowned": 4, "late": 3, "mismatches-unowned": 2, "mismatches-late": 1}
    assert {tile.name: tile.number for tile in tiles} == counted
    assert {tile.name: len(client.get(tile.address).context["page"]) for tile in tiles} == counted
    assert [tile.name for tile in staff("support").get(url("index")).context["tiles"]] == ["unowned", "late"]


def test_a_dispute_that_waits_has_a_tile(stripe_world, staff):
    client = staff("support")
    stripe_world.sandbox.open_dispute(stripe_world.paid().reference)
    stripe_world.catch_up()
    [tile] = [each for each in client.get(url("index")).context["tiles"] if each.name == "disputes"]
    assert tile.number == len(client.get(tile.address).context["page"]) == 1


def counted_page(world, client):
    world.jump(minutes=2)
    daily_counts.catch_up()
    return client.get(url("index"))


def go_to(world, hour):
    """The next time that the merchant's clock shows this hour."""
    now = timezone.localtime(timezone=ZoneInfo(world.merchant.time_zone))
    world.jump(seconds=(now.replace(hour=hour, minute=0) - now).total_seconds() % 86400)


def test_todays_takings_are_compared_with_the_same_hours_of_the_same_weekday(
    stripe_world, staff, monkeypatch
):
    world, client = stripe_world, staff("finance")
    go_to(world, 9)
    world.paid(amount=4000)
    world.create(DECLINED)
    world.catch_up()
    go_to(world, 20)
    world.paid(amount=90000)
    go_to(world, 9)
    world.paid(amount=700)
    go_to(world, 12)
    # In a shop's first week, any earlier day will do.
    assert "7.00 EUR 1 payment Usually 40.00 EUR by now" in text_of(counted_page(world, client))

    world.jump(days=6)
    for amount in (1000, 2000):
        world.paid(amount=amount, order=f"M-{amount}")
    world.paid(amount=500, currency="JPY", order="M-500")
    world.authorized()
    shown = text_of(counted_page(world, client))
    assert "30.00 EUR 2 payments Usually 40.00 EUR by now Also 500 JPY" in shown
    assert "100.0% 4 of 4 today Usually 75.0%" in shown and "Well below" not in shown
    assert "2 payments in EUR Usually 1 by now" in text_of(staff("support").get(url("index")))

    # The list has what the tile counts, and not the payment that has come since.
    world.paid()
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    first = client.get(url("takings")).context
    second = client.get(url("takings"), {"after": first["page"].after}).context
    assert [label.text.split(" · ")[:2] for label, _ in first["rows"] + second["rows"]] == [
        ["Capture of order M-500", "500 JPY"],
        ["Capture of order M-2000", "20.00 EUR"],
        ["Capture of order M-1000", "10.00 EUR"],
    ]
    assert "4 of 4 tries to pay" in text_of(client.get(url("compare_providers"), {"days": 1}))


def test_a_shop_that_sold_only_later_in_the_day_has_a_usual_of_none(stripe_world, staff):
    world, client = stripe_world, staff("finance")
    go_to(world, 20)
    world.paid()
    assert "1 payment No earlier day to compare with" in text_of(counted_page(world, client))
    go_to(world, 9)
    world.paid()
    assert "1 payment Usually none by now" in text_of(counted_page(world, client))


def test_a_figure_is_flagged_only_when_chance_cannot_explain_it():
    assert [Takings("EUR", today, 0, usual).is_low for today, usual in ((0, 3), (10, 100), (60, 100))] == [
        False,
        True,
        False,
    ]
    todays = (ApprovalRate(0, 1), ApprovalRate(17, 20), ApprovalRate(10, 20), ApprovalRate(9300, 10000))
    assert [each.is_below(ApprovalRate(950, 1000)) for each in todays] == [False, False, True, False]
