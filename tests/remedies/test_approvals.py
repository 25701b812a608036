"""A remedy runs once, as it was previewed, whoever else is at the same case."""

import pytest
from django.db import IntegrityError

from console.models import Reach
from core.cases import approvals, assignment, remedies
from core.cases.operators import NotPermitted, Refused, Stale
from core.models import Approval, AuditEntry, Case
from tests.fixtures.cases import short_capture, strangers_charge
from tests.fixtures.console import make_user
from tests.fixtures.world import at_once, where


def without_approvals(world, **limits):
    approvals.set_policy(
        world.merchant.id, required=False, refund_limits=limits, actor="eva", reason="I am alone."
    )


def outcome(task):
    def run():
        try:
            task()
        except Stale:
            return "stale"
        return "ran"

    return run


def stray_charge(world):
    order = world.create("pm_card_visa")
    world.catch_up()
    order.cancel()
    world.catch_up()
    world.sandbox.force_capture(order.reference)
    world.catch_up()
    return order


def test_nothing_happens_until_someone_else_approves_and_both_are_audited(world, desk):
    order = short_capture(world)
    boss = make_user("administrator", name="eva")
    click = desk.prepare("ship", operator=boss)
    request = click().approval
    assert click().approval == request
    with pytest.raises(NotPermitted, match="You asked for this"):
        approvals.approve(request.id, operator=boss)
    with pytest.raises(NotPermitted):
        approvals.approve(request.id, operator=desk.ana)
    world.work()
    assert order.shipments == 0

    approvals.approve(request.id, operator=desk.berta, note="Agreed by phone.")
    world.work()
    log = AuditEntry.objects.filter(subject=request.subject).order_by("id")
    assert list(log.values_list("action", "actor", "reason")) == [
        ("approval.request", "eva", "Checked."),
        ("approval.approved", "berta", "Agreed by phone."),
        ("remedy.ship", "eva", "Checked."),
    ]
    assert (order.shipments, log.last().detail["approved_by"]) == (1, "berta")


def test_the_database_refuses_an_approval_by_the_requester(world, desk):
    short_capture(world)
    desk.prepare("ship")()
    with pytest.raises(IntegrityError, match="approved_by_another"):
        Approval.objects.update(status="approved", decided_by=desk.ana)


def test_a_request_goes_stale_when_the_payment_changes_under_it(world, desk):
    order = short_capture(world)
    request = desk.prepare("ship")().approval
    world.sandbox.dashboard_refund(order.reference, amount=1000)
    world.catch_up()
    with pytest.raises(Stale, match="facts have changed"):
        approvals.approve(request.id, operator=desk.berta)
    assert (Approval.objects.get().status, order.shipments, world.cases()) == (
        "stale",
        0,
        ["amount_conflict"],
    )


@pytest.mark.parametrize(
    "demote",
    [
        lambda user: user.groups.clear(),
        lambda user: type(user).objects.filter(pk=user.pk).update(is_active=False),
        lambda user: Reach.objects.create(user=user, merchant_ids=["mer_other"]),
    ],
)
def test_the_requester_must_still_be_permitted_when_it_runs(world, desk, demote):
    short_capture(world)
    request = desk.prepare("ship")().approval
    demote(desk.ana)
    with pytest.raises(Stale, match="no longer permitted"):
        approvals.approve(request.id, operator=desk.berta)
    assert world.cases() == ["amount_conflict"]


def test_a_rejected_request_never_runs(world, desk):
    short_capture(world)
    request = desk.prepare("ship")().approval
    approvals.decline(request.id, operator=desk.berta, note="Refund it instead.")
    with pytest.raises(Stale, match="already rejected"):
        approvals.approve(request.id, operator=desk.berta)
    assert world.cases() == ["amount_conflict"]


def test_only_an_approver_of_that_merchant_decides_anothers_request(world, desk):
    short_capture(world)
    request = desk.prepare("ship")().approval
    for outsider in (make_user("operator"), make_user("finance", merchants=[])):
        for decide in (approvals.approve, approvals.decline):
            with pytest.raises(NotPermitted):
                decide(request.id, operator=outsider, note="Trying.")
    approvals.decline(request.id, operator=desk.ana, note="I was wrong.")
    assert Approval.objects.get().status == "withdrawn"


