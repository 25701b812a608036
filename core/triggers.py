"""Triggers that several tables share."""

import pgtrigger

_REFUSE = (
    "RAISE EXCEPTION '% refuses %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';"
)


def _refuse(name: str, operation: pgtrigger.core.Operation | pgtrigger.core.Operations) -> pgtrigger.Trigger:
    return pgtrigger.Trigger(
        name=name, level=pgtrigger.Statement, when=pgtrigger.Before, operation=operation, func=_REFUSE
    )


def append_only() -> pgtrigger.Trigger:
    return _refuse("append_only", pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate)


def never_deleted() -> pgtrigger.Trigger:
    return _refuse("never_deleted", pgtrigger.Delete | pgtrigger.Truncate)
