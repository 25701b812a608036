"""Whether two accounts are two people.

Whoever sets an account up could be using it, and so could whoever set theirs up. They are its sponsors until
somebody who has nothing to do with them vouches for it. An account that was made at the shell has none.
"""

from collections.abc import Collection

from django.contrib.auth.models import User
from django.db import transaction

from core.audit import audit_log
from core.cases.operators import NotPermitted, require_reason
from core.models import Sponsorship


def sponsors_of(user: User) -> set[User]:
    return {each.sponsor for each in Sponsorship.objects.filter(user=user).select_related("sponsor")}


def behind(user: User) -> set[User]:
    """Everyone who could be at the keyboard when this account acts."""
    return {user, *sponsors_of(user)}


def sponsor(user: User, *, by: User) -> None:
    """Call it in the transaction that gives out the account's login, or more access."""
    _lock(user)
    # Copied and not followed later: vouching for `by` does not take back a login that was set before.
    rows = [Sponsorship(user=user, sponsor=each) for each in behind(by) - {user}]
    Sponsorship.objects.bulk_create(rows, ignore_conflicts=True)


def require_two_people(one: User, other: User) -> None:
    if shared := behind(one) & behind(other):
        raise NotPermitted(
            f"{one} and {other} could be one person, since both accounts lead back to "
            f"{' and '.join(_names(shared))}. It takes someone else."
        )


@transaction.atomic
def vouch(user: User, *, voucher: User | None, reason: str) -> None:
    """Take the voucher's word, or else the shell's, that only its owner can use the account. Raises Refused."""
    _lock(user)
    if voucher:
        require_two_people(voucher, user)
    audit_log.record(
        actor=voucher.get_username() if voucher else audit_log.shell_actor(),
        action="staff.vouch",
        subject=user.get_username(),
        reason=require_reason(reason),
        sponsors=_names(sponsors_of(user)),
    )
    Sponsorship.objects.filter(user=user).delete()


def _lock(user: User) -> None:
    # A new sponsor waits for a vouching, which would otherwise clear one that it never checked.
    User.objects.select_for_update(no_key=True).get(pk=user.pk)


def _names(users: Collection[User]) -> list[str]:
    return sorted(each.get_username() for each in users)
