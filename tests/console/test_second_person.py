"""An administrator cannot be their own second person, through any account that they set up."""

import itertools

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command

from console.common.access import Can
from core.cases import approvals
from core.models import Approval, AuditEntry
from tests.fixtures.console import confirm, log_in, submit, text_of, url

PASSWORD = "plenty long enough"


@pytest.fixture
def approves(stripe_world):
    """Whether a refund that one client asks for runs when the other approves it."""
    order = stripe_world.paid()
    approvals.set_policy(
        stripe_world.merchant.id, required=True, refund_limits={"EUR": 0}, actor="test", reason="Always."
    )

    # Each is another amount, since an equal refund would need a further yes.
    amounts = itertools.count(1)

    def attempt(approver, asker):
        confirm(asker, url("refund", order.id), amount=str(next(amounts)))
        request, before = Approval.objects.latest("id"), len(order.operations("refund"))
        approver.post(url("approve_request", request.id))
        return len(order.operations("refund")) > before

    return attempt


@pytest.fixture
def eva(staff):
    return staff("administrator", name="eva")


def save(manager, address, **fields):
    usual = {"roles": "administrator", "merchants": "all", "is_active": "on", "reason": "Agreed."}
    assert submit(manager, address, **usual | fields).status_code == 302


def hire(manager, name, **fields):
    save(manager, url("new_member"), username=name, new_password=PASSWORD, **fields)
    return log_in(User.objects.get(username=name))


def edit(manager, member, **fields):
    save(manager, url("edit_member", member.user.pk), **fields)
    return log_in(User.objects.get(pk=member.user.pk))


def vouch(voucher, member):
    return voucher.post(url("vouch", member.user.pk), {"reason": "She showed me her phone."})


def test_no_two_accounts_that_lead_back_to_one_person_approve_each_other(eva, staff, approves):
    made, beside = hire(eva, "made"), hire(eva, "beside")
    further = hire(made, "further")
    for approver, asker in ((made, eva), (eva, made), (beside, made), (further, eva), (further, beside)):
        assert not approves(approver, asker), (approver.user, asker.user)
    assert "could be one person" in text_of(further.get(url("approvals")))
    assert approves(staff("finance"), made)


def test_taking_over_an_account_or_widening_it_counts_as_setting_it_up(eva, staff, approves, stripe_world):
    assert not approves(edit(eva, staff("finance"), roles="finance", new_password=PASSWORD), eva)
    assert not approves(edit(eva, staff("support"), roles="finance"), eva)
    assert not approves(edit(eva, staff("finance", merchants=[]), roles="finance"), eva)
    dormant = edit(eva, staff("finance"), roles="finance", is_active="")
    assert not approves(edit(eva, dormant, roles="finance"), eva)
    berta = staff("finance").user
    submit(eva, url("reset_two_factor", berta.pk), reason="She lost her phone.")
    assert not approves(log_in(berta), eva)

    narrowed = {"roles": "finance", "merchants": stripe_world.merchant.id, "email": "b@example.com"}
    assert approves(edit(eva, staff("administrator"), **narrowed), eva)


def test_a_small_team_vouches_once_at_the_shell_and_then_for_each_other(eva, approves):
    berta, carla = hire(eva, "berta", roles="finance"), hire(eva, "carla", roles="support")
    assert "Set up by eva" in text_of(eva.get(url("staff")))
    for voucher in (eva, berta):
        assert "could be one person" in text_of(vouch(voucher, berta))
        assert "could be one person" in text_of(vouch(voucher, carla))

    call_command("vouch_for", "berta", reason="We share an office.")
    assert approves(berta, eva) and approves(eva, berta) and approves(berta, carla)
    assert not approves(eva, carla)
    assert url("vouch", carla.user.pk) in berta.get(url("approvals")).text
    assert vouch(berta, carla).status_code == 302
    assert approves(eva, carla)
    entry = AuditEntry.objects.get(action="staff.vouch", subject="carla")
    assert (entry.actor, entry.detail["sponsors"]) == ("berta", ["eva"])


def test_nobody_vouches_for_an_account_that_its_sponsor_could_still_enrol(eva):
    save(eva, url("new_member"), username="berta", new_password=PASSWORD)
    with pytest.raises(CommandError, match="has not enrolled"):
        call_command("vouch_for", "berta", reason="She starts on Monday.")


def test_vouching_takes_the_permission_to_approve_and_all_of_that_persons_merchants(eva, staff, stripe_world):
    carla = hire(eva, "carla")
    assert vouch(staff("operator", can=[Can.CONFIGURE]), carla).status_code == 403
    assert vouch(staff("finance", merchants=[stripe_world.merchant]), carla).status_code == 404
