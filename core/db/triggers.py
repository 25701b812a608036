"""Triggers that several tables share."""

from typing import Any

import pgtrigger

_REFUSE = "RAISE EXCEPTION '% refuses this %', TG_TABLE_NAME, TG_OP USING ERRCODE = 'integrity_constraint_violation';"


def _refuse(name: str, operation: Any, **options: Any) -> pgtrigger.Trigger:
    # pgtrigger skips a trigger whose name a session puts in `pgtrigger.ignore`. Hiding the name rules that out.
    unnamed = [("TG_NAME", "name")]
    return pgtrigger.Trigger(
        name=name, when=pgtrigger.Before, operation=operation, func=_REFUSE, declare=unnamed, **options
    )


def append_only() -> pgtrigger.Trigger:
    return _refuse(
        "append_only", pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate, level=pgtrigger.Statement
    )


def never_deleted() -> pgtrigger.Trigger:
    return _refuse("never_deleted", pgtrigger.Delete | pgtrigger.Truncate, level=pgtrigger.Statement)


def fixed(*columns: str) -> pgtrigger.Trigger:
    """These columns keep the value that they were inserted with."""
    old, new = (", ".join(f'{row}."{column}"' for column in columns) for row in ("OLD", "NEW"))
    changed = pgtrigger.Condition(f"ROW({old}) IS DISTINCT FROM ROW({new})")
    return _refuse("fixed_columns", pgtrigger.UpdateOf(*columns), condition=changed)