def test_a_one_person_shop_turns_approvals_off_in_the_audit_log(world, desk):
    short_capture(world)
    without_approvals(world)
    desk.use("ship")
    assert (world.cases(), AuditEntry.objects.get(action="approvals.turn_off").reason) == ([], "I am alone.")


def test_a_stray_refund_above_the_limit_needs_a_second_person(world, desk):
    stray_charge(world)
    for limit, waits in ((7200, False), (7199, True)):
        approvals.set_policy(
            world.merchant.id, required=True, refund_limits={"EUR": limit}, actor="eva", reason="x"
        )
        assert remedies.plan(desk.case().id, "refund_stray", {}).waits_for_approval is waits


def test_a_remedy_needs_a_permission_a_reason_and_the_inputs_that_were_previewed(world, desk):
    first, second = world.paid(), world.paid()
    strangers_charge(world)
    case_id, given = desk.case().id, {"payment": first.id, "evidence": "Ticket 1"}
    click = {"operator": desk.ana, "reason": "Checked.", "seen": remedies.plan(case_id, "link", given).digest}
    with pytest.raises(NotPermitted):
        remedies.run(case_id, "link", given, **click | {"operator": desk.berta})
    with pytest.raises(Refused, match="Give a reason"):
        remedies.run(case_id, "link", given, **click | {"reason": " "})
    with pytest.raises(Stale):
        remedies.run(case_id, "link", given | {"payment": second.id}, **click)
    with pytest.raises(Stale, match="does not apply"):
        remedies.run(case_id, "ship", {}, **click)
    assert not Approval.objects.exists()


@pytest.mark.parametrize("remedy", ["refund_stray", "ask_provider"])
@where(look_up=True)
def test_of_four_clicks_at_once_one_runs(world, desk, remedy):
    order = stray_charge(world)
    clicks = [desk.prepare(remedy, operator=make_user("operator")) for _ in range(4)]
    assert sorted(at_once(*map(outcome, clicks))) == ["ran", "stale", "stale", "stale"]
    assert AuditEntry.objects.filter(action=f"remedy.{remedy}").count() == 1
    assert len(order.operations("refund")) == (remedy == "refund_stray")


def test_of_two_remedies_at_once_one_runs(world, desk):
    order = stray_charge(world)
    without_approvals(world)
    clicks = desk.prepare("refund_stray"), desk.prepare("write_off", evidence="Repaid by transfer")
    assert sorted(at_once(*map(outcome, clicks))) == ["ran", "stale"]
    world.catch_up()
    assert (len(order.journals()), "suspense" in world.balances()) == (2, False)


def test_of_two_approvers_and_a_rejection_at_once_one_decides(world, desk):
    order = short_capture(world)
    request = desk.prepare("ship")().approval
    one, two = make_user("finance"), make_user("finance")
    decisions = (
        lambda: approvals.approve(request.id, operator=one),
        lambda: approvals.approve(request.id, operator=two),
        lambda: approvals.decline(request.id, operator=desk.berta, note="No."),
    )
    assert sorted(at_once(*map(outcome, decisions))) == ["ran", "stale", "stale"]
    world.work()
    assert order.shipments == (Approval.objects.get().status == "approved")


def test_a_remedy_that_races_the_providers_own_news_neither_deadlocks_nor_repeats_it(world, desk):
    order = stray_charge(world)
    world.sandbox.dashboard_refund(order.reference)
    for delivery in world.webhooks():
        world.post_webhook(delivery)
    at_once(outcome(desk.prepare("refund_stray")), world.work)
    world.catch_up()
    assert (world.at_provider()[2], len(order.journals()), world.cases()) == (7200, 2, [])


def test_of_two_claims_at_once_the_second_is_told(world, desk):
    short_capture(world)
    case_id, people = desk.case().id, [desk.ana, make_user("operator")]
    claims = [
        lambda who=who: assignment.assign(case_id, who, seen_owner_id=None, actor=who.username)
        for who in people
    ]
    results = at_once(*map(outcome, claims))
    assert (sorted(results), Case.objects.get().owner) == (["ran", "stale"], people[results.index("ran")])
