"""Whether a member of staff may do something. The console adds the merchants that each is limited to."""

from collections.abc import Callable

from django.contrib.auth.models import User

# Each must agree that the user may act for this merchant. None stands for the whole installation.
MERCHANT_CHECKS: list[Callable[[User, str | None], bool]] = []


class Refused(Exception):
    """An operator's action was not carried out, and changed nothing. The message is for the operator."""


class NotPermitted(Refused):
    pass


class Stale(Refused):
    """The facts are no longer those that the operator saw."""


def may(user: User, permission: str, merchant_id: str | None) -> bool:
    return (
        user.is_active
        and user.is_staff
        and user.has_perm(permission)
        and all(check(user, merchant_id) for check in MERCHANT_CHECKS)
    )


def require(user: User, permission: str, merchant_id: str | None) -> None:
    if not may(user, permission, merchant_id):
        raise NotPermitted(f"{user.get_username()} is not permitted to do this.")


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise Refused("Give a reason. It goes into the audit log.")
    return reason.strip()
