import pytest
from django.contrib.auth.models import User

from tests.fixtures.console import PASSWORD, make_user, submit, text_of, url

USUAL = {"roles": "support", "merchants": "all", "is_active": "on", "reason": "Agreed."}


def test_switching_a_person_off_ends_their_logins_for_good(staff):
    manager, member, bystander = staff("administrator"), staff("support"), staff("support")
    for active in ("", "on"):
        saved = submit(manager, url("edit_member", member.user.pk), **USUAL | {"is_active": active})
        assert saved.status_code == 302
    assert member.get(url("payments")).url.startswith(url("login"))
    assert bystander.get(url("payments")).status_code == 200


def test_all_merchants_together_with_one_is_refused(stripe_world, staff):
    both = USUAL | {"merchants": ["all", stripe_world.merchant.id]}
    refused = submit(staff("administrator"), url("edit_member", make_user("support").pk), **both)
    assert "either All or single merchants" in text_of(refused)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("ÁNGELA", "too like ángela"),
        ("setup", "Cuadre's own"),
        ("System", "Cuadre's own"),
        ("recovery", "Cuadre's own"),
        ("shell", "Cuadre's own"),
        ("shell:root", "Enter a valid username"),
        (f"key_{'0' * 27}", "Cuadre's own"),
    ],
)
def test_a_new_name_cannot_pass_for_a_colleague_or_a_command(staff, name, problem):
    manager = staff("administrator", name="ángela")
    assert problem in text_of(
        submit(manager, url("new_member"), username=name, new_password=PASSWORD, **USUAL)
    )
    assert User.objects.count() == 1


def test_somebody_who_already_has_such_a_name_can_still_be_switched_off(staff):
    manager, member = staff("administrator", name="setup"), make_user("support", name="Setup")
    assert submit(manager, url("edit_member", member.pk), **USUAL | {"is_active": ""}).status_code == 302
