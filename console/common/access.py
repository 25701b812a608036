"""Who may do what, and to which merchants.

Pages declare their permission with pages.page or action, and pass every queryset through `scoped`.
"""

from typing import Any, TypeVar

from django.contrib.auth.models import Group, Permission
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.shortcuts import get_object_or_404

from console.models import Can
from core.models import Merchant

__all__ = ["ROLES", "Can", "find", "may", "reach", "reaches", "require", "scoped"]

M = TypeVar("M", bound=Model)

ROLES: dict[str, tuple[Can, ...]] = {
    "support": (Can.VIEW_PAYMENTS, Can.REFUND),
    "operator": (
        Can.VIEW_PAYMENTS,
        Can.CAPTURE_CANCEL,
        Can.REFUND,
        Can.READ_LEDGER,
        Can.REPAIR,
        Can.READ_PAYLOADS,
    ),
    "finance": (Can.VIEW_PAYMENTS, Can.REFUND, Can.READ_LEDGER, Can.RECONCILE, Can.APPROVE),
    "auditor": (Can.VIEW_PAYMENTS, Can.READ_LEDGER, Can.READ_AUDIT_LOG),
    "administrator": tuple(Can),
}

# Tried in order on a model that `scoped` is given without a path.
_PATHS_TO_MERCHANT = {
    "merchant_id": "merchant_id",
    "account_id": "account__merchant_id",
    "event_id": "event__merchant_id",
}


def keep_roles(using: str = "default", **_: Any) -> None:
    """Give each ready-made role exactly its permissions. Every `migrate` runs it."""
    ours = Permission.objects.using(using).filter(content_type__app_label="console")
    for role, permissions in ROLES.items():
        group, _created = Group.objects.using(using).get_or_create(name=role)
        group.permissions.set(ours.filter(codename__in=[can.codename for can in permissions]))


def may(user: Any, *permissions: str) -> bool:
    """Whether the user has any one of them."""
    return any(user.has_perm(str(permission)) for permission in permissions)


def require(user: Any, *permissions: str) -> None:
    if not may(user, *permissions):
        raise PermissionDenied(f"You need this permission: {' or '.join(Can(p).label for p in permissions)}.")


def reach(user: Any) -> list[str] | None:
    """The ids of the merchants that the user is limited to, or None for the whole installation."""
    return user.reach.merchant_ids if hasattr(user, "reach") else None


def reaches(user: Any, merchant_id: str | None) -> bool:
    """What belongs to no merchant is installation-wide, and beyond any limited user."""
    limit = reach(user)
    return limit is None or merchant_id in limit


def scoped(user: Any, rows: QuerySet[M, Any] | type[M], path: str = "") -> QuerySet[M, Any]:
    """Only the rows of the user's merchants. `path` leads to the merchant's id, where that is not obvious."""
    queryset = rows if isinstance(rows, QuerySet) else rows._default_manager.all()
    path = path or _path_to_merchant(queryset.model)
    limit = reach(user)
    return queryset if limit is None else queryset.filter(**{f"{path}__in": limit})


def find(user: Any, rows: QuerySet[M, Any] | type[M], pk: Any, path: str = "") -> M:
    """One row, or a 404 that is the same for another merchant's row as for none."""
    return get_object_or_404(scoped(user, rows, path), pk=pk)


def _path_to_merchant(model: type[Model]) -> str:
    if model is Merchant:
        return "id"
    for column, path in _PATHS_TO_MERCHANT.items():
        if hasattr(model, column):
            return path
    raise TypeError(f"Say how a {model.__name__} leads to its merchant.")
