"""Who sees and works which cases, and what the pages cost."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from core.cases import remedies
from core.cases.lifecycle import CaseDraft, open_cases
from core.models import Approval, Case, CaseComment
from tests.fixtures.cases import bad_release, short_capture, silently_paid, strangers_charge
from tests.fixtures.console import log_in, make_user, url


@pytest.fixture
def world(stripe_world):
    return stripe_world


def click(client, case, name, **given):
    seen = remedies.plan(case.id, name, given).digest
    return lambda: client.post(
        url("remedy", case.id, name), {"seen": seen, "reason": "Checked.", **given}, follow=True
    )


def test_staff_who_may_only_look_get_no_button_and_no_result_from_a_post(world, staff):
    strangers_charge(world)
    case = Case.objects.get()
    for role in ("support", "finance", "auditor"):
        client = staff(role)
        assert "/remedies/" not in client.get(url("case", case.id)).text
        assert click(client, case, "dismiss_notice")().status_code == 403
        assert client.post(url("assign_case", case.id), {"owner": client.user.pk}).status_code == 403
    assert (world.cases(), Case.objects.get().owner) == (["unknown_order"], None)


def test_another_merchants_staff_meet_none_of_it(world, make_world, staff, desk, settings):
    short_capture(world)
    case, request = desk.case(), desk.prepare("ship")().approval
    with bad_release(settings):
        silently_paid(world)
    client = staff("administrator", merchants=[make_world("stripe", name="Otra").merchant])
    for name in ("cases", "approvals", "replays"):
        assert not any(word in client.get(url(name)).text for word in (case.id, "KeyError"))
    assert click(client, case, "ship")().status_code == 404
    assert client.post(url("approve_request", request.id)).status_code == 404
    ana = staff("operator")
    assert ana.post(url("assign_case", case.id), {"owner": client.user.pk}).status_code == 400
    assert Approval.objects.get().status == "pending"


def test_whoever_cannot_approve_sees_only_their_own_requests(world, staff, desk):
    short_capture(world)
    request = desk.prepare("ship")().approval
    for client, sees in ((log_in(desk.ana), True), (staff("finance"), True), (staff("operator"), False)):
        assert (request.id in client.get(url("approvals")).text) is sees
        assert client.get(url("approval", request.id)).status_code == (200 if sees else 404)


def test_a_stale_page_changes_nothing_and_says_so(world, staff):
    strangers_charge(world)
    case = Case.objects.get()
    late = click(staff("operator"), case, "read_again")
    click(staff("operator", name="ana"), case, "dismiss_notice")()
    assert "This click changed nothing. This case was already closed by ana." in late().text


def test_a_case_is_assigned_and_a_comment_sent_twice_is_kept_once(world, staff):
    strangers_charge(world)
    case, client, luis = Case.objects.get(), staff("operator"), make_user("operator", name="luis")
    client.post(url("assign_case", case.id), {"owner": luis.pk})
    for _ in range(2):
        page = client.post(
            url("comment_on_case", case.id), {"text": "Asked the shop.", "once": "a" * 32}, follow=True
        )
    assert ("gave it to luis" in page.text, CaseComment.objects.count()) == (True, 1)
    assert case.id not in client.get(url("cases"), {"show": "unowned"}).text


def test_another_queue_has_the_same_pages_under_its_own_permissions(world, staff):
    figures = {"ours": {"amount": 1250, "currency": "KWD"}, "theirs": {"amount": 500, "currency": "JPY"}}
    open_cases([CaseDraft(key="k", kind="unbalanced_ledger", subject="ledger:1", summary="Odd.", **figures)])
    case, finance = Case.objects.get(), staff("finance")
    assert (
        case.id in finance.get(url("mismatch_cases")).text,
        case.id in finance.get(url("cases")).text,
    ) == (True, False)
    assert "<td>1.250 KWD</td><td>500 JPY</td>" in finance.get(url("case", case.id)).text
    support = staff("support")
    assert support.get(url("case", case.id)).status_code == 403
    assert [case.id in client.get(url("index")).text for client in (finance, support)] == [True, False]


def test_pages_take_no_more_queries_as_cases_and_steps_grow(world, staff, desk):
    client = staff("administrator")
    order = short_capture(world)
    case = desk.case()
    desk.prepare("ship")()

    def queries():
        with CaptureQueriesContext(connection) as made:
            for address in (url("cases"), url("case", case.id), url("approvals"), url("replays")):
                assert client.get(address).status_code == 200
        return len(made)

    queries()
    few = queries()
    for _ in range(2):
        order.refund(amount=100)
        other = Case.objects.get(payment_id=short_capture(world).id)
        click(staff("operator"), other, "ship")()
    # The first visit rewords the case, since its order now has refunds.
    queries()
    assert queries() == few
