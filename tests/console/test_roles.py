"""Each role can do the jobs that the manual gives it, and is offered nothing that it cannot do."""

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from console.common.access import ROLES, Can
from console.models import Alert
from core.cases import kinds
from core.models import Approval, AuditEntry, Case
from reconciliation.models import BankAccount, Mismatch
from tests.fixtures import books
from tests.fixtures.cases import short_capture
from tests.fixtures.console import confirm, submit, text_of, url
from tests.fixtures.crawling import Crawl
from tests.fixtures.pages import furnish

READING = "payments payment search receipts receipt cases case alerts"
BOOKS = (
    "balances journals journal mismatch_cases statement figure payouts payout imports import month_end export"
)
# The pages and buttons behind each job in docs/console.md, operations.md and finance.md.
JOBS = {
    "support": f"{READING} refund",
    "operator": f"{READING} {BOOKS} capture cancel refund assign_case comment_on_case remedy replay_group"
    " replay_filed resend_delivery pause_lane pause_account check_account new_link payload import_source",
    "finance": f"{READING} {BOOKS} refund upload fetch_now assign_case comment_on_case remedy approvals"
    " approve_request decline_request bookkeeping opening_balance forget_mapping",
    "auditor": f"{READING} {BOOKS} audit_log",
    "administrator": "new_merchant edit_merchant edit_policy new_key revoke_key new_account edit_account"
    " edit_decline_limits"
    " rotate_webhook_secret new_endpoint edit_endpoint rotate_endpoint_secret new_member edit_member"
    " reset_two_factor edit_branding edit_checkout_methods audit_log",
}


@pytest.fixture
def busy(stripe_world, staff):
    """A merchant with something on every page, and with alerts and cases that not every role may open."""
    world = stripe_world
    ids = furnish(world, staff, "M-1")
    world.authorized()
    BankAccount.objects.update(options={"date_order": "dmy"})
    mismatch = Case.objects.filter(queue="mismatch").first()
    Case.objects.filter(id=mismatch.id).update(payment_id=ids["payment_id"])
    alert = Alert.objects.get()
    for subject in (mismatch.id, world.account.id, world.merchant.id, ids["journal_id"]):
        alert.pk, alert.key, alert.subject, alert.fired_at = None, subject, subject, timezone.now()
        alert.save()
    return world


def crawl(clients):
    crawls = {name: Crawl(client) for name, client in clients.items()}
    # Only now, since a button can take away what the next person would have been offered.
    for each in crawls.values():
        each.press_buttons()
    dead_ends = [f"{name}: {end}" for name, each in crawls.items() for end in each.dead_ends]
    assert not dead_ends, "\n".join(dead_ends)
    return crawls


def test_each_role_finds_its_jobs_and_no_link_or_button_that_is_refused(busy, staff):
    crawls = crawl({role: staff(role) for role in ROLES})
    assert {role: set(jobs.split()) - crawls[role].pages for role, jobs in JOBS.items()} == {
        role: set() for role in ROLES
    }


def test_nothing_refused_is_offered_to_staff_with_one_permission_or_one_merchant(busy, staff, make_world):
    make_world("stripe", name="Another shop").paid()
    clients = {can.codename: staff(can=[can]) for can in Can}
    crawl(clients | {"one merchant": staff("administrator", merchants=[busy.merchant])})


def test_finance_repairs_a_mismatch_and_a_colleague_in_finance_approves(stripe_world, staff, browse):
    books.take(stripe_world, books.write_rows([books.stripe_row("stranger", "18.00")]))
    page = browse(staff("finance"))
    page.goto(url("mismatch_cases"))
    page.get_by_role("button", name="Claim").click()
    expect(page.get_by_label("Ways out")).not_to_contain_text("Your roles do not allow this")
    page.get_by_label("Ways out").get_by_role("link", name="Book as outside activity").click()
    page.get_by_label("Reason").fill("The market stall's sale.")
    page.get_by_role("button", name="Ask for approval").click()
    expect(page.get_by_text("Waiting for a second person.")).to_be_visible()

    page = browse(staff("finance"))
    page.goto(url("approvals"))
    page.get_by_role("button", name="Approve and run").click()
    expect(page.get_by_text("Book as outside activity: done.")).to_be_visible()
    assert stripe_world.cases() == []


def test_every_remedy_of_a_mismatch_is_for_finance_and_none_for_an_operator():
    theirs = [each for kind in Mismatch for each in kinds.DEFINITIONS[kind].remedies]
    assert {each.permission for each in theirs} == {Can.RECONCILE.value}


def test_finance_refunds_rejects_a_request_and_forgets_a_mapping_and_the_auditor_reads_it(
    stripe_world, staff, desk
):
    world, finance = stripe_world, staff("finance", name="fina")
    order = world.paid()
    confirm(finance, url("refund", order.id), amount="5.00")
    world.catch_up()
    assert world.at_provider() == (1, 7200, 500)

    short_capture(world)
    request = desk.prepare("ship")().approval
    finance.post(url("decline_request", request.id), {"note": "Too little was paid."})
    assert Approval.objects.get().status == "rejected"

    bank = BankAccount.objects.create(merchant=world.merchant, number="MAIN", options={"date_order": "dmy"})
    submit(finance, url("forget_mapping", bank.id))
    assert BankAccount.objects.get().options == {}

    log = text_of(staff("auditor").get(url("audit_log"), {"actor": "fina"}))
    done = AuditEntry.objects.filter(actor="fina").values_list("action", flat=True)
    assert len(done) >= 3 and [action for action in done if action not in log] == []
