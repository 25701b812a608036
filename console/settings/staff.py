"""Who manages whom. Nobody can give what they do not have, or change their own access."""

from collections.abc import Sequence

from django.conf import settings
from django.contrib.auth.models import Group, Permission, User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import QuerySet

from console.common.access import ROLES, Can, may, reach, reaches
from console.login import two_factor
from console.login.sessions import end_sessions
from console.models import Reach
from core import db
from core.audit import audit_log, changes
from core.cases import sponsors
from core.cases.operators import Refused


def visible_to(manager: User) -> QuerySet[User]:
    """A limited manager sees only those who are limited to some of the same merchants."""
    limit, staff = reach(manager), User.objects.filter(is_staff=True)
    return staff if limit is None else staff.filter(reach__merchant_ids__contained_by=limit)


def may_manage(manager: User, user: User) -> bool:
    # Asked of the rows and not of has_perm, which says no for anyone who is switched off.
    held = _granted(roles_of(user), extras_of(user))
    return user.pk != manager.pk and all(may(manager, each) for each in held)


def require_manageable(manager: User, user: User) -> None:
    if user.pk == manager.pk:
        raise PermissionDenied("Your own access is changed by another administrator.")
    if not may_manage(manager, user):
        raise PermissionDenied(f"{user.username} has permissions that you do not.")


def roles_of(user: User) -> list[str]:
    # The first operator is a superuser, which in the console is the same thing.
    return ["administrator"] if user.is_superuser else [each.name for each in user.groups.all()]


def extras_of(user: User) -> list[str]:
    return [
        name for each in user.user_permissions.all() if (name := f"console.{each.codename}") in Can.values
    ]


def _granted(roles: Sequence[str], extras: Sequence[str]) -> set[str]:
    return {*extras, *(can for role in roles for can in ROLES.get(role, ()))}


def _reaches_all(user: User, merchant_ids: list[str] | None) -> bool:
    return all(reaches(user, each) for each in ([None] if merchant_ids is None else merchant_ids))


def settings_of(user: User) -> changes.Settings:
    limit = reach(user)
    return {
        "email": user.email,
        "active": user.is_active,
        "password": changes.secret(user.password),
        "roles": sorted(roles_of(user)),
        "further_permissions": sorted(Can(each).codename for each in extras_of(user)),
        "merchants": "all" if limit is None else sorted(limit),
    }


def check_new_name(name: str) -> None:
    """The audit log knows people by name alone. Call it in the transaction that saves one. Raises ValidationError."""
    # No unique index can do this, since an installation may already have two such names.
    db.run("SELECT pg_advisory_xact_lock(hashtextextended('staff names', 0))")
    plain = User.normalize_username(name).casefold()
    if audit_log.passes_for_own_actor(plain):
        raise ValidationError(f"In the audit log, {name} would pass for Cuadre's own commands or keys.")
    for taken in User.objects.values_list("username", flat=True):
        if taken.casefold() == plain:
            raise ValidationError(f"{name} is too like {taken}. Names must differ by more than letter case.")


def record_change(before: changes.Settings, user: User, **entry: str) -> None:
    stored = User.objects.get(pk=user.pk)
    audit_log.record_change(before, settings_of(stored), subject=user.username, **entry)


@transaction.atomic
def save_member(
    user: User,
    *,
    roles: Sequence[str],
    extras: Sequence[str],
    merchant_ids: list[str] | None,
    password: str,
    manager: User,
    reason: str,
) -> None:
    """Create or change a member of staff. No `merchant_ids` means all of them. Raises ValidationError."""
    if user.pk:
        require_manageable(manager, user)
    else:
        check_new_name(user.username)
    granted = _granted(roles, extras)
    if not all(may(manager, each) for each in granted):
        raise ValidationError({"roles": "You can give only permissions that you have."})
    if not _reaches_all(manager, merchant_ids):
        raise ValidationError({"merchants": "You can give only merchants that you have."})
    if password:
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise ValidationError({"new_password": error.messages}) from None
        user.set_password(password)
    was = User.objects.select_for_update(no_key=True).filter(pk=user.pk).first()
    before = settings_of(was) if was else {}
    # Someone who is switched off has no permission, so switching them on again is a gain too.
    gains = not (was and _reaches_all(was, merchant_ids) and all(may(was, each) for each in granted))
    user.is_staff, user.is_superuser = True, False
    user.full_clean()
    user.save()
    if was and was.is_active != user.is_active:
        # Django only ignores the sessions of an inactive user, so they would work again with the account.
        end_sessions(user)
    if password or gains:
        sponsors.sponsor(user, by=manager)
    user.groups.set(Group.objects.filter(name__in=roles))
    codenames = [Can(each).codename for each in extras]
    user.user_permissions.set(
        Permission.objects.filter(content_type__app_label="console", codename__in=codenames)
    )
    if merchant_ids is None:
        Reach.objects.filter(user=user).delete()
    else:
        Reach.objects.update_or_create(user=user, defaults={"merchant_ids": merchant_ids})
    action = "staff.change" if was else "staff.create"
    record_change(before, user, actor=manager.username, action=action, reason=reason)


def awaiting_word_of(voucher: User) -> QuerySet[User]:
    """The sponsored accounts that this person could vouch for."""
    ours = sponsors.behind(voucher)
    sponsored = visible_to(voucher).filter(is_active=True, sponsorships__isnull=False).distinct()
    return sponsored.exclude(pk__in=[each.pk for each in ours]).exclude(sponsorships__sponsor__in=ours)


def vouch(user: User, *, voucher: User | None, reason: str) -> None:
    """Raises Refused."""
    if not (settings.DEMO or two_factor.is_enrolled(user)):
        raise Refused(
            f"{user} has not enrolled a second factor, so whoever knows their password still could."
        )
    sponsors.vouch(user, voucher=voucher, reason=reason)
