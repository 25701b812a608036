"""The merchant's own chart of accounts, which exports print beside Cuadre's names."""

from collections.abc import Mapping

from django.db import transaction

from core import audit_log
from reconciliation.models import LedgerCode


def ledger_codes(merchant_id: str) -> dict[tuple[str, str], str]:
    """By provider account id and ledger account."""
    saved = LedgerCode.objects.filter(account__merchant_id=merchant_id)
    return {(each.account_id, each.ledger_account): each.code for each in saved}


@transaction.atomic
def save_codes(merchant_id: str, codes: Mapping[tuple[str, str], str], *, actor: str) -> None:
    """An empty code leaves that account without one. Closed months keep the codes that they had."""
    LedgerCode.objects.bulk_create(
        [
            LedgerCode(account_id=key[0], ledger_account=key[1], code=code)
            for key, code in sorted(codes.items())
        ],
        update_conflicts=True,
        unique_fields=["account", "ledger_account"],
        update_fields=["code"],
    )
    given = {" ".join(key): code for key, code in codes.items() if code}
    audit_log.record(
        actor=actor, action="ledger_codes.save", subject=merchant_id, merchant_id=merchant_id, codes=given
    )
